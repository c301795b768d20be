"""What we know of one database: how to make its dialect, and the work that differs and takes a connection."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from sqlalchemy.engine import Dialect

from ...core.schema import Column, TableName, TableSchema
from ..sql.session import Endpoint
from .config import VendorConfig
from .ddl import GenericDialect
from .driver import Driver
from .session import GenericSession


class Vendor(ABC):
    config: ClassVar[VendorConfig]

    @abstractmethod
    def dialect(self, alchemy: Dialect) -> GenericDialect:
        """The dialect as far as it is known without a server."""

    @abstractmethod
    def probe(self, session: GenericSession) -> GenericDialect:
        """A copy of the session's dialect, with what depends on this server."""

    def connect(self, endpoint: Endpoint, driver: Driver, *, is_source: bool) -> GenericSession:
        dialect = self.dialect(driver.load_dialect(endpoint.database.conn_id))
        session = GenericSession(endpoint, driver, dialect, is_source=is_source)
        with session.closed_on_error():
            session.dialect = self.probe(session)
            if is_source and not driver.isolation:
                self.check_snapshots(session)
            session.finish_setting_up()
        return session

    def check_snapshots(self, session: GenericSession) -> None:  # noqa: B027
        """Refuses a source on which the `reader_isolation` of the config won't work."""

    def examine(self, session: GenericSession, table: TableSchema) -> TableSchema:
        """The table, with what the catalog leaves out and a probe finds."""
        return table

    def query_types(self, session: GenericSession, sql: str, cursor: Any) -> Sequence[str | None]:
        """The declared type of each column of the SELECT that the cursor ran. Where it is None, values decide."""
        return [None for _ in cursor.description]

    def lock_query(self, name: TableName | str) -> str | None:
        """A query that waits a while for the named lock of a table or an attempt, and is true if it has it.

        None if the database has no named locks. Writers then use a `LockTable`.
        """
        return None

    def advance_sequence(self, session: GenericSession, table: TableName, column: Column, at_least: int) -> list[str]:
        """The statements that move a column's sequence past the table's rows and past `at_least`, and never back."""
        return []
