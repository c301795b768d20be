"""Lists a server's tables.

MariaDB lists them from its folders, without a lock, and misses one at the moment when DDL puts its new file in place.
"""

import time
from typing import Any, Final, NamedTuple

from ...core.schema import TableName
from .grants import Grants
from .names import SYSTEM_SCHEMAS
from .session import MySqlSession

_TABLES: Final = (
    "SELECT table_schema, table_name, table_type FROM information_schema.tables "
    f"WHERE table_schema NOT IN {SYSTEM_SCHEMAS} AND table_type NOT IN ('SEQUENCE', 'TEMPORARY')"
)
_STATUS: Final = (
    "SHOW GLOBAL STATUS WHERE variable_name IN ('Threads_running', 'Com_alter_table', 'Com_rename_table', "
    "'Com_create_index', 'Com_drop_index', 'Com_optimize', 'Com_repair', 'Com_truncate')"
)
_RUNNING_DDL: Final = (
    "SELECT count(*) FROM information_schema.processlist WHERE id <> CONNECTION_ID() "
    r"AND LEFT(info, 1000) RLIKE '(?i)\\b(ALTER|RENAME|INDEX|OPTIMIZE|REPAIR|TRUNCATE|EXECUTE)\\b'"
)
_RESCAN_SECONDS: Final = 0.5  # far longer than the two renames of a file between which a table is missed


class _Activity(NamedTuple):
    running_connections: int  # with our own
    ddl_started: int  # statements, since the server started


def list_relations(session: MySqlSession, grants: Grants) -> dict[TableName, str]:
    """The type of each table and view, as information_schema names it."""
    return {TableName(schema, table): kind for schema, table, kind in scan_catalog(session, grants, _TABLES)}


def scan_catalog(session: MySqlSession, grants: Grants, query: str) -> list[tuple[Any, ...]]:
    """Run a query on the whole catalog. If DDL may have run beside it, repeat it, so that no table is missed.

    The query selects `table_schema` and `table_name` first, and ends with a condition.
    """
    if not session.syntax.is_mariadb:
        return session.rows(query)
    seen: set[tuple[Any, ...]] = set()
    deadline = time.monotonic() + _RESCAN_SECONDS
    pause = 0.005
    while True:
        is_last_scan = time.monotonic() > deadline
        before = _activity(session)
        was_quiet = before.running_connections == 1 or _sees_that_no_ddl_runs(session, grants)
        found = list(session.rows(query))
        if was_quiet and _activity(session).ddl_started == before.ddl_started:
            return found
        if is_last_scan:
            break
        seen |= {row[:2] for row in found}
        time.sleep(pause)
        pause = min(2 * pause, 0.1)
    for name in seen - {row[:2] for row in found}:  # asked for one table, the server waits for its DDL
        schema, table = map(session.syntax.literal, name)
        found += session.rows(f"{query} AND table_schema = {schema} AND table_name = {table}")
    return found


def _sees_that_no_ddl_runs(session: MySqlSession, grants: Grants) -> bool:
    return grants.allow_globally("PROCESS") and session.value(_RUNNING_DDL) == "0"


def _activity(session: MySqlSession) -> _Activity:
    status = {name: int(value) for name, value in session.rows(_STATUS)}
    running = status.pop("Threads_running")
    return _Activity(running, sum(status.values()))
