"""Runs a plan's steps on a SQL database."""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any
from uuid import uuid4

from ...core import plan as p
from ...core.attempt import Attempt
from ...core.errors import ConfigError, DataError, StreamError, TransientError
from ...core.names import LEDGER, digest
from ...core.schema import Attachment, Column, ForeignKey, Index, TableName, TableSchema
from ..base import Counts, RawRows, Rows
from ..values.conversion_errors import shown
from .changes import SqlChangeWriter
from .dialect import SqlDialect
from .handover import Handover, TransactionEnded
from .key_actions import KeyActions
from .keyed import Change
from .ledger import SqlLedger
from .source import SqlEndpoint
from .user_sql import bind_marks, python_rows


def attempt_locks(attempt: Attempt, tables: Sequence[TableName]) -> tuple[str, list[str]]:
    """The lock by which a later try finds this one, and those of the earlier tries."""

    def name(number: int) -> str:
        return digest(attempt.run, attempt.task, min(tables), number)

    return name(attempt.number), [name(number) for number in range(max(1, attempt.number - 20), attempt.number)]


def with_attachments(table: TableSchema, *others: str) -> TableSchema:
    """What no copy carries is also what a table loses when it is dropped and created again."""
    return replace(table, attachments=tuple(Attachment(what.rstrip(",")) for what in (*table.left_behind, *others)))


def _pairs(names: Sequence[str], values: Sequence[object]) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in zip(names, values, strict=True))


def _is_true(value: object) -> bool:
    """Some drivers return every value as text."""
    return bool(value) and not re.fullmatch(r"-?0*\.?0*|false", str(value), re.IGNORECASE)


