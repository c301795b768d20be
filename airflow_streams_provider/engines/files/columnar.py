"""Parquet."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import DataError
from ..base import BATCH_BYTES
from ..frames.source import Piece, distinct, numbered, slices
from ..intake import Rejects
from .catalog import File


class ParquetReader:
    sparse, quotes_all, decimal = False, False, "."

    def __init__(self, file: File) -> None:
        self.file = file
        self.warnings: list[str] = []
        with self._open() as parquet:
            # pandas stores an index that has no name under this one.
            fields = [field for field in parquet.schema_arrow if not field.name.startswith("__index_level_")]
        self.names = distinct([field.name for field in fields], str(file))
        self.types = {name: field.type for name, field in zip(self.names, fields, strict=True)}
        self._stored = {name: field.name for name, field in zip(self.names, fields, strict=True)}

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with self.file.open() as stream, ExitStack() as stack:
            if self.file.compression:  # Parquet is read from its end
                shutil.copyfileobj(stream, copy := stack.enter_context(TemporaryFile()))
                stream = copy
            try:
                # Without these, Arrow holds a whole row group in memory, however large.
                yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=BATCH_BYTES, page_checksum_verification=True)
            except pa.ArrowInvalid as error:
                raise DataError(f"{self.file}: {error} Check that it arrived whole, or set format.") from None

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        stored = {name: self._stored[name] for name in names or self.names[:1]}
        before = 0
        with self._open() as parquet:
            for at in range(parquet.num_row_groups):
                group = parquet.metadata.row_group(at)
                size = max(1, min(16_384, 2 * BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)))
                for read in parquet.iter_batches(size, [at], list(stored.values()), use_threads=False):
                    for batch in slices(pa.table(read)):
                        yield Piece(
                            {name: batch[key] for name, key in stored.items()}, str(self.file), numbered(before)
                        )
                        before += batch.num_rows
