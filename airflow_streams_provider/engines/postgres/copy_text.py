"""COPY's text format, in which a raw tab or newline always ends a value."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.schema import Column
from ...core.types import DataType, Kind
from ..base import Chunk
from ..values.forms import batch_of, characters_present, value_bytes
from ..values.text_format import NEVER_ESCAPED, TAB_SEPARATED_ESCAPES, Cell, TextFormat, encode_rows, hex_digits
from .text import from_text

_FORMAT: Final = TextFormat(
    cells={
        **dict.fromkeys(NEVER_ESCAPED, Cell()),
        Kind.BYTES: Cell(hex_digits, quotes=(r"\\x", "")),  # bytea's prefix, with its backslash escaped for COPY
    },
    other_cells=Cell(escapes=TAB_SEPARATED_ESCAPES),
    null=r"\N",
    separator="\t",
    row_end="\n",
)
_TAB, _NEWLINE = b"\t\n"
_UNESCAPED: Final = {"\\t": "\t", "\\n": "\n", "\\r": "\r", "\\b": "\b", "\\f": "\f", "\\v": "\v"}


def encode(batch: pa.RecordBatch, columns: Sequence[Column]) -> memoryview:
    """`columns` are the target's."""
    return value_bytes(encode_rows(_FORMAT, batch.columns, columns))


def decode(lines: Chunk, columns: Sequence[Column]) -> pa.RecordBatch:
    """Whole lines as a batch. Raises ValueError if they are damaged."""
    data = np.frombuffer(lines.data, np.uint8)
    ends = np.flatnonzero(data <= _NEWLINE)
    ends = ends[data[ends] >= _TAB]
    row_endings = data[ends[len(columns) - 1 :: len(columns)]]
    if len(ends) != lines.rows * len(columns) or (row_endings != _NEWLINE).any() or ends[-1] != len(data) - 1:
        raise ValueError("a row has too many or too few values")

    # One array over the lines as they are, whose elements are a value and a separator in turn.
    edges = np.zeros(2 * len(ends) + 1, np.int32)
    edges[1::2] = ends
    edges[2::2] = ends + 1
    cells = pa.Array.from_buffers(pa.string(), 2 * len(ends), [None, pa.py_buffer(edges), pa.py_buffer(data)])
    cells_per_row = 2 * len(columns)

    arrays = []
    for at, column in enumerate(columns):
        starts = edges[2 * at : -1 : cells_per_row]
        is_null = edges[2 * at + 1 :: cells_per_row] - starts == len("\\N")
        if is_null.any():
            is_null[is_null] = (data[starts[is_null]] == ord("\\")) & (data[starts[is_null] + 1] == ord("N"))
        positions = np.arange(2 * at, len(cells), cells_per_row, dtype=np.int32)
        escaped = pc.take(cells, pa.array(positions, mask=is_null if is_null.any() else None), boundscheck=False)
        arrays.append(from_text(_unescaped(escaped, column.type), column.type))
    return batch_of(arrays)


def _unescaped(text: pa.Array, of: DataType) -> pa.Array:
    if of.kind is Kind.BYTES:  # its only backslash is in the leading \x
        return pc.binary_slice(text.view(pa.binary()), 1, 2**31 - 1).view(pa.string())
    if of.kind not in (Kind.TEXT, Kind.JSON, Kind.OTHER) or not characters_present(text, "\\"):
        return text
    # PostgreSQL's text never holds NUL, so NUL can take the place of a backslash meanwhile.
    for escape, character in {"\\\\": "\0", **_UNESCAPED, "\0": "\\"}.items():
        text = pc.replace_substring(text, escape, character)
    return text
