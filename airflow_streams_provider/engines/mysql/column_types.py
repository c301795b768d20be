"""A quick look at the types of a target's columns."""

from collections.abc import Sequence
from typing import Final

from ...core.schema import TableName
from .catalog import rows_by_table
from .session import MySqlSession

_COLUMN_TYPES: Final = (
    "SELECT table_name, column_name, column_type, collation_name FROM information_schema.columns "
    "WHERE table_schema = {schema} AND table_name IN ({tables}) ORDER BY ordinal_position"
)


def read_column_types(session: MySqlSession, tables: Sequence[TableName]) -> object:
    return rows_by_table(session, _COLUMN_TYPES, tables)
