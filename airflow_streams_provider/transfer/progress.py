"""What a run is doing, for another thread to show."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from ..core.plan import Phase, Plan
from ..core.schema import TableName

log = logging.getLogger(__name__)
LOG_EVERY_SECONDS: Final = 5.0


@dataclass
class Progress:
    activity: str = "Connecting"
    rows: int = 0
    expected: int | None = None  # the catalog's estimate
    since: float = field(default_factory=time.monotonic)
    phase: Phase = Phase.VALIDATE
    plans: list[Plan] = field(default_factory=list)
    spent: dict[TableName, float] = field(default_factory=lambda: defaultdict(float))  # seconds
    on_start: Callable[[], None] = field(default=lambda: None)  # of an activity, on the thread that does it
    on_end: Callable[[], None] = field(default=lambda: None)  # of the work

    def start(self, activity: str, expected: int | None = None) -> None:
        self.activity, self.rows, self.expected, self.since = activity, 0, expected, time.monotonic()
        self.on_start()

    def __str__(self) -> str:
        seconds = time.monotonic() - self.since
        if not self.rows:
            return f"{self.activity} ({seconds:.0f} s)"
        of = f" of about {self.expected:,}" if self.expected and self.expected >= self.rows else ""
        return f"{self.activity}: {self.rows:,}{of} rows, {self.rows / max(seconds, 0.001):,.0f} a second"


Watcher = Callable[[Progress], None]  # called several times a second


def log_lines(show: Callable[[Phase, str], None] = lambda _, line: log.info("%s", line)) -> Watcher:
    last = time.monotonic()

    def watch(progress: Progress) -> None:
        nonlocal last
        if time.monotonic() - last >= LOG_EVERY_SECONDS:
            last = time.monotonic()
            show(progress.phase, str(progress))

    return watch
