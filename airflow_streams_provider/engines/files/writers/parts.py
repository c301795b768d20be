"""Writes one table's rows to staged files."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, Full, Queue
from threading import Event
from typing import Final, NamedTuple

import pyarrow as pa

from ....core.errors import DataError, StreamError
from ....core.plan import Load
from ....core.types import DataType
from ...values.conversion_errors import ConversionError, row_name, shown
from ...values.forms import arrow_type
from ..ddl import FilesDialect
from ..encoders import Unquoted
from ..storage.lease import WriteLease
from ..storage.store import Store
from .partitioning import by_file, by_folder, folders_of
from .xlsx import check_cells

_QUEUED: Final = 4


class Part(NamedTuple):
    folder: str  # within the table's
    staged: str
    rows: int


def write_parts(
    load: Load,
    rows: Iterable[pa.RecordBatch],
    dialect: FilesDialect,
    store: Store,
    turn: WriteLease,
    check_cancelled: Callable[[], None],
    needs_a_file: bool,
) -> list[Part]:
    """The source is read on this thread, while another encodes and writes."""
    queue: Queue[pa.RecordBatch | None] = Queue(_QUEUED)
    failed = Event()
    writer = _Writer(load, dialect, store, turn, check_cancelled)

    def received() -> Iterator[pa.RecordBatch]:
        while not failed.is_set():
            with suppress(Empty):
                if (batch := queue.get(timeout=0.1)) is None:
                    return
                yield batch
        raise StreamError("The source failed.")

    with ThreadPoolExecutor(1, "streams-files") as pool:
        writing = pool.submit(writer.write, received(), needs_a_file)

        def send(batch: pa.RecordBatch | None) -> None:
            while not writing.done():
                with suppress(Full):
                    queue.put(batch, timeout=0.1)
                    return
            writing.result()

        try:
            for batch in rows:
                if batch.num_rows:
                    send(batch)
            send(None)
        except BaseException:
            failed.set()
            raise
        return writing.result()


class _Writer:
    def __init__(
        self, load: Load, dialect: FilesDialect, store: Store, turn: WriteLease, check: Callable[[], None]
    ) -> None:
        self._load, self._dialect, self._store, self._turn, self._check = load, dialect, store, turn, check
        self._encoder = dialect.encoder(load.target.columns)
        written = {column.name for column in load.columns}
        self._lacking = [column for column in load.target.columns if column.name not in written]
        self._partitions = dialect.partitions(load.target)

    def write(self, batches: Iterable[pa.RecordBatch], needs_a_file: bool) -> list[Part]:
        files, encoder = self._dialect.files, self._encoder
        room = 2**62 if files.is_one_file else files.max_file_bytes - encoder.overhead
        encoded = self._encoded(batches)
        parts: list[Part] = []
        for folder, of_folder in by_folder(encoded) if self._partitions else [("", encoded)]:
            for of_file in by_file(of_folder, room, encoder.max_rows):
                if parts and files.is_one_file:
                    raise DataError(f"{files} can hold {encoder.max_rows:,} rows at most. Make the path a folder.")
                parts.append(self._write_file(folder, of_file))
        return parts or ([self._write_file("", [])] if needs_a_file else [])

    def _encoded(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        load, before = self._load, 0
        for batch in batches:
            if self._dialect.format == "xlsx":
                self._check_cells(batch, before, check_cells, "Choose another format")
            elif isinstance(self._encoder, Unquoted):
                self._check_cells(batch, before, self._encoder.check, 'Set another delimiter, remove quote=""')
            # Every file has all of the table's columns, in one order, whatever the source has come to lack.
            arrays = {column.name: pa.nulls(batch.num_rows, arrow_type(column.type)) for column in self._lacking}
            arrays |= {column.name: array for column, array in zip(load.columns, batch.columns, strict=True)}
            encoded = self._encoder.encode([arrays[column.name] for column in load.target.columns])
            if levels := self._partitions:
                encoded = encoded.append_column("", folders_of(levels, [arrays[x.column.name] for x in levels]))
            before += batch.num_rows
            yield encoded

    def _check_cells(
        self, batch: pa.RecordBatch, before: int, check: Callable[[pa.Array, DataType], None], remedy: str
    ) -> None:
        load = self._load
        for column, array in zip(load.columns, batch.columns, strict=True):
            try:
                check(array, column.type)
            except ConversionError as misfit:
                row = row_name(batch, misfit.position, [c.name for c in load.columns], load.label, before)
                raise DataError(
                    f"{load.name}, column {column.name!r}, {row}: {shown(array[misfit.position].as_py())} "
                    f"{misfit.reason}. {remedy}, or leave the column out with columns."
                ) from None

    def _write_file(self, folder: str, batches: Iterable[pa.RecordBatch]) -> Part:
        staged, rows = self._turn.staging_path(), 0

        def counted() -> Iterator[pa.RecordBatch]:
            nonlocal rows
            for batch in batches:
                self._check()
                rows += batch.num_rows
                yield batch

        with self._store.creating(staged) as file:
            self._encoder.write(file, counted())
        return Part(folder, staged, rows)
