"""A load in parts: one task prepares staging tables, others fill them, and the last publishes them.

Any other writer of a table drops its staging tables, since their rows are older than its own. The last task then
reads the source itself, so the result is right whatever happened in between.
"""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from time import monotonic
from typing import Any, Final, TypedDict

from ..core.cursors import Watermark
from ..core.errors import refusal
from ..core.findings import warning
from ..core.job import Job
from ..core.names import digest, staging_name
from ..core.plan import Copy, FillStaging, Load, Phase, Read
from ..core.planning.parallel_staging import in_ranges
from ..core.schema import TableName, TableSchema
from ..engines.base import Counts, ParallelSource, Source, Target
from .connections import Connections
from .execute import Execution
from .prepare import Prepared, prepare
from .progress import Progress
from .rejects import RejectLog
from .report import Report
from .rows import RowMover

log = logging.getLogger(__name__)
ROWS_PER_PART = 1_000_000  # at the least, since Airflow takes seconds to start a task
MOST_PARTS = 1024  # Airflow's default max_map_length
_PARTS_PER_TABLE: Final = 256
_PHASES: Final = frozenset({Phase.VALIDATE, Phase.CREATE, Phase.WRITE, Phase.FINALIZE})
_LAYOUT: Final = "layout"
_SUPERSEDED: Final = "The staged rows are gone or out of date, since the tables were written or changed meanwhile."


class Part(TypedDict):
    """What one task writes. Its key ranges stay in the target, and do not pass through XCom."""

    token: str
    number: int
    label: str


class Staging:
    """The staging tables of one split load, and a table beside them that lists its parts and their receipts."""

    def __init__(self, prepared: Prepared, target: Target) -> None:
        self.fill = next((step for step in prepared.plan.steps if isinstance(step, FillStaging)), None)
        self.copies = self.fill.copies if self.fill else ()
        self.name = staging_name(prepared.plan.tables[0].name, f"{prepared.task.attempt.token}_parts")
        self.tables = frozenset({self.name, *(copy.into for copy in self.copies)})
        self._state, self._target = prepared.ledger.with_history(), target
        self._store = target.ledger(self.name)
        self.signature = digest(*map(self._described, self.copies))

    def _described(self, copy: Copy) -> object:
        load, read, kept = copy.load, copy.load.read, self._state.tables.get(copy.load.name)
        columns = [(c.name, str(c.type), c.nullable, c.collation) for c in (*read.columns, *load.target.columns)]
        standing = kept and (replace(kept.schema, estimated_rows=None), self._state.records[load.name].commits)
        rows = read.query, read.where, str(read.range), load.cursor and load.cursor.signature
        return copy.into, columns, standing, load.key, read.table.key, rows

    def create(self, layout: Mapping[str, Any]) -> None:
        assert self.fill
        self._target.execute(self.fill)
        self._store.create()
        self.put(_LAYOUT, {**layout, "signature": self.signature})

    def put(self, entry: str, value: Any) -> None:
        self._store.put({("", entry): json.dumps(value)})

    def entries(self, *names: str) -> dict[str, Any]:
        """Nothing, unless the tables are all there, and were made for this very plan."""
        if not self.tables <= self._state.leftovers:
            return {}
        stored = self._store.get(None, [_LAYOUT, *names] if names else None)
        found = {entry: json.loads(content) for (_, entry), content in stored.items()}
        return found if found.get(_LAYOUT, {}).get("signature") == self.signature else {}


def _whole(job: Job, token: str) -> Job:
    """Every task plans the whole load, and so names the same staging tables."""
    return replace(job, phases=_PHASES, split=True, attempt=replace(job.attempt, token=token))


def _mover(job: Job, source: Source, target: Target, progress: Progress) -> RowMover:
    return RowMover(job.task, source, target, progress, RejectLog(job.spec.max_bad_rows, job.spec.rejects))


