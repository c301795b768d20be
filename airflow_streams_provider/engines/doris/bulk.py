"""Batches as the JSON lines that a load takes."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from decimal import Decimal
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import DataError
from ...core.plan import Load
from ...core.schema import Column
from ...core.types import MOMENTS, NUMBERS, Kind, holds
from ..values.conversion_errors import row_name
from ..values.forms import as_text, as_typed, each, escaped, join, occurring, payload, to_hex

_ESCAPES: Final = {character: json.dumps(character)[1:-1] for character in ("\\", '"', *map(chr, range(32)))}
_FILLERS: Final = {Kind.TEXT: "", Kind.BYTES: "", Kind.OTHER: "[]"} | dict.fromkeys(MOMENTS, "2000-01-01")


def json_lines(arrays: Sequence[pa.Array], columns: Sequence[Column], constants: Mapping[str, str]) -> memoryview:
    """Every value is a JSON string, so that no number passes through a float."""
    pieces: list[pa.Array | str] = []
    for array, column in zip(arrays, columns, strict=True):
        name = f"{',' if pieces else '{'}{json.dumps(column.name, ensure_ascii=False)}:"
        text = _cell(array, column)
        pieces += [name, join('"', text, '"').fill_null("null")] if text.null_count else [f'{name}"', text, '"']
    rest = "".join(f",{json.dumps(name, ensure_ascii=False)}:{json.dumps(value)}" for name, value in constants.items())
    return payload(join(*pieces, rest + "}\n"))


def fillers(load: Load) -> dict[str, str]:
    """A row that deletes its key must still have a value for each column that demands one."""
    others = (column for column in load.target.columns if column.name not in load.key)
    required = (c for c in others if not (c.nullable or c.default or c.autoincrement or c.generated))
    return {column.name: _FILLERS.get(column.type.kind, "0") for column in required}


def _cell(array: pa.Array, column: Column) -> pa.Array:
    if column.type.kind is Kind.BYTES:
        return to_hex(array)
    text = as_text(array.cast(pa.int8()) if pa.types.is_boolean(array.type) else array)
    if column.type.kind is Kind.DECIMAL and occurring(text, "eE"):
        return each(text, lambda number: format(Decimal(number), "f"), pa.string())
    return text if column.type.kind in NUMBERS | MOMENTS else escaped(text, _ESCAPES)


def without_repeats(batches: Iterator[pa.RecordBatch], load: Load) -> Iterator[pa.RecordBatch]:
    """Of two rows with one key, Doris keeps one in silence. So unless the source rules that out, keys are noted."""
    names = [column.name for column in load.columns]
    places = [names.index(name) for name in load.target.key if name in names]
    pairs = [(load.read.columns[at], load.columns[at]) for at in places]
    exact = all(ours.type.kind is theirs.type.kind or holds(ours.type, theirs.type) for theirs, ours in pairs)
    if not places or (exact and not load.read.table.loose and load.read.table.is_unique(c.name for c, _ in pairs)):
        yield from batches
        return
    with closing(sqlite3.connect("")) as seen:  # a temporary file
        seen.execute("CREATE TABLE seen (key PRIMARY KEY) WITHOUT ROWID")
        for batch in batches:
            before = seen.total_changes
            cells = (_cell(as_typed(batch.column(at), load.columns[at].type), load.columns[at]) for at in places)
            keys = pc.binary_join_element_wise(*cells, "\t", null_handling="replace", null_replacement="\n")
            try:
                seen.executemany("INSERT INTO seen VALUES (?)", zip(keys.to_pylist()))
            except sqlite3.IntegrityError:
                row = row_name(batch, seen.total_changes - before, names, [names[at] for at in places], before)
                remedy = "Pick one of them in a query, or give the table another key."
                raise DataError(f"{load.name}, {row}: several source rows have this key. {remedy}") from None
            yield batch
