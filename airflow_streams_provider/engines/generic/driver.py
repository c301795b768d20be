"""Loads a SQLAlchemy dialect, and wraps the connections that a hook opens in it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Final

import sqlalchemy

from ...core.errors import ConfigError
from .sqlalchemy_internals import close_on_invalidation

# An engine is shared, and can't be given a connection. So it finds the caller's way to connect here.
_open_connection: Final[ContextVar[Callable[[], Any]]] = ContextVar("open_connection")


@dataclass(frozen=True, kw_only=True)
class Driver:
    scheme: str  # SQLAlchemy's, as in "mssql+pymssql"
    server: str
    database: str
    login: str
    isolation: str | None = None  # the level that the user chose for reading
    # SQLAlchemy finds the default schema once for each engine. Where we ask for it ourselves, one serves the server.
    shares_engine: bool = False

    def load_dialect(self, conn_id: str) -> sqlalchemy.Dialect:
        try:
            dialect = self._engine.dialect
            _ = dialect.loaded_dbapi  # raises if the driver is missing
        except Exception as error:  # a dialect that is made for another SQLAlchemy may raise anything
            raise ConfigError(
                f"Connection {conn_id!r}: the SQLAlchemy dialect {self.scheme} can't be loaded ({error}). Install it "
                "and its driver, or name another in the connection's extra streams_dialect."
            ) from None
        return dialect

    def connect(self, open_connection: Callable[[], Any]) -> sqlalchemy.Connection:
        _open_connection.set(open_connection)
        return self._engine.connect()

    @cached_property
    def _engine(self) -> sqlalchemy.Engine:
        if self.shares_engine:
            return _cached_engine(self.scheme, (self.server,))
        return _cached_engine(self.scheme, (self.server, self.database, self.login))


@cache
def _cached_engine(scheme: str, cache_key: tuple[str, ...]) -> sqlalchemy.Engine:
    """An engine is kept, since compiling its reflection queries takes longer than a small load does."""
    engine = sqlalchemy.create_engine(
        f"{scheme}://", creator=lambda: _open_connection.get()(), poolclass=sqlalchemy.NullPool
    )
    close_on_invalidation(engine)
    return engine
