"""Keeps a target's full-text indexes up to date with the tables that hold their texts (`content=`)."""

from collections.abc import Collection

from ...core.errors import PolicyError
from ...core.schema import Event, TableName
from ...core.sqltext import mentioned
from .catalog import trigger_definitions, virtual_tables
from .definitions import parse_trigger
from .session import SqliteSession, SqliteSyntax


def rebuild_indexes(session: SqliteSession, written: Collection[TableName], recreated: Collection[TableName]) -> None:
    """Rebuild each index whose table was `recreated`, or was `written` and has no triggers that maintain the index."""
    for index, virtual in virtual_tables(session).items():
        if not virtual.content:
            continue
        tables = _tables_behind(session, virtual.content)
        stale = [name for name in recreated if name.name.lower() in tables]
        stale += [name for name in written if name.name.lower() in tables and not _is_maintained(session, name, index)]
        if not stale:
            continue
        quoted = SqliteSyntax().quote(index)
        if cause := session.error_of(f"INSERT INTO {quoted} ({quoted}) VALUES ('rebuild')"):
            raise PolicyError(
                f"{stale[0]}: the target's full-text index {index} can't be rebuilt from it: {cause}. Drop the index, "
                "and create it again after the write, on the columns that the table has then."
            )


def _tables_behind(session: SqliteSession, content: str) -> set[str]:
    """This name, and for a view those that it mentions, in lower case."""
    rows = session.rows("SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view')")
    names = [name.lower() for name, _, _ in rows]
    views = {name.lower(): sql for name, kind, sql in rows if kind == "view"}
    found = {content.lower()}
    while unread := found & views.keys():
        for view in unread:
            found |= mentioned(views.pop(view), "sqlite", names)
    return found


def _is_maintained(session: SqliteSession, table: TableName, index: str) -> bool:
    """Whether the table has triggers that name the index, for inserts, updates and deletes."""
    triggers = [sql for sql in trigger_definitions(session, table) if mentioned(sql, "sqlite", [index])]
    return {parse_trigger("", sql).events for sql in triggers} >= {Event.INSERT, Event.UPDATE, Event.DELETE}
