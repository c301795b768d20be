"""Reads Parquet files."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date
from tempfile import TemporaryFile
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ....core.errors import ConfigError, DataError
from ....core.hidden_values import unless_hidden, values_are_hidden
from ....core.remedies import Remedy
from ...base import BATCH_BYTES
from ...frames.pandas_index import check_length, check_repeats, named_ranges, repeated_levels, stored_names
from ...frames.source import Piece, distinct, numbered, slices
from ...schemaless import Rejects
from ...values.arrow_types import PARQUET_INTERVAL
from .discovery import File

_MOST_ROWS: Final = 16_384  # in a batch
_PROBE_ROWS: Final = 16  # that are decoded to estimate the size of a row
_EXTENSION: Final = b"ARROW:extension:name"
_FIRST_GREGORIAN_DAY: Final = date(1582, 10, 15)
_LEAVE_COLUMN_OUT: Final = Remedy("leave the column out with Table(columns=)", uses="columns")


class ParquetReader:
    sparse = False
    quotes_all = False
    decimal = "."

    def __init__(self, file: File) -> None:
        self.file = file
        self.warnings: list[str] = []
        parquet = self._read_footer()
        schema = parquet.schema_arrow
        # pandas stores a RangeIndex only in the metadata. If it has a name, it is a column.
        ranges = named_ranges(schema)
        self._check_pandas_index(parquet, ranges)
        columns = stored_names(schema)
        self.names = distinct([*ranges, *(name for name, _ in columns)], str(file))
        self._ranges = {name.strip(): labels for name, labels in ranges.items()}
        self._stored_names = {name.strip(): stored for name, stored in columns}

        is_interval = (leaf.converted_type == "INTERVAL" for leaf in parquet.schema)
        stored_types = {field.name: _with_intervals(field.type, is_interval) for field in schema}
        self.types = dict.fromkeys(self._ranges, pa.int64())
        self.types |= {name: stored_types[stored] for name, stored in self._stored_names.items()}

    def _read_footer(self) -> pq.ParquetFile:
        """The file's schema and metadata. Its rows can't be read from the result, which is closed."""
        with self._open() as stream:
            parquet = _parquet(stream, "us")
            extensions = ((field.metadata or {}).get(_EXTENSION, b"") for field in parquet.schema_arrow)
            if any(b"pandas." in extension for extension in extensions):
                import pandas as pd

                pa.array(pd.array([], "period[D]"))  # makes pandas register its types with Arrow
                parquet = _parquet(stream, "us")
        return parquet

    def _check_pandas_index(self, parquet: pq.ParquetFile, ranges: Mapping[str, range]) -> None:
        for name, labels in ranges.items():
            check_length(name, labels, parquet.metadata.num_rows, str(self.file))
        if levels := repeated_levels(parquet.schema_arrow):
            for batch in self._batches([*levels, *levels.values()]):
                check_repeats(batch, levels, str(self.file))

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self.file.open() as stream, ExitStack() as stack:
            if self.file.compression:  # Parquet is read from its end, and a decompressing stream can't seek
                if values_are_hidden():
                    raise ConfigError(
                        f"{self.file} would be unpacked into a temporary file, with its masked or excluded values.",
                        remedies=["unpack it first"],
                    )
                copy = stack.enter_context(TemporaryFile())
                shutil.copyfileobj(stream, copy)
                stream = copy
            try:
                yield stream
            except pa.ArrowInvalid as error:
                raise DataError(
                    f"{self.file}: {unless_hidden(error)} Check that it arrived whole, or set format."
                ) from None

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        names = names or self.names[:1]
        stored = {name: self._stored_names[name] for name in names if name in self._stored_names}
        ranges = {name: self._ranges[name] for name in names if name in self._ranges}
        # If only ranges are wanted, some stored column is still read, to count the rows.
        columns = list(stored.values()) or list(self._stored_names.values())[:1]
        before = 0
        for read in self._batches(columns):
            for batch in slices(pa.table(read)):
                end = before + batch.num_rows
                arrays = {name: pa.array(labels[before:end], pa.int64()) for name, labels in ranges.items()}
                arrays |= {name: _viewed(batch[key], self.types[name]) for name, key in stored.items()}
                yield Piece(arrays, str(self.file), numbered(before))
                before = end

    def _batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """These stored columns, checked for timestamps and dates that Arrow would change."""
        with self._open() as stream:
            parquet = _parquet(stream, "us")
            # INT96 timestamps may overflow as nanoseconds, and are cut as microseconds. Reading both shows any cut.
            has_int96 = any(leaf.physical_type == "INT96" for leaf in parquet.schema)
            finer = _parquet(stream, "ns") if has_int96 else parquet
            pairs = zip(parquet.schema_arrow, finer.schema_arrow, strict=True)
            int96 = [field.name for field, fine in pairs if field.type != fine.type and field.name in columns]
            is_julian = _is_julian(parquet.metadata.metadata or {})
            most_rows = _rows_per_batch(parquet, columns)
            for at in range(parquet.num_row_groups):
                group = parquet.metadata.row_group(at)
                fitting_rows = 2 * BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
                size = max(1, min(most_rows, fitting_rows))
                fine_batches = finer.iter_batches(size, [at], int96, use_threads=False)
                for batch in parquet.iter_batches(size, [at], columns, use_threads=False):
                    if int96:
                        self._check_microseconds(batch, next(fine_batches))
                    if is_julian:
                        self._check_calendar(batch)
                    yield batch

    def _check_microseconds(self, batch: pa.RecordBatch, finer: pa.RecordBatch) -> None:
        for name in finer.schema.names:
            for coarse, fine in zip(_moments(batch[name]), _moments(finer[name]), strict=True):
                if coarse.type == fine.type:
                    continue
                # The product overflows just as the nanoseconds did.
                if not pc.multiply(coarse.view(pa.int64()), 1000).equals(fine.view(pa.int64())):
                    raise DataError(
                        f"{self.file}, column {name!r}: a timestamp would be rounded to microseconds.",
                        remedies=["round it where the file is written", _LEAVE_COLUMN_OUT],
                    )

    def _check_calendar(self, batch: pa.RecordBatch) -> None:
        for name in batch.schema.names:
            for moments in _moments(batch[name]):
                if pc.any(pc.less(moments.cast(pa.date32(), safe=False), _FIRST_GREGORIAN_DAY)).as_py():
                    raise DataError(
                        f"{self.file}, column {name!r}: Spark wrote a date before {_FIRST_GREGORIAN_DAY} in the Julian "
                        "calendar, and it would be off by days.",
                        remedies=["write the file with Spark's rebase modes set to CORRECTED", _LEAVE_COLUMN_OUT],
                    )


def _parquet(stream: Any, int96_unit: str) -> pq.ParquetFile:
    return pq.ParquetFile(
        stream,
        pre_buffer=False,  # without this and a buffer, Arrow holds a whole row group in memory, however large
        buffer_size=BATCH_BYTES,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _with_intervals(of: pa.DataType, leaves: Iterator[bool]) -> pa.DataType:
    """The type with Parquet's INTERVALs marked, which Arrow reads as plain bytes.

    `leaves` says for each of the file's leaf columns whether it is an INTERVAL. This consumes those of the type.
    """
    if isinstance(of, pa.BaseExtensionType):
        _with_intervals(of.storage_type, leaves)
        return of
    if not of.num_fields:
        return PARQUET_INTERVAL if next(leaves) else of
    fields = [of.field(at) for at in range(of.num_fields)]
    marked = [field.with_type(_with_intervals(field.type, leaves)) for field in fields]
    if marked == fields:
        return of
    if pa.types.is_map(of):
        return pa.map_(*marked[0].type)
    return pa.struct(marked) if pa.types.is_struct(of) else pa.list_(marked[0])


def _viewed(array: pa.Array, of: pa.DataType) -> pa.Array:
    return array if array.type == of else array.view(of)


def _rows_per_batch(parquet: pq.ParquetFile, columns: list[str]) -> int:
    """Estimated from a few decoded rows. The metadata would mislead, since a value that repeats is stored once."""
    if parquet.metadata.num_rows <= 16 * _PROBE_ROWS:
        return _MOST_ROWS
    first = next(parquet.iter_batches(_PROBE_ROWS, columns=columns, use_threads=False))
    return int(min(_MOST_ROWS, 8 * BATCH_BYTES * first.num_rows // max(first.nbytes, 1)))


def _is_julian(metadata: Mapping[bytes, bytes]) -> bool:
    """Spark before 3.0, and later in its legacy mode, counts early dates in the Julian calendar."""
    is_legacy = b"org.apache.spark.legacyDateTime" in metadata or b"org.apache.spark.legacyINT96" in metadata
    return is_legacy or metadata.get(b"org.apache.spark.version", b"").startswith(b"2.")


def _moments(array: pa.Array) -> Iterator[pa.Array]:
    """The dates and timestamps in a column, however deeply nested."""
    if pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _moments(child)
    elif pa.types.is_nested(array.type):
        yield from _moments(array.values)
    elif pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        yield array
