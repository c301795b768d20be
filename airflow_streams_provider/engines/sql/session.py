"""One connection, and the translation of its driver's errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Final

from ...core.errors import StreamError
from ...core.places import Database

LOCK_WAIT_SECONDS: Final = 300
NO_RIGHT: Final = "Grant the right, or use another account."
RETRY: Final = "Nothing is half written; try again."
BAD_ROW: Final = "Correct the row, or leave it out with where."


@dataclass(frozen=True)
class Endpoint:
    database: Database
    connect: Callable[[], Any]  # opens a new DB-API connection through Airflow's hook
    connect_to_log: Callable[..., Any] | None = None
    server_id: int | None = None  # under which to read a binlog
    protected: bool = False
    path: str | None = None  # of a database that is a file
    uses_bulk_protocol: bool = True  # else rows travel by plain SELECT and INSERT, and not by COPY or LOAD DATA
    address: str = ""  # the host, port and database


class Session(ABC):
    driver_error: type[Exception] | tuple[type[Exception], ...]

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.subject = f"Connection {endpoint.database.conn_id!r}"
        self.cancelled = False

    @abstractmethod
    def run(self, sql: str) -> int:
        """Run one statement, and return the number of rows that it changed."""

    @abstractmethod
    def rows(self, sql: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def run_each(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run a statement that has the driver's placeholders, once for each row."""

    @abstractmethod
    def explain(self, error: Any) -> StreamError: ...

    @abstractmethod
    def interrupt(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def value(self, sql: str) -> Any:
        rows = self.rows(sql)
        return rows[0][0] if rows else None

    def cancel(self) -> None:
        self.cancelled = True
        self.interrupt()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        if self.cancelled:
            raise StreamError("The run was stopped.")
        try:
            yield
        except self.driver_error as error:
            raise self.explain(error) from error

    @contextmanager
    def about(self, subject: object) -> Iterator[None]:
        """Name what the errors in this block are about."""
        outer, self.subject = self.subject, str(subject)
        try:
            yield
        finally:
            self.subject = outer
