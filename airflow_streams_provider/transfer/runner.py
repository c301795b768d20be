"""Does a job's work on a thread of its own, so that the caller can show progress and be interrupted."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ..core.errors import StreamError
from ..core.names import LEDGER
from ..core.review import Review, review
from ..core.schema import TableName
from ..core.spec import Phase
from ..core.state import Job
from ..engines.base import Connected, Source, Target
from ..engines.changes import ChangeLog, Tap
from .cdc.given import apply_given
from .cdc.hold import Hold
from .cdc.replication import Replication
from .execute import Execution
from .prepare import prepare
from .progress import Progress, Watcher, log_lines
from .rejects import RejectLog
from .report import Report, combined
from .status import read_status

log = logging.getLogger(__name__)
T = TypeVar("T")
C = TypeVar("C", bound=Connected | ChangeLog)


class Runner:
    def __init__(
        self,
        open_source: Callable[[], Source],
        open_target: Callable[[], Target],
        watch: Watcher | None = None,
        store_rejects: Callable[[bytes], None] | None = None,
    ) -> None:
        self._open_source, self._open_target = open_source, open_target
        self._watch = watch or log_lines()
        self._store_rejects = store_rejects
        self._progress = Progress()
        self._connected: list[Connected | ChangeLog] = []
        self._cancelled = False

    def plan(self, job: Job) -> Review:
        if job.spec.mode == "cdc":
            return self._supervise(partial(self._plan_replication, job))

        def work(stack: ExitStack) -> Review:
            source, target = self._connect(stack, self._open_source), self._connect(stack, self._open_target)
            return review(job.spec, prepare(job, source, target, self._progress, lock=False).plan, target.dialect)

        return self._supervise(work)

    def run(self, job: Job) -> Report:
        if job.spec.mode == "cdc":
            return self._timed(partial(self._replicate, job))
        if job.spec.atomic or not {Phase.CREATE, Phase.WRITE} <= job.phases:
            return self._run(job)
        emptying = self._run(replace(job, phases=frozenset({Phase.VALIDATE, Phase.CREATE, Phase.TRUNCATE})))
        return combined(emptying, self._run(replace(job, phases=frozenset({Phase.WRITE, Phase.FINALIZE}))))

    def _run(self, job: Job) -> Report:
        def work(stack: ExitStack) -> Report:
            source, target = self._connect(stack, self._open_source), self._connect(stack, self._open_target)
            prepared = prepare(job, source, target, self._progress, lock=True)
            rejects = RejectLog(job.spec, self._store_rejects)
            report = Execution(job, replace(prepared, rejects=rejects), source, target, self._progress).run()
            for warning in rejects.warnings():
                log.warning("%s", warning)
                report["warnings"].append(warning)
            return report

        return self._timed(work)

    def apply_changes(self, job: Job, changes: Any) -> Report:
        return self._timed(lambda stack: apply_given(job, changes, self._connect(stack, self._open_target)))

    def _plan_replication(self, job: Job, stack: ExitStack) -> Review:
        hold, change_log = self._tap(job, stack)
        plan = Replication(hold, self._source, change_log, self._progress).plan()
        return review(job.spec, plan, hold.target.dialect)

    def _replicate(self, job: Job, stack: ExitStack) -> Report:
        hold, change_log = self._tap(job, stack, lock=True)
        return Replication(hold, self._source, change_log, self._progress).run()

    def teardown(self, job: Job) -> list[str]:
        def work(stack: ExitStack) -> list[str]:
            hold, change_log = self._tap(job, stack, lock=True)
            if not hold.is_saved:
                return []
            released = change_log.release()  # first, since the ledger has the only record of the slot's name
            with hold.transaction():
                hold.store.delete()
            return [*released, "checkpoint"]

        return self._supervise(work)

    def _tap(self, job: Job, stack: ExitStack, *, lock: bool = False) -> tuple[Hold, ChangeLog]:
        target = self._connect(stack, self._open_target)
        if lock and target.dialect.capabilities.locks_tables:
            # A run commits many times, so a second connection holds its turn.
            self._progress.start("Waiting for another run of the stream")
            self._connect(stack, self._open_target).lock([TableName(LEDGER, job.spec.state_name)], job)
        hold = Hold(job, target)
        with self._source() as source:
            tap = Tap(hold.checkpoint.token, hold.checkpoint.slot, hold.checkpoint.publication)
            return hold, self._connect(stack, partial(source.change_log, tap))

    @contextmanager
    def _source(self) -> Iterator[Source]:
        with ExitStack() as stack:
            yield self._connect(stack, self._open_source)

    def _timed(self, work: Callable[[ExitStack], Report]) -> Report:
        started = time.monotonic()
        report = self._supervise(work)
        report["seconds"] = round(time.monotonic() - started, 3)
        return report

    def status(self, ledger_schema: str | None, stream: str | None) -> list[dict[str, Any]]:
        return self._supervise(
            lambda stack: read_status(self._connect(stack, self._open_target), ledger_schema, stream)
        )

    def cancel(self) -> None:
        """Interrupt the statements that are running. The work then fails, and is rolled back."""
        self._cancelled = True
        for connected in list(self._connected):
            connected.cancel()

    def _connect(self, stack: ExitStack, connect: Callable[[], C]) -> C:
        connected = stack.enter_context(closing(connect()))
        self._connected.append(connected)
        stack.callback(self._connected.remove, connected)
        if self._cancelled:
            raise StreamError("The run was stopped.")
        return connected

    def _supervise(self, work: Callable[[ExitStack], T]) -> T:
        def contained() -> T:
            with ExitStack() as stack:
                return work(stack)

        # Python runs signal handlers only on the main thread, and only while that is not inside a driver.
        with ThreadPoolExecutor(1, "streams") as pool:
            future = pool.submit(copy_context().run, contained)
            try:
                self._await(future)
            except BaseException:
                self.cancel()
                self._await(future)
                raise
            return future.result()

    def _await(self, future: Future[T]) -> None:
        while not self._cancelled and wait([future], timeout=0.2).not_done:
            self._watch(self._progress)
        # A server ignores a cancel that arrives just before its statement. The pause lets a clean-up finish.
        while wait([future], timeout=3).not_done:
            self.cancel()
