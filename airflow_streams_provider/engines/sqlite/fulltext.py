"""Keeps a target's full-text indexes true to the tables that hold their texts (`content=`)."""

from collections.abc import Collection

from ...core.errors import PolicyError
from ...core.schema import Event, TableName
from ...core.sqltext import mentioned
from .catalog import parse_trigger, virtual_tables
from .session import SqliteSession, SqliteSyntax


def rebuild_indexes(session: SqliteSession, written: Collection[TableName], remade: Collection[TableName]) -> None:
    """Triggers may have kept an index up with the `written` tables, but never with the `remade` ones."""
    for index, virtual in virtual_tables(session).items():
        if not virtual.content:
            continue
        tables = _read_by(session, virtual.content)
        stale = [name for name in remade if name.name.lower() in tables]
        stale += [name for name in written if name.name.lower() in tables and not _is_kept_up(session, name, index)]
        quoted = SqliteSyntax().quote(index)
        if stale and (cause := session.error_of(f"INSERT INTO {quoted} ({quoted}) VALUES ('rebuild')")):
            raise PolicyError(
                f"{stale[0]}: the target's full-text index {index} can't be rebuilt from it: {cause}. Drop the index, "
                "and create it again after the write, on the columns that the table has then."
            )


def _read_by(session: SqliteSession, content: str) -> set[str]:
    """This name, and for a view those that it mentions, in lower case."""
    rows = session.rows("SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view')")
    names = [name.lower() for name, _, _ in rows]
    views = {name.lower(): sql for name, kind, sql in rows if kind == "view"}
    found = {content.lower()}
    while unread := found & views.keys():
        for view in unread:
            found |= mentioned(views.pop(view), "sqlite", names)
    return found


def _is_kept_up(session: SqliteSession, table: TableName, index: str) -> bool:
    name = SqliteSyntax().literal(table.name)
    triggers = session.rows(
        f"SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = {name} COLLATE NOCASE"
    )
    events = {parse_trigger("", sql).events for (sql,) in triggers if mentioned(sql, "sqlite", [index])}
    return events >= {Event.INSERT, Event.UPDATE, Event.DELETE}
