"""What a table of ours records in the comments of its columns, because DuckDB has no cheap way to declare it.

A key would need an index, which is slow to fill and must fit in memory. A decimal of any size is kept as text.
"""

import re
from collections.abc import Mapping
from typing import Final

from ...core.schema import Index, IndexPart, TableSchema
from ..sql.duckdb.types import DECIMAL_TEXT

_PREFIX: Final = "streams: "
_DECIMAL: Final = "decimal as text"
_KEY: Final = re.compile(r"(primary|unique) key, column (\d+) of (\d+)")


def is_recorded(index: Index) -> bool:
    """Whether it is only a record of the key. DuckDB gives each of its own indexes and constraints a name."""
    return not index.name


def comments(table: TableSchema) -> dict[str, str]:
    """The comment of each column that needs one."""
    key = next(filter(is_recorded, table.indexes), None)
    found = {}
    for column in table.columns:
        marks = [_DECIMAL] if column.type == DECIMAL_TEXT else []
        if key and column.name in key.columns:
            place = f"column {key.columns.index(column.name) + 1} of {len(key.columns)}"
            marks.append(f"{'primary' if key.primary else 'unique'} key, {place}")
        if marks:
            found[column.name] = _PREFIX + "; ".join(marks)
    return found


def is_ours(comment: str | None) -> bool:
    return (comment or "").startswith(_PREFIX)


def marks_decimal(comment: str | None) -> bool:
    return is_ours(comment) and _DECIMAL in (comment or "")


def recorded_key(commented: Mapping[str, str | None]) -> Index | None:
    """The key in the comments of these columns. There is none if the table has lost a part of it."""
    marks = [(name, _KEY.search(comment or "")) for name, comment in commented.items() if is_ours(comment)]
    parts = sorted((int(found[2]), int(found[3]), found[1], name) for name, found in marks if found)
    if not parts or [part[:2] for part in parts] != [(at + 1, len(parts)) for at in range(len(parts))]:
        return None
    return Index("", tuple(IndexPart(name) for *_, name in parts), unique=True, primary=parts[0][2] == "primary")