def divide(job: Job, connections: Connections, progress: Progress) -> list[Part]:
    job = _whole(job, job.attempt.token)
    with connections.source() as source, connections.target() as target:
        prepared = prepare(job, source, target, progress, lock=True)
        if errors := prepared.plan.errors:
            raise refusal(errors)
        staging, mover = Staging(prepared, target), _mover(job, source, target, progress)
        progress.start("Dividing the tables")
        loads = [copy.load for copy in staging.copies]
        most = max(1, min(_PARTS_PER_TABLE, MOST_PARTS // len(loads)))
        bounds = [
            source.boundaries(x.read, ROWS_PER_PART, most) if isinstance(source, ParallelSource) else [] for x in loads
        ]
        ranges = [(table, number) for table, cuts in enumerate(bounds) for number in range(len(cuts) + 1)]
        parts = [ranges[first::MOST_PARTS] for first in range(min(len(ranges), MOST_PARTS))]
        # No part's snapshot is older than this one, so each holds all rows up to these marks.
        marks = [mover.watermark(load, prepared.watermarks) if load.cursor else None for load in loads]
        prepared.ledger.open()
        staging.create({"bounds": bounds, "parts": parts, "watermarks": marks})
        target.commit()

    def label(table: int, number: int) -> str:
        name = loads[table].name.name
        return f"{name} {number + 1}/{len(bounds[table]) + 1}" if bounds[table] else name

    return [
        Part(token=job.attempt.token, number=number, label=", ".join(label(*one) for one in part))
        for number, part in enumerate(parts)
    ]


def write_part(job: Job, connections: Connections, progress: Progress, part: Part) -> Report:
    job, entry, warnings = _whole(job, part["token"]), str(part["number"]), []
    with connections.source() as source, connections.target() as target:
        # The guards are for the whole, and a count of every table would cost each part as much as its own rows.
        staging = Staging(prepare(job, source, target, progress, lock=False, guards=False), target)
        target.rollback()
        target.lock([TableName(staging.name.name, entry)], job.request)
        entries = staging.entries(entry)
        if not entries:
            warnings.append(f"{_SUPERSEDED} This part writes nothing, and finalize reads the source itself.")
        elif entry in entries:
            warnings.append("An earlier try staged this part. To read it again, clear create and what follows it.")
        else:
            mover = _mover(job, source, target, progress)
            progress.phase = Phase.WRITE
            staging.put(entry, written := list(_write_ranges(mover, staging, entries[_LAYOUT], part["number"])))
            target.commit()
            entries[entry] = written
    for text in warnings:
        log.warning("%s", text)
    tables = [
        {"target": str(staging.copies[table].load.name), "rows_staged": counts.get("read", 0), "seconds": seconds}
        for table, counts, seconds in entries.get(entry, ())
    ]
    return Report(tables=tables, warnings=warnings, seconds=0)


def _write_ranges(mover: RowMover, staging: Staging, layout: Mapping[str, Any], part: int) -> Iterable[object]:
    for table, number in layout["parts"][part]:
        copy, started = staging.copies[table], monotonic()
        counts = mover.move(replace(copy, load=in_ranges(copy.load, layout["bounds"][table])[number]))
        yield table, counts, round(monotonic() - started, 3)


class StagedRowMover(RowMover):
    """The rows that the parts have written."""

    def __init__(self, single: RowMover, staging: Staging, entries: Mapping[str, Any]) -> None:
        super().__init__(**vars(replace(single, staged=staging.tables)))
        names, layout = [copy.load.name for copy in staging.copies], entries[_LAYOUT]
        self._watermarks = dict(zip(names, layout["watermarks"], strict=True))
        self.counts: dict[TableName, Counter[str]] = defaultdict(Counter)
        self.seconds: dict[TableName, float] = defaultdict(float)
        for table, counts, seconds in (one for entry, part in entries.items() if entry != _LAYOUT for one in part):
            self.counts[names[table]].update(counts)
            self.seconds[names[table]] += seconds

    def watermark(self, load: Load, taken: Mapping[TableName, Watermark]) -> Watermark:
        return Watermark(*self._watermarks[load.name])

    def fill_staging(self, step: FillStaging) -> Counts:
        self.progress.spent.update(self.seconds)
        return self.counts


def publish(job: Job, connections: Connections, progress: Progress, token: str) -> Report:
    with connections.source() as source, connections.target() as target:
        mover = _mover(job, source, target, progress)
        whole = _whole(job, token)
        prepared = prepare(whole, source, target, progress, lock=True, guards=False)
        if staged := _staged(mover, Staging(prepared, target)):
            rows = {name: counts["read"] for name, counts in staged.counts.items()}
            return Execution(prepared.guarded(source, target, rows), staged).run()
    # The source's snapshot and the target's locks start anew, in their usual order.
    alone = replace(job, spec=job.spec.replace(parallelism=None), phases=_PHASES)
    with connections.source() as source, connections.target() as target:
        prepared = prepare(alone, source, target, progress, lock=True)
        if any(table.load for table in prepared.plan.tables):
            prepared = prepared.with_findings(
                warning("staging_superseded", None, f"{_SUPERSEDED} This task reads the source.")
            )
        return Execution(prepared, _mover(alone, source, target, progress)).run()


def _staged(mover: RowMover, staging: Staging) -> StagedRowMover | None:
    entries = staging.entries()
    if not entries or len(entries) <= len(entries[_LAYOUT]["parts"]):
        return None
    staged = StagedRowMover(mover, staging, entries)
    mover.progress.start("Counting the staged rows")
    # A crash empties an unlogged table, and leaves the receipts.
    whole = all(_rows_in(mover.target, c.into) == staged.counts[c.load.name]["read"] for c in staging.copies)
    return staged if whole else None


def _rows_in(target: Target, table: TableName) -> int:
    return target.count(Read(TableSchema(table, target.dialect.engine, ())))
