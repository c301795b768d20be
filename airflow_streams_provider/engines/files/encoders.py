"""Turns batches into the bytes of CSV, JSON and Parquet files."""

import bz2
import gzip
import io
import json
import lzma
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, BinaryIO, Final, Protocol
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from ...core.schema import Column
from ...core.types import MOMENTS, NUMBERS, DataType, Kind
from ..values.conversion_errors import reject
from ..values.forms import arrow_type, as_text, as_typed, escaped, is_text, join, offsets, payload, to_hex

Sizes = npt.NDArray[np.int64]
ROW_GROUP_BYTES: Final = 16 * 2**20
_UNQUOTED: Final = NUMBERS | MOMENTS | {Kind.BOOLEAN}
_JSON_ESCAPES: Final = {character: json.dumps(character)[1:-1] for character in ("\\", '"', *map(chr, range(32)))}
_JSON_NUMBER: Final = r"^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?$"


class Encoder(Protocol):
    max_rows: int  # of a file
    overhead: int  # the bytes of a file that are not its rows'

    def encode(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        """Row for row, in the form that `write` takes."""

    def write(self, file: BinaryIO, batches: Iterable[pa.RecordBatch]) -> None: ...


def row_sizes(batch: pa.RecordBatch) -> Sizes:
    """The bytes of each encoded row, before compression."""
    sizes = np.zeros(batch.num_rows, np.int64)
    for array in batch.columns:
        varies = is_text(array) or pa.types.is_binary(array.type)
        sizes += np.diff(offsets(array)) if varies else max(1, array.type.bit_width // 8)
    return sizes


def spelled(array: pa.Array, of: DataType) -> pa.Array:
    """Values as a text file holds them, before any quoting."""
    if of.kind is Kind.BYTES:
        return join("\\x", to_hex(array))
    if of.kind is Kind.FLOAT and of.precision == 32:  # 0.1, and not the digits of its 64-bit value
        return array.cast(pa.float64()).cast(pa.float32()).cast(pa.string())
    return join(as_text(array), "+00:00") if of.kind is Kind.INSTANT else as_text(array)


class _KeptOpen(io.RawIOBase):
    """Arrow closes what it wrote to, and the store has yet to make that durable."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(bytes(data))
        return len(data)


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
    return opener(_KeptOpen(file))


class _Lines:
    """A format in which each row is a piece of text."""

    max_rows = 2**62

    def __init__(self, columns: Sequence[Column], format: str, compression: str, head: str, tail: str = "") -> None:
        self._types = [column.type for column in columns]
        self._format, self._compression, self._head, self._tail = format, compression, head.encode(), tail.encode()
        self.overhead = len(self._head + self._tail)

    def write(self, file: BinaryIO, batches: Iterable[pa.RecordBatch]) -> None:
        skipped = self._format == "json"  # the comma before an array's first element
        with _compressing(file, self._compression, self._format) as out:
            out.write(self._head)
            for batch in batches:
                out.write(payload(batch.column(0))[skipped:])
                skipped = False
            out.write(self._tail)


def concatenated(*pieces: pa.Array | str, null: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "", null_handling="replace", null_replacement=null)


class Delimited(_Lines):
    """Text is always quoted, which tells '' from NULL, and lets a reader that samples the file find the quote."""

    def __init__(self, columns: Sequence[Column], format: str, compression: str, delimiter: str, header: bool) -> None:
        names = delimiter.join('"' + column.name.replace('"', '""') + '"' for column in columns)
        super().__init__(columns, format, compression, f"{names}\n" * header)
        self._delimiter = delimiter
        self._unquoted = () if delimiter.isalnum() or delimiter in "+-.: " else _UNQUOTED

    def encode(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        # The quotes of a column with no NULL join the delimiters beside it, which saves a pass over its text.
        pieces: list[pa.Array | str] = []
        before = ""
        for array, of in zip(arrays, self._types, strict=True):
            text, quote = spelled(array, of), ""
            if of.kind not in self._unquoted:
                text = escaped(text, {'"': '""'})
                text, quote = (join('"', text, '"'), "") if text.null_count else (text, '"')
            pieces += [before + quote, text]
            before = quote + self._delimiter
        return pa.record_batch([concatenated(*pieces, f"{before[:-1]}\n")], ["line"])


class Unquoted(_Lines):
    """Hive's text format, in which NULL and '' are both nothing."""

    def __init__(self, columns: Sequence[Column], format: str, compression: str, delimiter: str, header: bool) -> None:
        names = delimiter.join(column.name for column in columns)
        super().__init__(columns, format, compression, f"{names}\n" if header else "")
        self._delimiter = delimiter

    def check(self, array: pa.Array, of: DataType) -> None:
        holds_separator = pc.match_substring_regex(spelled(array, of), rf"[\x{ord(self._delimiter):02x}\r\n]")
        reject(holds_separator, "holds the delimiter or a line break, which needs quotes")

    def encode(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        pieces: list[pa.Array | str] = []
        for array, of in zip(arrays, self._types, strict=True):
            pieces += [spelled(array, of), self._delimiter]
        return pa.record_batch([concatenated(*pieces[:-1], "\n")], ["line"])


class Json(_Lines):
    """A JSON column is written as a string, which keeps its null apart from NULL."""

    def __init__(self, columns: Sequence[Column], format: str, compression: str) -> None:
        is_array = format == "json"
        super().__init__(columns, format, compression, "[" * is_array, "\n]\n" * is_array)
        marks = [",\n{" if is_array else "{", *[","] * len(columns)]
        self._keys = [
            f"{mark}{json.dumps(c.name, ensure_ascii=False)}:" for mark, c in zip(marks, columns, strict=False)
        ]
        self._end = "}" if is_array else "}\n"

    def encode(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        pieces = []
        for key, array, of in zip(self._keys, arrays, self._types, strict=True):
            text = spelled(array, of)
            if of.kind in NUMBERS:  # JSON has no NaN
                is_number = pc.match_substring_regex(text, _JSON_NUMBER)
                text = pc.if_else(is_number, text, join('"', text, '"')) if is_number.false_count else text
            elif of.kind is not Kind.BOOLEAN:
                text = join('"', escaped(text, _JSON_ESCAPES), '"')
            pieces += [key, text]
        return pa.record_batch([concatenated(*pieces, self._end, null="null")], ["line"])


def parquet_type(of: DataType) -> pa.DataType:
    if of.kind is Kind.INSTANT:
        return pa.timestamp("us", "UTC")
    if of.kind is Kind.INTEGER and of.bounds and of.bounds[1] < 2**31:
        return pa.int16() if of.bounds[1] < 2**15 else pa.int32()
    return pa.float32() if of.kind is Kind.FLOAT and of.precision == 32 else arrow_type(of)


class Parquet:
    max_rows, overhead = 2**62, 0

    def __init__(self, columns: Sequence[Column], compression: str) -> None:
        self._types, self._compression = [column.type for column in columns], compression
        self._schema = pa.schema([(column.name, parquet_type(column.type)) for column in columns])

    def encode(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        typed = zip(arrays, self._types, self._schema.types, strict=True)
        return pa.record_batch([as_typed(array, of).cast(to) for array, of, to in typed], schema=self._schema)

    def write(self, file: BinaryIO, batches: Iterable[pa.RecordBatch]) -> None:
        import pyarrow.parquet as pq

        groups = in_groups(batches, ROW_GROUP_BYTES)
        group = next(groups, self._schema.empty_table())
        # Trying a dictionary on a column of distinct values is the dearest part of writing it.
        sample = group.slice(0, 4096)
        repeating = [n for n in sample.column_names if pc.count_distinct(sample[n]).as_py() * 4 <= sample.num_rows]
        options = {"compression": self._compression, "use_dictionary": repeating, "store_decimal_as_integer": True}
        with (
            pa.BufferedOutputStream(pa.PythonFile(_KeptOpen(file), "w"), 2**20) as out,
            pq.ParquetWriter(out, self._schema, **options) as writer,
        ):
            while group is not None:
                writer.write_table(group)
                group = next(groups, None)


def in_groups(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """Tables of about so many bytes."""
    group, held = [], 0
    for batch in batches:
        group.append(batch)
        held += batch.nbytes
        if held >= size:
            yield pa.Table.from_batches(group)
            group, held = [], 0
    if group:
        yield pa.Table.from_batches(group)
