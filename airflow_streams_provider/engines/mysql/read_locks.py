"""Blocks writes to some tables for a moment, so that several snapshots and a log position can be lined up.

A connection that holds one table and waits for the next can deadlock with an application, and the server then rolls
back the application's transaction. So no connection here waits for a writer while it holds a table.
"""

import math
import random
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Final

from ...core.errors import TransientError
from ...core.schema import TableName
from ..sql.session import Endpoint
from .catalog import rows_by_table
from .errors import is_lock_conflict
from .session import MySqlSession

_BATCH_SIZE: Final = 32  # tables that have a connection each at one time
_LAST_WRITES: Final = (
    "SELECT table_name, update_time FROM information_schema.tables "
    "WHERE table_schema = {schema} AND table_name IN ({tables}) AND update_time IS NOT NULL"
)


@contextmanager
def writes_blocked(endpoint: Endpoint, tables: Collection[TableName], seconds: float) -> Iterator[None]:
    """Hold a read lock on each table, on connections of their own. Raises TransientError after trying for `seconds`."""
    with ExitStack() as stack:

        def connect() -> MySqlSession:
            session = stack.enter_context(closing(MySqlSession(endpoint)))
            session.run("SET lock_wait_timeout = 1")
            return session

        first = connect()
        if first.syntax.is_mariadb:
            _retry(partial(_lock, first, tables, nowait=True), [first], seconds, pause=0.005)
        else:
            # Batches of the square root take the fewest connections.
            batch_size = min(len(tables), max(_BATCH_SIZE, math.isqrt(len(tables))))
            waiters = [first, *(connect() for _ in range(batch_size - 1))]
            holders = [connect() for _ in range((len(tables) - 1) // batch_size)]  # for each batch but the last
            _retry(partial(_lock_in_batches, waiters, holders, tables), [*waiters, *holders], seconds, pause=0.2)
        yield


def _lock(session: MySqlSession, tables: Collection[TableName], *, nowait: bool = False) -> None:
    """This also releases the tables that the connection held before."""
    sql = "LOCK TABLES " + ", ".join(f"{session.syntax.table(name)} READ" for name in tables)
    session.run(f"{sql} NOWAIT" if nowait else sql)


def _lock_in_batches(
    waiters: Sequence[MySqlSession], holders: Sequence[MySqlSession], tables: Collection[TableName]
) -> None:
    """MySQL has no NOWAIT here, so each table is first locked by a waiter: a connection that holds no other table.

    Then no writer has any table of the batch, and a holder takes them all over, which frees the waiters for the next.
    A writer that queues in between makes the holder time out, so the busiest tables come last and need no holder.
    """
    # Only the order in which the application itself locks gets through, so each try takes another.
    ordered = random.sample(list(tables), len(tables))
    if holders:
        waiters[0].run("SET information_schema_stats_expiry = 0")
        last_writes = rows_by_table(waiters[0], _LAST_WRITES, tables)
        ordered.sort(key=lambda name: last_writes.get(name, []))
    quiet, busy = ordered[: -len(waiters)], ordered[-len(waiters) :]
    for at, holder in enumerate(holders):
        batch = quiet[at :: len(holders)]
        for waiter, name in zip(waiters, batch, strict=False):
            _lock(waiter, [name])
        _lock(holder, batch)
    for waiter, name in zip(waiters, busy, strict=True):
        _lock(waiter, [name])


def _retry(lock_all: Callable[[], None], sessions: Sequence[MySqlSession], seconds: float, *, pause: float) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            lock_all()
            return
        except TransientError as error:
            if not is_lock_conflict(error) or time.monotonic() > deadline:
                raise
            for session in sessions:
                session.run("UNLOCK TABLES")
                session.run("ROLLBACK")
            time.sleep(pause)
