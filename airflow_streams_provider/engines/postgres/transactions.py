"""The transactions that are open in a PostgreSQL database, which a cursor must not pass. It takes no privilege."""

from typing import Final

from .session import APPLICATION, PostgresSession

# nextval() and every write take a lock before they take a value. A prepared transaction has no process.
_WRITERS: Final = """
SELECT l.virtualtransaction FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
WHERE l.locktype = 'relation' AND l.mode <> 'AccessShareLock' AND (l.pid IS NULL OR a.usesysid IS NOT NULL)
    AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_OTHER_PROGRAMS: Final = f"""
SELECT l.virtualtransaction FROM pg_locks l JOIN pg_stat_activity a ON a.pid = l.pid
WHERE l.locktype = 'virtualxid' AND a.datname = current_database() AND a.usesysid IS NOT NULL
    AND a.application_name NOT LIKE '%{APPLICATION}' AND a.pid <> pg_backend_pid()"""
# A standby knows only the numbers of its primary's transactions, and only of those whose writes have reached it.
_ON_PRIMARY: Final = """
SELECT 'primary ' || id FROM txid_current_snapshot() s,
    generate_series(txid_snapshot_xmin(s), CASE WHEN pg_is_in_recovery() THEN txid_snapshot_xmax(s) - 1 ELSE 0 END) id
WHERE txid_status(id) = 'in progress'"""


def open_transactions(session: PostgresSession, *, writers_only: bool) -> frozenset[str]:
    """End the session's own transaction, and name the others."""
    session.script("COMMIT")
    queries = [_WRITERS, _ON_PRIMARY] if writers_only else [_WRITERS, _ON_PRIMARY, _OTHER_PROGRAMS]
    return frozenset(name for (name,) in session.rows(" UNION ".join(queries)))
