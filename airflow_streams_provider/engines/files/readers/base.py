"""What the readers of all formats share: their interface, their limits, and the handling of blank rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Final, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from ....core.errors import ConfigError, DataError
from ...frames.source import Piece, values_of
from ...schemaless import Rejects
from .discovery import File

MAX_ROW_BYTES: Final = 256 * 2**20
MAX_COLUMNS: Final = 16_384  # as in a sheet
PIECE_CELLS: Final = 2**20  # so that short rows of a wide table take no more memory than others


class Reader(Protocol):
    """Reads one file. It finds the file's columns when it is made."""

    file: File
    names: list[str]  # of the file's columns, without surrounding spaces
    types: dict[str, pa.DataType]  # those that the format declares
    sparse: bool  # whether a column that the file lacks is NULL, and not a mistake
    quotes_all: bool  # whether the file quotes every value, so that "" does not show that a column is text
    warnings: list[str]

    @property
    def decimal(self) -> str | None:
        """The decimal mark that is usual in this kind of file, if there is one."""

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        """The file's rows from its start, with at least these columns. Rows that can't be read go to `rejects`."""


def first_rows(piece: Piece, count: int) -> Piece:
    return replace(piece, arrays={name: array[:count] for name, array in piece.arrays.items()})


def blank_rows(arrays: Sequence[pa.Array]) -> pa.Array | None:
    """A mask of the rows that hold only NULLs, or None if there is no such row."""
    if not all(array.null_count for array in arrays):
        return None
    blank = reduce(pc.and_, (array.is_null() for array in arrays))
    return blank if pc.any(blank).as_py() else None


def without_blank_end(pieces: Iterable[Piece], file: File) -> Iterator[Piece]:
    """Drops the blank rows at the end of a one-column table, and refuses a blank row above a value.

    Such a row may be a NULL, a gap or the end of a title.
    """
    first_blank = None
    for piece in pieces:
        (array,) = map(values_of, piece.arrays.values())
        value_count = len(array) - array.null_count
        follows_blank = first_blank is not None and value_count > 0
        if array.null_count and first_blank is None:
            first_blank = piece.position(pc.index(array.is_null(), True).as_py())
        if follows_blank or array[:value_count].null_count:
            raise ConfigError(
                f"{file}, {first_blank}: in a table of one column, a blank row may be a NULL. Set keep_blank_rows=True "
                "to load such rows, keep_blank_rows=False to skip them, or skip_rows if the header is below it."
            )
        yield first_rows(piece, value_count)


def encoding_error(file: File, line: int | None, error: UnicodeError) -> DataError:
    place = f"{file}, line {line}" if line else str(file)
    reason = getattr(error, "reason", error)
    return DataError(
        f"{place}: the text is not {file.options.encoding} ({reason}). "
        "Set encoding, as in encoding='cp1252' or encoding='utf-16'."
    )
