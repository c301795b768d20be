"""What would keep the account from reading a source's table. The plan refuses it, rather than the write."""

from collections.abc import Collection
from dataclasses import replace
from typing import Final

from ...core.errors import StreamError, TransientError
from ...core.schema import Column, TableName
from .objects import oid_list
from .session import PostgresSession
from .syntax import SYNTAX

_HIDDEN_COLUMNS: Final = """
SELECT attrelid, array_agg(attname::text) FROM pg_attribute WHERE attrelid IN ({oids}) AND attnum > 0
    AND NOT attisdropped AND NOT has_column_privilege(attrelid, attnum, 'SELECT') GROUP BY attrelid"""


def hidden_columns(session: PostgresSession, tables: Collection[int]) -> dict[int, list[str]]:
    """By the OID of their table."""
    return dict(session.rows(_HIDDEN_COLUMNS.format(oids=oid_list(tables))))


def noted_if_hidden(column: Column, table: TableName, hidden: Collection[str], user: str) -> Column:
    if column.name not in hidden:
        return column
    grant = f"GRANT SELECT ({SYNTAX.quote(column.name)}) ON {SYNTAX.table(table)} TO {user};"
    remedy = f"Leave it out with columns, or run on the source: {grant}"
    return replace(column, unreadable=f"The account may not read the source's column {column.name!r}. {remedy}")


def why_unreadable(session: PostgresSession, table: TableName) -> str | None:
    """Row-level security, also behind a view, fails a query before its first row."""
    session.script("SAVEPOINT probe")
    try:
        with session.about(f"{table} in the source"):
            session.run(f"SELECT FROM {SYNTAX.table(table)} LIMIT 0")
    except TransientError:
        raise
    except StreamError as error:
        session.script("ROLLBACK TO probe; RELEASE probe")
        return str(error)
    session.script("RELEASE probe")
    return None
