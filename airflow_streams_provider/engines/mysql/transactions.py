"""The transactions that are open on a MySQL server, which a cursor must not pass."""

import random
import time
from typing import Final
from uuid import uuid4

from ...core.errors import PolicyError
from .session import MySqlSession

_CACHE_SECONDS: Final = 0.1  # InnoDB refreshes its list only if nobody has read it for this long
_TRIES: Final = 20


def why_hidden(session: MySqlSession) -> str | None:
    """Why the account can't see the open transactions, if it can't."""
    try:
        session.rows("SHOW ENGINE INNODB MUTEX")  # takes the same privilege, and leaves the list's cache alone
    except PolicyError:
        return f"The account can't see open transactions without: {session.syntax.grant('PROCESS', '*.*')}"
    return None


def open_transactions(session: MySqlSession) -> frozenset[str] | None:
    """The transactions that have written or locked a row. None if the server keeps showing an outdated list.

    This takes the PROCESS privilege.
    """
    session.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
    for _ in range(_TRIES):
        # The list is up to date if it shows this very statement in our own transaction.
        rows = session.rows(
            f"SELECT trx_query LIKE '%{uuid4().hex}%', CONCAT(trx_id, ' ', trx_started), "
            "trx_lock_structs + trx_rows_modified > 0 FROM information_schema.innodb_trx"
        )
        if any(is_this_statement == "1" for is_this_statement, _, _ in rows):
            return frozenset(name for _, name, writes in rows if writes == "1")
        time.sleep(_CACHE_SECONDS * random.uniform(1.05, 2))
    return None
