"""PostgreSQL as a target. A task's whole work, DDL included, is one transaction."""

import time
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from typing import Final

from psycopg import errors

from ...core import plan as p
from ...core.cdc.constraints import with_constraints
from ...core.errors import DataError, StreamError, TransientError
from ...core.listing import Naming
from ...core.names import cut, digest
from ...core.review import activity
from ...core.schema import Column, Index, Right, TableName, TableSchema
from ...core.state import TargetRequest, TargetState, TargetTable
from ..base import Counts, RawRows, Rows
from ..sql.session import Endpoint
from ..sql.target import SqlTarget, attempt_locks
from . import state
from .catalog import Catalog, qualified_names
from .ddl import PostgresDialect, Shared
from .design import NAME_BYTES
from .drops import Dropping
from .index_settings import read_index_settings
from .inheritance import children_with_rows
from .objects import oid_list
from .privileges import make_private
from .read import PostgresSource
from .sequences import advancing, find_counters
from .session import PostgresSession
from .transport import transport_for
from .unvalidated import lifted

_KINDS: Final = {"v": "view", "m": "materialized view", "f": "foreign table", "S": "sequence", "c": "type"}
_FEW_ROWS: Final = 100  # so few that no plan for joining them is slow
_DUPLICATES: Final = (errors.DuplicateObject, errors.DuplicateSchema, errors.DuplicateTable, errors.UniqueViolation)


def _lock_id(name: str) -> int:
    return int(digest("streams", name), 16) >> 1


def _driver_error(error: BaseException) -> BaseException:
    return _driver_error(error.__cause__) if error.__cause__ else error


def _may_drop(request: TargetRequest, table: TableSchema, filled: Collection[TableName]) -> bool:
    """Under other policies too, an empty table that a failed run left may be created again."""
    return request.drops_tables or (request.drops_empty_tables and table.name not in filled)


