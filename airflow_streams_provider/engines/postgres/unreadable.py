"""What would keep the account from reading a source's table. Knowing it, the plan refuses before the write fails."""

from collections.abc import Collection
from dataclasses import replace
from typing import Final

from ...core.schema import Column, TableName
from .fragments import oid_list
from .session import PostgresSession
from .syntax import SYNTAX

_HIDDEN_COLUMNS: Final = """
SELECT attrelid, array_agg(attname::text) FROM pg_attribute WHERE attrelid IN ({oids}) AND attnum > 0
    AND NOT attisdropped AND NOT has_column_privilege(attrelid, attnum, 'SELECT') GROUP BY attrelid"""


def hidden_columns(session: PostgresSession, tables: Collection[int]) -> dict[int, list[str]]:
    """The columns that the account may not read, by the OID of their table."""
    return dict(session.rows(_HIDDEN_COLUMNS.format(oids=oid_list(tables))))


def noted_if_hidden(column: Column, table: TableName, hidden: Collection[str], account: str) -> Column:
    if column.name not in hidden:
        return column
    grant = f"GRANT SELECT ({SYNTAX.quote(column.name)}) ON {SYNTAX.table(table)} TO {account};"
    remedy = f"Leave it out with columns, or run on the source: {grant}"
    return replace(column, unreadable=f"The account may not read the source's column {column.name!r}. {remedy}")


def why_unreadable(session: PostgresSession, table: TableName) -> str | None:
    """Row-level security, also behind a view, fails a query before its first row."""
    with session.errors_about(f"{table} in the source"):
        refusal = session.refusal_of(f"SELECT FROM {SYNTAX.table(table)} LIMIT 0")
    return str(refusal) if refusal else None
