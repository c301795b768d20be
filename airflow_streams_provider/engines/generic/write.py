"""A generic database as a target."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Final

import pyarrow as pa

from ...core import plan as p
from ...core.errors import ConfigError, StreamError
from ...core.listing import Naming
from ...core.names import staging_name, staging_prefix
from ...core.plan import Phase
from ...core.schema import Column, Right, TableName, TableSchema
from ...core.state import TargetRequest, TargetState, TargetTable
from ..base import Counts, LedgerKey, RawRows, Rows
from ..sql.keyed import Change
from ..sql.ledger import SqlLedger
from ..sql.session import Endpoint
from ..sql.target import SqlTarget, attempt_locks
from . import bulk, types
from .catalog import KINDS, Catalog
from .ddl import GenericDialect
from .read import row_format
from .session import MARK, Driver, GenericSession
from .turns import TURNS, Turns, turns_ddl

_PREFIX_SIZE: Final = len(staging_prefix(TableName("", "")))


class GenericLedger(SqlLedger):
    session: GenericSession
    dialect: GenericDialect

    def put(self, values: Mapping[LedgerKey, str]) -> None:
        """Only the writer whose turn it is touches these entries."""
        for subject, entry in sorted(values):
            self.delete(subject, [entry])
        key, text = Column("", replace(types.TEXT, length=32)), Column("", self.dialect.map_type(types.TEXT))
        sql = f"INSERT INTO {self.dialect.table(self.name)} (subject, entry, content) VALUES ({MARK}, {MARK}, {MARK})"
        self.session.run_each(sql, [(*at, content) for at, content in sorted(values.items())], [key, key, text])


class GenericTarget(SqlTarget):
    session: GenericSession
    dialect: GenericDialect
    placeholder = MARK

    def __init__(self, endpoint: Endpoint, driver: Driver) -> None:
        super().__init__()
        self.session = GenericSession(endpoint, driver)
        self.syntax = self.dialect = self.session.dialect
        self._turns: Turns | None = None
        self._staging: set[TableName] = set()  # ordinary tables, which go when the transaction ends
        self._unused: set[TableName] = set()  # those of them that were made ahead, and so outlive a commit
        self._leftovers: set[TableName] = set()
        self._after_commit: list[str] = []
        self._checks_references = True
        if not self.session.schema and self.dialect.whereabouts:
            self.close()
            raise ConfigError(f"{self.session.subject} names no database. Set its schema, or Database(..., database=).")

    def default_schema(self) -> str:
        return self.session.schema

    def naming(self) -> Naming:
        fold = self.dialect.fold
        # A table that exists keeps its spelling where case makes no difference, and its quotes where it does.
        respells = fold("A") == fold("a") or self.dialect.alchemy.requires_name_normalize
        existing = Catalog(self.session).relations() if respells else ()
        spelled = {fold(part): part for name in existing for part in name}

        def fit(name: str) -> str:
            return spelled.get(fold(name)) or self.dialect.fit(name)

        return Naming(self.default_schema(), self.dialect.keeps_schemas, fit, fold)

    def identity(self) -> str:
        return self.dialect.identity(self.session)

    # Turns

    def lock(self, tables: Sequence[TableName], request: TargetRequest) -> None:
        if not tables:
            return
        tables = [TableName(*map(self.dialect.fold, name)) for name in tables]
        mine, earlier = attempt_locks(request.attempt, tables)
        if not self.dialect.try_lock(mine):
            self._take_turns(tables, request)
            return
        if earlier:
            self.dialect.evict(self.session, earlier)
        for sql in (self.dialect.try_lock(mine), *sorted(map(str, map(self.dialect.try_lock, tables)))):
            while not self.session.value(sql or ""):
                pass

    def _take_turns(self, tables: Sequence[TableName], request: TargetRequest) -> None:
        if not self._turns:
            name = TableName(self.default_schema(), TURNS)
            self._create_shared(name, turns_ddl(self.session, name))
            self._turns = Turns(self.session, name)
            self._check_database(self._turns, request)
        self._turns.take(tables)

    def _check_database(self, turns: Turns, request: TargetRequest) -> None:
        turns.check_database(request.attempt.token)

    # The catalog

    def inspect(
        self, tables: Sequence[TableName], sources: Sequence[TableSchema], request: TargetRequest
    ) -> TargetState:
        session, dialect, catalog = self.session, self.dialect, Catalog(self.session)
        ledger = self.ledger_name(request.ledger_schema and dialect.fit(request.ledger_schema))
        dialect.schemas = catalog.schemas
        if self.default_schema() in catalog.schemas:
            session.use_schema()
        relations = catalog.relations({name.schema for name in (*tables, ledger)})
        self._refuse_other_case(tables, relations)
        kinds = {name: relations[name][0] for name in tables if name in relations}
        found = list(catalog.describe({name: kind for name, kind in kinds.items() if kind != "view"}).values())
        asked = [*tables, ledger, *(staging_name(name, "") for name in tables if dialect.capabilities.swaps)]
        grants = {(right, name): remedy for right, name, remedy in dialect.lacking(session, asked, relations)}
        if not dialect.triggers:
            grants |= {(Right.SEE_TRIGGERS, table.name): "set triggers='fire' to accept them." for table in found}
        drops = request.drops_tables
        destroys = drops or request.changes_rows
        dialect.references = [key for table in found for key in table.foreign_keys]
        dialect.references += catalog.references([table.name for table in found]) if found and destroys else []
        filled = set(self.filled([table for table in found if (Right.SELECT, table.name) not in grants]))

        attached = catalog.attachments([table.name for table in found] if drops else [])

        def target_table(table: TableSchema) -> TargetTable:
            name = table.name
            views = catalog.views_on(name) if drops else ()
            blind = dialect.grant_to_see_references(session, name) if destroys else None
            return TargetTable(
                replace(table, attachments=attached.get(name, ())),
                name in filled,
                dependants=views,
                grant_to_see_references=blind,
            )

        prefixes = {(name.schema, staging_prefix(name)) for name in tables}
        scratches = {name for name in relations if (name.schema, name.name[:_PREFIX_SIZE]) in prefixes}
        self._leftovers = scratches - self._staging
        return TargetState(
            {table.name: target_table(table) for table in found},
            ledger,
            ledger in relations,
            tuple(key for key in dialect.references if key.table not in scratches),
            {name: kind for name, kind in kinds.items() if KINDS[kind] == "view"},
            grants,
            frozenset(self._leftovers),
            session.endpoint.protected,
        )

    def _refuse_other_case(self, tables: Sequence[TableName], relations: Collection[TableName]) -> None:
        """Where the database takes both for one, we would otherwise take a table with rows for a missing one."""
        folded = {tuple(map(self.dialect.fold, name)): name for name in relations}
        for name in tables:
            if name not in relations and (other := folded.get(tuple(map(self.dialect.fold, name)))):
                raise ConfigError(f"{name} is spelled {other} in the target. Set target_name={str(other)!r}.")

    def exists(self, table: TableName) -> bool:
        try:
            return table in Catalog(self.session).relations([table.schema])
        finally:
            self.rollback()

    def ledger(self, name: TableName) -> GenericLedger:
        return GenericLedger(self.session, self.dialect, name, self.create_ledger)

    def create_ledger(self, name: TableName) -> None:
        self._create_shared(name, self.dialect.ledger_ddl(name))

    def _create_shared(self, table: TableName, sql: str | None = None) -> None:
        """A table, or only its schema, that other writers may be creating too. It commits on another connection."""
        with closing(self.session.another()) as other:

            def create(sql: str, exists: Callable[[Catalog], bool]) -> None:
                try:
                    if not exists(Catalog(other)):
                        other.define(sql)
                except StreamError:
                    other.run("ROLLBACK")
                    if not exists(Catalog(other)):
                        raise

            for statement in self.dialect.create_schemas([table]).values():
                create(statement, lambda catalog: table.schema in catalog.schemas)
            self.dialect.schemas = {*self.dialect.schemas, table.schema}
            if sql:
                create(sql, lambda catalog: table in catalog.relations([table.schema]))

    # Rows

    def raw_format(self, columns: Sequence[Column]) -> Hashable:
        return row_format(self.dialect.engine, columns)

    def parameters(self, array: pa.Array, column: Column) -> list[Any]:
        return bulk.parameters(self.dialect, array, column)

    def run_each(self, sql: str, rows: Iterator[Sequence[Any]], columns: Sequence[Column]) -> None:
        self.session.run_each(sql, rows, columns)

    def create_staging(self, load: p.Load) -> None:
        name = self.dialect.staging_name(load)
        self._unused.discard(name)
        if self.dialect.temporary:
            super().create_staging(load)
        elif name not in self._staging:
            # Applying changes has no step that clears up after a killed writer.
            self._aside([*self.dialect.drop_tables(self._leftovers, ()), *self.dialect.create_temporary(load)])
            self._leftovers = set()
            self._staging.add(name)

    def drop_staging(self, load: p.Load) -> None:
        if self.dialect.temporary:
            super().drop_staging(load)
        elif self.dialect.staging_name(load) in self._staging:
            self.session.run(f"DELETE FROM {self.dialect.staging(load)}")

    def _aside(self, statements: Sequence[str]) -> None:
        """DDL that must not commit the write."""
        with closing(self.session.another()) as other, other.about(self.session.subject):
            for sql in statements:
                other.define(sql)

    def _refers_to_itself(self, table: TableName) -> bool:
        return any(key.table == key.parent == table for key in self.dialect.references)

    def write(self, step: p.Copy | p.WriteSql, rows: Rows) -> int:
        load = step.load
        late = self.dialect.capabilities.checks_references_late
        if isinstance(step, p.WriteSql) or step.temporary or not (late and self._refers_to_itself(load.name)):
            return super().write(step, rows)
        # A row may refer to a later one, so all go in with one statement.
        whole = replace(load, stage="whole", key=(), version=None, may_repeat_keys=False)
        whole = replace(whole, inserts=True, updates=False, skips_present=False)
        self.drop_staging(whole)
        return self._insert_whole(step.phase, whole, super().write(replace(step, load=whole, temporary=True), rows))

    def _insert_whole(self, phase: Phase, whole: p.Load, staged: int) -> int:
        return self.execute(p.Merge(phase, (whole,), cyclic=False))[whole.name]["inserted"]

    def copy(self, step: p.Copy, rows: Rows) -> int:
        batches = (chunk.data for chunk in rows.chunks) if isinstance(rows, RawRows) else rows
        count = 0
        sending: Future[int] | None = None
        # The next batch is read and encoded while the server takes this one.
        with self._giving_counters(None if step.temporary else step.load), ThreadPoolExecutor(1) as pool:
            for batch in batches:
                send = self._sender(step, batch)
                count += sending.result() if sending else 0
                sending = pool.submit(send)
            return count + (sending.result() if sending else 0)

    def _sender(self, step: p.Copy, batch: pa.RecordBatch) -> Callable[[], int]:
        if call := self.dialect.bulk_call(self.session, step, batch):
            return call
        head, columns = self.dialect.insert_into(step), step.load.columns
        if self.dialect.rows_in_statement:
            statements = list(bulk.inserts(self.dialect, head, batch, columns))
            return lambda: sum(map(self.session.run, statements))
        rows = list(zip(*map(self.parameters, batch.columns, columns), strict=True))
        return partial(self.session.bind_all, f"{head}({', '.join(MARK * len(columns))})", rows, columns)

    def prepare_staged(self, load: p.Load) -> None:
        if load.key and self.dialect.capabilities.transactional_ddl:  # the join's plan depends on its size
            for sql in self.dialect.analyze([self.dialect.staging_name(load)]):
                self.session.run(sql)
        super().prepare_staged(load)

    def run_change(self, change: Change) -> Counter[str]:
        with self._giving_counters(change.load if change.counts_as != "deleted" and change.load.inserts else None):
            return super().run_change(change)

    @contextmanager
    def _giving_counters(self, load: p.Load | None) -> Iterator[None]:
        switch = self.dialect.identity_insert
        if not (load and switch and any(column.autoincrement for column in load.columns)):
            yield
            return
        with self._between(*(self.dialect.about(sql, load.name) for sql in switch)):
            yield

    @contextmanager
    def without_reference_checks(self) -> Iterator[None]:
        if not (self.dialect.reference_checks and self._checks_references):
            yield
            return
        self._checks_references = False
        try:
            with self._between(*self.dialect.reference_checks):
                yield
        finally:
            self._checks_references = True

    @contextmanager
    def _between(self, before: str, after: str) -> Iterator[None]:
        self.session.run(before)
        try:
            yield
        except BaseException:
            with suppress(StreamError):
                self.session.run(after)
            raise
        self.session.run(after)

    def execute(self, step: p.Step) -> Counts:
        match step:
            case p.Create() | p.CreateStaging():
                tables = step.tables if isinstance(step, p.Create) else [swap.table for swap in step.swaps]
                for schema in self.dialect.create_schemas([table.name for table in tables]):
                    self._create_shared(TableName(schema, ""))
            case p.AdvanceSequences():
                self._advance_counters(step.loads)
        counts = super().execute(step)
        if isinstance(step, p.Drop):
            self.dialect.references = [k for k in self.dialect.references if not {k.table, k.parent} & {*step.tables}]
        return counts

    def _advance_counters(self, loads: Sequence[p.Load]) -> None:
        statements = []
        for load in loads:
            table = replace(load.target, name=load.staging_table or load.name)
            for column in (column for column in load.columns if column.autoincrement):
                statements += self.dialect.advance(self.session, table, column, load.last_issued.get(column.name, 0))
        if self.dialect.capabilities.transactional_ddl:
            for sql in statements:
                self.session.run(sql)
        else:
            self._after_commit += statements

    # Ending

    def discard(self, tables: Collection[TableName]) -> None:
        self._leftovers -= set(tables)
        if tables:
            catalog = Catalog(self.session)
            present = sorted(catalog.relations({name.schema for name in tables}).keys() & set(tables))
            # A foreign key follows a renamed table, so those that `cascade` let go are dropped here.
            keys = (
                catalog.foreign_keys(present) + catalog.references(present) if self.dialect.capabilities.swaps else []
            )
            for sql in (*self.dialect.drop_tables(present, keys), "COMMIT"):
                self.session.run(sql)

    def _commit(self) -> None:
        if self._turns:
            self._turns.fence()
        super().commit()

    def commit(self) -> None:
        self._commit()
        while self._after_commit:
            self.session.run(self._after_commit.pop())
        self._drop_ordinary_staging()

    def rollback(self) -> None:
        super().rollback()
        self._after_commit.clear()
        self._unused.clear()
        self._drop_ordinary_staging()

    def _drop_ordinary_staging(self) -> None:
        """If this fails or is never reached, the next writer drops them."""
        if tables := sorted(self._staging - self._unused):
            self._staging = set(self._unused)
            with suppress(StreamError):
                self._aside(self.dialect.drop_tables(tables, ()))

    def cancel(self) -> None:
        super().cancel()
        if self._turns:
            self._turns.holder.cancel()

    def close(self) -> None:
        with suppress(StreamError):
            if self._staging:
                self.rollback()
        super().close()
        if self._turns:
            self._turns.holder.close()
