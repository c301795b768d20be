"""A connection to a frontend's MySQL port."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import Any, Final

import MySQLdb

from ...core.errors import ConfigError, PolicyError, StreamError, TransientError
from ...core.schema import Column
from ...core.types import Kind
from ..sql.session import GRANT_ADVICE, Endpoint, Session
from ..sql.syntax import Syntax

OWN_PREFIX: Final = "streams__"  # Doris 2.1 wants a letter first in a table's name
_ESCAPES: Final = str.maketrans({"\\": "\\\\", "'": "\\'", '"': '\\"', "\0": "\\0"})
_CLIENT_ERRORS: Final = range(2001, 3000)  # the driver's own, such as a lost connection
_ACCESS_DENIED: Final = 1045
_UNKNOWN_DATABASE: Final = 1049


class DorisSyntax(Syntax):
    name_quote = "`"

    @property
    def engine(self) -> str:
        return "doris"

    def literal(self, text: str) -> str:
        """Both kinds of quote are escaped, so that a template may put the inside of this between either."""
        return f"'{text.translate(_ESCAPES)}'"

    def selected(self, column: Column) -> str:
        """Doris 4.0 prints 16 digits of a double, which needs 17. So what the printing loses follows, after a space."""
        if column.type.kind is not Kind.FLOAT:
            return super().selected(column)
        value = f"CAST({self.quote(column.name)} AS DOUBLE)"
        return f"CONCAT_WS(' ', {value}, {value} - CAST(CONCAT({value}, '') AS DOUBLE))"


class DorisSession(Session):
    driver_error = MySQLdb.Error

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self.syntax = DorisSyntax()
        with self.translating_errors():
            self.connection = endpoint.connect()
            self.connection.set_character_set("utf8mb4")
            self.connection.autocommit(True)
        self.connection.converter = {}  # every value arrives as the bytes that the server sent
        self._id = self.connection.thread_id()
        self.database: str = endpoint.database.schema or endpoint.database.database or self.value("SELECT DATABASE()")
        if not self.database:
            self.close()
            raise ConfigError(f"{self.subject} names no database. Set its schema, or Database(..., database=).")
        self.run(f"USE {self.syntax.quote(self.database)}")

    def run(self, sql: str) -> int:
        self.rows(sql)
        return int(self.connection.affected_rows())

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """The statement's rows, with each value as text."""
        with self.translating_errors():
            self.connection.query(sql.encode())
            result = self.connection.store_result()
            rows = result.fetch_row(0) if result else ()
        return [
            tuple(value.decode(errors="replace") if isinstance(value, bytes) else value for value in row)
            for row in rows
        ]

    def run_each(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        raise NotImplementedError("the planner refuses write_sql")

    def catch_up(self) -> None:
        """A frontend that follows the master may not know yet of the last loads and tables."""
        self.run("SYNC")

    def translate_error(self, error: MySQLdb.Error) -> StreamError:
        code = error.args[0]
        message = f"{self.subject}: {str(error.args[-1]).rstrip('.')}."
        if code in _CLIENT_ERRORS:
            return TransientError(f"{message} Try again.")
        if code in (_ACCESS_DENIED, _UNKNOWN_DATABASE):
            return ConfigError(message)
        # Doris gives most of its errors one code.
        return PolicyError(f"{message} {GRANT_ADVICE}") if " denied" in message else StreamError(message)

    def interrupt(self) -> None:
        with suppress(MySQLdb.Error), closing(self.endpoint.connect()) as other:
            other.query(f"KILL QUERY {self._id}")

    def close(self) -> None:
        with suppress(MySQLdb.Error):
            self.connection.close()