class SqlTarget(SqlEndpoint, ABC):
    dialect: SqlDialect
    placeholder = "%s"

    def __init__(self) -> None:
        self._orphans_before: dict[ForeignKey, int] = {}
        self.after_removal: dict[TableName, Callable[[], None]] = {}  # what waits for a table's last deletes

    @abstractmethod
    def default_schema(self) -> str: ...

    @abstractmethod
    def copy(self, step: p.Copy, rows: Rows) -> int: ...

    def without_reference_checks(self) -> AbstractContextManager[object]:
        return nullcontext()

    def dropping_key(self, key: ForeignKey) -> list[str]:
        return self.dialect.drop_constraints(TableSchema(key.table, self.dialect.engine, (), foreign_keys=(key,)))

    def drop_advice(self, key: ForeignKey) -> str:
        return f"To drop the key, run on the target: {'; '.join(self.dropping_key(key))};"

    def drop_indexes(self, table: TableSchema, indexes: Sequence[Index]) -> bool:
        """Drop them inside the transaction, if `AddConstraints` can put them back exactly. Says whether it did."""
        return False

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """What is done inside is undone if it fails."""
        name = f"attempt_{uuid4().hex[:12]}"
        save, undo, *release = (sql.format(name) for sql in self.dialect.savepoint if sql)
        self.session.run(save)
        try:
            yield
        except TransientError:
            raise
        except StreamError as error:
            try:
                for sql in (undo, *release):
                    self.session.run(sql)
            except StreamError:  # the error ended the whole transaction, so nothing more may be tried
                raise TransactionEnded(str(error)) from error
            raise
        for sql in release:
            self.session.run(sql)

    def create_ledger(self, name: TableName) -> None:
        self.session.run(self.dialect.ledger_ddl(name))

    def ledger_name(self, schema: str | None) -> TableName:
        return TableName(self.default_schema() and (schema or self.default_schema()), LEDGER)

    def ledger(self, name: TableName) -> SqlLedger:
        return SqlLedger(self.session, self.dialect, name, self.create_ledger)

    def change_writer(self) -> SqlChangeWriter:
        return SqlChangeWriter(self)

    def check_cancelled(self) -> None:
        with self.session.guarded():
            pass

    def identify(self, tables: Collection[TableName]) -> Mapping[TableName, str]:
        return {}

    def exists(self, table: TableName) -> bool:
        """Ends the transaction."""
        try:
            self.session.rows(f"SELECT 1 FROM {self.dialect.table(table)} WHERE FALSE")
        except ConfigError:
            return False
        finally:
            self.rollback()
        return True

    def discard(self, tables: Collection[TableName]) -> None:
        for name in tables:
            self.session.run(f"DROP TABLE IF EXISTS {self.dialect.table(name)}")

    def commit(self) -> None:
        self.session.run("COMMIT")

    def rollback(self) -> None:
        self.session.cancelled = False
        self.session.run("ROLLBACK")

    def filled(self, tables: Sequence[TableSchema]) -> Iterator[TableName]:
        """Those that have a row."""
        probes = (
            f"SELECT {at}{self.dialect.from_nothing} WHERE EXISTS (SELECT 1 FROM {self.dialect.relation(table)})"
            for at, table in enumerate(tables)
        )
        while some := " UNION ALL ".join(islice(probes, 50)):
            yield from (tables[int(at)].name for (at,) in self.session.rows(some))

    def write(self, step: p.Copy | p.WriteSql, rows: Rows) -> int:
        with self.session.about(step.load.name):
            if isinstance(step, p.WriteSql):
                return self._write_with_user_sql(step, rows)
            if step.temporary:
                self.create_staging(step.load)
            with self.without_reference_checks() if step.unchecked else nullcontext():
                count = self.copy(step, rows)
            if step.temporary:
                self.prepare_staged(step.load)
            return count

    def create_staging(self, load: p.Load) -> None:
        for sql in self.dialect.create_temporary(load):
            self.session.run(sql)

    def drop_staging(self, load: p.Load) -> None:
        for table in dict.fromkeys((self.dialect.staging(load), self.dialect.pending(load))):
            self.session.run(f"{self.dialect.drop_temporary} {table}")

    def run_each(self, sql: str, rows: Iterator[Sequence[Any]], columns: Sequence[Column]) -> None:
        """`columns` are those of the values, for a driver that must be told their types."""
        self.session.run_each(sql, rows)

    def prepare_staged(self, load: p.Load) -> None:
        if not load.may_repeat_keys or load.removal is p.Removal.MATCHED:
            return
        for key in self.session.rows(self.dialect.repeated_key(load)):
            remedy = f"and the same {load.version}" if load.version else "and no Table(..., version=) says which wins"
            raise DataError(f"{load.name}: several source rows have the key {_pairs(load.key, key)}, {remedy}.")

    def _write_with_user_sql(self, step: p.WriteSql, rows: Rows) -> int:
        assert not isinstance(rows, RawRows)
        columns, count = step.load.columns, 0
        sql, order = bind_marks(step.sql, self.dialect.engine, [c.name for c in columns], self.placeholder)
        for batch in rows:
            self.run_each(sql, python_rows(batch, columns, order), [columns[at] for at in order])
            count += batch.num_rows
        return count

    def execute(self, step: p.Step) -> Counts:
        match step:
            case p.Merge() | p.Remove():
                with self.session.about(", ".join(str(load.name) for load in step.loads)):
                    return self._merge(step) if isinstance(step, p.Merge) else self._remove(step)
            case p.Copy():  # its rows were prefilled
                with self.session.about(step.load.name):
                    self.prepare_staged(step.load)
            case p.CheckReferences():
                self._check_references(step)
            case p.RunSql():
                self._run_user_sql(step)
            case p.Empty() | p.Drop():
                if isinstance(step, p.Empty):
                    KeyActions(self).check_emptying(step.protected)
                with self.without_reference_checks():
                    self.run_statements(step)
            case p.AddConstraints() | p.Alter():
                with self.session.about(step.table.name), self.without_reference_checks():
                    self.run_statements(step)
            case p.Reshape():
                with self.session.about(step.before.name), self.without_reference_checks():
                    self.run_statements(step)
            case _:
                self.run_statements(step)
        return {}

    def run_statements(self, step: p.Step) -> None:
        for sql in self.dialect.statements(step):
            self.session.run(sql)

    def _merge(self, step: p.Merge) -> Counts:
        for load in step.loads:
            self._check_unchangeable(load)
        KeyActions(self).check_updates(step.loads, step.protected)
        return Handover(self, step).merge()

    def _remove(self, step: p.Remove) -> Counts:
        KeyActions(self).check_deletes(step.loads, step.protected, step.still_referenced_by)
        counts = self.change_rows(step)
        for load in step.loads:
            if waiting := self.after_removal.pop(load.name, None):
                waiting()
        return counts

    def change_rows(self, step: p.Merge | p.Remove) -> Counts:
        for sql in self.dialect.preparation(step):
            self.session.run(sql)
        return self.run_changes(list(self.dialect.changes(step)), as_one=step.cyclic)

    def run_changes(self, changes: Sequence[Change], *, as_one: bool) -> Counts:
        """With `as_one`, no foreign key is checked between them, as far as the engine has a way."""
        statements = [change.sql for change in changes]
        together = self.dialect.together(statements) if as_one else statements
        with self.without_reference_checks() if as_one else nullcontext():
            if len(together) < len(changes):
                numbers = zip(changes, self.session.rows(together[0])[0], strict=True)
                counted = [Counter({change.counts_as: number}) for change, number in numbers]
            else:
                counted = list(map(self.run_change, changes))
        counts: dict[TableName, Counter[str]] = defaultdict(Counter)
        for change, count in zip(changes, counted, strict=True):
            counts[change.load.name].update(count)
        return counts

    def run_change(self, change: Change) -> Counter[str]:
        inserted = int(self.session.value(change.inserts)) if change.inserts else 0
        return Counter({change.counts_as: self.session.run(change.sql) - inserted}) + Counter(inserted=inserted)

    def _check_unchangeable(self, load: p.Load) -> None:
        for column in load.columns:
            if load.updates and column.name not in load.key and not self.dialect.can_update(column):
                for key in self.session.rows(self.dialect.unchangeable(load, column)):
                    raise DataError(
                        f"{load.name}, column {column.name!r}, row {_pairs(load.key, key)}: the value differs, and "
                        "the column is GENERATED ALWAYS. Make it BY DEFAULT, or leave it out with columns."
                    )

    def _check_references(self, step: p.CheckReferences) -> None:
        for key in step.foreign_keys:
            with self.session.about(key.table):
                broken = int(self.session.value(self.dialect.orphans(key, step.staging_tables_for, "count(*)")))
                if step.baseline:
                    self._orphans_before[key] = broken
                elif broken > self._orphans_before.get(key, 0):
                    sql = self.dialect.orphans(key, step.staging_tables_for, self.dialect.names(key.columns, "c"))
                    raise DataError(
                        f"{key.table}: {broken} of its rows would refer to no row of {key.parent}, such as "
                        f"{_pairs(key.columns, self.session.rows(sql)[0])}. Load that table too, correct the rows, "
                        f"or create the tables with foreign_keys=False. {self.drop_advice(key)}"
                    )

    def _run_user_sql(self, step: p.RunSql) -> None:
        with self.session.about("check_sql" if step.is_check else "pre_sql"):
            if not step.is_check:
                self.session.run(step.sql)
                return
            rows = self.session.rows(step.sql)
        if not rows or not all(_is_true(value) for row in rows for value in row):
            found = f"returned {', '.join(map(shown, rows[0]))}" if len(rows) == 1 else "did not return only true"
            raise DataError(f"check_sql {step.sql!r} {found}, so the write was rolled back.")
