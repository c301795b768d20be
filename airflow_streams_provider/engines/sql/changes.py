"""The statements that CDC needs beyond the steps of a load."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, Protocol

import pyarrow as pa

from ...core.added_columns import VALID_TO
from ...core.errors import DataError
from ...core.plan import Copy, Load, Phase
from ...core.remedies import FOR_A_BAD_ROW, Remedy
from ...core.schema import ForeignKey
from ...core.types import Kind
from ..base import Rows
from ..change_writer import is_refusal_by
from ..values.comparable import from_driver
from .dialect import SqlDialect
from .key_actions import KeyActions
from .session import Session


class ChangeTarget(Protocol):
    """The part of `SqlTarget` that the writer uses. The contracts are given there."""

    @property
    def session(self) -> Session: ...

    @property
    def dialect(self) -> SqlDialect: ...

    @property
    def key_actions(self) -> KeyActions: ...

    def drop_key_remedy(self, key: ForeignKey) -> Remedy: ...

    def undoing_on_error(self) -> AbstractContextManager[None]: ...

    def without_foreign_key_checks(self) -> AbstractContextManager[object]: ...

    def create_temporary_table(self, load: Load) -> None: ...

    def drop_temporary_tables(self, load: Load) -> None: ...

    def write(self, step: Copy, rows: Rows) -> int: ...


class SqlChangeWriter:
    """The `ChangeWriter` of a SQL target. That protocol gives the contract of each public method."""

    def __init__(self, target: ChangeTarget) -> None:
        self._target = target
        self._session = target.session

    @property
    def _sql(self) -> SqlDialect:
        """The target replaces its dialect when it inspects the server."""
        return self._target.dialect

    @contextmanager
    def begin(self, enforced: Sequence[ForeignKey]) -> Iterator[None]:
        for sql in self._sql.cdc_transaction_setup:
            self._session.run(sql)
        try:
            with self._target.without_foreign_key_checks():
                yield
        except DataError as error:
            is_refused_row = set(FOR_A_BAD_ROW) <= set(error.remedies)
            for key in enforced:
                if is_refused_row and is_refusal_by(key, error):
                    raise DataError(
                        f"{error.problem} The source has rows that the target's {key} forbids.",
                        remedies=[self._target.drop_key_remedy(key)],
                    ) from error
            raise

    def undoing_on_error(self) -> AbstractContextManager[None]:
        return self._target.undoing_on_error()

    def drop_temporary_tables(self, load: Load) -> None:
        self._target.drop_temporary_tables(load)

    def count_present(self, load: Load) -> int:
        return int(self._session.value(f"SELECT count(*) FROM {self._sql.staged_joined_to_target(load)}"))

    def count_live(self, load: Load) -> int:
        rows = f"{self._sql.relation(load.target)} t WHERE {self._sql.is_removed(load)}"
        return int(self._session.value(f"SELECT count(*) FROM {rows}"))

    def can_update_key(self, load: Load) -> bool:
        updated = self._sql.updated_columns(replace(load, old_key=load.key))
        return set(load.key) <= {column.name for column in updated}

    def stage_with_old_values(self, moved: Load, complete: Load) -> int:
        sql = self._sql
        self.drop_temporary_tables(complete)
        self._target.create_temporary_table(complete)
        names = [column.name for column in complete.columns]
        values = [sql.names([name], "s" if name in moved.source_names else "t") for name in names]
        return self._session.run(
            f"INSERT INTO {sql.temporary_table_sql(complete)} ({sql.names(names)}) "
            f"SELECT {', '.join(values)} FROM {sql.staged_joined_to_target(moved)}"
        )

    def drop_restaged(self, moved: Load, complete: Load) -> None:
        sql = self._sql
        was_found = sql.is_in_rows(moved.key, sql.temporary_table_sql(complete))
        self._session.run(f"{sql.delete(sql.temporary_table_sql(moved))} WHERE {was_found}")

    def check_updates(self, loads: Sequence[Load], keys: Sequence[ForeignKey], *, as_one: bool) -> None:
        can_join_statements = len(self._sql.with_checks_at_end(["", ""])) == 1
        self._target.key_actions.check_logged_updates(loads, keys, as_one=as_one and can_join_statements)

    def read_children(
        self, parents: Load, values: pa.RecordBatch, key: ForeignKey, child: Load, names: Sequence[str], limit: int
    ) -> list[tuple[Any, ...]]:
        sql = self._sql
        self.drop_temporary_tables(parents)
        self._target.write(Copy(Phase.WRITE, parents, parents.temporary_table, temporary=True), iter([values]))
        conditions = [
            sql.is_in_rows(key.columns, sql.temporary_table_sql(parents), columns=parents.key),
            *self._is_live(child, "t"),
        ]
        return self._read(child, names, f"{sql.relation(child.target)} t WHERE {' AND '.join(conditions)}", limit)

    def unmatched_references(
        self, key: ForeignKey, child: Load, parent: Load | None, limit: int
    ) -> list[tuple[Any, ...]]:
        sql = self._sql
        pairs = list(zip(map(sql.quote, key.columns), map(sql.quote, key.parent_columns), strict=True))
        # The children's values take the names of the parent's columns, so that `differs` can compare the two.
        as_parent = ", ".join(f"c.{in_child} AS {in_parent}" for in_child, in_parent in pairs)
        as_child = ", ".join(f"s.{in_parent} AS {in_child}" for in_child, in_parent in pairs)
        conditions = [*(f"c.{in_child} IS NOT NULL" for in_child, _ in pairs), *self._is_live(child, "c")]
        rows = f"(SELECT {as_parent} FROM {sql.relation(child.target)} c WHERE {' AND '.join(conditions)}) s"
        # The target's collation may take two spellings for equal that the source keeps apart.
        has_loose_collation = any(child.target.by_name[name].folding for name in key.columns)
        if parent:
            matches = [*(f"t.{in_parent} = s.{in_parent}" for _, in_parent in pairs), *self._is_live(parent, "t")]
            if has_loose_collation:
                matches.append(f"NOT {sql.differs([parent.target.by_name[name] for name in key.parent_columns])}")
            rows += f" WHERE NOT EXISTS (SELECT 1 FROM {sql.relation(parent.target)} t WHERE {' AND '.join(matches)})"
        select = "SELECT" if has_loose_collation else "SELECT DISTINCT"
        return self._read(child, key.columns, f"({select} {as_child} FROM {rows}) t", limit)

    def _is_live(self, load: Load, alias: str) -> list[str]:
        """The conditions that a row stands for one that the stream's source has now.

        The shard's columns go without the alias, so the table must be the nearest one that has them.
        """
        ends = (load.soft_delete, VALID_TO if load.keeps_history else None)
        has_not_ended = [f"{alias}.{self._sql.quote(name)} IS NULL" for name in ends if name]
        return [*self._sql.has_values(load.scope.equal), *has_not_ended]

    def _read(self, load: Load, names: Sequence[str], rows: str, limit: int) -> list[tuple[Any, ...]]:
        """These columns of up to `limit` of the rows, in the forms that `comparable` gives."""
        columns = [load.target.by_name[name] for name in names]
        query = self._sql.limited(f"SELECT {', '.join(map(self._sql.fetched, columns))} FROM {rows}", limit)
        with self._session.errors_about(load.name):
            found = self._session.rows(query + self._sql.locking_read)
        values_by_column = []
        for at, column in enumerate(columns):
            values = [row[at] for row in found]
            if column.type.kind is Kind.BYTES and self._sql.fetches_bytes_as_hex:
                values = [value if value is None else bytes.fromhex(value) for value in values]
            values_by_column.append(from_driver(values, column))
        return list(zip(*values_by_column, strict=True))
