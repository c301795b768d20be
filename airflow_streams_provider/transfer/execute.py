"""Runs the steps of a task's phases, and commits the ledger with them."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ..core import plan as p
from ..core.cursors import Cursor
from ..core.errors import DataError, StreamError, refusal
from ..core.job import Job
from ..core.plan import Phase
from ..core.review import activity
from ..core.schema import TableName
from ..engines.base import PreparesWrite
from .prepare import Prepared
from .report import Report, TableReport, row_counts
from .rows import RowMover

log = logging.getLogger(__name__)
_REPLACED = {
    "zero_dates": "zero dates were written as NULL",
    "nul_characters": "NUL characters were written as U+FFFD",
}


class Execution:
    def __init__(self, job: Job, prepared: Prepared, mover: RowMover) -> None:
        self._job, self._mover, self._target, self._progress = job, mover, mover.target, mover.progress
        self._plan, self._ledger, self._default_schema = prepared.plan, prepared.ledger, prepared.default_schema
        self._progress.plans.append(self._plan)
        self._counts: dict[TableName, Counter[str]] = defaultdict(Counter)
        self._watermarks = prepared.watermarks
        self._cursors: dict[TableName, Cursor] = {}  # as they stand once the rows are written
        self._steps = [s for s in self._plan.steps if s.phase in job.phases and s.phase is not Phase.VALIDATE]
        self._moves = [s for s in self._steps if isinstance(s, p.Copy | p.WriteSql) and not s.load.filled_staging]
        self._prefill = next((step for step in self._steps if isinstance(step, p.FillStaging)), None)
        self._swaps = next((step.swaps for step in self._steps if isinstance(step, p.Publish)), ())
        # Where DDL commits at once, the ledger must be true at each of those points.
        self._commits_early = not mover.target.dialect.capabilities.transactional_ddl

    def run(self) -> Report:
        if errors := self._plan.errors:
            raise refusal(errors)
        for warning in self._plan.warnings:
            log.warning("%s", warning)
        phases = self._job.phases
        unfinished = [table for table in self._plan.tables if table.built and Phase.FINALIZE in phases]
        if self._steps or unfinished or (phases != {Phase.VALIDATE} and self._ledger.is_unsettled):
            with self._staging():
                if isinstance(self._target, PreparesWrite):
                    self._target.prepare(self._steps)
                self._stage_rows()
                self._create(self._of(Phase.CREATE))
                self._truncate(self._of(Phase.TRUNCATE))
                self._write(self._of(Phase.WRITE))
                self._run_all(self._of(Phase.FINALIZE))
                for table in unfinished:
                    self._ledger.finished(table)
                self._commit()
        return Report(tables=list(map(self._table_report, self._plan.tables)), warnings=self._warnings(), seconds=0)

    def _of(self, phase: Phase) -> list[p.Step]:
        return [step for step in self._steps if step.phase is phase and step is not self._prefill]

    @contextmanager
    def _staging(self) -> Iterator[None]:
        """No staging table outlives this block. If the connection is lost, the next writer clears up."""
        filled_staging = {copy.into for copy in self._prefill.copies} if self._prefill else set()
        ours = (filled_staging | {swap.staged for swap in self._swaps}) - self._mover.staged
        self._ledger.open(kept=self._mover.staged)
        try:
            yield
        except BaseException:
            # The cancel that stopped the source may still be on its way to the target.
            for _ in range(3 if ours or self._swaps else 0):
                with suppress(StreamError):
                    self._target.rollback()
                    self._ledger.abandon(self._swaps, ours)
                    break
            raise
        if spent := filled_staging | self._mover.staged:
            self._target.discard(spent)

    def _stage_rows(self) -> None:
        for table in self._plan.tables if Phase.WRITE in self._job.phases else ():
            if table.load and table.load.cursor:
                mark = self._mover.watermark(table.load, self._watermarks)
                self._cursors[table.name] = table.load.cursor.advanced(mark)
        if not self._prefill:
            return
        self._progress.phase = Phase.WRITE
        self._progress.start(activity(self._prefill))
        standing_in = {swap.table.name for swap in self._prefill.swaps}
        for name, counts in self._mover.prefill(self._prefill).items():
            self._counts[name].update(counts)
            self._counts[name]["inserted"] *= name in standing_in
        if not self._moves:
            self._mover.release()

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
            if isinstance(step, p.Alter) and any(before is None for before, _ in step.changes):
                had_cursors = self._ledger.widened(step.table.name)
                if had_cursors and self._commits_early:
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
        if not steps and not self._prefill:
            return
        reads = max((at + 1 for at, step in enumerate(steps) if self._moves and step is self._moves[-1]), default=0)
        if reads:
            with self._mover.reading(self._moves):
                self._run_all(steps[:reads])
            self._mover.release()
        if self._swaps:
            self._run_all(steps[reads:-1])
            self._swap(steps[-1])
            return
        self._run_all(steps[reads:])
        self._record_writes()
        if self._commits_early:
            self._commit()

    def _swap(self, publish: p.Step) -> None:
        self._record_creation()
        self._record_writes()
        self._ledger.intend(self._swaps)
        self._target.commit()
        self._run(publish)
        self._commit()
        self._target.discard([swap.retired for swap in self._swaps if swap.retired])

    def _record_writes(self) -> None:
        for table in self._plan.tables:
            if load := table.load:
                counts = self._counts[table.name]
                must_all_go_in = load.inserts and not load.skips_present and not load.version
                if must_all_go_in and not load.target.triggers and counts["inserted"] != counts["read"]:
                    raise DataError(f"{table.name}: {counts['read']:,} rows were read, {counts['inserted']:,} written.")
                self._ledger.written(table, row_counts(counts, load), self._cursors.get(table.name))

    def _run_all(self, steps: Sequence[p.Step]) -> None:
        for step in steps:
            self._run(step)

    def _run(self, step: p.Step) -> None:
        started = time.monotonic()
        self._progress.phase = step.phase
        self._progress.start(activity(step))
        if isinstance(step, p.Copy | p.WriteSql) and not step.load.filled_staging:
            counts = {step.load.name: self._mover.move(step)}
        else:
            counts = dict(self._target.execute(step))
        for name, counted in counts.items():
            self._counts[name].update(counted)
            self._progress.spent[name] += (time.monotonic() - started) / len(counts)

    def _warnings(self) -> list[str]:
        warnings = list(self._plan.warnings)
        for name, counts in self._counts.items():
            warnings += [f"{name}: {counts[what]:,} {done}." for what, done in _REPLACED.items() if counts[what]]
        for name, cursor in self._cursors.items():
            if cursor.start != cursor.position:
                warnings.append(
                    f"{name}: a transaction that is still open in the source may commit rows below the cursor, "
                    f"so the next run reads again from {cursor.start or 'the start'}."
                )
        return warnings

    def _table_report(self, table: p.TablePlan) -> TableReport:
        at_home = table.source.schema == self._default_schema
        return {
            "name": table.source.name if at_home else str(table.source),
            "target": str(table.name),
            "action": str(table.action if Phase.CREATE in self._job.phases else p.Action.KEEP),
            **(table.done or row_counts(self._counts[table.name], table.load)),
            "already_written": table.done is not None,
            "seconds": round(self._progress.spent.pop(table.name, 0), 3),
        }
