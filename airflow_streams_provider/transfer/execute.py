"""Runs the steps of a task's phases, and commits the ledger with them."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from ..core import plan as p
from ..core import ranges
from ..core.errors import DataError, StreamError, refusal
from ..core.review import activity
from ..core.schema import TableName
from ..core.spec import Phase
from ..core.state import Job
from ..core.types import MOMENTS
from ..engines.base import Source, Target
from .prepare import Prepared
from .progress import Progress
from .report import Report, TableReport, row_counts
from .rows import move_rows

log = logging.getLogger(__name__)


class Execution:
    def __init__(
        self,
        job: Job,
        prepared: Prepared,
        source: Source,
        target: Target,
        progress: Progress,
        *,
        keeps_source: bool = False,
    ) -> None:
        self._job, self._source, self._target, self._progress = job, source, target, progress
        self._plan, self._ledger, self._default_schema = prepared.plan, prepared.ledger, prepared.default_schema
        self._rejects = prepared.rejects
        self._counts: dict[TableName, Counter[str]] = defaultdict(Counter)
        self._seconds: dict[TableName, float] = defaultdict(float)
        self._positions: dict[TableName, str | None] = {}
        self._reads_left = keeps_source + sum(isinstance(step, p.Copy | p.WriteSql) for step in self._plan.steps)
        # Where DDL commits at once, the ledger must be true at each of those points.
        self._commits_early = not target.dialect.capabilities.transactional_ddl

    def run(self) -> Report:
        if errors := self._plan.errors:
            raise refusal(errors)
        for warning in self._plan.warnings:
            log.warning("%s", warning)
        steps = {phase: [step for step in self._plan.steps if step.phase is phase] for phase in self._job.phases}
        steps.pop(Phase.VALIDATE, None)
        unfinished = [table for table in self._plan.tables if table.built and Phase.FINALIZE in steps]
        if any(steps.values()) or unfinished or (steps and self._ledger.is_unsettled):
            self._ledger.open()
            self._create(steps.get(Phase.CREATE, ()))
            self._truncate(steps.get(Phase.TRUNCATE, ()))
            self._write(steps.get(Phase.WRITE, ()))
            self._run_all(steps.get(Phase.FINALIZE, ()))
            for table in unfinished:
                self._ledger.finished(table)
            self._commit()
        return Report(tables=list(map(self._table_report, self._plan.tables)), warnings=self._warnings(), seconds=0)

    def _commit(self) -> None:
        self._progress.start("Committing")
        self._ledger.save()
        self._target.commit()

    def _create(self, steps: Sequence[p.Step]) -> None:
        for step in steps:
            if isinstance(step, p.Create):
                self._record_creation()
                if self._commits_early:  # first, so that a table is never there without being known as ours
                    self._commit()
            self._run(step)

    def _record_creation(self) -> None:
        for table in self._plan.tables:
            if table.is_new:
                self._ledger.created(table)

    def _truncate(self, steps: Sequence[p.Step]) -> None:
        self._run_all(steps)
        for table in self._plan.tables:
            if steps and table.load and table.load.empties:
                self._ledger.emptied(table.name)

    def _write(self, steps: Sequence[p.Step]) -> None:
        if not steps:
            return
        if isinstance(steps[-1], p.Publish):
            self._write_and_swap(steps[:-1], steps[-1])
            return
        self._run_all(steps)
        self._record_writes()
        if self._commits_early:
            self._commit()

    def _write_and_swap(self, steps: Sequence[p.Step], publish: p.Publish) -> None:
        try:
            self._run_all(steps)
            self._record_creation()
            self._record_writes()
            self._ledger.intend(publish.swaps)
            self._target.commit()
            self._run(publish)
        except BaseException:
            # If the connection is lost, the next writer clears up. An intent must never outlive its staged table.
            for _ in range(3):  # the cancel that stopped the source may still be on its way to the target
                with suppress(StreamError):
                    self._target.rollback()
                    self._ledger.abandon(publish.swaps)
                    break
            raise
        self._commit()
        self._target.discard([swap.retired for swap in publish.swaps if swap.retired])

    def _record_writes(self) -> None:
        for table in self._plan.tables:
            if load := table.load:
                counts = self._counts[table.name]
                must_all_go_in = load.inserts and not load.skips_present and not load.version
                if must_all_go_in and not load.target.triggers and counts["inserted"] != counts["read"]:
                    raise DataError(f"{table.name}: {counts['read']:,} rows were read, {counts['inserted']:,} written.")
                self._ledger.written(table, row_counts(counts, load), self._positions.get(table.name))

    def _run_all(self, steps: Sequence[p.Step]) -> None:
        for step in steps:
            self._run(step)

    def _run(self, step: p.Step) -> None:
        started = time.monotonic()
        self._progress.start(activity(step))
        if isinstance(step, p.Copy | p.WriteSql):
            self._note_position(step.load)
            counts = {step.load.name: move_rows(step, self._source, self._target, self._progress, self._rejects)}
            self._reads_left -= 1
            if not self._reads_left:  # an open snapshot holds back the source's clean-up
                self._source.close()
        else:
            counts = dict(self._target.execute(step))
        for name, counted in counts.items():
            self._counts[name].update(counted)
            self._seconds[name] += (time.monotonic() - started) / len(counts)

    def _note_position(self, load: p.Load) -> None:
        if not load.cursor:
            return
        column = load.cursor.column
        # One row dated in the future would carry the cursor past all that changes until then.
        now = (
            ranges.bound(datetime.now(UTC), column, ranges.time_zone(self._job))
            if column.type.kind in MOMENTS
            else None
        )
        start = load.read.range.start if load.read.range else None
        within = p.Range(column, start, now) if start or now else None
        highest = self._source.highest(replace(load.read, columns=(column,), range=within))
        self._positions[load.name] = ranges.later(column, load.cursor.position, highest)

    def _warnings(self) -> list[str]:
        nulled = {name: counts["zero_dates"] for name, counts in self._counts.items() if counts["zero_dates"]}
        return self._plan.warnings + [f"{name}: {n:,} zero dates were written as NULL." for name, n in nulled.items()]

    def _table_report(self, table: p.TablePlan) -> TableReport:
        at_home = table.source.schema == self._default_schema
        return {
            "name": table.source.name if at_home else str(table.source),
            "target": str(table.name),
            "action": str(table.action if Phase.CREATE in self._job.phases else p.Action.KEEP),
            **(table.done or row_counts(self._counts[table.name], table.load)),
            "already_written": table.done is not None,
            "seconds": round(self._seconds[table.name], 3),
        }
