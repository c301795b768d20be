"""Tells whether a generated column's value depends on the session that writes the row."""

import re
from dataclasses import replace
from typing import Final

from ...core.schema import Column, TableSchema
from ...core.sqltext import mentioned, tokens
from ...core.types import Kind

# They follow time_zone, lc_time_names or default_week_format.
_SESSION_FUNCTIONS: Final = frozenset({"FROM_UNIXTIME", "UNIX_TIMESTAMP", "DAYNAME", "MONTHNAME", "WEEK"})
_NAME: Final = "`(?:[^`]|``)+`"
_NULL_TEST_OR_UNIX_TIME: Final = re.compile(
    rf"({_NAME}) is (?:not )?null|\b(?:unix_timestamp|isnull)\(({_NAME})\)", re.IGNORECASE
)


def depends_on_session(table: TableSchema, column: Column) -> bool:
    """It does if it calls certain functions, or involves a TIMESTAMP, which is seen in the session's time zone."""
    assert column.generated
    if column.type.kind is Kind.INSTANT:
        return True
    sql = _without_zone_free_uses(column.generated.sql, table)
    if any(token.word in _SESSION_FUNCTIONS for token in tokens(sql, table.engine)):
        return True
    rest_of_table = replace(table, columns=tuple(other for other in table.columns if other.name != column.name))
    for name in mentioned(sql, table.engine, table.by_name) - {column.name}:
        used = table.by_name[name]
        if used.type.kind is Kind.INSTANT:
            return True
        if "VIRTUAL" in used.clause and depends_on_session(rest_of_table, used):
            return True
    return False


def _without_zone_free_uses(sql: str, table: TableSchema) -> str:
    """A TIMESTAMP's Unix time, and whether it is NULL, are the same in every time zone. Each of those becomes 0."""
    timestamps = {f"`{column.name.replace('`', '``')}`" for column in table.columns if column.type.kind is Kind.INSTANT}

    def replacement(use: re.Match[str]) -> str:
        return "0" if (use[1] or use[2]) in timestamps else use[0]

    return _NULL_TEST_OR_UNIX_TIME.sub(replacement, sql)
