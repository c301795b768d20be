"""Opens a stream's connections, and knows those that are open, so that they can be interrupted."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from typing import TypeVar, cast

from ..core.errors import StreamError
from ..engines.base import Connected, ReplicaTarget, Source, Target
from ..engines.changes import ChangeLog

C = TypeVar("C", bound=Connected | ChangeLog)


@dataclass
class Connections:
    open_source: Callable[[], Source]
    open_target: Callable[[], Target]
    open_target_as_source: Callable[[], Source]
    cancelled: bool = False
    _open: list[Connected | ChangeLog] = field(default_factory=list)

    def source(self) -> AbstractContextManager[Source]:
        return self.connected(self.open_source)

    def target(self) -> AbstractContextManager[Target]:
        return self.connected(self.open_target)

    def replica(self) -> AbstractContextManager[ReplicaTarget]:
        """The target of a CDC stream. The options allow only a database there, and each of those takes changes."""
        return cast(AbstractContextManager[ReplicaTarget], self.target())

    def target_as_source(self) -> AbstractContextManager[Source]:
        return self.connected(self.open_target_as_source)

    @contextmanager
    def connected(self, connect: Callable[[], C]) -> Iterator[C]:
        with closing(connect()) as connected:
            self._open.append(connected)
            try:
                if self.cancelled:
                    raise StreamError("The run was stopped.")
                yield connected
            finally:
                self._open.remove(connected)

    def cancel(self) -> None:
        """Interrupt the statements that are running. The work then fails, and is rolled back."""
        self.cancelled = True
        for connected in list(self._open):
            connected.cancel()
