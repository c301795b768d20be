"""Turns batches into the bytes of CSV, JSON and Parquet files."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO, Final, Protocol
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow as pa
import pyarrow.compute as pc

from ...core.schema import Column
from ...core.types import NUMBERS, DataType, Kind, is_list
from ..values.conversion_errors import reject
from ..values.forms import as_text, as_typed, join, stored_type, to_hex, value_bytes
from ..values.stored import to_stored
from ..values.text_format import (
    JSON_ESCAPES,
    JSON_NUMBER,
    NEVER_ESCAPED,
    Cell,
    Spelling,
    TextFormat,
    canonical_text,
    encode_rows,
    json_key,
)
from ..writing.parquet import KeptOpen, write_parquet
from ..writing.partitioning import in_groups

ROW_GROUP_BYTES: Final = 16 * 2**20
_NO_ROW_LIMIT: Final = 2**62
_DOUBLE_QUOTES: Final = ('"', '"')


class Encoder(Protocol):
    max_rows: int  # of a file
    overhead: int  # the bytes of a file that belong to no row

    def encode(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        """Returns one row for each row given, in the form that `write` takes."""

    def write(self, file: BinaryIO, batches: Iterable[pa.RecordBatch]) -> None:
        """Writes a whole file, and leaves it open."""


def _prefixed_hex(array: pa.Array, of: DataType) -> pa.Array:
    return join("\\x", to_hex(array))


def _shortest_float(array: pa.Array, of: DataType) -> pa.Array:
    if of.precision == 32:  # 0.1, and not the digits of its 64-bit value
        return array.cast(pa.float64()).cast(pa.float32()).cast(pa.string())
    return as_text(array)


def _with_utc_offset(array: pa.Array, of: DataType) -> pa.Array:
    return join(as_text(array), "+00:00")


_SPELLINGS: Final[Mapping[Kind, Spelling]] = {
    Kind.BYTES: _prefixed_hex,
    Kind.FLOAT: _shortest_float,
    Kind.INSTANT: _with_utc_offset,
}


def spelled(array: pa.Array, of: DataType) -> pa.Array:
    """Values as every text file holds them, before any escaping or quoting."""
    return _SPELLINGS.get(of.kind, canonical_text)(array, of)


def _json_number(array: pa.Array, of: DataType) -> pa.Array:
    """JSON has no NaN or infinity, so these become strings."""
    text = spelled(array, of)
    is_number = pc.match_substring_regex(text, JSON_NUMBER)
    return pc.if_else(is_number, text, join('"', text, '"')) if is_number.false_count else text


_BARE_CELL: Final = Cell(spelled)
_UNQUOTED_CSV: Final = TextFormat(other_cells=_BARE_CELL, null="", separator=",", row_end="\n")
_CSV: Final = TextFormat(
    cells=dict.fromkeys(NEVER_ESCAPED, _BARE_CELL),
    other_cells=Cell(spelled, {'"': '""'}, _DOUBLE_QUOTES),
    null="",
    separator=",",
    row_end="\n",
)
_JSON_LINES: Final = TextFormat(
    cells={Kind.BOOLEAN: _BARE_CELL, **dict.fromkeys(NUMBERS, Cell(_json_number))},
    other_cells=Cell(spelled, JSON_ESCAPES, _DOUBLE_QUOTES),
    null="null",
    label=json_key,
    row_start="{",
    separator=",",
    row_end="}\n",
)
# Any row may become the first of a file, so each starts with a comma, and the first one's is dropped.
_JSON_ARRAY: Final = replace(_JSON_LINES, row_start=",\n{", row_end="}")


@contextmanager
def _zipped(file: Any, name: str) -> Iterator[Any]:
    with ZipFile(file, "w", ZIP_DEFLATED) as archive, archive.open(name, "w", force_zip64=True) as member:
        yield member


def _compressing(file: BinaryIO, compression: str, format: str) -> AbstractContextManager[Any]:
    openers: Mapping[str, Callable[[Any], AbstractContextManager[Any]]] = {
        "none": nullcontext,
        "gzip": lambda raw: gzip.GzipFile("", "wb", 4, raw, mtime=0),  # level 9 takes five times as long
        "bz2": partial(bz2.open, mode="wb"),
        "xz": partial(lzma.open, mode="wb", preset=1),
        "zip": partial(_zipped, name=f"part-0.{format}"),
    }
    opener = openers.get(compression) or partial(pa.CompressedOutputStream, compression=compression)
    return opener(KeptOpen(file))


class _TextEncoder:
    """Writes a file in which each row is a piece of text, between a `head` and a `tail`."""

    max_rows = _NO_ROW_LIMIT

    def __init__(
        self, columns: Sequence[Column], rows: TextFormat, format: str, compression: str, head: str = "", tail: str = ""
    ) -> None:
        self._columns = columns
        self._rows = rows
        self._format = format
        self._compression = compression
        self._head = head.encode()
        self._tail = tail.encode()
        self.overhead = len(self._head + self._tail)

    def encode(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        return pa.record_batch([encode_rows(self._rows, arrays, self._columns)], ["line"])

    def write(self, file: BinaryIO, batches: Iterable[pa.RecordBatch]) -> None:
        start = len(",") if self._rows is _JSON_ARRAY else 0
        with _compressing(file, self._compression, self._format) as out:
            out.write(self._head)
            for batch in batches:
                out.write(value_bytes(batch.column(0))[start:])
                start = 0
            out.write(self._tail)


def concatenated(*pieces: pa.Array | str) -> pa.Array:
    """The pieces of each row, end to end. A NULL adds nothing."""
    return pc.binary_join_element_wise(*pieces, "", null_handling="replace")


class Delimited(_TextEncoder):
    """CSV. Text is always quoted, which tells '' from NULL, and lets a reader that samples the file find the quote."""

    def __init__(self, columns: Sequence[Column], format: str, compression: str, delimiter: str, header: bool) -> None:
        rows = replace(_CSV, separator=delimiter)
        if delimiter.isalnum() or delimiter in "+-.: ":  # it may occur in a number or a date, so all is quoted
            rows = replace(rows, cells={})
        names = delimiter.join('"' + column.name.replace('"', '""') + '"' for column in columns)
        super().__init__(columns, rows, format, compression, head=f"{names}\n" if header else "")


class Unquoted(_TextEncoder):
    """Hive's text format, in which NULL and '' are both nothing."""

    def __init__(self, columns: Sequence[Column], format: str, compression: str, delimiter: str, header: bool) -> None:
        rows = replace(_UNQUOTED_CSV, separator=delimiter)
        names = delimiter.join(column.name for column in columns)
        super().__init__(columns, rows, format, compression, head=f"{names}\n" if header else "")

    def check(self, array: pa.Array, of: DataType) -> None:
        """Raises a ConversionError for a value that can't be written without quotes."""
        separators = rf"[\x{ord(self._rows.separator):02x}\r\n]"
        holds_separator = pc.match_substring_regex(spelled(array, of), separators)
        reject(holds_separator, "holds the delimiter or a line break, which needs quotes")


class Json(_TextEncoder):
    """A JSON array or JSON lines. A JSON column is written as a string, which keeps its null apart from NULL."""

    def __init__(self, columns: Sequence[Column], format: str, compression: str) -> None:
        if format == "json":
            super().__init__(columns, _JSON_ARRAY, format, compression, head="[", tail="\n]\n")
        else:
            super().__init__(columns, _JSON_LINES, format, compression)


class Parquet:
    max_rows = _NO_ROW_LIMIT
    overhead = 0

    def __init__(self, columns: Sequence[Column], compression: str) -> None:
        self._types = [column.type for column in columns]
        self._compression = compression
        self._schema = pa.schema([(column.name, stored_type(column.type)) for column in columns])

    def encode(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        typed = zip(arrays, self._types, self._schema.types, strict=True)
        stored = [to_stored(array, of, to) if is_list(of) else as_typed(array, of).cast(to) for array, of, to in typed]
        return pa.record_batch(stored, schema=self._schema)

    def write(self, file: BinaryIO, batches: Iterable[pa.RecordBatch]) -> None:
        write_parquet(file, self._schema, in_groups(batches, ROW_GROUP_BYTES), self._compression)
