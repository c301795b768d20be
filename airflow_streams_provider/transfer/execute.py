"""Runs the steps of a task's phases, and commits the ledger with them."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ..core import plan as p
from ..core.activity import activity
from ..core.cursors import Cursor
from ..core.errors import DataError, StreamError, refusal
from ..core.plan import Phase
from ..core.schema import TableName
from ..engines.base import PreparesWrite
from .prepare import Prepared
from .report import Report, TableReport, row_counts
from .rows import RowMover

log = logging.getLogger(__name__)
_CLEAR_UP_TRIES = 3
_REPLACED = {
    "zero_dates": "zero dates were written as NULL",
    "nul_characters": "NUL characters were written as U+FFFD",
}


class Execution:
    """The one way in which any load is run."""

    def __init__(self, prepared: Prepared, mover: RowMover) -> None:
        self._phases = prepared.task.phases
        self._plan, self._ledger, self._default_schema = prepared.plan, prepared.ledger, prepared.default_schema
        self._mover, self._target, self._progress = mover, mover.target, mover.progress
        self._progress.plans.append(self._plan)
        self._counts: dict[TableName, Counter[str]] = defaultdict(Counter)
        self._watermarks = prepared.watermarks
        self._cursors: dict[TableName, Cursor] = {}  # as they stand once the rows are written
        self._steps = [s for s in self._plan.steps if s.phase in self._phases and s.phase is not Phase.VALIDATE]
        self._moves = [s for s in self._steps if isinstance(s, p.Copy | p.WriteSql) and not s.load.filled_staging]
        self._fill = next((step for step in self._steps if isinstance(step, p.FillStaging)), None)
        # Where DDL commits at once, the ledger must be true at each of those points.
        self._ddl_commits = self._target.dialect.capabilities.ddl_commits
        # The swaps that commit by themselves. A target without transactions makes them part of its own commit.
        self._swaps: tuple[p.Swap, ...] = ()
        if self._ddl_commits:
            self._swaps = next((step.swaps for step in self._steps if isinstance(step, p.Publish)), ())

    def run(self) -> Report:
        if errors := self._plan.errors:
            raise refusal(errors)
        for warning in self._plan.warnings:
            log.warning("%s", warning)
        unfinished = [table for table in self._plan.tables if table.built and Phase.FINALIZE in self._phases]
        must_clear_up = self._phases != {Phase.VALIDATE} and self._ledger.is_unsettled
        if self._steps or unfinished or must_clear_up:
            with self._staging():
                if isinstance(self._target, PreparesWrite):
                    self._target.prepare(self._steps)
                if Phase.WRITE in self._phases:
                    self._advance_cursors()
                if self._fill:
                    self._fill_staging(self._fill)
                self._create(self._of(Phase.CREATE))
                self._truncate(self._of(Phase.TRUNCATE))
                self._write(self._of(Phase.WRITE))
                self._run_all(self._of(Phase.FINALIZE))
                for table in unfinished:
                    self._ledger.finished(table)
                self._commit()
        return Report(tables=list(map(self._table_report, self._plan.tables)), warnings=self._warnings(), seconds=0)

    def _of(self, phase: Phase) -> list[p.Step]:
        return [step for step in self._steps if step.phase is phase and step is not self._fill]

    @contextmanager
    def _staging(self) -> Iterator[None]:
        """No staging table outlives this block. If the connection is lost, the next writer clears up."""
        filled_staging = {copy.into for copy in self._fill.copies} if self._fill else set()
        ours = (filled_staging | {swap.staged for swap in self._swaps}) - self._mover.staged
        self._ledger.open(kept=self._mover.staged)
        try:
            yield
        except BaseException:
            if ours or self._swaps:
                self._abandon(ours)
            raise
        if spent := filled_staging | self._mover.staged:
            self._target.discard(spent)

    def _abandon(self, staging_tables: set[TableName]) -> None:
        # The cancel that stopped the source may still be on its way to the target, and would fail one try.
        for _ in range(_CLEAR_UP_TRIES):
            with suppress(StreamError):
                self._target.rollback()
                self._ledger.abandon(self._swaps, staging_tables)
                return

    def _advance_cursors(self) -> None:
        for table in self._plan.tables:
            if table.load and table.load.cursor:
                mark = self._mover.watermark(table.load, self._watermarks)
                self._cursors[table.name] = table.load.cursor.advanced(mark)

    def _fill_staging(self, step: p.FillStaging) -> None:
        self._progress.phase = Phase.WRITE
        self._progress.start(activity(step))
        swapped_in = {swap.table.name for swap in step.swaps}
        for name, counts in self._mover.fill_staging(step).items():
            self._counts[name].update(counts)
            if name not in swapped_in:  # a later step inserts them into the table, and counts them
                self._counts[name]["inserted"] = 0
        if not self._moves:
            self._mover.release()

    def _commit(self) -> None:
        self._progress.start("Committing")
        self._ledger.save()
        self._target.commit()

    def _create(self, steps: Sequence[p.Step]) -> None:
        for step in steps:
            if isinstance(step, p.Create | p.Publish):
                self._record_creation()
                if self._ddl_commits:  # first, so that a table is never there without being known as ours
                    self._commit()
            if isinstance(step, p.Alter) and any(before is None for before, _ in step.changes):
                had_cursors = self._ledger.widened(step.table.name)
                if had_cursors and self._ddl_commits:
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
        if not steps and not self._fill:
            return
        reads = 0  # how many of the steps need the source to be open
        if self._moves:
            reads = next(at for at, step in enumerate(steps, 1) if step is self._moves[-1])
            with self._mover.reading(self._moves):
                self._run_all(steps[:reads])
            self._mover.release()
        if self._swaps:
            self._run_all(steps[reads:-1])
            self._swap(steps[-1])
            return
        self._run_all(steps[reads:])
        self._record_writes()
        if self._ddl_commits:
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
            "action": str(table.action if Phase.CREATE in self._phases else p.Action.KEEP),
            **(table.done or row_counts(self._counts[table.name], table.load)),
            "already_written": table.done is not None,
            "seconds": round(self._progress.spent.pop(table.name, 0), 3),
        }
