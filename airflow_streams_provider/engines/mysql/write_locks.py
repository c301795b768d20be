"""The named locks (GET_LOCK) that a writer takes on a target.

A writer has one lock for each table, so that a second writer waits. Each of its connections also holds a lock that is
named after the task's try. By that lock, a later try finds what a killed one left open, and ends it.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Final

from ...core.errors import StreamError
from ...core.names import OWN_PREFIX, digest
from ...core.schema import TableName
from ...core.state import TargetRequest
from ..sql.target import attempt_locks
from .session import MySqlSession

# The writers of a parallel load lock no table, so their locks are named after this one. Changing it would hide them
# from a try that runs another release.
_PARALLEL_WRITERS: Final = TableName("", "crew")
_LOCKS_PER_QUERY: Final = 100
_WAIT_SECONDS: Final = 5  # for one lock in one query


class WriteLocks:
    def __init__(self, session: MySqlSession, most_connections: int) -> None:
        """`most_connections` is how many connections a writer that locks tables may have."""
        self._session = session
        self._most_connections = most_connections
        self._attempt_lock = ""
        self._table_locks: list[str] = []  # each as often as it was taken, since the server counts that

    @property
    def holds_tables(self) -> bool:
        return bool(self._attempt_lock)

    def lock_tables(self, tables: Sequence[TableName], request: TargetRequest) -> None:
        """End the connections of the task's earlier tries, and then wait for the lock of each table."""
        self._attempt_lock, earlier_attempts = attempt_locks(request.attempt, tables)
        _, earlier_parallel_writers = attempt_locks(request.attempt, [_PARALLEL_WRITERS])
        self._kill_holders(earlier_attempts, self._most_connections)
        self._kill_holders(earlier_parallel_writers, request.connections)
        self.register(self._session, 0)
        locks = sorted(OWN_PREFIX + digest(*name) for name in tables)
        self._wait_for(locks)
        self._table_locks += locks
        self._session.run("COMMIT")

    def unlock_tables(self) -> None:
        """A named lock outlasts the transaction, so other writers would wait until the connection ends."""
        locks, self._table_locks = self._table_locks, []
        if locks:
            self._session.run("DO " + ", ".join(f"RELEASE_LOCK('{lock}')" for lock in locks))

    def register(self, session: MySqlSession, number: int) -> None:
        """Mark one of the connections of a writer that holds tables, so that a later try can find it."""
        session.rows(f"SELECT GET_LOCK({_connection_lock(self._attempt_lock, number)}, 0)")

    def register_parallel_writer(self, request: TargetRequest) -> None:
        """Mark this connection as a writer of a parallel load, with the first number that is free."""
        attempt_lock, _ = attempt_locks(request.attempt, [_PARALLEL_WRITERS])
        locks = (_connection_lock(attempt_lock, number) for number in range(request.connections))
        cases = " ".join(f"WHEN GET_LOCK({lock}, 0) THEN 1" for lock in locks)
        self._session.rows(f"SELECT CASE {cases} END")

    def _kill_holders(self, attempts: Sequence[str], connections: int) -> None:
        for attempt_lock in attempts:
            locks = (_connection_lock(attempt_lock, number) for number in range(connections))
            (holders,) = self._session.rows("SELECT " + ", ".join(f"IS_USED_LOCK({lock})" for lock in locks))
            for holder in filter(None, holders):
                with suppress(StreamError):  # it may have ended meanwhile
                    self._session.run(f"KILL {int(holder)}")

    def _wait_for(self, locks: Sequence[str]) -> None:
        """Each lock is tried only once all before it are held, so that two writers can't deadlock."""
        while locks:
            # The CASE stops at the first lock that it does not get, and so gives the number that it got.
            cases = " ".join(
                f"WHEN COALESCE(GET_LOCK('{lock}', {_WAIT_SECONDS}), 0) = 0 THEN {at}"
                for at, lock in enumerate(locks[:_LOCKS_PER_QUERY])
            )
            taken = int(self._session.value(f"SELECT CASE {cases} ELSE {_LOCKS_PER_QUERY} END"))
            locks = locks[taken:]


def _connection_lock(attempt_lock: str, number: int) -> str:
    """The name of the lock, as a SQL literal."""
    return f"'{OWN_PREFIX}{attempt_lock}{number}'"
