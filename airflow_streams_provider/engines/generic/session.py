"""A connection of any DB-API driver. SQLAlchemy sets it up, reflects through it and streams its results."""

import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, Final, cast

import sqlalchemy
from sqlalchemy.engine.interfaces import IsolationLevel

from ...core.errors import ConfigError, StreamError
from ...core.schema import Column, TableName
from ..sql.session import Endpoint, Session
from .ddl import BoundRows, GenericDialect
from .driver import Driver
from .errors import driver_errors, explain_driver_error, explain_other_error
from .sqlalchemy_internals import driver_row_fetcher

MARK: Final = "\0"  # stands for a value in a statement, since no name can hold it
_PLACEHOLDERS: Final = {"format": "%s", "pyformat": "%s", "qmark": "?", "numeric_dollar": "${}"}  # by paramstyle
_DDL_TRIES: Final = 6


class GenericSession(Session):
    """`Vendor.connect` opens the first session to a database, and `another` opens more."""

    def __init__(self, endpoint: Endpoint, driver: Driver, dialect: GenericDialect, *, is_source: bool) -> None:
        super().__init__(endpoint)
        self.driver = driver
        self.dialect = dialect
        self.is_source = is_source
        self.driver_error = driver_errors(dialect.alchemy)
        self.connection: Any = None  # the driver's
        self.reads_committed = False  # whether a writer's transaction sees what others commit meanwhile
        self._in_transaction = False
        self._transaction_start: str | None = None  # a statement that starts each transaction
        with self.translating_errors():
            self._alchemy = driver.connect(endpoint.connect)
        with self.closed_on_error():
            self._set_up()

    # Setting up

    def _set_up(self) -> None:
        with self.translating_errors():
            self.connection = self._alchemy.connection.dbapi_connection
        dialect = self.dialect
        for sql in dialect.config.session_settings:
            self.run(sql)
        self.default_schema = dialect.alchemy.default_schema_name or ""
        self.identity = f"{self.driver.server}/{self.driver.database}"  # tells this database from all others
        if dialect.config.identity_query:
            schema, dialect.account, self.identity, dialect.database = self.rows(dialect.config.identity_query)[0]
            self.default_schema = dialect.identifiers.known_as(schema or "")
        self.schema = dialect.identifiers.fit(self.endpoint.database.schema or self.default_schema)

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def another(self) -> "GenericSession":
        """A second connection for writing, which shares what this one has learnt of the database."""
        other = GenericSession(self.endpoint, self.driver, self.dialect, is_source=False)
        with other.closed_on_error():
            other.finish_setting_up()
        return other

    def finish_setting_up(self) -> None:
        """Ends the transaction of the set-up, and sets the isolation level of all later ones."""
        self.run("ROLLBACK")
        if self.is_source:
            self.isolate_for_reading()
        else:  # a writer must see what was committed while it waited for its lock
            self.reads_committed = self._try_isolation("READ COMMITTED")

    def isolate_for_reading(self) -> None:
        level = (self.driver.isolation or self.dialect.config.reader_isolation).upper()
        if level != "DEFAULT" and not self._try_isolation(level):
            choices = ", ".join([*filter(self._try_isolation, self._isolation_levels()), "DEFAULT"])
            raise ConfigError(
                f"{self.subject} can't be read at the isolation level {level}, so its tables may not come from "
                f"one snapshot. Set the extra streams_isolation to one of: {choices}. "
                "DEFAULT reads at the level that the hook's connections have."
            )

    def _isolation_levels(self) -> list[str]:
        with self.translating_errors(), suppress(NotImplementedError):
            levels = self.dialect.alchemy.get_isolation_level_values(self.connection)
            return [level for level in levels if level != "AUTOCOMMIT"]
        return []

    def _try_isolation(self, level: str) -> bool:
        """Sets the level, and says whether that worked."""
        if level not in self._isolation_levels():
            return False
        # A dialect may list levels that it has no way to set.
        with self.translating_errors(), suppress(AttributeError, NotImplementedError):
            self.dialect.alchemy.set_isolation_level(self.connection, cast(IsolationLevel, level))
            return True
        return False

    def use_schema(self) -> None:
        """Lets the user's own SQL find the tables of `Database(schema=)`."""
        template = self.dialect.config.use_schema
        if template and self.schema != self.default_schema:
            sql = self.dialect.fill(template, TableName(self.schema, ""))
            self.run(sql)
            self._transaction_start = sql

    # Errors

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """A hook, a dialect or a driver that we don't know may raise anything."""
        try:
            with super().translating_errors():
                yield
        except StreamError:
            raise
        except Exception as error:
            is_connected = self.connection is not None
            raise explain_other_error(error, self.subject, self.driver.scheme, is_connected=is_connected) from error

    def translate_error(self, error: Exception) -> StreamError:
        return explain_driver_error(error, self.subject, self.dialect, self.connection)

    # Statements

    @contextmanager
    def cursor(self) -> Iterator[Any]:
        with self.translating_errors(), closing(self.connection.cursor()) as cursor:
            if not self._in_transaction:
                self._in_transaction = True
                if self._transaction_start:
                    cursor.execute(self._transaction_start)
            yield cursor

    @contextmanager
    def reflection(self) -> Iterator[sqlalchemy.Inspector]:
        with self.cursor():
            yield sqlalchemy.inspect(self._alchemy)

    def run(self, sql: str) -> int:
        if sql in ("COMMIT", "ROLLBACK"):  # only the driver knows how to begin the next transaction
            alchemy = self.dialect.alchemy
            end = alchemy.do_commit if sql == "COMMIT" else alchemy.do_rollback
            self._in_transaction = False
            with self.translating_errors():
                end(self.connection)
            return 0
        with self.cursor() as cursor:
            cursor.execute(self.dialect.terminated(sql))
            return int(cursor.rowcount)

    def commit_ddl(self, sql: str) -> None:
        """Runs DDL and commits it.

        An unknown database gets several tries. Its catalog may be made of ordinary rows, and then the DDL of another
        connection can fail ours with any error.
        """
        for tries in range(1, _DDL_TRIES + 1):
            try:
                self.run(sql)
                self.run("COMMIT")
                return
            except StreamError:
                if tries == _DDL_TRIES or not self.dialect.config.is_unknown:
                    raise
                self.run("ROLLBACK")  # which fails if the connection was lost
                time.sleep(random.uniform(0, 0.02 * 2**tries))

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self.cursor() as cursor:
            if parameters:
                cursor.execute(self._with_placeholders(sql), tuple(parameters))
            else:  # through the dialect, which may have to tell its driver to fetch large values whole
                self.dialect.alchemy.do_execute_no_params(cursor, sql)
            return list(map(tuple, cursor.fetchall())) if cursor.description else []

    def is_true(self, condition: str) -> bool:
        return bool(self.value(f"SELECT CASE WHEN {condition} THEN 1 ELSE 0 END{self.dialect.from_dual}"))

    def run_each(self, sql: str, rows: Iterable[Sequence[Any]], columns: Sequence[Column] = ()) -> None:
        """Runs a statement once for each row. It has a `MARK` for each value."""
        if not self.dialect.config.rows_in_statement:
            self.execute_many(sql, list(map(tuple, rows)), columns)
            return
        start, *pieces = sql.split(MARK)
        for row in rows:
            constants = map(self.dialect.value_literal, row)
            self.run(start + "".join(constant + piece for constant, piece in zip(constants, pieces, strict=True)))

    def execute_many(self, sql: str, rows: BoundRows, columns: Sequence[Column]) -> int:
        """Has the driver bind the rows. Returns how many it changed, or was given if it does not count."""
        if not rows:
            return 0
        statement = self._with_placeholders(sql)
        count = 0
        for run in self.dialect.binding_runs(columns, rows):
            with self.cursor() as cursor:
                if sizes := self.dialect.input_sizes(columns, run):
                    cursor.setinputsizes(*sizes)
                cursor.executemany(statement, run)
                is_counted = cursor.rowcount >= 0 and self.dialect.alchemy.supports_sane_multi_rowcount
                count += int(cursor.rowcount) if is_counted else len(run)
        return count

    def _with_placeholders(self, sql: str) -> str:
        """The statement with the driver's placeholder for each `MARK`."""
        style = self.dialect.alchemy.paramstyle
        if style in ("format", "pyformat"):
            sql = sql.replace("%", "%%")
        start, *pieces = sql.split(MARK)
        placeholder = _PLACEHOLDERS.get(style, ":{}")
        return start + "".join(placeholder.format(number) + piece for number, piece in enumerate(pieces, 1))

    @contextmanager
    def streaming(self, sql: str) -> Iterator[Callable[[int], Sequence[Any]]]:
        """Runs a query, and gives the function that fetches its next rows."""
        with self.cursor():
            result = self._alchemy.exec_driver_sql(sql, None, {"stream_results": True, "no_parameters": True})
            try:
                yield driver_row_fetcher(result)
            except BaseException:
                self.interrupt()  # otherwise closing may first fetch all that is left
                with suppress(*driver_errors(self.dialect.alchemy)):
                    result.close()
                raise
            result.close()

    # Ending

    def interrupt(self) -> None:
        """With a driver that can't cancel, the running statement ends by itself, and no other follows it."""
        if cancel := getattr(self.connection, "cancel", None):
            with suppress(*driver_errors(self.dialect.alchemy)):
                cancel()

    def close(self) -> None:
        if not self._alchemy.closed:
            with suppress(Exception):  # the connection may be broken, or the driver may lack a method
                self.dialect.alchemy.do_rollback(self.connection)  # some drivers commit on closing
            self._alchemy.invalidate()
            self._alchemy.close()
