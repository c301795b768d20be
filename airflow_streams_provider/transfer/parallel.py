"""Moves several tables, and key ranges of a large one, at once inside a task."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from queue import SimpleQueue
from threading import Semaphore
from time import monotonic
from typing import Any, Final, TypeVar

from ..core.plan import Copy, FillStaging
from ..core.planning.parallel_staging import in_ranges
from ..core.schema import TableName
from ..engines.base import Connected, Counts, ParallelSource, Source
from ..engines.schemaless import Rejects
from .connections import Connections
from .rows import Move, Pieces, RowMover

M = TypeVar("M", bound=Move)
ROWS_PER_RANGE = 100_000  # at the least
_RANGES_PER_READER: Final = 4  # so that a slow range does not leave the others idle
_PIECES_AHEAD: Final = 2  # of each reader


class ReaderPool:
    """A thread for each reader. The first failure stops them all."""

    def __init__(self, readers: Sequence[Source]) -> None:
        self.readers = readers
        self.busy: list[Connected] = list(readers)
        self.failures: list[BaseException] = []

    @contextmanager
    def working(self, work: Callable[[Source], None], on_failure: Callable[[], None] = lambda: None) -> Iterator[None]:
        def watched(reader: Source) -> None:
            try:
                work(reader)
            except BaseException as error:
                self.failures.append(error)
                on_failure()

        with ThreadPoolExecutor(len(self.readers), "streams") as pool:
            futures = [pool.submit(copy_context().run, watched, reader) for reader in self.readers]
            try:
                yield
            except BaseException as error:
                self.failures.append(error)
                on_failure()
            while wait(futures, timeout=0.2).not_done:
                for connected in list(self.busy) if self.failures else ():
                    connected.cancel()
        if self.failures:
            raise self.failures[0]


class ParallelRowMover(RowMover):
    """Each reader fills a staging table over a connection of its own. Where the plan has none, they feed one writer."""

    def __init__(self, single: RowMover, readers: Sequence[Source], connections: Connections) -> None:
        super().__init__(**vars(single))
        self._single, self._readers, self._connections = single, readers, connections
        self._queues: dict[TableName, SimpleQueue[tuple[Any, Semaphore] | None]] = {}
        self._ranges_left: Counter[TableName] = Counter()
        self._pool = ReaderPool(readers)

    def _divided(self, steps: Sequence[M]) -> deque[M]:
        most = len(self._readers) * _RANGES_PER_READER
        assert isinstance(self.source, ParallelSource)
        bounds = [(step, self.source.boundaries(step.load.read, ROWS_PER_RANGE, most)) for step in steps]
        return deque(replace(step, load=load) for step, cuts in bounds for load in in_ranges(step.load, cuts))

    def fill_staging(self, step: FillStaging) -> Counts:
        self.target.execute(step)
        pending, done, pool = self._divided(step.copies), list[tuple[Copy, Counter[str]]](), ReaderPool(self._readers)

        def fill(reader: Source) -> None:
            with self._connections.target() as writer:
                pool.busy.append(writer)
                mover = replace(self._single, source=reader, target=writer)
                for copy in _taken(pending, pool):
                    started = monotonic()
                    writer.lock([], self.task.request)
                    done.append((copy, mover.write(copy, Rejects())))
                    writer.commit()
                    self.progress.spent[copy.load.name] += (monotonic() - started) / len(self._readers)
                pool.busy.remove(writer)

        with pool.working(fill):
            counts: dict[TableName, Counter[str]] = defaultdict(Counter)
        for copy, counted in done:
            counts[copy.load.name].update(counted)
        return counts

    @contextmanager
    def reading(self, steps: Sequence[Move]) -> Iterator[None]:
        pending, pool = self._divided(steps), self._pool
        self._queues = {step.load.name: SimpleQueue() for step in steps}
        self._ranges_left = Counter(part.load.name for part in pending)
        rooms = {id(reader): Semaphore(_PIECES_AHEAD) for reader in self._readers}

        def read(reader: Source) -> None:
            # Ranges are taken in the writer's order, so the one that it waits for is always being read.
            mover, room = replace(self._single, source=reader), rooms[id(reader)]
            for part in _taken(pending, pool):
                queue = self._queues[part.load.name]
                for piece in mover.read(part, Rejects()):
                    room.acquire()
                    if pool.failures:
                        return
                    queue.put((piece, room))
                queue.put(None)

        def wake_all() -> None:
            for room in rooms.values():
                room.release()
            for queue in self._queues.values():
                queue.put(None)

        with pool.working(read, wake_all):
            yield

    def read(self, step: Move, rejects: Rejects) -> Pieces:
        name = step.load.name
        while self._ranges_left[name]:
            item = self._queues[name].get()
            if self._pool.failures:
                raise self._pool.failures[0]
            if item is None:
                self._ranges_left[name] -= 1
            else:
                item[1].release()
                yield item[0]

    def release(self) -> None:
        for reader in self._readers:
            reader.close()


def _taken(pending: deque[M], pool: ReaderPool) -> Iterator[M]:
    while not pool.failures:
        try:
            yield pending.popleft()
        except IndexError:
            return
