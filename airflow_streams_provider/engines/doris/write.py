"""Doris as a target. Each copy is one load, and nothing shows until the commit."""

import logging
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Final
from uuid import uuid4

import pyarrow as pa

from ...core import plan as p
from ...core.bulk_policies import NO_ALTER, replaces_all
from ...core.errors import DataError, PolicyError, StreamError
from ...core.listing import Naming
from ...core.names import cut, digest
from ...core.schema import TableName, TableSchema
from ...core.state import TargetRequest, TargetState, TargetTable
from ..base import Counts, RawRows, Rows
from ..sql.session import Endpoint
from ..sql.source import SqlEndpoint
from . import catalog
from .bulk import fillers, json_lines, without_repeats
from .changes import DorisChangeWriter
from .commit import DorisLedger, Prepared, Swap, Work
from .ddl import DorisDialect, staging_table
from .session import OWN_PREFIX, DorisSession
from .settings import Settings
from .stream_load import AlreadyLoaded, StreamLoader

log = logging.getLogger(__name__)
_LONGEST_NAME: Final = 64


class _NoRows(Exception):
    """Ends a load before its body does, so that no empty transaction is kept."""


class DorisTarget(SqlEndpoint):
    session: DorisSession
    _request: TargetRequest

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        self.session, self._settings = DorisSession(endpoint), settings
        self.syntax = self.dialect = DorisDialect(settings)
        self._loader = StreamLoader(settings, self.check_cancelled)
        self._ledger = DorisLedger(
            self.session, self.dialect, self._loader, self.ledger_name(None), settings.label_prefix
        )
        self._dropped: set[TableName] = set()
        self._sent: dict[tuple[TableName, str], int] = {}
        self._one_phase: frozenset[TableName] = frozenset()
        self.applies_changes = self._ran_pre_sql = False

    @property
    def work(self) -> Work:
        return self._ledger.work

    def naming(self) -> Naming:
        stored = str.lower if self.session.value("SELECT @@lower_case_table_names") == "1" else str
        return Naming(self.session.database, False, lambda name: cut(stored(name), _LONGEST_NAME), str.lower)

    def identity(self) -> str:
        return digest("doris", self.session.endpoint.database.conn_id)

    def ledger_name(self, schema: str | None) -> TableName:
        return TableName(schema or self.session.database, f"{OWN_PREFIX}ledger")

    def ledger(self, name: TableName) -> DorisLedger:
        self._ledger.name = name
        return self._ledger

    def lock(self, tables: Sequence[TableName], request: TargetRequest) -> None:
        """Doris has no locks, so writers don't take turns. This finishes what an earlier one had decided."""
        self._request = request
        self.work.stream = request.cdc_stream or ""
        self.session.catch_up()
        if tables and self.exists(name := self.ledger_name(request.ledger_schema)):
            self.ledger(name).settle(tables)

    def inspect(
        self, tables: Sequence[TableName], sources: Sequence[TableSchema], request: TargetRequest
    ) -> TargetState:
        ledger = self.ledger_name(request.ledger_schema)
        kinds = catalog.kinds(self.session, (name.schema for name in (ledger, *tables)))
        found = {}
        for name in (name for name in tables if kinds.get(name) == "table"):
            table = catalog.describe(self.session, name)
            has_rows = bool(self.count(p.Read(table), limit=1))
            found[name] = TargetTable(table, has_rows, dependants=catalog.rollups(self.session, name))
        self._one_phase = self._without_two_phases(tables, found)
        return TargetState(
            found,
            ledger,
            ledger in kinds,
            others={name: "view" for name in tables if kinds.get(name) == "view"},
            protected=self.session.endpoint.protected,
            takes_deletes=self._settings.deletes,
            one_phase_tables=self._one_phase,
        )

    def _without_two_phases(self, tables: Sequence[TableName], existing: Collection[TableName]) -> frozenset[TableName]:
        """In storage-compute mode, Doris has no two-phase commit for a table that merges on write."""
        if "(Cloud Mode)" not in self.session.value("SELECT @@version_comment"):
            return frozenset()

        def definition(name: TableName) -> str:
            return catalog.definition(self.session, name) if name in existing else self._settings.template or ""

        return frozenset(name for name in tables if not catalog.merges_on_read(definition(name)))

    def identify(self, tables: Collection[TableName]) -> Mapping[TableName, str]:
        return {}

    def exists(self, table: TableName) -> bool:
        return table in catalog.kinds(self.session, [table.schema])

    def execute(self, step: p.Step) -> Counts:
        match step:
            case p.Drop():
                self._dropped |= set(step.tables)
            case p.Create():
                for table in step.tables:
                    self._stage(table.name, table)
            case p.Empty():
                for table in step.deleted:
                    self._destination(table.name, afresh=True)
            case p.Alter():
                raise PolicyError(f"{step.table.name}: {NO_ALTER}")
            case p.Reshape():
                raise PolicyError(f"{step.before.name}: {NO_ALTER}")
            case p.RunSql():
                with self.session.about("pre_sql"):
                    self.session.run(step.sql)
                self._ran_pre_sql = True
            case p.Merge():  # the load has done it, and Doris does not say which keys were new
                return {
                    x.name: Counter({"inserted" if x.starts_empty else "updated": self.sent(x)}) for x in step.loads
                }
            case p.Remove():
                for load in (load for load in step.loads if load.removal is p.Removal.SCOPE):  # a logged TRUNCATE
                    self._stage(load.name)
                return {x.name: Counter(deleted=self.sent(x)) for x in step.loads if x.removal is p.Removal.MATCHED}
        return {}

    def sent(self, load: p.Load) -> int:
        return self._sent[load.name, load.stage]

    def _destination(self, name: TableName, *, afresh: bool) -> TableName:
        staged = [swap.staged for swap in self.work.swaps if swap.table == name]
        return staged[-1] if staged else self._stage(name) if afresh else name

    def _stage(self, name: TableName, design: TableSchema | None = None) -> TableName:
        """An empty table, in this one's likeness or of a design, that takes its place at the commit."""
        ours = {swap.staged for swap in self.work.swaps}
        with self.session.about(name):
            for found in catalog.kinds(self.session, [name.schema]).keys() - ours:
                if found.name.startswith(staging_table(name).name):  # a killed run left it
                    self._ledger.drop(found)
            staged = staging_table(name, uuid4().hex[:8])
            self.work.swaps.append(Swap(name, staged, replaces=not design or name in self._dropped))
            self.session.run(self.dialect.create(staged, design) if design else self.dialect.create_like(staged, name))
        return staged

    def write(self, step: p.Copy | p.WriteSql, rows: Rows) -> int:
        assert not isinstance(rows, RawRows)
        load, attempt = step.load, self._request.attempt
        into = self._destination(load.name, afresh=replaces_all(load))
        # The tries of a task share a label, unless the rows go into a table of one try's own, or come from a log.
        shared = into == load.name and not self.work.stream
        own, label = uuid4().hex, digest(*load.name, attempt.run, attempt.task, attempt.generation, length=32)
        try:
            count = self._load(load, into, label if shared else own, rows)
        except AlreadyLoaded as error:  # and the ledger has no receipt for it
            if load.target.key:
                count = self._load(load, into, own, rows)
            elif self._ran_pre_sql:
                raise StreamError(
                    f"{error} pre_sql has run again since. Check the table, and start a new run."
                ) from None
            else:
                log.warning("%s So no rows are written now.", error)
                count = 0
        self._sent[load.name, load.stage] = count
        return count

    def _load(self, load: p.Load, into: TableName, label: str, rows: Iterator[pa.RecordBatch]) -> int:
        deletes, count = load.removal is p.Removal.MATCHED, 0
        constants = fillers(load) if deletes else {}
        names = [*(column.name for column in load.columns), *constants]
        headers = {"columns": self.dialect.names(names), "merge_type": "DELETE" if deletes else "APPEND"}
        if not (deletes or load.inserts) and len(names) < sum(not c.generated for c in load.target.columns):
            headers["partial_columns"] = "true"  # the log leaves out a large value that did not change
            headers["partial_update_new_key_behavior"] = "ERROR"  # from 3.1 on, strict mode lets a missing key in
        # No one reads a stand-in, so its rows need not wait, unless a later change may undo them.
        one_phase = bool(load.target.key) and load.name in self._one_phase  # which the plan allows if not atomic
        if waits := (into == load.name and not one_phase) or self.applies_changes:
            headers["two_phase_commit"] = "true"

        def body() -> Generator[memoryview]:
            nonlocal count
            for batch in rows if deletes or self.applies_changes else without_repeats(rows, load):
                count += batch.num_rows
                yield json_lines(batch.columns, load.columns, constants)
            if not count:
                raise _NoRows

        label = f"{self._settings.label_prefix}_{label}"
        with suppress(_NoRows), closing(body()) as lines:
            answer = self._loader.load(into, label, headers, lines, load.name)
            if waits:
                self.work.loads.append(Prepared(load.name, into, label, answer["TxnId"], bool(load.target.key)))
            if (taken := answer["NumberLoadedRows"]) != count:
                raise DataError(f"{load.name}: {count:,} rows were sent, and Doris took {taken:,}.")
        return count

    def change_writer(self) -> DorisChangeWriter:
        return DorisChangeWriter(self)

    def check_cancelled(self) -> None:
        with self.session.guarded():
            pass

    def cancel(self) -> None:
        self.session.cancel()
        self._loader.interrupt()

    def discard(self, tables: Collection[TableName]) -> None:
        for table in tables:
            self._ledger.drop(table)

    def commit(self) -> None:
        self._ledger.commit()

    def undo(self, loads: int, swaps: int) -> None:
        """Go back to when there were that many of each."""
        while len(self.work.loads) > loads:
            load = self.work.loads.pop()
            self._loader.abort(load.into, load.transaction)
        undone, self.work.swaps = self.work.swaps[swaps:], self.work.swaps[:swaps]
        self.discard([swap.staged for swap in undone])

    def rollback(self) -> None:
        self.session.cancelled = False
        self.work.entries.clear()
        self.undo(0, 0)

    def close(self) -> None:
        with suppress(StreamError):
            self.rollback()
        self.session.close()
