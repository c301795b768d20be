"""Encodes a batch as rows of text. An engine describes its format as a `TextFormat`, for `encode_rows`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.schema import Column
from ...core.types import MOMENTS, NUMBERS, DataType, Kind
from .forms import as_numeric_text, as_text, escaped, join, offsets, to_hex

# Turns the values of a column of the given type into text, before any escaping or quoting. NULL stays NULL.
Spelling = Callable[[pa.Array, DataType], pa.Array]

# The text of these kinds has only letters, digits, spaces and the characters + - . and :
NEVER_ESCAPED: Final = NUMBERS | MOMENTS | {Kind.BOOLEAN}
JSON_ESCAPES: Final = {character: json.dumps(character)[1:-1] for character in ("\\", '"', *map(chr, range(32)))}
JSON_NUMBER: Final = r"^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?$"
# What both PostgreSQL's COPY and MySQL's LOAD DATA read.
TAB_SEPARATED_ESCAPES: Final = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\0": "\\0"}


def canonical_text(array: pa.Array, of: DataType) -> pa.Array:
    """The text that `forms.py` describes. A boolean is true or false."""
    return as_text(array)


def text_with_numeric_booleans(array: pa.Array, of: DataType) -> pa.Array:
    """The canonical text, except that a boolean is 1 or 0."""
    return as_numeric_text(array)


def hex_digits(array: pa.Array, of: DataType) -> pa.Array:
    return to_hex(array)


def json_key(name: str) -> str:
    """What comes before a member's value in a JSON object."""
    return json.dumps(name, ensure_ascii=False) + ":"


@dataclass(frozen=True)
class Cell:
    """How a value that is not NULL is written: it is spelled, then escaped, then put between the quotes."""

    spell: Spelling = canonical_text
    escapes: Mapping[str, str] = field(default_factory=dict)  # replaced in this order
    quotes: tuple[str, str] = ("", "")


@dataclass(frozen=True, kw_only=True)
class TextFormat:
    cells: Mapping[Kind, Cell] = field(default_factory=dict)
    other_cells: Cell  # for every kind that `cells` lacks
    null: str  # it is neither escaped nor quoted
    label: Callable[[str], str] | None = None  # from a column's name, what comes before each of its cells
    row_start: str = ""
    separator: str
    row_end: str

    def cell(self, of: DataType) -> Cell:
        return self.cells.get(of.kind, self.other_cells)

    def spell(self, array: pa.Array, of: DataType) -> pa.Array:
        """The values as this format spells them, before any escaping or quoting."""
        return self.cell(of).spell(array, of)


def encode_rows(format: TextFormat, arrays: Sequence[pa.Array], columns: Sequence[Column]) -> pa.Array:
    """One string for each row, with its start and its end. `forms.value_bytes` gives their bytes without a copy."""
    texts: list[pa.Array] = []
    gaps = [format.row_start]  # the constant text before each cell, and at last that after the row's last cell
    for position, (array, column) in enumerate(zip(arrays, columns, strict=True), 1):
        cell = format.cell(column.type)
        text = escaped(cell.spell(array, column.type), cell.escapes)
        opening, closing = cell.quotes
        # Quotes become part of the gaps, which saves a pass over the text, unless a NULL must go without them.
        if text.null_count and (opening or closing):
            text = join(opening, text, closing)
            opening = closing = ""
        if format.label:
            gaps[-1] += format.label(column.name)
        gaps[-1] += opening
        texts.append(text)
        gaps.append(closing + (format.separator if position < len(columns) else format.row_end))
    return _interleave(gaps, texts, format.null)


def _interleave(gaps: Sequence[str], texts: Sequence[pa.Array], null: str) -> pa.Array:
    """Each row's cells, with a gap before the first, between each two, and after the last."""
    start, *inner, end = gaps
    options = {"null_handling": "replace", "null_replacement": null}
    if not start and len(set(inner)) == 1 and len(inner[0].encode()) == len(end.encode()) == 1:
        # Arrow's join costs by the piece, and its own separator is not a piece. This is a fifth faster.
        rows = pc.binary_join_element_wise(*texts, "", inner[0], **options)
        _overwrite_last_bytes(rows, end)  # each row ends in one separator too many
        return rows
    pieces: list[pa.Array | str] = [start] if start else []
    for text, gap in zip(texts, gaps[1:], strict=True):
        pieces += [text, gap]
    return pc.binary_join_element_wise(*pieces, "", **options)


def _overwrite_last_bytes(rows: pa.Array, character: str) -> None:
    """Changes the last byte of each row in place, so nothing else may hold the array. No row may be NULL or empty."""
    if len(rows):
        data = np.frombuffer(rows.buffers()[2], np.uint8)
        data[offsets(rows)[1:] - 1] = ord(character)
