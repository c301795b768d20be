"""Doris as a target. Each copy is one load, and nothing shows until the commit."""

import logging
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import Final
from uuid import uuid4

import pyarrow as pa

from ...core import plan as p
from ...core.errors import DataError, PolicyError, StreamError
from ...core.listing import Naming
from ...core.names import cut, digest, staging_prefix
from ...core.schema import TableName, TableSchema
from ...core.state import TargetRequest, TargetState, TargetTable
from ..base import Counts, RawRows, Rows
from ..sql.session import Endpoint
from ..sql.source import SqlEndpoint
from . import catalog
from .bulk import fillers, json_lines, without_repeats
from .changes import DorisChangeWriter
from .commit import DorisLedger, Prepared, Swap, Work
from .ddl import DorisDialect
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
        self._unpublished: set[TableName] = set()  # staging tables that no swap has been planned for yet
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
        """Doris has no locks, so no writer waits. This finishes the commit that an earlier one had begun."""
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

    def exists(self, table: TableName) -> bool:
        return table in catalog.kinds(self.session, [table.schema])

    def execute(self, step: p.Step) -> Counts:
        match step:
            case p.CreateStaging():
                for swap in step.swaps:
                    self._create_staging(swap)
            case p.Publish():
                for swap in step.swaps:
                    self.work.swaps.append(Swap(swap.table.name, swap.staged, replaces=swap.retired is not None))
                    self._unpublished.remove(swap.staged)
            case p.RunSql():
                with self.session.about("pre_sql"):
                    self.session.run(step.sql)
                self._ran_pre_sql = True
            case p.Reshape():
                raise PolicyError(
                    f"{step.before.name}: Doris alters columns in the background, so a stream does not alter them. "
                    "Alter the table, and run again."
                )
            case _:
                raise TypeError(f"Doris can't take the step {type(step).__name__}.")
        return {}

    def _create_staging(self, swap: p.Swap) -> None:
        name = swap.table.name
        ours = self._unpublished | {pending.staged for pending in self.work.swaps}
        with self.session.about(name):
            for found in catalog.kinds(self.session, [name.schema]).keys() - ours:
                if found.name.startswith(staging_prefix(name, OWN_PREFIX)):  # a killed run left it
                    self._ledger.drop(found)
            self._unpublished.add(swap.staged)
            self.session.run(self.dialect.create_staging(swap))

    def _current(self, name: TableName) -> TableName:
        """The table that will have this name after the commit."""
        staged = [swap.staged for swap in self.work.swaps if swap.table == name]
        return staged[-1] if staged else name

    def write(self, step: p.Copy | p.WriteSql, rows: Rows) -> int:
        assert isinstance(step, p.Copy) and not isinstance(rows, RawRows)
        load, attempt, into = step.load, self._request.attempt, self._current(step.into)
        own_label = uuid4().hex
        # The tries of a task share a label, unless the rows go into a table of one try's own, or come from a log.
        if into != load.name or self.work.stream:
            return self._load(load, into, own_label, rows)
        shared_label = digest(*load.name, attempt.run, attempt.task, attempt.generation, length=32)
        try:
            return self._load(load, into, shared_label, rows)
        except AlreadyLoaded as error:  # and the ledger has no receipt for it
            if load.target.key:
                return self._load(load, into, own_label, rows)
            if self._ran_pre_sql:
                problem = f"{error} pre_sql has run again since."
                raise StreamError(problem, remedies=["check the table, and start a new run"]) from None
            log.warning("%s So no rows are written now.", error)
            return 0

    def _load(self, load: p.Load, into: TableName, label: str, rows: Iterator[pa.RecordBatch]) -> int:
        deletes, count = load.removal is p.Removal.MATCHED, 0
        constants = fillers(load) if deletes else {}
        names = [*(column.name for column in load.columns), *constants]
        headers = {"columns": self.dialect.names(names), "merge_type": "DELETE" if deletes else "APPEND"}
        if not (deletes or load.inserts) and len(names) < sum(not c.generated for c in load.target.columns):
            headers["partial_columns"] = "true"  # the log leaves out a large value that did not change
            headers["partial_update_new_key_behavior"] = "ERROR"  # from 3.1 on, strict mode lets a missing key in
        # No one reads a staging table, so its rows need not wait, unless a later change may undo them.
        one_phase = bool(load.target.key) and load.name in self._one_phase  # which the plan allows if not atomic
        waits = self.applies_changes or (into == load.name and not one_phase)
        if waits:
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
        while self._unpublished:
            self._ledger.drop(self._unpublished.pop())

    def close(self) -> None:
        with suppress(StreamError):
            self.rollback()
        self.session.close()
