"""A connection to a DuckDB file. It holds the file only during a transaction, since that keeps others out."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Final

import duckdb

from ...core.errors import DataError, PolicyError, StreamError, TransientError
from ...core.schema import TableName
from ..sql.duckdb.connection import connect
from ..sql.duckdb.session import DuckdbSession
from ..sql.duckdb.syntax import DuckdbSyntax
from ..sql.session import Endpoint
from .file import MEMORY_MB, FileAccess, take

MAIN: Final = "main"
MOST_JOURNAL_BYTES = 32 * 2**20
_ALL_MEMORY_MB: Final = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 8 // 10**7  # 80% of it
_NARROW_COLUMNS: Final = 24
_MB_PER_COLUMN: Final = 6
_LARGE_BATCH_BYTES: Final = 8 * 2**20  # only large values make a batch this size
_MB_PER_LARGE_BATCH: Final = 64
_SPARE_MB: Final = 80  # of the limit, which the marks on changed rows may take
_RESERVED_CATALOGS: Final = (MAIN, "temp", "system")


class FileSyntax(DuckdbSyntax):
    def __init__(self, path: str = "") -> None:
        """DuckDB names the database after its file."""
        name = next(filter(None, Path(path).name.split(".")), "memory")
        self.catalog = f"{name}_db" if name.lower() in _RESERVED_CATALOGS else name

    def table(self, name: TableName) -> str:
        """A schema that is named as a database, such as shop in shop.duckdb, is ambiguous by itself."""
        is_ambiguous = name.schema.lower() in (self.catalog.lower(), "temp", "system")
        return f"{self.quote(self.catalog)}.{super().table(name)}" if is_ambiguous else super().table(name)


class FileSession(DuckdbSession):
    """A file that does not exist reads as an empty database, so that a plan does not create it."""

    memory_advice = "Raise memory_limit in the extras of a duckdb connection."

    def __init__(self, endpoint: Endpoint, access: FileAccess) -> None:
        named = endpoint.database.conn_id
        subject = access.path if named.lower().endswith(".duckdb") else f"Connection {named!r} ({access.path})"
        super().__init__(None, subject, endpoint)
        self.access = access
        self.schema = endpoint.database.schema or MAIN
        self.is_writing = False
        self._held = ExitStack()
        self._memory_mb = MEMORY_MB
        self._extra_mb = 0  # for the marks on the rows that this transaction changes

    def begin(self, *, writes: bool = False) -> None:
        """Waits for the file, and begins a transaction. One that is open goes on, if it is enough."""
        if self._connection and (self.is_writing or not writes):
            return
        self.close()
        with ExitStack() as stack, self.translating_errors():
            if writes or Path(self.access.path).exists():
                connection = take(self.access, stack, self._check_cancelled, writes=writes)
            else:
                connection = stack.enter_context(closing(connect(threads=1)))
            connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
            if self.schema != MAIN:  # the user's SQL may name its tables without it
                with suppress(duckdb.CatalogException):
                    schema = FileSyntax(self.access.path).table(TableName(self.schema, ""))
                    connection.execute(f"USE {schema}")
            self._set_memory_limit(connection)
            connection.execute("BEGIN TRANSACTION" if writes else "BEGIN TRANSACTION READ ONLY")
            self._connection, self._held, self.is_writing = connection, stack.pop_all(), writes

    def _check_cancelled(self) -> None:
        with self.translating_errors():
            pass

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Within the open transaction, or else in one of its own."""
        if self._connection:
            yield
            return
        self.begin()
        try:
            yield
        finally:
            self.close()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self.reading():
            return super().rows(sql)

    def make_room(self, columns: int, batch_bytes: int = 0) -> None:
        """Raises our memory limit for wide rows. DuckDB needs blocks for each column, and holds large values whole."""
        for_columns = max(columns - _NARROW_COLUMNS, 0) * _MB_PER_COLUMN
        for_values = batch_bytes // _LARGE_BATCH_BYTES * _MB_PER_LARGE_BATCH
        self._raise_memory_limit(MEMORY_MB + for_columns + for_values)

    def make_room_for_marks(self, megabytes: int) -> None:
        """DuckDB can't spill its marks on changed rows, and its joins plan as if that memory were free."""
        if not self.access.limits_memory or megabytes <= _SPARE_MB // 4:
            return
        if not self.rows("SELECT 1 FROM duckdb_settings() WHERE name = 'operator_memory_limit'"):  # an older DuckDB
            self.lift_memory_limit()
            return
        self.rows(f"SET operator_memory_limit = '{self._memory_mb * 2 // 5}MB'")
        self._extra_mb = max(megabytes - _SPARE_MB, self._extra_mb)
        self._set_memory_limit(self._connection)

    def lift_memory_limit(self) -> None:
        """For work that DuckDB can't spill to disk. The limit becomes its own default."""
        self._raise_memory_limit(_ALL_MEMORY_MB)

    def _raise_memory_limit(self, megabytes: int) -> None:
        if megabytes > self._memory_mb:
            self._memory_mb = megabytes
            if self._connection:
                self._set_memory_limit(self._connection)

    def _set_memory_limit(self, connection: Any) -> None:
        """Through another connection, since this one may be inserting. A limit that the user has chosen stays."""
        megabytes = self._memory_mb + self._extra_mb
        if self.access.limits_memory and megabytes > MEMORY_MB:
            with self.translating_errors(), closing(connection.cursor()) as other:
                other.execute(f"SET memory_limit = '{min(megabytes, _ALL_MEMORY_MB)}MB'")

    def close(self) -> None:
        """Rolls back, and releases the file. The session can begin again."""
        self._connection, self.is_writing, self._extra_mb = None, False, 0
        self._held.close()


