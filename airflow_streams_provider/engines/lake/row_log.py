"""Lets SQL change a lake table. The table is a view, and each change is an INSERT into its log.

The view has the rows of the table's files and of its log, less those that an entry of the log replaces. An entry is
a new row, the next state of a row, or the end of one. The log only grows, so a savepoint is a number.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC
from itertools import count
from typing import Final

from ...core.names import OWN_PREFIX
from ...core.partitions import partitions
from ...core.plan import Load
from ...core.schema import Column, TableName, TableSchema
from ..sql.duckdb.types import sql_type
from .catalog import DataFile
from .ddl import LakeDialect
from .scan import FILE_NUMBER, ROW_BITS, ROW_ID, Scanner
from .table_files import PendingTables, TableFiles

# An entry's ROW_ID is negative. Its FILE_NUMBER is that of the file that its row belongs in, if it has been in one.
_REPLACES: Final = f"{ROW_ID}_replaced"  # the ROW_ID of the row that it replaces or ends
_IS_ROW: Final = f"{ROW_ID}_exists"  # false for the end of a row
_ENTRIES: Final = f"{OWN_PREFIX}entries"  # the sequence that numbers the entries of all logs


class RowLogs:
    def __init__(self, scanner: Scanner, tables: PendingTables, dialect: LakeDialect) -> None:
        self._scanner = scanner
        self._session = scanner.scratch
        self._tables = tables
        self._sql = dialect
        self._numbers = count()
        self._logs: dict[TableName, str] = {}
        self._views: dict[TableName, str] = {}
        self._shown: Mapping[TableName, Sequence[DataFile]] = {}
        self.shown_keys = "true"  # a condition; see `showing`
        self._session.run(f"CREATE TEMP SEQUENCE {_ENTRIES}")

    def __contains__(self, name: TableName) -> bool:
        return name in self._logs

    def tables(self) -> list[TableName]:
        """Those that have a log."""
        return list(self._logs)

    def log(self, name: TableName) -> str:
        """The table's log. A plain INSERT into it adds rows to the table."""
        if name not in self._logs:
            log = f"{OWN_PREFIX}log{next(self._numbers)}"
            items = [f"{self._sql.quote(c.name)} {sql_type(field.type)}" for c, field in self._tables[name].columns]
            items += [f"{ROW_ID} BIGINT DEFAULT -nextval('{_ENTRIES}')", f"{FILE_NUMBER} BIGINT"]
            items += [f"{_REPLACES} BIGINT", f"{_IS_ROW} BOOLEAN DEFAULT true"]
            self._session.run(f"CREATE TEMP TABLE {log} ({', '.join(items)})")
            self._logs[name] = log
        return self._logs[name]

    def view(self, name: TableName) -> str:
        """The table as it is now, for the next statement. Within `showing`, it lacks the rows of other files."""
        table = self._tables[name]
        rows = self.select(table.only(self._shown.get(name, table.files)), logged_rows=self.shown_keys)
        view = self._views.setdefault(name, f"{OWN_PREFIX}view{next(self._numbers)}")
        self._session.run(f"CREATE OR REPLACE TEMP VIEW {view} AS {rows}")
        return view

    def table_behind(self, view: str) -> TableFiles | None:
        return next((self._tables[name] for name, known in self._views.items() if known == view), None)

    @contextmanager
    def showing(self, files: Mapping[TableName, Sequence[DataFile]], keys: str = "true") -> Iterator[None]:
        """Inside, these tables have only these files. The caller knows that no other has a row that matters.

        The staged rows and the logged ones are only those that meet the condition `keys`.
        """
        outer = self._shown, self.shown_keys
        self._shown, self.shown_keys = files, keys
        try:
            yield
        finally:
            self._shown, self.shown_keys = outer

    def select(self, table: TableFiles, logged_rows: str) -> str:
        """The live rows of these files, and those of the log that meet the condition."""
        stored = self._scanner.select(table)
        log = self._logs.get(table.schema.name)
        if not log:
            return stored
        numbers = [self._scanner.number(table, file) for file in table.files] or [0]
        ids = f"{min(numbers) << ROW_BITS} AND {(max(numbers) + 1) << ROW_BITS}"
        logged = f"SELECT * EXCLUDE ({_REPLACES}, {_IS_ROW}) FROM {log} WHERE {_IS_ROW} AND {logged_rows}"
        return " UNION ALL ".join(
            f"SELECT r.* FROM ({rows}) r "
            f"ANTI JOIN (SELECT {_REPLACES} FROM {log} WHERE {_REPLACES} {among}) e ON e.{_REPLACES} = r.{ROW_ID}"
            for rows, among in ((stored, f"BETWEEN {ids}"), (logged, "< 0"))
        )

    def lost_rows(self, name: TableName) -> dict[int, int]:
        """How many of each file's rows the log replaces or ends, by the file's number."""
        if name not in self._logs:
            return {}
        file = f"{_REPLACES} >> {ROW_BITS}"
        return dict(
            self._session.rows(f"SELECT {file}, count(*) FROM {self._logs[name]} WHERE {_REPLACES} >= 0 GROUP BY 1")
        )

    def logged_rows(self, name: TableName) -> dict[int | None, int]:
        """How many live rows of the log belong in each file, by the file's number. None is for those of no file."""
        rows = self.select(self._tables[name].only(()), logged_rows="true")
        return dict(self._session.rows(f"SELECT {FILE_NUMBER}, count(*) FROM ({rows}) GROUP BY 1"))

    def mark(self) -> int:
        return int(self._session.value(f"SELECT -nextval('{_ENTRIES}')"))

    def undo_after(self, mark: int) -> None:
        for log in self._logs.values():
            self._session.run(f"DELETE FROM {log} WHERE {ROW_ID} < {mark}")

    def clear(self) -> None:
        self._logs.clear()
        self._views.clear()

    def drop(self, name: TableName) -> None:
        if log := self._logs.pop(name, None):
            self._session.run(f"DROP TABLE {log}")