class PostgresTarget(SqlTarget):
    session: PostgresSession
    dialect: PostgresDialect

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
        self.session = PostgresSession(endpoint)
        self.syntax = self.dialect = PostgresDialect(
            self.session.account, uses_copy=self.session.endpoint.uses_bulk_protocol
        )
        self._transport = transport_for(self.session)
        self._wrote = self._may_defer = False
        self._staged_rows: Counter[TableName] = Counter()
        self._dropping = Dropping(self.session)
        self._index_settings: dict[TableName, list[str]] = {}  # what to run once its dropped indexes are back

    def default_schema(self) -> str:
        return str(self.session.endpoint.database.schema or self.session.current_schema)

    def naming(self) -> Naming:
        return Naming(self.default_schema(), True, lambda name: cut(name, NAME_BYTES), str)

    def identity(self) -> str:
        return str(self.session.identity)

    def _begin(self) -> None:
        self.session.begin("ISOLATION LEVEL READ COMMITTED")
        # An extension's operators must be found, or a citext key would be compared as text.
        # pg_catalog comes first only while it is not listed.
        path = self.dialect.literal(f"{self.dialect.quote(self.default_schema())}, {self.session.search_path}")
        self.session.script(
            f"SELECT set_config('search_path', concat_ws(', ', {path}, "
            "string_agg(DISTINCT extnamespace::regnamespace::text, ', ')), true) "
            "FROM pg_extension WHERE extnamespace <> 'pg_catalog'::regnamespace; "
            "SELECT set_config(name, '65536', true) FROM pg_settings "
            "WHERE name = 'work_mem' AND setting::int < 65536; SET CONSTRAINTS ALL DEFERRED"
        )

    def lock(self, tables: Sequence[TableName], request: TargetRequest) -> None:
        self._begin()
        if not tables:
            return
        mine, earlier = attempt_locks(request.attempt, tables)
        if earlier:
            self.session.rows(
                "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 "
                "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) "
                f"AND (classid::bigint << 32 | objid::bigint) IN ({', '.join(str(_lock_id(n)) for n in earlier)})"
            )
        locks = [_lock_id(mine), *sorted(_lock_id(self.dialect.table(name)) for name in tables)]
        self.session.script(
            f"SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(id) FROM unnest(ARRAY{locks}::bigint[]) id; "
            f"SET LOCAL lock_timeout = {self.session.lock_wait_ms}"
        )

    def inspect(
        self, tables: Sequence[TableName], sources: Sequence[TableSchema], request: TargetRequest
    ) -> TargetState:
        ledger = self.ledger_name(request.ledger_schema)
        with qualified_names(self.session):
            catalog = Catalog(self.session, [*tables, ledger], is_source=False)
            grants = dict(state.missing_rights(self.session, self.dialect, [*tables, ledger], catalog))
            around = state.surroundings(self.session, tables, sources)
        self.dialect.around = replace(around, unknown_types=state.unknown_types(self.session, request.named_types))
        found = [catalog.tables[name] for name in tables if catalog.kinds.get(name) in ("r", "p")]
        with self.session.about("The target"):
            filled = set(self.filled([table for table in found if (Right.SELECT, table.name) not in grants]))
            children = children_with_rows(self.session, [table.name for table in found], tables) if found else {}
        refusals = state.refused_changes(self.session, {table.name: catalog.oids[table.name] for table in found})
        dropping = self._dropping
        dropping.inspect({table.name: catalog.oids[table.name] for table in found if _may_drop(request, table, filled)})
        others = {name: _KINDS.get(kind, "index") for name, kind in catalog.kinds.items() if kind not in "rp"}
        if missing := [name for name in tables if name not in catalog.oids]:
            others |= dict.fromkeys(state.types_among(self.session, missing), "type")

        def described(table: TableSchema) -> TargetTable:
            oid = catalog.oids[table.name]
            schema = replace(
                table,
                attachments=tuple(dropping.attachments.get(oid, ())),
                children=tuple(children.get(table.name, ())),
                refuses=refusals.get(table.name, {}),
            )
            return TargetTable(schema, table.name in filled, str(oid), tuple(dropping.dependants.get(oid, ())))

        return TargetState(
            {table.name: described(table) for table in found},
            ledger,
            ledger in catalog.oids,
            catalog.foreign_keys,
            others,
            grants,
            state.leftovers(self.session, tables),
            self.session.endpoint.protected,
            read_only=self.session.is_standby or self.session.defaults_to_read_only,
        )

    def create_ledger(self, name: TableName) -> None:
        """Inside the load's transaction, it would hold up writers of other tables."""
        schema = [f"CREATE SCHEMA IF NOT EXISTS {self.dialect.quote(name.schema)}"]
        lacking = name.schema not in self.dialect.around.schemas
        self._commit_apart(map(Shared, [*schema * lacking, self.dialect.ledger_ddl(name)]))

    def _commit_apart(self, statements: Iterable[str], private: Collection[TableName] = ()) -> None:
        with closing(PostgresTarget(self.session.endpoint)) as other, other.session.about(self.session.subject):
            other._begin()
            for sql in statements:
                _run(other.session, sql)
            make_private(other.session, private)
            other.commit()

    def _oids(self, tables: Collection[TableName]) -> dict[TableName, int]:
        rows = self.session.rows(
            f"SELECT schema, name, to_regclass(format('%I.%I', schema, name))::oid "
            f"FROM {self.dialect.name_list(tables)} t"
        )
        return {TableName(schema, name): oid for schema, name, oid in rows if oid}

    def identify(self, tables: Collection[TableName]) -> Mapping[TableName, str]:
        return {name: str(oid) for name, oid in self._oids(tables).items()} if tables else {}

    def raw_format(self, columns: Sequence[Column]) -> Hashable:
        return self._transport.raw_format(columns)

    def copy(self, step: p.Copy, rows: Rows) -> int:
        with self._without(step.unvalidated) if step.unvalidated else nullcontext():
            self._wrote = self._may_defer = True
            taken = self._transport.write(step, rows)
        if step.temporary:
            self._staged_rows[step.into] = taken
        return taken

    def _copy_prefilled(self, step: p.Copy) -> int:
        """Through a second connection, since only COPY can freeze rows."""
        load = step.load
        assert load.filled_staging
        with closing(PostgresSource(self.session.endpoint)) as staged, self.session.about(load.name):
            staged.open_snapshot([])
            read = p.Read(TableSchema(load.filled_staging, self.dialect.engine, load.columns), load.columns)
            return self.copy(step, RawRows(staged.read_raw(read)))

    def discard(self, tables: Collection[TableName]) -> None:
        """Whoever still fills one of them is a stale writer."""
        if tables and (oids := self._oids(tables)):
            self.session.rows(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() "
                "AND usename = current_user AND backend_type = 'client backend' AND pid <> pg_backend_pid() AND pid IN "
                "(SELECT pid FROM pg_locks WHERE mode = 'RowExclusiveLock' "
                f"AND relation IN ({oid_list(oids.values())}))"
            )
            super().discard(oids)

    def create_staging(self, load: p.Load) -> None:
        if not load.old_key:
            super().create_staging(load)
            return
        sql = self.dialect
        columns = [sql.quote(column.name) for column in load.columns if column.name not in load.old_key]
        columns += [f"{sql.quote(name)} AS {sql.quote(old)}" for name, old in zip(load.key, load.old_key, strict=True)]
        rows = f"SELECT {', '.join(columns)} FROM {sql.table(load.name)}"
        self.session.run(f"CREATE TEMP TABLE {sql.staging(load)} ON COMMIT DROP AS {rows} WITH NO DATA")

    def prepare_staged(self, load: p.Load) -> None:
        if load.key:  # nothing analyzes a temporary table, and the join's plan depends on its size
            self._analyze_quickly(
                f"ANALYZE {self.dialect.table(load.temporary_table)} ({self.dialect.names(load.key)})"
            )
        super().prepare_staged(load)

    def _analyze_quickly(self, sql: str) -> None:
        self.session.script(
            f"SET LOCAL default_statistics_target = 5; {sql}; SET LOCAL default_statistics_target TO DEFAULT"
        )

    def execute(self, step: p.Step) -> Counts:
        with self.session.about(activity(step)), self.session.watching_joins(self._joins_many_rows(step)):
            if isinstance(step, p.Merge) and step.unvalidated:
                return self._merge_old_rows(step)
            return self._execute(step)

    def _joins_many_rows(self, step: p.Step) -> bool:
        loads = step.loads if isinstance(step, p.Merge | p.Remove) else ()
        return any(load.filled_staging or self._staged_rows[load.temporary_table] > _FEW_ROWS for load in loads)

    def _merge_old_rows(self, step: p.Merge) -> Counts:
        """Lifting a constraint keeps readers waiting, so that is done only once a row has broken one."""
        try:
            with self.attempt():
                counts = self._execute(step)
                if any(constraint.parent for constraint in step.unvalidated):
                    self._check_deferred()
                return counts
        except DataError as error:
            if not isinstance(_driver_error(error), errors.CheckViolation | errors.ForeignKeyViolation):
                raise
        with self._without(step.unvalidated):
            return self._execute(step)

    @contextmanager
    def _without(self, constraints: Sequence[p.Unvalidated]) -> Iterator[None]:
        self._check_deferred()
        self._lock_exclusively({self.dialect.table(constraint.table) for constraint in constraints})
        with lifted(self.session, constraints):
            yield
            self._check_deferred()

    def _execute(self, step: p.Step) -> Counts:
        match step:
            case p.FillStaging():
                # Only the staging table of a table that is new may show its rows to whom the default privileges name.
                existing = self._oids([copy.load.name for copy in step.copies])
                private = [copy.into for copy in step.copies if copy.load.name in existing]
                self._commit_apart(self.dialect.statements(step), private)
                return {}
            case p.Copy(temporary=False):
                return {step.load.name: Counter(inserted=self._copy_prefilled(step))}
            case p.Drop():
                self._lock_exclusively(map(self.dialect.table, step.tables))
                self._dropping.before_drop(step.tables)
            case p.Restore():
                self._dropping.after_create(step.table, self._oids([step.table])[step.table])
            case p.Alter():
                self._lock_exclusively([self.dialect.table(step.table.name)])
            case p.Reshape():
                self._check_deferred()
                self._lock_exclusively([self.dialect.table(step.before.name)])
            case p.Empty() if step.truncated:
                self._lock_exclusively(map(self.dialect.relation, step.truncated))
            case p.SwitchTriggers() | p.AddConstraints() if (
                self._may_defer
            ):  # ALTER TABLE refuses while checks are pending
                self._check_deferred()
            case p.AdvanceSequences():
                self._advance_counters(step.loads)
                return {}
            case p.Analyze() if self._wrote:
                # The rows commit after this, so autovacuum will still follow with a full sample.
                self._analyze_quickly(*self.dialect.statements(step))
                return {}
        if isinstance(step, p.Merge | p.Remove | p.Empty | p.RunSql):
            self._wrote = self._may_defer = True
        return super().execute(step)

    def drop_indexes(self, table: TableSchema, indexes: Sequence[Index]) -> bool:
        if table.partitioned:
            return False
        self._lock_exclusively([self.dialect.table(table.name)])
        self._check_deferred()
        meanwhile, self._index_settings[table.name] = read_index_settings(self.session, table.name, indexes)
        for sql in (*meanwhile, *self.dialect.drop_constraints(with_constraints(table, indexes))):
            self.session.run(sql)
        self._may_defer = True
        return True

    def _check_deferred(self) -> None:
        self.session.script("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED")
        self._may_defer = False

    def run_statements(self, step: p.Step) -> None:
        if isinstance(step, p.Create):
            for subject, statements in self.dialect.creation(step.tables, step.staging_tables_for):
                with self.session.about(subject):
                    for sql in statements:
                        _run(self.session, sql)
            return
        for sql in self.dialect.statements(step):
            _run(self.session, sql)
        if isinstance(step, p.Reshape) and step.archive:
            make_private(self.session, [step.archive])
        if isinstance(step, p.AddConstraints):
            for sql in self._index_settings.pop(step.table.name, ()):
                self.session.run(sql)

    def _lock_exclusively(self, relations: Iterable[str]) -> None:
        """All at once, giving way before the deadlock detector could pick a reader to kill."""
        names = ", ".join(relations)
        patience = self.session.value("SELECT setting::int FROM pg_settings WHERE name = 'deadlock_timeout'") // 2
        deadline = time.monotonic() + self.session.lock_wait_ms / 1000
        while True:
            try:
                # lock_timeout would start anew for each table.
                self.session.script(f"SAVEPOINT locking; SET LOCAL statement_timeout = {max(patience, 1)}")
                with self.session.about(names):
                    self.session.run(f"LOCK TABLE {names} IN ACCESS EXCLUSIVE MODE")
                self.session.script("SET LOCAL statement_timeout = 0; RELEASE locking")
                return
            except TransientError as error:
                if not isinstance(error.__cause__, errors.QueryCanceled | errors.LockNotAvailable):
                    raise
                if time.monotonic() > deadline:
                    raise TransientError(
                        f"Other transactions kept using {names} for {self.session.lock_wait_ms / 1000:g} s. "
                        "Try again, or set keep_readable=True to refresh without waiting for readers."
                    ) from error
                self.session.script("ROLLBACK TO locking; RELEASE locking")
                time.sleep(0.1)

    def _advance_counters(self, loads: Sequence[p.Load]) -> None:
        oids = self._oids([load.name for load in loads])
        counters = find_counters(self.session, oids.values())
        statements = [sql for load in loads if load.name in oids for sql in advancing(load, counters[oids[load.name]])]
        if statements:
            self.session.script("; ".join(statements))


def _run(session: PostgresSession, sql: str) -> None:
    if not isinstance(sql, Shared):
        session.run(sql)
        return
    session.script("SAVEPOINT shared")
    try:
        session.run(sql)
    except StreamError as error:
        if not isinstance(error.__cause__, _DUPLICATES):
            raise
        session.script("ROLLBACK TO shared")
    session.script("RELEASE shared")
