"""Writes a table's files anew: with the changes of its log, with another definition, or just into fewer files."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse

import pyarrow as pa

from ...core import plan as p
from ...core.errors import DataError, StreamError
from ...core.schema import TableName, TableSchema
from ..sql.duckdb import transport
from ..sql.duckdb.types import sql_type
from ..values.stored import travelling_batch
from . import file_writer
from .catalog import DataFile, Layout
from .matching import Matcher
from .redefining import carried_columns, converted, filled_columns
from .scan import FILE_NUMBER
from .table_files import PendingTables, TableFiles, in_layout

NEWEST_ROWS = 1024


class Rewriter:
    def __init__(self, matcher: Matcher, tables: PendingTables) -> None:
        self._matcher = matcher
        self._session = matcher.session
        self._sql = matcher.dialect
        self._tables = tables

    def apply_log(self, name: TableName) -> None:
        """Moves the table's log into files. A file that has lost no row stays."""
        logs, table = self._matcher.logs, self._tables[name]
        lost, logged = logs.lost_rows(name), logs.logged_rows(name)
        touched = {number: file for file in table.files if (number := self._number(table, file)) in lost}
        new_files: list[DataFile] = []
        if homeless := sum(rows for number, rows in logged.items() if number not in touched):
            numbers = ", ".join(map(str, touched)) or "-1"
            rows = logs.select(table.only(()), f"({FILE_NUMBER} IS NULL OR {FILE_NUMBER} NOT IN ({numbers}))")
            new_files = self._write_sorted(table, rows, homeless)
        rows_left = {file.path: table.live_rows(file) - lost[at] + logged.get(at, 0) for at, file in touched.items()}
        remaining = [file for file in touched.values() if rows_left[file.path]]
        for file in filter(_is_oversized, remaining):
            new_files += self._write_sorted(table, self._rows_of(table, [file]), rows_left[file.path])
        new_files += self._rewrite_each(table, filterfalse(_is_oversized, remaining), rows_left)
        self._tables[name] = table.exchanging(touched.values(), new_files)
        logs.drop(name)

    def rewrite(self, name: TableName, files: Sequence[DataFile]) -> None:
        """Puts the rows of these files into as few as will hold them, in the order of the key. The table has no log."""
        assert name not in self._matcher.logs
        table = self._tables[name]
        rows = sum(map(table.live_rows, files))
        # The highest keys are the likeliest to change, and a change costs the rewriting of its file.
        apart = NEWEST_ROWS if table.schema.key and rows >= 4 * NEWEST_ROWS else 0
        merged = self._write_sorted(table, self._rows_of(table, files), rows, last_rows_apart=apart)
        self._tables[name] = table.exchanging(files, merged)

    def _rows_of(self, table: TableFiles, files: Sequence[DataFile]) -> str:
        """Selects the rows that belong in these files, as they are now."""
        numbers = ", ".join(str(self._number(table, file)) for file in files)
        return self._matcher.logs.select(table.only(files), f"{FILE_NUMBER} IN ({numbers})")

    def _rewrite_each(self, table: TableFiles, files: Iterable[DataFile], rows: Mapping[str, int]) -> list[DataFile]:
        """One file stays one, even if its values have grown a little. So the order of its rows does not matter.

        Each is read while the one before it is written.
        """
        written: list[Future[list[DataFile]]] = []
        with ThreadPoolExecutor(1) as writer:
            for file in files:
                batches = self._session.with_enough_memory(partial(self._read_whole, table, file))
                if written:
                    written[-1].result()
                work = partial(self._written, table.layout, batches, rows[file.path], room=2)
                written.append(writer.submit(copy_context().run, work))
        return [file for future in written for file in future.result()]

    def _read_whole(self, table: TableFiles, file: DataFile) -> list[pa.RecordBatch]:
        """Copied into Arrow's memory. DuckDB's batches are in the C library's, which keeps much of what is freed."""
        return [pa.concat_batches([batch]) for batch in self._batches(table, self._rows_of(table, [file]))]

    def _write_sorted(self, table: TableFiles, rows: str, expected: int, last_rows_apart: int = 0) -> list[DataFile]:
        def write() -> list[DataFile]:
            with closing(self._batches(table, rows, self._order(table.schema))) as batches:
                if not last_rows_apart:
                    return self._written(table.layout, batches, expected)
                first, last = _cut(batches, expected - last_rows_apart)
                files = self._written(table.layout, first, expected - last_rows_apart)
                return files + self._written(table.layout, last, last_rows_apart)

        return self._session.with_enough_memory(write)

    def _batches(self, table: TableFiles, rows: str, order: str = "") -> Generator[pa.RecordBatch]:
        """The selected rows in the Arrow types of the table's files."""
        selected = []
        for column, field in table.columns:
            name, native = self._sql.quote(column.name), sql_type(field.type)
            # DuckDB would give a UUID as text.
            selected.append(f"CAST({name} AS BLOB{native[4:]})" if native.startswith("UUID") else name)
        query = f"SELECT {', '.join(selected)} FROM ({rows}) t{order}"
        with (
            self._session.errors_about(table.schema.name),
            closing(transport.arrow_batches(self._session, query)) as found,
        ):
            yield from (_cast(batch, table.layout) for batch in found)

    def _written(
        self, layout: Layout, batches: Iterable[pa.RecordBatch], expected: int, room: int = 1
    ) -> list[DataFile]:
        files = self._tables.write(layout, batches, self._session.check_cancelled, room)
        if (written := sum(file.rows for file in files)) != expected:
            raise StreamError(
                f"{layout.table.name}: files that should have {expected:,} rows by the table's metadata have "
                f"{written:,}. Nothing was changed. Recreate the table."
            )
        return files

    def _order(self, table: TableSchema) -> str:
        return f" ORDER BY {self._sql.names(table.key, 't')}" if table.key else ""

    def _number(self, table: TableFiles, file: DataFile) -> int:
        return self._matcher.scanner.number(table, file)

    def convert(self, step: p.Reshape, rows: p.Read, layout: Layout) -> list[DataFile]:
        """Writes these rows of the step's table into files of another layout, whose table is `step.after`."""
        return self._session.with_enough_memory(partial(self._convert, step, rows, layout))

    def _convert(self, step: p.Reshape, rows: p.Read, layout: Layout) -> list[DataFile]:
        pairs = carried_columns(step)
        expected = self._matcher.count(rows)
        if not pairs:
            raise DataError(
                f"{step.before.name}: the change would leave its rows without any value. Recreate the table."
            )
        old, new = zip(*pairs, strict=True)
        query = self._sql.select(replace(rows, columns=old))
        with (
            self._session.errors_about(step.before.name),
            closing(transport.arrow_batches(self._session, query)) as found,
        ):
            batches = converted(step, (travelling_batch(batch, old, step.before.name) for batch in found))
            given = (*new, *filled_columns(step))
            return self._written(layout, (in_layout(batch, given, layout) for batch in batches), expected)


def _is_oversized(file: DataFile) -> bool:
    """Only another program writes such a file."""
    return file.rows > file_writer.MAX_FILE_ROWS or file.size > file_writer.MAX_FILE_BYTES


def _cut(batches: Iterator[pa.RecordBatch], rows: int) -> tuple[Iterator[pa.RecordBatch], Iterator[pa.RecordBatch]]:
    """So many rows, and the rest. The first must be used up before the second."""
    left_over: list[pa.RecordBatch] = []

    def first(wanted: int) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield batch[:wanted]
            if batch.num_rows >= wanted:
                left_over.append(batch[wanted:])
                return
            wanted -= batch.num_rows

    return first(rows), chain(left_over, batches)


def _cast(batch: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
    """DuckDB's Arrow types differ from a file's in their names, and in fixed widths."""
    try:
        arrays = [array.cast(field.type) for array, field in zip(batch.columns, layout.arrow_schema, strict=True)]
    except pa.ArrowException as error:
        raise DataError(
            f"{layout.table.name}: its rows can't be written back with the types that they have."
        ) from error
    return pa.RecordBatch.from_arrays(arrays, layout.arrow_schema.names)
