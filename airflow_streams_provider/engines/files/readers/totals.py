"""Recognizes a row of totals at the end of a table, which sums up the other rows and is not data."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Final

import pyarrow as pa

from ...frames.source import Piece, values_of
from ...schemaless import BadRow, Rejects
from ...values.objects import json_text
from .base import first_rows
from .discovery import File

LOOKS_LIKE_TOTAL: Final = (
    "The table seems to end in a total. Set total_row=True to skip that and the notes below it, "
    "or total_row=False if it is data."
)
_TOTAL_WORD: Final = (
    r"(grand |sub-?)?(totals?|sum)|total g[eé]n[eé]ral|gesamt(summe|ergebnis|betrag)?|summ[ea]|somme|totale"
    r"|(eind)?totaal|итого|合计|合計|总计|総計"
)
_TOTAL: Final = re.compile(_TOTAL_WORD, re.IGNORECASE)
_TOTAL_PHRASE: Final = re.compile(rf"({_TOTAL_WORD})[ :(].*|.* totals?", re.IGNORECASE)  # such as "Total (net)"
_AMOUNT: Final = re.compile(r"([A-Z]{3} )?\W*\d[\d\W]*([^\W\d]{1,5}\.?)?")  # with any currency or unit
_DECORATION: Final = " :*-"  # around the text of a cell
_LAST_ROWS: Final = 20  # among which a total is looked for
_RowAt = tuple[Piece, int]  # a piece, and the index of a row in it


def without_total(pieces: Iterable[Piece], file: File, rejects: Rejects) -> Iterator[Piece]:
    """The pieces without a final total and the notes below it.

    A customer may be called Total, so unless the option `total_row` is set, such rows are reported as bad rows.
    With `total_row=True`, the last row is skipped even if it does not look like a total.
    """
    has_total = file.options.total_row
    may_have_total = has_total is None and file.format in ("csv", "tsv", "xlsx") and not file.is_export
    if not has_total and not may_have_total:
        yield from pieces
        return

    held: list[Piece] = []  # enough of the latest pieces to cover the last rows
    for piece in pieces:
        held.append(piece)
        while sum(later.size for later in held[1:]) >= _LAST_ROWS:
            yield held.pop(0)

    footer = _find_footer(held)
    skipped = max(len(footer), 1) if has_total else len(footer)
    rows_left = sum(piece.size for piece in held) - skipped
    for piece in held:
        yield first_rows(piece, max(rows_left, 0))
        rows_left -= piece.size
    if not has_total:
        for piece, at in footer:
            row = json_text(_text_cells(piece, at))
            rejects.add(BadRow(piece.place, piece.position(at), None, LOOKS_LIKE_TOTAL, row))


def _find_footer(pieces: Sequence[Piece]) -> list[_RowAt]:
    """The rows of a total and of the one-cell notes below it. Empty if the pieces end in another way."""
    last_first = ((piece, at) for piece in reversed(pieces) for at in reversed(range(piece.size)))
    footer: list[_RowAt] = []
    for piece, at in islice(last_first, _LAST_ROWS):
        footer.insert(0, (piece, at))
        stripped = (cell.strip(_DECORATION) for cell in _text_cells(piece, at).values() if cell)
        cells = [cell for cell in stripped if cell]
        if len(cells) > 1:
            return footer if _is_total(cells) else []
    return []


def _text_cells(piece: Piece, at: int) -> dict[str, str | None]:
    """One row's values, in the columns that hold text."""
    arrays = {name: values_of(array) for name, array in piece.arrays.items()}
    return {name: array[at].as_py() for name, array in arrays.items() if pa.types.is_string(array.type)}


def _is_total(cells: Sequence[str]) -> bool:
    """Whether the cells are all amounts, except for one label that says "total"."""
    labels = [cell for cell in cells if not _AMOUNT.fullmatch(cell)]
    if len(labels) != 1:
        return False
    (label,) = labels
    if _TOTAL.fullmatch(label):
        return True
    return label == cells[0] and bool(_TOTAL_PHRASE.fullmatch(label))
