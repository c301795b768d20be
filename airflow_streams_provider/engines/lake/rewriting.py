"""Writes a table's files anew: with the changes of its log, with another definition, or just into fewer files."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from ...core import plan as p
from ...core.errors import DataError, StreamError
from ...core.schema import TableName, TableSchema
from ..sql.duckdb import transport
from ..sql.duckdb.types import sql_type
from ..values.stored import travelling_batch
from .catalog import DataFile, Layout
from .file_groups import is_oversized, rewritten_together
from .matching import Matcher
from .redefining import carried_columns, converted
from .scan import FILE_NUMBER
from .table_files import PendingTables, TableFiles, in_layout


class Rewriter:
    def __init__(self, matcher: Matcher, tables: PendingTables) -> None:
        self._matcher = matcher
        self._session = matcher.session
        self._sql = matcher.dialect
        self._tables = tables

    def apply_log(self, name: TableName, *, merges_small_files: bool) -> None:
        """Moves the table's log into files. A file that has lost no row stays, unless it is small and is merged."""
        logs, table = self._matcher.logs, self._tables[name]
        lost, logged = logs.lost_rows(name), logs.logged_rows(name)
        touched = {number: file for file in table.files if (number := self._number(table, file)) in lost}
        new_files: list[DataFile] = []
        if homeless := sum(rows for number, rows in logged.items() if number not in touched):
            numbers = ", ".join(map(str, touched)) or "-1"
            rows = logs.select(table.only(()), f"({FILE_NUMBER} IS NULL OR {FILE_NUMBER} NOT IN ({numbers}))")
            new_files = self._write(table, rows, homeless, sorts=True)
        rows_left = {file.path: table.live_rows(file) - lost[at] + logged.get(at, 0) for at, file in touched.items()}
        emptied = [file for file in touched.values() if not rows_left[file.path]]
        table = table.exchanging(emptied, new_files)
        fresh = {file.path for file in new_files} if merges_small_files else set()
        for files in rewritten_together(table, self._matcher.pruner, rows_left, fresh):
            rows_in_all = sum(rows_left.get(file.path, table.live_rows(file)) for file in files)
            table = table.exchanging(files, self._rewrite(table.only(files), rows_in_all))
        self._tables[name] = table
        logs.drop(name)

    def rewrite(self, name: TableName, files: Sequence[DataFile]) -> None:
        """Puts the rows of these files into as few as will hold them, in the order of the key. The table has no log."""
        assert name not in self._matcher.logs
        table = self._tables[name]
        merged = self._rewrite(table.only(files), sum(map(table.live_rows, files)))
        self._tables[name] = table.exchanging(files, merged)

    def _rewrite(self, part: TableFiles, expected_rows: int) -> list[DataFile]:
        numbers = ", ".join(str(self._number(part, file)) for file in part.files)
        rows = self._matcher.logs.select(part, f"{FILE_NUMBER} IN ({numbers})")
        # One file stays one, even if its values have grown a little. Then the order of its rows does not matter.
        stays_one_file = len(part.files) == 1 and not is_oversized(part.files[0])
        return self._write(part, rows, expected_rows, sorts=not stays_one_file, room=2 if stays_one_file else 1)

    def _write(self, table: TableFiles, rows: str, expected_rows: int, *, sorts: bool, room: int = 1) -> list[DataFile]:
        layout = table.layout
        selected = []
        for column, field in table.columns:
            name, native = self._sql.quote(column.name), sql_type(field.type)
            # DuckDB would give a UUID as text.
            selected.append(f"CAST({name} AS BLOB{native[4:]})" if native.startswith("UUID") else name)
        query = f"SELECT {', '.join(selected)} FROM ({rows}) t{self._order(table.schema) if sorts else ''}"
        with (
            self._session.errors_about(table.schema.name),
            closing(transport.arrow_batches(self._session, query)) as found,
        ):
            return self._written(layout, (_cast(batch, layout) for batch in found), expected_rows, room)

    def _written(
        self, layout: Layout, batches: Iterator[pa.RecordBatch], expected: int, room: int = 1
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
            return self._written(layout, (in_layout(batch, new, layout) for batch in batches), expected)


def _cast(batch: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
    """DuckDB's Arrow types differ from a file's in their names, and in fixed widths."""
    try:
        arrays = [array.cast(field.type) for array, field in zip(batch.columns, layout.arrow_schema, strict=True)]
    except pa.ArrowException as error:
        raise DataError(
            f"{layout.table.name}: its rows can't be written back with the types that they have."
        ) from error
    return pa.RecordBatch.from_arrays(arrays, layout.arrow_schema.names)
