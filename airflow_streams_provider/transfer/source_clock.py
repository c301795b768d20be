"""When a snapshot of the source was taken."""

from datetime import UTC, datetime

from ..core.task import Task
from ..engines.base import HasClock, Source, WrapsSource


def snapshot_time(source: Source, task: Task) -> datetime:
    """Called once the snapshot is open. A history goes by the source's clock, which also gives CDC's commit times."""
    while isinstance(source, WrapsSource):
        source = source.wrapped
    if isinstance(source, HasClock) and any(mode.keeps_history for mode in task.modes):
        return source.clock() or datetime.now(UTC)
    return datetime.now(UTC)
