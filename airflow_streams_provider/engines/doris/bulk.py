"""Encodes batches as the JSON lines that Doris loads."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from typing import Final

import pyarrow as pa

from ...core.errors import DataError
from ...core.plan import Load
from ...core.remedies import Remedy
from ...core.schema import Column
from ...core.types import MOMENTS, DataType, Kind, holds
from ..values.conversion_errors import row_name
from ..values.forms import as_typed, characters_present, each, value_bytes
from ..values.text_format import (
    JSON_ESCAPES,
    NEVER_ESCAPED,
    Cell,
    TextFormat,
    encode_rows,
    hex_digits,
    json_key,
    text_with_numeric_booleans,
)

_FILLERS: Final = {Kind.TEXT: "", Kind.BYTES: "", Kind.OTHER: "[]"} | dict.fromkeys(MOMENTS, "2000-01-01")
_QUOTES: Final = ('"', '"')


def _without_exponent(array: pa.Array, of: DataType) -> pa.Array:
    text = text_with_numeric_booleans(array, of)
    if characters_present(text, "eE"):
        return each(text, lambda number: format(Decimal(number), "f"), pa.string())
    return text


# Every value is a JSON string, so that no number passes through a float.
_JSON_LINES: Final = TextFormat(
    cells={
        **dict.fromkeys(NEVER_ESCAPED, Cell(text_with_numeric_booleans, quotes=_QUOTES)),
        Kind.DECIMAL: Cell(_without_exponent, quotes=_QUOTES),
        Kind.BYTES: Cell(hex_digits, quotes=_QUOTES),
    },
    other_cells=Cell(text_with_numeric_booleans, JSON_ESCAPES, _QUOTES),
    null="null",
    label=json_key,
    row_start="{",
    separator=",",
    row_end="}\n",
)
# One text for each key. Its cells are those of the lines, so neither a tab nor a line break occurs in them.
_KEYS: Final = TextFormat(
    cells={kind: replace(cell, quotes=("", "")) for kind, cell in _JSON_LINES.cells.items()},
    other_cells=replace(_JSON_LINES.other_cells, quotes=("", "")),
    null="\n",
    separator="\t",
    row_end="",
)


def json_lines(arrays: Sequence[pa.Array], columns: Sequence[Column], constants: Mapping[str, str]) -> memoryview:
    """One JSON object for each row. `constants` are further members, which are the same in every row."""
    members = "".join(f",{json_key(name)}{json.dumps(value)}" for name, value in constants.items())
    with_constants = replace(_JSON_LINES, row_end=members + _JSON_LINES.row_end)
    return value_bytes(encode_rows(with_constants, arrays, columns))


def fillers(load: Load) -> dict[str, str]:
    """A value for each column that demands one, which even a row that only deletes its key must have."""
    return {
        column.name: _FILLERS.get(column.type.kind, "0")
        for column in load.target.columns
        if column.name not in load.key and _demands_value(column)
    }


def _demands_value(column: Column) -> bool:
    return not (column.nullable or column.default or column.autoincrement or column.generated)


def reject_duplicate_keys(batches: Iterator[pa.RecordBatch], load: Load) -> Iterator[pa.RecordBatch]:
    """Passes the batches on, and raises a DataError if two rows have one key. Doris would silently keep only one."""
    names = [column.name for column in load.columns]
    key = [name for name in load.target.key if name in names]
    positions = [names.index(name) for name in key]
    if not key or _is_unique_in_source(load, positions):
        yield from batches
        return
    key_columns = [load.columns[at] for at in positions]
    with closing(sqlite3.connect("")) as seen:  # a temporary file
        seen.execute("CREATE TABLE seen (key PRIMARY KEY) WITHOUT ROWID")
        for batch in batches:
            rows_before = seen.total_changes
            arrays = [as_typed(batch.column(at), load.columns[at].type) for at in positions]
            keys = encode_rows(_KEYS, arrays, key_columns)
            try:
                seen.executemany("INSERT INTO seen VALUES (?)", zip(keys.to_pylist()))
            except sqlite3.IntegrityError:
                row = row_name(batch, seen.total_changes - rows_before, names, key, rows_before)
                raise DataError(
                    f"{load.name}, {row}: several source rows have this key.",
                    remedies=[Remedy("pick one of them in a query", uses="query"), "give the table another key"],
                ) from None
            yield batch


def _is_unique_in_source(load: Load, positions: Sequence[int]) -> bool:
    """Whether the source guarantees that these columns are unique, and converting them can't make two keys equal."""
    for at in positions:
        source, target = load.read.columns[at].type, load.columns[at].type
        if target.kind is not source.kind and not holds(target, source):
            return False
    table = load.read.table
    return not table.loose and table.is_unique(load.read.columns[at].name for at in positions)
