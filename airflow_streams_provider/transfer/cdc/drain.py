"""Reads the log and commits it to the target, a batch of whole source transactions at a time."""

import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import pairwise
from typing import Final

import numpy as np

from ...core.errors import DataError, StreamError, TransientError
from ...core.plan import Phase
from ...core.schema import TableName
from ...core.state import TargetState
from ...engines.changes import ChangeLog, Changes, Commit, Followed, Position, TableEvent, between, joined
from ..progress import Progress
from ..report import CHANGES
from .applier import Applier
from .gate import Gate
from .prefetch import prefetched
from .tracker import Tracker
from .transaction import CheckpointedTransaction

_PART_BYTES: Final = 4 * 2**20  # of a long transaction, applied before its end is read
_MOST_HELD_BYTES: Final = 64 * 2**20
_IDLE_CHECKPOINT_SECONDS: Final = 10
_CATALOG_CHECK_SECONDS: Final = 5  # while following


class Outcome(Enum):
    REACHED = auto()
    LATE = auto()
    REDEFINED = auto()  # a table's definition has changed in a way that bears on the changes after it


@dataclass
class Goal:
    """Where a drain ends."""

    position: Position | None  # None while following
    exact: bool = False  # stop there, and not at the first commit from there on
    follow_until: float = 0
    deadline: float = float("inf")
    set_at: float = field(default_factory=time.time)
    is_outdated: Callable[[], bool] = bool  # whether the source's catalog has changed; asked while following


