"""A DuckDB connection, and the translation of its errors."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Final

import duckdb

from ....core.errors import ConfigError, DataError, PolicyError, StreamError, TransientError
from ....core.places import Database
from ....core.remedies import FOR_A_BAD_ROW
from ..session import RETRY_ADVICE, Endpoint, Session

_NO_ENDPOINT: Final = Endpoint(Database("duckdb"), duckdb.connect)
_BAD_VALUES: Final = (duckdb.IntegrityError, duckdb.DataError, duckdb.InvalidInputException)


class OutOfMemory(StreamError):
    """DuckDB needed more than its memory limit for something that it can't spill."""


def reason(error: Exception) -> str:
    """DuckDB's message as one sentence, without its excerpt of the statement."""
    return " ".join(re.split(r"\n+LINE \d+:", str(error))[0].split()).rstrip(".")


class DuckdbSession(Session):
    """DuckDB has no savepoints. After an error in a transaction, it refuses all but a rollback."""

    driver_error = duckdb.Error
    memory_advice = "Write fewer rows in one run."

    def __init__(self, connection: Any, subject: str = "", endpoint: Endpoint = _NO_ENDPOINT) -> None:
        """It owns the connection from now on. `subject` starts the messages of its errors."""
        super().__init__(endpoint)
        self.subject = subject or self.subject
        self._connection = connection

    @property
    def connection(self) -> Any:
        return self._connection

    def run(self, sql: str) -> int:
        with self.translating_errors():
            return _changed_rows(self.connection.execute(sql))

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self.translating_errors():
            return list(self.connection.execute(sql).fetchall())

    def run_each(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        if given := list(rows):
            with self.translating_errors():
                self.connection.executemany(sql, given)

    def translate_error(self, error: Exception) -> StreamError:
        message = f"{self.subject}: {reason(error)}."
        if self.cancelled or isinstance(error, duckdb.InterruptException):
            return StreamError("The run was stopped.")
        if reason(error).startswith("Out of Memory"):  # by its words, since it may come through Arrow
            cause = reason(error).partition(" Possible solutions")[0]
            return OutOfMemory(f"{self.subject}: {cause}. {self.memory_advice}")
        if "read-only mode" in message or isinstance(error, duckdb.PermissionException):
            return PolicyError(message)
        if isinstance(error, _BAD_VALUES) or "constraint violat" in message:  # a commit checks constraints too
            return DataError(message, remedies=FOR_A_BAD_ROW)
        if isinstance(error, duckdb.TransactionException) and "conflict" in message.lower():
            return TransientError(f"{message} {RETRY_ADVICE}")
        if isinstance(error, duckdb.ProgrammingError | duckdb.DependencyException):
            return ConfigError(message)
        return StreamError(message)

    def interrupt(self) -> None:
        if connection := self._connection:
            with suppress(duckdb.Error):
                connection.interrupt()

    def close(self) -> None:
        with suppress(duckdb.Error):
            self._connection.close()


def _changed_rows(result: Any) -> int:
    is_count = [column[0] for column in result.description or ()] == ["Count"]
    rows = result.fetchall()
    return int(rows[0][0]) if is_count and rows else 0
