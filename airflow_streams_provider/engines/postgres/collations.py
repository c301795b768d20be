"""Reads collations. They are compared by definition, since one name may mean different things in two databases."""

from collections.abc import Collection
from dataclasses import replace
from typing import Final, NamedTuple

from psycopg import errors

from ...core.errors import StreamError, TransientError
from ...core.schema import Column, Dependency, Folding, TableName
from .fragments import oid_list
from .session import PostgresSession

DEFAULT_COLLATION: Final = 100  # its OID

# The column for the locale has changed its name twice, and the rules came with PostgreSQL 16.
_DEFINITION: Final = """CASE c.collprovider
    WHEN 'i' THEN concat('(provider = icu, deterministic = ', c.collisdeterministic::text,
        ', locale = ', quote_literal(coalesce(j->>'colllocale', j->>'colliculocale', j->>'collcollate')),
        ', rules = ' || quote_literal(j->>'collicurules'), ')')
    WHEN 'c' THEN format('(provider = libc, lc_collate = %L, lc_ctype = %L)', j->>'collcollate', j->>'collctype')
    WHEN 'b' THEN format('(provider = builtin, locale = %L)', j->>'colllocale') END"""

_COLLATIONS: Final = f"""
SELECT c.oid, n.nspname, c.collname, quote_ident(n.nspname) || '.' || quote_ident(c.collname), c.collisdeterministic,
    {_DEFINITION}
FROM pg_collation c JOIN pg_namespace n ON n.oid = c.collnamespace, to_jsonb(c) j WHERE c.oid IN ({{}})"""


class Collation(NamedTuple):
    need: Dependency
    is_deterministic: bool  # if not, it may be case-insensitive

    def applied_to(self, column: Column) -> Column:
        folding = column.folding if self.is_deterministic else Folding.LETTERS
        return replace(column, collation=self.need.spelling, folding=folding, needs=(*column.needs, self.need))


def read_collations(session: PostgresSession, oids: Collection[int]) -> dict[int, Collation]:
    if not oids:
        return {}
    return {
        oid: Collation(Dependency("pg_collation", TableName(schema, name), spelling, definition), is_deterministic)
        for oid, schema, name, spelling, is_deterministic, definition in session.rows(
            _COLLATIONS.format(oid_list(oids))
        )
    }


def as_created(session: PostgresSession, definition: str) -> str | None:
    """The definition as this server would store it. None if it lacks the locale, the provider or an option."""
    session.script("SAVEPOINT probe")
    try:
        session.run(f"CREATE COLLATION pg_temp.probe {definition}")
        stored: str | None = session.value(
            f"SELECT {_DEFINITION} FROM pg_collation c, to_jsonb(c) j WHERE c.collnamespace = pg_my_temp_schema()"
        )
    except TransientError:
        raise
    except StreamError as error:
        may_not_try = isinstance(error.__cause__, errors.InsufficientPrivilege | errors.ReadOnlySqlTransaction)
        stored = definition if may_not_try else None
    session.script("ROLLBACK TO probe; RELEASE probe")
    return stored
