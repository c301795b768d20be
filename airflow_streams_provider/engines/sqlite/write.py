"""SQLite as a target. A task's whole work, DDL included, is one transaction."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, pairwise, takewhile
from pathlib import Path
from typing import Any, Final

import pyarrow as pa

from ...core import plan as p
from ...core.cdc.constraints import constraints_of
from ...core.errors import ConfigError, DataError, TransientError
from ...core.graph import acts_on_update, reach
from ...core.listing import Naming
from ...core.plan import Phase
from ...core.schema import Column, ForeignKey, TableName, TableSchema
from ...core.state import TargetRequest, TargetState, TargetTable
from ...core.types import MOMENTS, Kind
from ..base import Counts, RawRows, Rows
from ..sql.changes import SqlChangeWriter
from ..sql.design import ANOTHER_DEFINITION
from ..sql.key_actions import KeyActions
from ..sql.reshape import difference
from ..sql.session import LOCK_WAIT_SECONDS, Endpoint
from ..sql.target import SqlTarget, with_attachments
from ..values.conversion_errors import shown
from ..values.forms import as_text, as_typed, join
from .cascades import reached_keys, update_actions
from .catalog import ROWID, Catalog, definition_items
from .ddl import SqliteDialect
from .fulltext import rebuild_indexes
from .keys import KeySpellings
from .session import SqliteSession, file_identity

_VALUES_AT_ONCE: Final = 999  # which every build of SQLite allows
_CONSTRAINT_WORDS: Final = frozenset(
    {"CONSTRAINT", "PRIMARY", "NOT", "NULL", "UNIQUE", "CHECK", "DEFAULT", "COLLATE", "REFERENCES", "GENERATED", "AS"}
)


def row_format(columns: Sequence[Column]) -> Hashable:
    """Between columns of one declared type, values pass as they are stored."""
    return "sqlite", tuple(column.type.native.upper() for column in columns)


class SqliteTarget(SqlTarget):
    session: SqliteSession
    dialect: SqliteDialect
    placeholder = "?"

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
        path = Path(endpoint.path or "")
        if not path.parent.is_dir():
            raise ConfigError(f"There is no folder {path.parent} for the target database. Create it.")
        self._endpoint = endpoint
        # Opening a file creates it, which a plan or a refusal must not.
        self._exists = path.exists()
        self.session = SqliteSession(endpoint, in_memory=not self._exists)
        self.syntax = self.dialect = SqliteDialect()
        self._foreign_keys: tuple[ForeignKey, ...] = ()
        self._ours: set[TableName] = set()
        self._follows_log = False
        self._written: set[TableName] = set()  # in this transaction
        self._remade: set[TableName] = set()

    def default_schema(self) -> str:
        return ""

    def naming(self) -> Naming:
        return Naming("", False, str, str.lower)

    def identity(self) -> str:
        return file_identity(self._endpoint.path) or "missing"

    def lock(self, tables: Sequence[TableName], request: TargetRequest) -> None:
        # With foreign keys off nothing cascades, and references are checked by a step of the plan.
        cascades = request.allows_cascade and not request.drops_tables
        if tables and not self._exists and request.creates_tables:
            self.session, self._exists = SqliteSession(self._endpoint), True
        self.session.run(f"PRAGMA foreign_keys = {int(cascades)}")
        self.session.run("PRAGMA busy_timeout = 1000")  # a longer wait could not be cancelled
        while True:
            try:
                self.session.run("BEGIN IMMEDIATE" if tables else "BEGIN")
                break
            except TransientError:
                continue
        self.session.run(f"PRAGMA busy_timeout = {LOCK_WAIT_SECONDS * 1000}")
        self.session.run("PRAGMA defer_foreign_keys = 1")

    def inspect(
        self, tables: Sequence[TableName], sources: Sequence[TableSchema], request: TargetRequest
    ) -> TargetState:
        ledger = self.ledger_name(None)
        catalog = Catalog(self.session, [*tables, ledger])
        self.dialect.index_owners = catalog.owners
        plain = {name for name, kind in catalog.kinds.items() if kind == "table"}
        has_rowids = any(source.column(ROWID) for source in sources)
        found = [catalog.table(name, shows_rowid=has_rowids) for name in tables if name in plain]
        filled = set(self.filled(found))
        self._foreign_keys = tuple(key for name in sorted(plain) for key in catalog.foreign_keys(name))
        self._ours = {*tables, *request.replicated}
        self._follows_log |= request.cdc_stream is not None
        return TargetState(
            {table.name: TargetTable(with_attachments(table), table.name in filled) for table in found},
            ledger,
            ledger in plain,
            self._foreign_keys,
            {name: catalog.kinds.get(name, "index") for name in tables if name in catalog.sql and name not in plain},
            protected=self._endpoint.protected,
        )

    def obstacle(self, table: TableSchema) -> str | None:
        """Such as a reserved name, too many columns, or a function or collation that only an application has."""
        if table.name.name.lower().startswith("sqlite_"):
            return "SQLite reserves the names that start with sqlite_. Set another target_name."
        statements = self.dialect.create([table]) + self.dialect.extend(
            p.AddConstraints(Phase.CREATE, table, table.indexes)
        )
        with closing(SqliteSession(self._endpoint, in_memory=True)) as empty:
            cause = next(filter(None, map(empty.error_of, statements)), None)
        return cause and f"SQLite would refuse to create it: {cause}. {ANOTHER_DEFINITION}"

    def dropping_key(self, key: ForeignKey) -> list[str]:
        table = Catalog(self.session, [key.table]).table(key.table, shows_rowid=False)
        others = tuple(other for other in table.foreign_keys if other.link != key.link)
        return self.dialect.statements(p.Reshape(Phase.CREATE, table, replace(table, foreign_keys=others)))

    def change_writer(self) -> SqlChangeWriter:
        self._follows_log = True
        return super().change_writer()

    def commit(self) -> None:
        if self._written or self._remade:
            acting = [key for key in self._foreign_keys if key.cascades or acts_on_update(key)]
            rebuild_indexes(self.session, reach(self._written, ((k.parent, k.table) for k in acting)), self._remade)
        super().commit()
        self._written, self._remade = set(), set()

    def rollback(self) -> None:
        self._written, self._remade = set(), set()
        if self.session.connection.in_transaction:
            super().rollback()

    def raw_format(self, columns: Sequence[Column]) -> Hashable:
        return row_format(columns)

    def write(self, step: p.Copy | p.WriteSql, rows: Rows) -> int:
        count = super().write(step, rows)
        if count and (isinstance(step, p.WriteSql) or not step.temporary):
            self._written.add(step.load.name)
        return count

    def prepare_staged(self, load: p.Load) -> None:
        KeySpellings(self.session, self.dialect).align(load)
        super().prepare_staged(load)

    def copy(self, step: p.Copy, rows: Rows) -> int:
        if isinstance(rows, RawRows):
            batches: Iterable[list[Any]] = (list(chain.from_iterable(chunk.data)) for chunk in rows.chunks)
        else:
            batches = (_row_after_row(batch, step.load.columns) for batch in rows)
        count = 0
        for values in batches:
            self.session.run("SAVEPOINT batch")
            try:
                count += self._insert(step, values)
            except DataError:
                if self.session.connection.in_transaction:  # a trigger may have ended it
                    self.session.run("ROLLBACK TO batch")
                    self._blame_a_row(step, values, count)
                raise
            self.session.run("RELEASE batch")
        return count

    def _insert(self, step: p.Copy, values: list[Any]) -> int:
        """Many rows to a statement, which costs as much to start as ten values do to bind."""
        width, count = len(step.load.columns), 0
        for size in (max(1, _VALUES_AT_ONCE // width) * width, width):
            whole = len(values) // size * size
            if groups := [values[at : at + size] for at in range(0, whole, size)]:
                with self.session.guarded():
                    sql = self.dialect.bulk_load(step, size // width)
                    count += self.session.connection.executemany(sql, groups).rowcount
            values = values[whole:]
        return count

    def _blame_a_row(self, step: p.Copy, values: list[Any], before: int) -> None:
        names = [column.name for column in step.load.columns]
        for number, at in enumerate(range(0, len(values), len(names)), before + 1):
            row = dict(zip(names, values[at : at + len(names)], strict=True))
            try:
                self._insert(step, list(row.values()))
            except DataError as error:
                label = ", ".join(f"{name}={shown(row[name])}" for name in step.load.label) or number
                raise DataError(str(error).replace(":", f", row {label}:", 1)) from error

    def execute(self, step: p.Step) -> Counts:
        if isinstance(step, p.Drop | p.Alter | p.Reshape):
            KeySpellings(self.session, self.dialect).forget()
        counts = self._execute(step)
        self._written |= {name for name, counted in counts.items() if counted.total()}
        match step:
            case p.Empty():
                self._written |= {table.name for table in step.deleted}
            case p.Create():
                self._remade |= {table.name for table in step.tables}
            case p.Reshape():
                self._remade.add(step.before.name)
        return counts

    def _execute(self, step: p.Step) -> Counts:
        if isinstance(step, p.Merge) and not self.session.value("PRAGMA foreign_keys"):
            return self._merge_with_actions(step)
        if isinstance(step, p.Reshape):
            self._reshape(step)
            return {}
        if isinstance(step, p.Alter):
            for before, after in step.changes:
                if before:
                    self._redefine(step.table.name, before, after)
        return super().execute(step)

    def _merge_with_actions(self, step: p.Merge) -> Counts:
        """Children follow an updated parent, as in a database whose foreign keys are on."""
        keys = reached_keys(self.dialect, step.loads, self._foreign_keys)
        if self._follows_log:  # the log has the changes of the stream's own tables, and others need `cascade`
            KeyActions(self).check_updates(step.loads, [key for key in keys if key.table not in self._ours])
        if self._follows_log or not any(map(acts_on_update, keys)):
            return super().execute(step)
        unplanned = tuple(key for key in keys if not {key.table, key.parent} & self._ours)  # the plan checks the rest
        super().execute(p.CheckReferences(step.phase, unplanned, baseline=True))
        with update_actions(self.session, self.dialect, keys):
            counts = dict(super().execute(replace(step, enforced=tuple(keys))))
            children = {key.table for key in keys if acts_on_update(key)}
            if any(load.name in children for load in step.loads):  # an action came after they were written
                updates = tuple(replace(load, inserts=False) for load in step.loads)
                for name, more in (
                    super().execute(replace(step, loads=updates, leaving=(), enforced=tuple(keys))).items()
                ):
                    counts[name] = counts.get(name, Counter()) + more
        super().execute(p.CheckReferences(step.phase, unplanned))
        return counts

    def _reshape(self, step: p.Reshape) -> None:
        """A table that is made again loses its triggers, so they are put back."""
        change = difference(step)
        constraints = [*constraints_of(change.dropped), *constraints_of(change.added)]
        touches_rows = step.cleared or step.renamed or step.empties or step.archive or change.removed
        if not (constraints or touches_rows) and all(self._can_redefine(*pair) for pair in change.altered):
            self.execute(p.Alter(step.phase, step.before, (*change.altered, *((None, new) for new in change.new))))
            return
        table = self.dialect.literal(step.before.name.name)
        query = f"SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = {table} COLLATE NOCASE"
        triggers = self.session.rows(query)
        with self.session.about(step.before.name):
            self.run_statements(step)
            for (sql,) in triggers if not self.session.rows(query) else ():
                self.session.run(sql)

    def _can_redefine(self, before: Column, after: Column) -> bool:
        only_widens = replace(before, type=after.type, nullable=before.nullable or after.nullable) == after
        return only_widens and self.dialect.can_alter(before, after)

    def _redefine(self, table: TableName, before: Column, after: Column) -> None:
        """Edit the stored definition, as SQLite's manual prescribes for changes that leave the rows as they are."""
        this = f"type = 'table' AND name = {self.dialect.literal(table.name)} COLLATE NOCASE"
        sql = self.session.value(f"SELECT sql FROM sqlite_master WHERE {this}")
        group, items = definition_items(sql)
        name, *rest = next(item for item in items if item[0].name == before.name)
        constraints = rest[len(list(takewhile(lambda token: token.word not in _CONSTRAINT_WORDS, rest))) :]
        for at, (first, second) in enumerate(pairwise(constraints)):
            if after.nullable and (first.word, second.word) == ("NOT", "NULL"):
                conflict = [token.word for token in constraints[at + 2 : at + 4]] == ["ON", "CONFLICT"]
                named = at >= 2 and constraints[at - 2].word == "CONSTRAINT"
                constraints = constraints[: at - 2 * named] + constraints[at + 2 + 3 * conflict :]
                break
        definition = " ".join([name.text, after.type.native, *(token.text for token in constraints)])
        start, end = (group.start + 1 + edge for edge in (name.start, [name, *rest][-1].end))
        version = self.session.value("PRAGMA schema_version")
        self.session.run("PRAGMA writable_schema = ON")
        self.session.run(
            f"UPDATE sqlite_master SET sql = {self.dialect.literal(sql[:start] + definition + sql[end:])} WHERE {this}"
        )
        self.session.run(f"PRAGMA schema_version = {version + 1}")
        self.session.run("PRAGMA writable_schema = RESET")


def _row_after_row(batch: pa.RecordBatch, columns: Sequence[Column]) -> list[Any]:
    values: list[Any] = [None] * (batch.num_rows * len(columns))
    for at, (array, column) in enumerate(zip(batch.columns, columns, strict=True)):
        values[at :: len(columns)] = _stored(array, column)
    return values


def _stored(array: pa.Array, column: Column) -> list[Any]:
    of = column.type
    if of.kind in MOMENTS:  # one spelling for each value, whatever the source's, since keys compare as text
        array = as_text(as_typed(array, of))
        array = join(array, "+00:00") if of.kind is Kind.INSTANT else array
    elif of.kind in (Kind.INTEGER, Kind.FLOAT):
        array = as_typed(array, of)
    elif of.kind is Kind.BOOLEAN:  # the driver is slow to bind a bool
        array = array.cast(pa.int8())
    elif of.kind not in (Kind.BYTES, Kind.OTHER):
        array = as_text(array)
    return list(array.to_pylist())
