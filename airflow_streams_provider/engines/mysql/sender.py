"""Sends encoded batches to the target, while the next ones are read and encoded."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Final

import pyarrow as pa

from ...core.errors import StreamError
from ...core.plan import Copy
from ..pipeline import write_behind
from .bulk import BulkLoader, EncodedBatch
from .errors import DEADLOCK, error_code
from .session import MySqlSession
from .write_locks import WriteLocks

STAGING_CONNECTIONS: Final = 3  # that fill one staging table; while one waits for its commit, two work
_DEADLOCK_RETRIES: Final = 5


class BatchSender:
    def __init__(self, session: MySqlSession, locks: WriteLocks) -> None:
        self._locks = locks
        self.sessions = [session]  # the target's own, and then those that were opened to fill staging tables

    def send(self, step: Copy, loader: BulkLoader, batches: Iterator[pa.RecordBatch]) -> int:
        """Returns the number of rows that the server took."""
        encoded = loader.encode(batches)
        if not step.shared:
            return sum(write_behind(partial(loader.send, self.sessions[0]), encoded))
        if not self._locks.holds_tables:  # this is one of the several writers of a parallel load already
            return sum(write_behind(partial(_send_and_commit, loader, self.sessions[0]), encoded))
        return self._send_in_parallel(loader, encoded)

    def _send_in_parallel(self, loader: BulkLoader, encoded: Iterable[EncodedBatch]) -> int:
        idle: SimpleQueue[MySqlSession] = SimpleQueue()  # a connection pool

        def with_connections() -> Iterator[EncodedBatch]:
            """Each of the first batches adds a connection to the pool, so a small table opens none."""
            for number, batch in enumerate(encoded):
                if number < STAGING_CONNECTIONS:
                    idle.put(self._session(number))
                yield batch

        def send(batch: EncodedBatch) -> int:
            session = idle.get()
            try:
                return _send_and_commit(loader, session, batch)
            finally:
                idle.put(session)

        # `write_behind` waits for its oldest batch. With more threads than connections, further batches stand ready,
        # so the other connections go on while that one is slow.
        return sum(write_behind(send, with_connections(), threads=STAGING_CONNECTIONS + 2))

    def _session(self, number: int) -> MySqlSession:
        main = self.sessions[0]
        if number == len(self.sessions):
            self.sessions.append(MySqlSession(main.endpoint))
            self._locks.register(self.sessions[number], number)
        self.sessions[number].subject = main.subject
        return self.sessions[number]


def _send_and_commit(loader: BulkLoader, session: MySqlSession, batch: EncodedBatch) -> int:
    """No one sees a staging table, so each batch commits, and no connection waits long for another's row locks."""
    retries = _DEADLOCK_RETRIES
    while True:
        try:
            count = loader.send(session, batch)
        except StreamError as error:
            with suppress(StreamError):
                session.run("ROLLBACK")
            if error_code(error) != DEADLOCK or not retries:
                raise
            retries -= 1
        else:
            session.run("COMMIT")
            return count
