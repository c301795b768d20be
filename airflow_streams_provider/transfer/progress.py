"""What a run is doing, for another thread to show."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

log = logging.getLogger(__name__)
LOG_EVERY_SECONDS: Final = 5.0


@dataclass
class Progress:
    activity: str = "Connecting"
    rows: int = 0
    expected: int | None = None  # the catalog's estimate
    since: float = field(default_factory=time.monotonic)

    def start(self, activity: str, expected: int | None = None) -> None:
        self.activity, self.rows, self.expected, self.since = activity, 0, expected, time.monotonic()

    def __str__(self) -> str:
        seconds = time.monotonic() - self.since
        if not self.rows:
            return f"{self.activity} ({seconds:.0f} s)"
        of = f" of about {self.expected:,}" if self.expected and self.expected >= self.rows else ""
        return f"{self.activity}: {self.rows:,}{of} rows, {self.rows / max(seconds, 0.001):,.0f} a second"


Watcher = Callable[[Progress], None]  # called several times a second


def log_lines() -> Watcher:
    last = time.monotonic()

    def watch(progress: Progress) -> None:
        nonlocal last
        if time.monotonic() - last >= LOG_EVERY_SECONDS:
            last = time.monotonic()
            log.info("%s", str(progress))

    return watch
