"""What the readers of all formats share: their interface, their limits, and which rows are no data."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Final, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from ....core.errors import ConfigError, DataError
from ...frames.arrays import json_text
from ...frames.source import Piece, values_of
from ...schemaless import BadRow, Rejects
from .discovery import File

MAX_ROW_BYTES: Final = 256 * 2**20
MAX_COLUMNS: Final = 16_384  # as in a sheet
PIECE_CELLS: Final = 2**20  # so that short rows of a wide table take no more memory than others
LOOKS_LIKE_TOTAL: Final = (
    "The table seems to end in a total. Set total_row=True to skip that and the notes below it, "
    "or total_row=False if it is data."
)
_TOTAL_WORD: Final = (
    r"(grand |sub-?)?(totals?|sum)|total g[eé]n[eé]ral|gesamt(summe|ergebnis|betrag)?|summ[ea]|somme|totale"
    r"|(eind)?totaal|итого|合计|合計|总计|総計"
)
_TOTAL: Final = re.compile(_TOTAL_WORD, re.IGNORECASE)
_TOTAL_PHRASE: Final = re.compile(rf"({_TOTAL_WORD})[ :(].*|.* totals?", re.IGNORECASE)
_AMOUNT: Final = re.compile(r"([A-Z]{3} )?\W*\d[\d\W]*([^\W\d]{1,5}\.?)?")
_LAST_ROWS: Final = 20  # among which a total is looked for


class Reader(Protocol):
    file: File
    names: list[str]
    types: dict[str, pa.DataType]  # those that the format declares
    sparse: bool  # a column that the file lacks is NULL, and no mistake
    quotes_all: bool  # so that "" is its way to write nothing, and no sign of text
    warnings: list[str]

    @property
    def decimal(self) -> str | None:
        """The decimal mark that its kind of file suggests."""

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        """With at least these columns."""


def blank_rows(arrays: Sequence[pa.Array]) -> pa.Array | None:
    """Which rows hold only NULLs. None where there are none."""
    if not all(array.null_count for array in arrays):
        return None
    blank = reduce(pc.and_, (array.is_null() for array in arrays))
    return blank if pc.any(blank).as_py() else None


def without_blank_end(pieces: Iterable[Piece], file: File) -> Iterator[Piece]:
    """For a table of one column, where a blank row above a value may be a NULL, a gap or the end of a title."""
    first_blank = None
    for piece in pieces:
        (array,) = map(values_of, piece.arrays.values())
        values = len(array) - array.null_count
        follows_blank = first_blank is not None and values > 0
        if array.null_count and first_blank is None:
            first_blank = piece.position(pc.index(array.is_null(), True).as_py())
        if follows_blank or array[:values].null_count:
            raise ConfigError(
                f"{file}, {first_blank}: in a table of one column, a blank row may be a NULL. Set keep_blank_rows=True "
                "to load such rows, keep_blank_rows=False to skip them, or skip_rows if the header is below it."
            )
        yield replace(piece, arrays={name: array[:values] for name, array in piece.arrays.items()})


def without_total(pieces: Iterable[Piece], file: File, rejects: Rejects) -> Iterator[Piece]:
    """A last row that sums up the others is no data. But a customer may be called Total, so none is skipped unasked."""
    told = file.options.total_row
    may_have_one = told is None and file.format in ("csv", "tsv", "xlsx") and not file.is_export
    if not (told or may_have_one):
        yield from pieces
        return
    held: list[Piece] = []
    for piece in pieces:
        held.append(piece)
        while sum(later.size for later in held[1:]) >= _LAST_ROWS:
            yield held.pop(0)
    last_rows = ((piece, at) for piece in reversed(held) for at in reversed(range(piece.size)))
    footer = _footer(islice(last_rows, _LAST_ROWS))
    kept = sum(piece.size for piece in held) - (len(footer) or int(bool(told)))
    for piece in held:
        yield replace(piece, arrays={name: array[: max(kept, 0)] for name, array in piece.arrays.items()})
        kept -= piece.size
    if not told:
        for piece, at in footer:
            rejects.add(BadRow(piece.place, piece.position(at), None, LOOKS_LIKE_TOTAL, json_text(_row(piece, at))))


def _footer(last_first: Iterable[tuple[Piece, int]]) -> list[tuple[Piece, int]]:
    """A total, and the notes of one cell below it. Nothing, if the rows end in another way."""
    rows: list[tuple[Piece, int]] = []
    for piece, at in last_first:
        rows.insert(0, (piece, at))
        cells = [cell.strip(" :*-") for cell in _row(piece, at).values() if cell and cell.strip(" :*-")]
        if len(cells) > 1:
            return rows if _is_total(cells) else []
    return []


def _row(piece: Piece, at: int) -> dict[str, str | None]:
    texts = {name: values_of(array) for name, array in piece.arrays.items()}
    return {name: text[at].as_py() for name, text in texts.items() if pa.types.is_string(text.type)}


def _is_total(cells: Sequence[str]) -> bool:
    labels = [cell for cell in cells if not _AMOUNT.fullmatch(cell)]
    if len(labels) != 1:
        return False
    (label,) = labels
    return bool(_TOTAL.fullmatch(label) or (label == cells[0] and _TOTAL_PHRASE.fullmatch(label)))


def undecodable(file: File, line: int | None, error: UnicodeError) -> DataError:
    return DataError(
        f"{file}{f', line {line}' * bool(line)}: the text is not {file.options.encoding} "
        f"({getattr(error, 'reason', error)}). Set encoding, as in encoding='cp1252' or encoding='utf-16'."
    )