class WritingSession(FileSession):
    """It stands in for savepoints, which DuckDB lacks, with a journal of the transaction's statements.

    Returning to a savepoint is a rollback, after which the journal is run again up to there. No one can come between,
    since the file stays locked. Where there is no journal the transaction is lost, and every statement up to the
    rollback raises the same error. So does the commit, which DuckDB would turn into a rollback in silence.
    """

    def __init__(self, endpoint: Endpoint, access: FileAccess) -> None:
        super().__init__(endpoint, access)
        self.keeps_journal = False
        self._reset()

    def _reset(self) -> None:
        self._journal: list[Callable[[], object]] = []  # it is complete if it has an entry for each write
        self._journal_bytes = 0
        self._writes = 0
        self._failure: StreamError | None = None

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        if self._failure:
            raise self._failure
        with super().translating_errors():
            yield

    def translate_error(self, error: Exception) -> StreamError:
        translated = super().translate_error(error)
        if "foreign key limitations" in translated.problem:
            translated = DataError(
                f"{translated.problem.partition(' If this is')[0]} DuckDB can't delete a row, or change its indexed "
                "columns or lists, if another referred to it when the transaction began.",
                remedies=["create the referring table without its foreign key"],
            )
        elif "Cannot change the type of a column that has" in translated.problem:
            remedy = "create the table again with the source's new types, or drop it and name it in full_refresh"
            translated = PolicyError(translated.problem, remedies=[remedy])
        elif isinstance(error, duckdb.DependencyException):
            translated = PolicyError(translated.problem, remedies=["drop its indexes, and the keys that refer to it"])
        if self.is_writing:
            self._failure = translated
        return translated

    def run(self, sql: str) -> int:
        self.begin(writes=True)
        run = partial(super().run, sql)
        count = run()
        self.record(run, len(sql))
        return count

    def run_each(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.begin(writes=True)
        super().run_each(sql, rows)
        self.record(None)

    def begin(self, *, writes: bool = False) -> None:
        if writes and self.access.is_read_only:
            raise PolicyError(f"{self.subject} is read-only. Remove its extra read_only, or use another connection.")
        super().begin(writes=writes)

    def has_room(self, size: int) -> bool:
        """Whether the journal can take a write of this many bytes."""
        is_complete = self.keeps_journal and len(self._journal) == self._writes
        return is_complete and self._journal_bytes + size <= MOST_JOURNAL_BYTES

    def record(self, redo: Callable[[], object] | None, size: int = 0) -> None:
        """Notes a write that has succeeded, with the way to repeat it if there is one."""
        if redo and self.has_room(size):
            self._journal.append(redo)
            self._journal_bytes += size
        self._writes += 1

    @contextmanager
    def undoing_on_error(self) -> Iterator[None]:
        savepoint = self._writes
        try:
            yield
        except StreamError as error:
            if self._failure or self._writes > savepoint:
                self._failure = error
                if savepoint <= len(self._journal) and not (self.cancelled or isinstance(error, TransientError)):
                    self._return_to(savepoint)
            raise

    def _return_to(self, savepoint: int) -> None:
        self._failure = None
        del self._journal[savepoint:]
        self._writes = savepoint
        try:
            self.rows("ROLLBACK; BEGIN TRANSACTION")
            for redo in self._journal:
                redo()
        except StreamError as error:
            self._failure = error
            raise

    def commit(self) -> None:
        try:
            if self.is_writing:
                self.rows("SELECT 1")  # fails if DuckDB has aborted the transaction
                self.rows("COMMIT")
        finally:
            self.close()

    def close(self) -> None:
        self._reset()
        super().close()
