"""Holds back the writers of some tables for a moment, so that snapshots and a log position can be lined up.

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
from .catalog import rows_about
from .errors import is_lock_conflict
from .session import MySqlSession

_BATCH: Final = 32  # tables that have a connection each at one time
_LAST_WRITES: Final = (
    "SELECT table_name, update_time FROM information_schema.tables "
    "WHERE table_schema = {schema} AND table_name IN ({tables}) AND update_time IS NOT NULL"
)


@contextmanager
def writers_held(endpoint: Endpoint, tables: Collection[TableName], seconds: float) -> Iterator[None]:
    with ExitStack() as stack:
        gates: list[MySqlSession] = []

        def connect(count: int) -> None:
            while len(gates) < count:
                gates.append(stack.enter_context(closing(MySqlSession(endpoint))))
                gates[-1].run("SET lock_wait_timeout = 1")

        connect(1)
        if gates[0].syntax.engine == "mariadb":
            _retry(partial(_lock, gates[0], tables, " NOWAIT"), gates, seconds, pause=0.005)
        else:
            size = min(len(tables), max(_BATCH, math.isqrt(len(tables))))
            connect(size + (len(tables) - 1) // size)
            _retry(partial(_lock_in_batches, gates[:size], gates[size:], tables), gates, seconds, pause=0.2)
        yield


def _lock(gate: MySqlSession, tables: Collection[TableName], option: str = "") -> None:
    gate.run(f"LOCK TABLES {', '.join(f'{gate.syntax.table(name)} READ' for name in tables)}{option}")


def _lock_in_batches(
    waiters: Sequence[MySqlSession], holders: Sequence[MySqlSession], tables: Collection[TableName]
) -> None:
    """MySQL has no NOWAIT here, so each table is first locked by a connection that holds no other.

    Then no writer has any table of the batch, and a holder takes them all over, which frees the waiters for the next.
    A writer that queues in between makes the holder time out, so the busiest tables come last and need no holder.
    """
    pending = random.sample(list(tables), len(tables))  # the application's own order is the one that gets through
    if holders:
        waiters[0].run("SET information_schema_stats_expiry = 0")
        written = rows_about(waiters[0], _LAST_WRITES, tables)
        pending.sort(key=lambda name: written.get(name, []))
    quiet, busy = pending[: -len(waiters)], pending[-len(waiters) :]
    for at, holder in enumerate(holders):
        batch = quiet[at :: len(holders)]
        for waiter, name in zip(waiters, batch, strict=False):
            _lock(waiter, [name])
        _lock(holder, batch)
    for waiter, name in zip(waiters, busy, strict=True):
        _lock(waiter, [name])


def _retry(lock_all: Callable[[], None], gates: Sequence[MySqlSession], seconds: float, pause: float) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            lock_all()
            return
        except TransientError as error:
            if not is_lock_conflict(error) or time.monotonic() > deadline:
                raise
            for gate in gates:
                gate.run("UNLOCK TABLES")
                gate.run("ROLLBACK")
            time.sleep(pause)
