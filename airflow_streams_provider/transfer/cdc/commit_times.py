"""Gives each transaction of the source the time that its versions get in the history tables.

That is its commit time, unless an earlier transaction has the same or a later one. It then gets the next time after
that. So times grow along the log, and a query for any moment sees whole transactions. They depend only on the log and
on the last time that was committed, so a retry gives the same ones, however it cuts the log into batches.

A time is a number of microseconds since 1970.
"""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import Final, NamedTuple, Self

import numpy as np

from ...core.schema import TableName
from ...engines.changes import END_OF_ORDER, Changes, Commit, Integers, LogBatch, TableEvent

MICROSECOND: Final = timedelta(microseconds=1)
_EPOCH: Final = datetime.fromtimestamp(0, UTC)


def as_microseconds(time: datetime) -> int:
    return (time - _EPOCH) // MICROSECOND


def as_datetime(microseconds: int) -> datetime:
    return _EPOCH + microseconds * MICROSECOND


def increasing(times: Integers, *, after: int, step: int) -> Integers:
    """The times in whole steps, each moved forward as far as it takes to follow the one before it."""
    steps = np.arange(1, len(times) + 1) * step
    least = np.maximum.accumulate(np.maximum(times - steps, after))
    return np.asarray(least - least % step + steps, np.int64)


class CommitTimes(NamedTuple):
    ends: Integers  # for each transaction, the order that its changes come before
    times: Integers

    @classmethod
    def all_at(cls, time: int) -> Self:
        """For changes that are one transaction."""
        return cls(np.array([END_OF_ORDER]), np.array([time]))

    def of(self, orders: Integers) -> Integers:
        return self.times[np.searchsorted(self.ends, orders, side="right")]

    def at(self, order: int) -> int:
        return int(self.of(np.array([order]))[0])


class VersionClock:
    """Follows a reader of the log, and the target's commits and rollbacks."""

    def __init__(self, sources: Collection[TableName], last: int, step: int) -> None:
        """Changes to the `sources` can make versions. The history tables hold each `step`, and no time after `last`."""
        self._sources = sources
        self._step = step
        self._committed = self.last = last
        self._commits: list[Commit] = []  # read, and not yet committed to the target
        self._open_commit_time: float | None = None
        self._time_of_parts: int | None = None  # of the long transaction whose first parts are applied

    def read(self, batch: LogBatch) -> None:
        self._commits += batch.commits
        self._open_commit_time = batch.open_commit_time

    def times(self, changes: Sequence[Changes], truncates: Sequence[TableEvent]) -> CommitTimes:
        """The times for all that is about to be applied. It may end in a transaction whose commit is not read yet."""
        ends = np.array([*(commit.order for commit in self._commits), END_OF_ORDER])
        logged = [*(commit.time for commit in self._commits), self._open_commit_time]
        times = np.array([round((time or 0) * 1e6) for time in logged])
        has_versions = np.zeros(len(ends), bool)
        orders = [part.order for part in changes if part.table in self._sources]
        orders.append(np.array([event.order for event in truncates if event.table in self._sources], np.int64))
        has_versions[np.searchsorted(ends, np.concatenate(orders), side="right")] = True
        if self._time_of_parts is not None:
            times[0], has_versions[0] = self._time_of_parts, True

        times = increasing(times[has_versions], after=self._committed, step=self._step)
        if len(times):
            self.last = int(times[-1])
        if has_versions[-1]:
            self._time_of_parts = self.last
        return CommitTimes(ends[has_versions], times)

    def commit(self, end: int) -> None:
        """The target has committed the changes whose order is below `end`."""
        self._commits = [commit for commit in self._commits if commit.order > end]
        self._committed = self.last
        self._time_of_parts = None

    def roll_back(self) -> None:
        self.last = self._committed
        self._time_of_parts = None