class LoggingSql(LakeDialect):
    """Spells each change of a lake table as an INSERT into its log. Temporary tables are changed as in any DuckDB."""

    def __init__(self, dialect: LakeDialect, tables: PendingTables, logs: RowLogs) -> None:
        super().__init__(dialect.types)
        self._tables = tables
        self._logs = logs

    def table(self, name: TableName) -> str:
        is_temporary = not name.schema and name.name.startswith(OWN_PREFIX) and name not in self._tables.changed
        return super().table(name) if is_temporary else self._logs.log(name)

    def relation(self, table: TableSchema) -> str:
        return self._logs.view(table.name)

    def changed_rows(self, load: Load) -> str:
        rows, keys = self.staged_rows(load), self._logs.shown_keys
        return rows if keys == "true" else f"(SELECT * FROM {rows} WHERE {keys})"

    def without_match(self, table: str, match: str) -> str:
        """For NOT EXISTS, DuckDB 2.0 would put all of the table's keys into a hash table, however few are staged."""
        return f"ANTI JOIN {table} t ON {match}"

    def default_of(self, column: Column) -> str:
        return "NULL"

    def update(self, table: str, staged: str, assignments: Mapping[str, str], match: str, where: str) -> str:
        changed = self._changed(table)
        values = self._next_state(changed, assignments)
        return f"{self._insert(changed)} SELECT {values} FROM {table} t JOIN {staged} s ON {match} WHERE {where}"

    def assignments_in_place(self, table: TableSchema, values: Mapping[str, str]) -> str:
        return self._next_state(self._tables[table.name].schema, self.only_assigning(table, values))

    def update_in_place(self, table: str, assignments: str, where: str, *, joins: bool = False) -> str:
        return f"{self._insert(self._changed(table))} SELECT {assignments} FROM {table} t WHERE {where}"

    def delete(self, table: str) -> str:
        changed = self._logs.table_behind(table)
        if not changed:
            return super().delete(table)
        log = self._logs.log(changed.schema.name)
        return f"INSERT INTO {log} ({_REPLACES}, {_IS_ROW}) SELECT t.{ROW_ID}, false FROM {table} t"

    def _changed(self, view: str) -> TableSchema:
        table = self._logs.table_behind(view)
        assert table
        return table.schema

    def _insert(self, table: TableSchema) -> str:
        return f"INSERT INTO {self._logs.log(table.name)} ({self.names(table.by_name)}, {FILE_NUMBER}, {_REPLACES})"

    def _next_state(self, table: TableSchema, assignments: Mapping[str, str]) -> str:
        """The values of an entry that replaces `t`. The row leaves its file if its key or its partition may change."""
        values = [assignments.get(name, f"t.{name}") for name in map(self.quote, table.by_name)]
        placing = {*table.key, *(level.column.name for level in partitions(table.partition_by, table, UTC))}
        assigned = (name for name in map(self.quote, sorted(placing)) if name in assignments)
        stays = " AND ".join(f"t.{name} IS NOT DISTINCT FROM {assignments[name]}" for name in assigned) or "true"
        return ", ".join([*values, f"CASE WHEN {stays} THEN t.{FILE_NUMBER} END", f"t.{ROW_ID}"])