class Drain:
    def __init__(
        self,
        transaction: CheckpointedTransaction,
        log: ChangeLog,
        progress: Progress,
        counts: dict[TableName, Counter[str]],
    ) -> None:
        self._transaction, self._log, self._progress, self._counts = transaction, log, progress, counts
        self.warnings: list[str] = []
        self.redefined: set[str] = set()  # the labels of the tables whose definitions the log has touched
        self.failed: set[str] = set()  # and of those in the transaction that could not be applied

    def run(self, tracker: Tracker, gate: Gate, goal: Goal, state: TargetState | None = None) -> Outcome:
        """`state` is the target's, if that is known."""
        self._tracker, self._gate, self._must_restart = tracker, gate, False
        self._labels, self.failed = tracker.survey.label_of_source, set()
        captured, waiting = tracker.captured(), tracker.survey.targets(tracker.copying)
        with self._transaction.committing():
            self._applier: Applier = Applier(
                replace(self._transaction.job.task, replicated=frozenset(waiting)),
                captured,
                self._transaction.target,
                self._log,
                state=state,
                admit=lambda table, columns: gate.admit_columns(self._applier, table, columns),
                validated=[table.source.name for table in tracker.survey.pick(gate.unfit)],
            )
        self.warnings += self._applier.rules.plan.warnings
        self._progress.plans.append(self._applier.rules.plan)
        watched = self._applier.writer.watched()
        sources = [table.source for table in captured]
        followed = [Followed(t, tracker.definitions[self._labels[t.name]], watched[t.name]) for t in sources]
        outcome = self._follow(followed, goal)
        with self._transaction.committing():
            self._applier.writer.advance_sequences()
        return outcome

    def _follow(self, followed: Sequence[Followed], goal: Goal) -> Outcome:
        start = self._transaction.checkpoint.position
        assert start
        self._changes: list[Changes] = []
        self._events: list[TableEvent] = []
        self._uncommitted: dict[TableName, Counter[str]] = defaultdict(Counter)
        self._part_bytes, self._applied = _PART_BYTES, 0
        self._saved_at = self._checked_at = time.monotonic()
        self._progress.phase = Phase.WRITE
        self._progress.start("Applying changes")
        batches = prefetched(self._log.read(start, followed))
        last, moved = Commit(0, start), False
        with closing(batches), self._transaction.rolling_back():
            for batch in batches:
                self._transaction.target.check_cancelled()
                self._changes = joined([*self._changes, *batch.changes])
                self._events += batch.events
                if goal.position is None and time.monotonic() >= goal.follow_until:
                    goal.position, goal.set_at = self._log.end(), time.time()
                commits, reached = _up_to(goal, batch.commits, last)
                last, moved = commits[-1] if commits else last, moved or bool(commits)
                late = time.monotonic() >= goal.deadline and moved
                if reached:
                    commits[-1:] = [last._replace(time=max(last.time or 0, goal.set_at))]
                for some in self._cut_after_events(commits):
                    self._commit_all(some, save=reached or late)
                    if self._must_restart:
                        return Outcome.REDEFINED
                if not commits and sum(changes.rows.nbytes for changes in self._changes) >= self._part_bytes:
                    self._apply_part(batch.end)
                if reached:
                    return Outcome.REACHED
                if late and not self._transaction.in_transaction:
                    return Outcome.LATE
                if goal.position is None and not self._transaction.in_transaction and self._needs_a_survey(goal):
                    return Outcome.REDEFINED
        raise AssertionError("a log has no end")

    def _needs_a_survey(self, goal: Goal) -> bool:
        if time.monotonic() - self._checked_at < _CATALOG_CHECK_SECONDS:
            return False
        self._checked_at = time.monotonic()
        return bool(self.redefined) or goal.is_outdated()

    def _cut_after_events(self, commits: Sequence[Commit]) -> list[Sequence[Commit]]:
        """Each change is applied by the definitions that held when it was made."""
        events = (event for event in self._events if not event.truncates)
        ends = {bisect_right(commits, event.order, key=lambda commit: commit.order) + 1 for event in events}
        edges = sorted({0, len(commits), *(end for end in ends if end < len(commits))})
        return [commits[start:stop] for start, stop in pairwise(edges)]

    def _commit_all(self, commits: Sequence[Commit], *, save: bool) -> None:
        """If one transaction can't be applied, those before it are."""
        if self._transaction.in_transaction and commits[0].order < self._applied:  # it ends beyond the goal
            self._undo()
        if self._transaction.in_transaction:
            self._commit(commits[:1], save=True)
            commits = commits[1:]
        try:
            if commits:
                self._commit(commits, save=save)
        except StreamError as error:
            if len(commits) == 1 or isinstance(error, TransientError):
                raise
            self._undo()
            self._commit_all(commits[: len(commits) // 2], save=True)
            self._commit_all(commits[len(commits) // 2 :], save=save)

    def _undo(self) -> None:
        self._transaction.rollback()
        self._uncommitted.clear()

    def _commit(self, commits: Sequence[Commit], *, save: bool) -> None:
        end = commits[-1]
        events = [event for event in self._events if event.order < end.order and not event.truncates]
        for event in events:
            self.failed = {self._labels[event.table]}
            self._gate.admit_event(self._applier, event)
        self._apply(end.order)
        self._follow_events(events)
        # An idle stream moves its checkpoint too, or the source would keep its log for ever.
        if (
            save
            or events
            or self._transaction.in_transaction
            or time.monotonic() - self._saved_at > _IDLE_CHECKPOINT_SECONDS
        ):
            moment = next(
                (commit.time for commit in reversed(commits) if commit.time), self._transaction.checkpoint.time
            )
            self._tracker.commit(position=end.position, time=moment)
            # Acknowledging lets the source discard its log, so it must not come before the commit.
            self._log.acknowledge(end.position)
            self._saved_at = time.monotonic()
        self._forget(end.order)
        self._events = [event for event in self._events if event.order >= end.order]
        while self._uncommitted:
            table, counted = self._uncommitted.popitem()
            self._counts[table].update(counted)

    def _follow_events(self, events: Sequence[TableEvent]) -> None:
        tracker = self._tracker
        if not events:
            return
        stale, keys = set(tracker.stale), tracker.cascades_in_force()
        for event in events:
            name = self._labels[event.table]
            self.redefined.add(name)
            tracker.altered.add(name)
            if event.definition:
                tracker.definitions[name] = event.definition
            if event.change:
                tracker.note(name, event.change)
        tracker.check_cascades()
        self._must_restart = (tracker.stale, tracker.cascades_in_force()) != (stale, keys)

    def _apply_part(self, end: int) -> None:
        try:
            self._apply(end)
        except DataError:  # it may need changes that are yet to come
            self._part_bytes *= 2
            if self._part_bytes > _MOST_HELD_BYTES:
                raise
        else:
            self._forget(end)
            self._applied = end

    def _apply(self, end: int) -> None:
        changes = between(self._changes, 0, end)
        truncates = [event for event in self._events if event.order < end and event.truncates]
        if not (changes or truncates):
            return
        self._transaction.begin()
        self.failed = {self._labels[table] for table in (*(c.table for c in changes), *(e.table for e in truncates))}
        self._transaction.changed.update(map(str, self._applier.writer.apply(changes, truncates)))
        self.failed = set()
        for part in changes:
            self._uncommitted[part.table].update(op_counts(part))
            self._progress.rows += len(part.ops)

    def _forget(self, end: int) -> None:
        self._changes = between(self._changes, end, 2**63 - 1)
        self._events = [event for event in self._events if event.order >= end or not event.truncates]
        self._part_bytes = _PART_BYTES


def op_counts(changes: Changes | None) -> dict[str, int]:
    return dict(zip(CHANGES, np.bincount(changes.ops, minlength=3).tolist() if changes else (0, 0, 0), strict=True))


def _up_to(goal: Goal, commits: Sequence[Commit], last: Commit) -> tuple[list[Commit], bool]:
    """The commits to apply, and whether they reach the goal."""
    if goal.position is None:
        return list(commits), False
    if last.position.rank >= goal.position.rank:
        return [], True
    for at, commit in enumerate(commits):
        if commit.position.rank >= goal.position.rank:
            passes = goal.exact and commit.position.rank > goal.position.rank
            final = (commits[at - 1] if at else last)._replace(position=goal.position) if passes else commit
            return [*commits[:at], final], True
    return list(commits), False
