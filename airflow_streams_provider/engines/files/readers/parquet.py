"""Parquet."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date
from tempfile import TemporaryFile
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ....core.errors import DataError
from ...base import BATCH_BYTES
from ...frames.arrays import PARQUET_INTERVAL
from ...frames.pandas_index import check_length, check_repeats, named_ranges, repeated_levels, stored_names
from ...frames.source import Piece, distinct, numbered, slices
from ...schemaless import Rejects
from .discovery import File

_MOST_ROWS: Final = 16_384
_PROBE_ROWS: Final = 16
_EXTENSION: Final = b"ARROW:extension:name"
_FIRST_GREGORIAN_DAY: Final = date(1582, 10, 15)


class ParquetReader:
    sparse, quotes_all, decimal = False, False, "."

    def __init__(self, file: File) -> None:
        self.file = file
        self.warnings: list[str] = []
        with self._open() as stream:
            parquet = _parquet(stream, "us")
            if any(b"pandas." in (field.metadata or {}).get(_EXTENSION, b"") for field in parquet.schema_arrow):
                import pandas as pd

                pa.array(pd.array([], "period[D]"))  # makes pandas register its types with Arrow
                parquet = _parquet(stream, "us")
        schema = parquet.schema_arrow
        self._ranges = named_ranges(schema)
        for name, labels in self._ranges.items():
            check_length(name, labels, parquet.metadata.num_rows, str(file))
        if levels := repeated_levels(schema):
            for batch in self._batches([*levels, *levels.values()]):
                check_repeats(batch, levels, str(file))
        columns = stored_names(schema)
        self.names = distinct([*self._ranges, *(name for name, _ in columns)], str(file))
        self._ranges = {name.strip(): labels for name, labels in self._ranges.items()}
        self._stored = {name.strip(): stored for name, stored in columns}
        self.types = dict.fromkeys(self._ranges, pa.int64())
        leaves = (leaf.converted_type == "INTERVAL" for leaf in parquet.schema)
        stored_types = {field.name: _with_intervals(field.type, leaves) for field in schema}
        self.types |= {name: stored_types[stored] for name, stored in self._stored.items()}

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self.file.open() as stream, ExitStack() as stack:
            if self.file.compression:  # Parquet is read from its end
                shutil.copyfileobj(stream, copy := stack.enter_context(TemporaryFile()))
                stream = copy
            try:
                yield stream
            except pa.ArrowInvalid as error:
                raise DataError(f"{self.file}: {error} Check that it arrived whole, or set format.") from None

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        names = names or self.names[:1]
        stored = {name: self._stored[name] for name in names if name in self._stored}
        ranges = {name: self._ranges[name] for name in names if name in self._ranges}
        before = 0
        for read in self._batches(list(stored.values()) or list(self._stored.values())[:1]):
            for batch in slices(pa.table(read)):
                end = before + batch.num_rows
                arrays = {name: pa.array(labels[before:end], pa.int64()) for name, labels in ranges.items()}
                arrays |= {name: _viewed(batch[key], self.types[name]) for name, key in stored.items()}
                yield Piece(arrays, str(self.file), numbered(before))
                before = end

    def _batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """INT96 timestamps overflow as nanoseconds, and are cut as microseconds. Reading both shows what was cut."""
        with self._open() as stream:
            parquet = _parquet(stream, "us")
            has_int96 = any(leaf.physical_type == "INT96" for leaf in parquet.schema)
            finer = _parquet(stream, "ns") if has_int96 else parquet
            pairs = zip(parquet.schema_arrow, finer.schema_arrow, strict=True)
            int96 = [field.name for field, fine in pairs if field.type != fine.type and field.name in columns]
            is_julian = _is_julian(parquet.metadata.metadata or {})
            most_rows = _rows_per_batch(parquet, columns)
            for at in range(parquet.num_row_groups):
                group = parquet.metadata.row_group(at)
                size = max(1, min(most_rows, 2 * BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)))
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
                        f"{self.file}, column {name!r}: a timestamp would be rounded to microseconds. "
                        "Round it where the file is written, or leave the column out with Table(columns=)."
                    )

    def _check_calendar(self, batch: pa.RecordBatch) -> None:
        for name in batch.schema.names:
            for moments in _moments(batch[name]):
                if pc.any(pc.less(moments.cast(pa.date32(), safe=False), _FIRST_GREGORIAN_DAY)).as_py():
                    raise DataError(
                        f"{self.file}, column {name!r}: Spark wrote a date before {_FIRST_GREGORIAN_DAY} in the Julian "
                        "calendar, and it would be off by days. Write the file with Spark's rebase modes set to "
                        "CORRECTED, or leave the column out with Table(columns=)."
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
    """`leaves` tells of each of the file's leaf columns in turn whether it is an INTERVAL."""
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
    """A long value that repeats is stored once, so only decoded rows show their size."""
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
