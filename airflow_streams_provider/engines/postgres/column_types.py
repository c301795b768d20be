"""A quick look at the types of a target's columns. Binary COPY must spell each value in its column's present type."""

from collections.abc import Sequence

from ...core.schema import TableName
from .session import PostgresSession
from .syntax import SYNTAX


def read_column_types(session: PostgresSession, tables: Sequence[TableName]) -> object:
    return session.rows(
        f"SELECT a.attrelid::bigint, a.attname, a.atttypid::bigint, a.atttypmod FROM {SYNTAX.name_list(tables)} given "
        "JOIN pg_namespace n ON n.nspname = given.schema "
        "JOIN pg_class c ON (c.relname, c.relnamespace) = (given.name, n.oid) "
        "JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 ORDER BY a.attrelid, a.attnum"
    )
