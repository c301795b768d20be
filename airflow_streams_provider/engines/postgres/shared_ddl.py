"""DDL for objects that several tasks may create at the same moment, such as a schema or a type."""

from collections.abc import Iterable
from typing import Final

from psycopg import errors

from ...core.errors import StreamError
from .session import PostgresSession

_DUPLICATES: Final = (errors.DuplicateObject, errors.DuplicateSchema, errors.DuplicateTable, errors.UniqueViolation)


class SharedDdl(str):
    """A statement that may fail because another task has just created its object. That counts as success."""


class CommittedDdl(str):
    """A statement whose effect can't be used before it is committed, as with a new label of an enum."""


def run_ddl(session: PostgresSession, statements: Iterable[str]) -> None:
    for sql in statements:
        if isinstance(sql, SharedDdl):
            _run_shared(session, sql)
        else:
            session.run(sql)


def _run_shared(session: PostgresSession, sql: str) -> None:
    session.script("SAVEPOINT shared")
    try:
        session.run(sql)
    except StreamError as error:
        if not isinstance(error.__cause__, _DUPLICATES):
            raise
        session.script("ROLLBACK TO shared")
    session.script("RELEASE shared")
