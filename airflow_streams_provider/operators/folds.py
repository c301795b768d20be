"""Folds a task's log by phase, in Airflow's UI."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.plan import Phase
from ..transfer.progress import Progress, log, log_lines


class Folds(logging.Handler):
    """It sees a record before the task's log does, and so can keep a warning out of a fold."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._open: Phase | None = None
        self._last = ""
        self.watch = log_lines(self.show)

    @contextmanager
    def following(self, progress: Progress) -> Iterator[None]:
        package = logging.getLogger(__name__.partition(".")[0])
        progress.on_start = lambda: self.show(progress.phase, progress.activity)
        progress.on_end = lambda: self._turn_to(None)
        package.addHandler(self)
        try:
            yield
        finally:
            package.removeHandler(self)

    def show(self, phase: Phase, line: str) -> None:
        if line != self._last:  # a step starts again once it knows how many rows to expect
            self._last = line
            self._turn_to(phase)
            log.info("%s", line)

    def emit(self, record: logging.LogRecord) -> None:
        self._turn_to(None)

    def _turn_to(self, phase: Phase | None) -> None:
        assert self.lock
        with self.lock:
            if phase is not self._open:
                if self._open:
                    log.info("::endgroup::")
                if phase:
                    log.info("::group::%s", phase.capitalize())
                self._open = phase
