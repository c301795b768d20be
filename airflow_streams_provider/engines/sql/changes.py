"""The statements that applying changes needs beyond a load's."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ...core.errors import DataError
from ...core.plan import Copy, Load, Phase
from ...core.schema import Column, ForeignKey
from ...core.types import Kind
from ..change_writer import is_refusal_by
from ..values.comparable import from_driver
from .key_actions import KeyActions
from .session import BAD_ROW

if TYPE_CHECKING:
    from .target import SqlTarget


class SqlChangeWriter:
    def __init__(self, target: "SqlTarget") -> None:
        self._target, self._session, self._sql = target, target.session, target.dialect

    @contextmanager
    def begin(self, enforced: Sequence[ForeignKey]) -> Iterator[None]:
        for sql in self._sql.before_changes:
            self._session.run(sql)
        try:
            with self._target.without_reference_checks():
                yield
        except DataError as error:
            for key in enforced:
                if is_refusal_by(key, error) and BAD_ROW in str(error):
                    remedy = f"The source has rows that the target's {key} forbids. {self._target.drop_advice(key)}"
                    raise DataError(str(error).replace(BAD_ROW, remedy)) from error
            raise

    def attempt(self) -> AbstractContextManager[None]:
        return self._target.attempt()

    def forget(self, load: Load) -> None:
        self._target.drop_staging(load)

    def present(self, load: Load) -> int:
        return int(self._session.value(f"SELECT count(*) FROM {self._sql.matched(load)}"))

    def count_live(self, load: Load) -> int:
        rows = f"{self._sql.relation(load.target)} t WHERE {self._sql.is_removed(load)}"
        return int(self._session.value(f"SELECT count(*) FROM {rows}"))

    def can_move(self, load: Load) -> bool:
        return set(load.key) <= {column.name for column in self._sql.updated_columns(replace(load, old_key=load.key))}

    def carry(self, moved: Load, complete: Load) -> int:
        sql = self._sql
        self.forget(complete)
        self._target.create_staging(complete)
        names = [column.name for column in complete.columns]
        values = [sql.names([name], "s" if name in moved.source_names else "t") for name in names]
        return self._session.run(
            f"INSERT INTO {sql.staging(complete)} ({sql.names(names)}) "
            f"SELECT {', '.join(values)} FROM {sql.matched(moved)}"
        )

    def drop_carried(self, moved: Load, complete: Load) -> None:
        sql = self._sql
        self._session.run(f"{sql.delete(sql.staging(moved))} WHERE {sql.among(moved.key, sql.staging(complete))}")

    def check_updates(self, loads: Sequence[Load], keys: Sequence[ForeignKey], *, as_one: bool) -> None:
        in_one_statement = as_one and len(self._sql.together(["", ""])) == 1
        KeyActions(self._target).check_logged_updates(loads, keys, as_one=in_one_statement)

    def children(
        self, parents: Load, values: pa.RecordBatch, key: ForeignKey, child: Load, names: Sequence[str], limit: int
    ) -> list[tuple[Any, ...]]:
        sql = self._sql
        self.forget(parents)
        self._target.write(Copy(Phase.WRITE, parents, parents.temporary_table, temporary=True), iter([values]))
        conditions = [sql.among(key.columns, sql.staging(parents), columns=parents.key), *self._is_live(child, "t")]
        return self._read(child, names, f"{sql.relation(child.target)} t WHERE {' AND '.join(conditions)}", limit)

    def unmatched(self, key: ForeignKey, child: Load, parent: Load | None, limit: int) -> list[tuple[Any, ...]]:
        sql = self._sql
        pairs = list(zip(map(sql.quote, key.columns), map(sql.quote, key.parent_columns), strict=True))
        conditions = [*(f"c.{ours} IS NOT NULL" for ours, _ in pairs), *self._is_live(child, "c")]
        renamed = ", ".join(f"c.{ours} AS {theirs}" for ours, theirs in pairs)
        rows = f"(SELECT {renamed} FROM {sql.relation(child.target)} c WHERE {' AND '.join(conditions)}) s"
        # A collation of the target's own may take two spellings for one, which the source keeps apart.
        folds = any(child.target.by_name[name].folding for name in key.columns)
        if parent:
            matches = [*(f"t.{theirs} = s.{theirs}" for _, theirs in pairs), *self._is_live(parent, "t")]
            if folds:
                matches.append(f"NOT {sql.differs([parent.target.by_name[name] for name in key.parent_columns])}")
            rows += f" WHERE NOT EXISTS (SELECT 1 FROM {sql.relation(parent.target)} t WHERE {' AND '.join(matches)})"
        select = "SELECT" if folds else "SELECT DISTINCT"
        values = ", ".join(f"s.{theirs} AS {ours}" for ours, theirs in pairs)
        return self._read(child, key.columns, f"({select} {values} FROM {rows}) t", limit)

    def _is_live(self, load: Load, alias: str) -> list[str]:
        return [f"{alias}.{self._sql.quote(load.soft_delete)} IS NULL"] if load.soft_delete else []

    def _read(self, load: Load, names: Sequence[str], rows: str, limit: int) -> list[tuple[Any, ...]]:
        columns = [load.target.by_name[name] for name in names]
        query = self._sql.first(f"SELECT {', '.join(map(self._selected, columns))} FROM {rows}", limit)
        with self._session.about(load.name):
            found = self._session.rows(query + self._sql.locking_read)
        read = []
        for at, column in enumerate(columns):
            values = [row[at] for row in found]
            if self._is_read_in_hex(column):
                values = [value if value is None else bytes.fromhex(value) for value in values]
            read.append(from_driver(values, column))
        return list(zip(*read, strict=True))

    def _is_read_in_hex(self, column: Column) -> bool:
        """A MySQL session decodes every value as text."""
        return column.type.kind is Kind.BYTES and self._sql.engine in ("mysql", "mariadb")

    def _selected(self, column: Column) -> str:
        if self._is_read_in_hex(column):
            return f"HEX({self._sql.quote(column.name)})"
        if self._sql.engine == "postgres" and column.type.kind is not Kind.BYTES:  # its results are binary
            return f"{self._sql.quote(column.name)}::text"
        return self._sql.selected(column)
