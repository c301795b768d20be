"""One run of a CDC stream: follow the source's definitions, copy the tables that need it, and apply the log."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Final

from ...core import findings
from ...core.cdc.tasks import key_of, source_problems
from ...core.errors import DataError, PolicyError, StreamError, refusal
from ...core.plan import Plan
from ...core.schema import TableName
from ...engines.base import Source
from ...engines.changes import ChangeLog, Position
from ..progress import Progress
from ..report import Report, TableReport, row_counts
from .applier import Applier
from .drain import Drain, Goal, Outcome, op_counts
from .evolution import Evolution
from .gate import Gate
from .recovery import Recovery
from .snapshot import Snapshot
from .survey import OpenSource, take_survey
from .tracker import Tracker
from .transaction import CheckpointedTransaction

_MOST_ROUNDS: Final = 5  # of copies, and of looks at the source after the log's end, so that constant DDL ends a run


class _Interrupted(Exception):
    """The catch-up before a copy failed in a way that a new pass can get past."""


class LagError(StreamError):
    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


class Replication:
    """A run makes passes. Each starts with a survey of the source, and then copies tables or applies the log."""

    def __init__(
        self, transaction: CheckpointedTransaction, open_source: OpenSource, change_log: ChangeLog, progress: Progress
    ) -> None:
        self._transaction, self._job, self._spec, self._target = (
            transaction,
            transaction.job,
            transaction.job.spec,
            transaction.target,
        )
        self._open_source, self._log, self._progress = open_source, change_log, progress
        self._counts: dict[TableName, Counter[str]] = defaultdict(Counter)
        self._drain = Drain(transaction, change_log, progress, self._counts)
        self._recovery = Recovery(transaction)
        self._copied: dict[str, TableReport] = {}
        self._warnings: list[str] = []
        self._deadline = time.monotonic() + (self._spec.max_seconds or float("inf"))
        self._follow_until: float | None = None
        self._copies = self._last_looks = 0
        self._surveyed = self._job  # until `full_refresh` is done
        self._deferred: set[str] = set()

    def _take_survey(self) -> None:
        self._survey = take_survey(self._surveyed, self._open_source, self._target, self._log)
        self._transaction.tables = [item.target for item in self._survey.selected]
        self._warnings += self._survey.warnings
        self._tracker = Tracker(self._transaction, self._log, self._survey, self._warnings)
        self._tracker.take_stock()

    def _problems(self) -> list[str]:
        spec, captured, saved = self._spec, list(self._survey.tables.values()), self._transaction.checkpoint
        engine = self._target.dialect.engine
        problems = list(source_problems(captured, engine, logs_generated=self._log.logs_generated))
        if (saved.slot, saved.publication) != (spec.slot, spec.publication):
            problems.append(
                "slot or publication is not what the stream began with. Put it back, or tear the stream down."
            )
        if self._job.attempt.backfill:
            problems.append("A log has no past to backfill. Keep the CDC task in a DAG that is not backfilled.")
        keys = {table.source.name: key_of(table) for table in captured}
        return problems + self._log.problems(self._survey.schemas, keys)

    def _evolution(self) -> Evolution:
        ripe, logs_generated = self._recovery.ripe, self._log.logs_generated
        return Evolution(self._transaction, self._tracker, self._warnings, ripe, logs_generated=logs_generated)

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._transaction, self._log, self._open_source, self._progress, self._tracker)

    @property
    def _has_copies_due(self) -> bool:
        return bool(self._tracker.to_copy_first or self._tracker.to_copy_again)

    @property
    def _may_copy(self) -> bool:
        return self._has_copies_due and self._copies < _MOST_ROUNDS

    def plan(self) -> Plan:
        """Of the snapshot, if there is one to take."""
        self._take_survey()
        problems, plan = self._problems(), Plan((), (), (), ())
        if owned := self._transaction.owner_problems():
            return _with_errors(plan, problems + owned)
        evolution = self._evolution()
        if stop := self._stop(evolution):
            problems.append(str(stop))
        elif self._has_copies_due:
            plan = self._snapshot().plans()[0]
        else:
            with self._transaction.rolling_back():
                self._target.lock([], self._job.request)
                plan = Applier(self._job.task, self._tracker.captured(), self._target, self._log).rules.plan
            plan = replace(plan, steps=(*evolution.ahead.before, *evolution.ahead.after))
        plan = plan.with_findings(
            *(findings.warning("cdc", None, text) for text in (*self._warnings, *self._log.warnings()))
        )
        return _with_errors(plan, problems or evolution.problems)

    def run(self) -> Report:
        while not self._make_pass():
            pass
        self._warnings += self._log.warnings()
        return self._report()

    def level_with(self, source: Source) -> list[str]:
        """Catch up, open the source's snapshot, and apply the log up to it and no further. Gives warnings."""
        warnings = self.run()["warnings"]
        self._progress.start("Opening a snapshot, once the source's running transactions end")
        self._catch_up(self._log.open_snapshot(source, self._survey.selected, restart=False))
        return warnings

    def _make_pass(self) -> bool:
        """Whether the run is done."""
        self._warnings += self._log.unpublish_harmful()  # before any refusal, since the application waits for it
        self._take_survey()
        problems = self._problems()
        if (owned := self._transaction.owner_problems()) or (problems and self._tracker.followed):
            raise refusal(problems + owned)
        evolution = self._evolution()
        if evolution.make_room():
            return False
        if self._tracker.followed:
            self._follow_definitions(evolution)
        if not self._may_copy:
            return self._apply_log(evolution)
        with suppress(_Interrupted):
            self._copy(evolution, problems or evolution.problems)
        return False

    def _follow_definitions(self, evolution: Evolution) -> None:
        tracker = self._tracker
        self._transaction.claim()
        tracker.commit()  # what needs a copy is on record before any of its values go
        evolution.run()
        self._deferred = evolution.deferred
        if not self._log.logs_ddl:
            tracker.adopt_catalog(set(tracker.followed) - evolution.blocked - evolution.deferred)
        tracker.check_cascades()
        tracker.commit()
        if stop := self._stop(evolution):
            if not tracker.copying:
                self._apply_up_to_the_stop(evolution)
            raise stop

    def _stop(self, evolution: Evolution) -> StreamError | None:
        for name in self._tracker.lost:
            return DataError(
                f"{self._survey.tables[name].source.name} was replaced, or may have lost or gained rows outside "
                "the log. Its target is not a whole copy, so it is copied only if you name it in full_refresh. To "
                "keep the target's rows as they are, tear the stream down and start it again with initial_load=False."
            )
        return evolution.stop()

    def _apply_up_to_the_stop(self, evolution: Evolution) -> None:
        goal, gate = Goal(self._log.end(), deadline=self._deadline), Gate(self._tracker, blocked=evolution.blocked)
        try:
            while self._drain.run(self._tracker, gate, goal) is Outcome.REDEFINED and not self._tracker.copying:
                pass
        except (PolicyError, DataError):
            return  # the stop is the first thing to mend

    def _apply_log(self, evolution: Evolution) -> bool:
        """Whether the run is done."""
        tracker = self._tracker
        if not tracker.live:
            return True
        self._log.publish(self._survey.source_names)
        if self._follow_until is None:
            self._follow_until = min(self._deadline, time.monotonic() + (self._spec.follow or 0))
        follows = time.monotonic() < self._follow_until
        goal = Goal(None if follows else self._log.end(), follow_until=self._follow_until, deadline=self._deadline)
        goal.is_outdated = self._has_the_catalog_changed
        self._drain.redefined.clear()
        try:
            outcome = self._drain.run(tracker, self._gate(), goal, evolution.state)
        except StreamError as error:
            self._recovery.recover(error, self._drain.failed, tracker, evolution)
            return False
        if outcome is Outcome.REACHED:
            return self._settle()
        return outcome is Outcome.LATE and not (self._may_copy or tracker.lost)

    def _gate(self) -> Gate:
        return Gate(self._tracker, deferred=self._deferred, excused=self._recovery.excused)

    def _has_the_catalog_changed(self) -> bool:
        return self._log.marks(self._survey.schemas) != self._survey.marks

    def _settle(self) -> bool:
        """At the log's end: whether the survey still tells the truth, and no table waits for a copy."""
        tracker = self._tracker
        if self._deferred:
            self._recovery.ripe |= self._deferred
            return False
        if self._log.logs_ddl:
            tracker.check_against_catalog(set(tracker.live) - self._drain.redefined)
        is_current = not self._drain.redefined and not self._has_the_catalog_changed()
        if is_current:
            tracker.pass_all_ddl()
        tracker.commit()
        self._last_looks += 1
        if tracker.lost or self._may_copy:
            return False
        return is_current or self._last_looks >= _MOST_ROUNDS

    def _catch_up(self, position: Position) -> None:
        goal = Goal(position, exact=True)
        while self._tracker.live and self._drain.run(self._tracker, self._gate(), goal) is not Outcome.REACHED:
            pass

    def _copy(self, evolution: Evolution, problems: list[str]) -> None:
        snapshot = self._snapshot()
        if problems := problems + [error for plan in snapshot.plans() for error in plan.errors]:
            with self._transaction.rolling_back():
                if self._target.exists(self._transaction.store.name):
                    self._transaction.begin()  # if another run's work is the cause, this run is merely late
            raise refusal(list(dict.fromkeys(problems)))

        def catch_up(position: Position) -> None:
            try:
                self._catch_up(position)
            except StreamError as error:
                self._recovery.recover(error, self._drain.failed, self._tracker, evolution)
                raise _Interrupted from error

        self._transaction.claim()
        try:
            reports = snapshot.take(catch_up)
        except DataError as error:
            if evolution.drop_refusing_key(error):
                return
            if advice := evolution.advice_about(self._tracker.to_copy_again):
                raise PolicyError(f"{evolution.fitted(error)}\n{advice}") from error
            raise evolution.explained(error, self._tracker.to_copy_again) from error
        for report in reports:
            self._copied |= {table["target"]: table for table in report["tables"]}
            self._warnings += report["warnings"]
        self._surveyed = replace(self._job, spec=self._spec.replace(full_refresh=()))
        if time.monotonic() >= (self._follow_until or 0):
            self._copies += 1

    def _report(self) -> Report:
        saved, tables = self._transaction.checkpoint, []
        assert saved.position
        for item in self._survey.tables.values():
            table = item.source
            at_home = table.name.schema == self._survey.listing.default_schema
            plain = {
                "name": table.name.name if at_home else str(table.name),
                "target": str(item.target),
                "action": "keep",
            }
            copied = self._copied.get(str(item.target)) or plain | row_counts(Counter(), None) | {
                "already_written": False
            }
            changed = {"changed": str(item.target) in self._transaction.changed}
            tables.append(copied | op_counts(None) | self._counts[table.name] | changed)
        waiting = self._survey.targets(self._tracker.to_copy_again)
        self._warnings += [f"{name} differs from its source until the next run has copied it." for name in waiting]
        behind = self._log.end().rank > saved.position.rank
        lag = round(max(0.0, time.time() - (saved.time or 0)), 3) if behind else 0.0
        report = Report(
            tables=tables,
            warnings=list(dict.fromkeys(self._warnings + self._drain.warnings)),
            seconds=0,
            position=saved.position.text,
            lag_seconds=lag,
            retained_bytes=self._log.retained(saved.position),
        )
        if self._spec.max_lag is not None and lag > self._spec.max_lag:
            raise LagError(
                f"The stream ended {lag:,.1f} s behind its source, and max_lag is {self._spec.max_lag:g}. "
                "What it applied is committed. Run it more often, or raise max_seconds.",
                report,
            )
        return report


def _with_errors(plan: Plan, problems: list[str]) -> Plan:
    return plan.with_findings(*(findings.error("cdc", None, problem) for problem in problems))
