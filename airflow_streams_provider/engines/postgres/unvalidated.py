"""Writes past NOT VALID constraints. One spares the rows that are there, but checks even an old row that is copied."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Final

from ...core.plan import Unvalidated
from .session import PostgresSession
from .syntax import SYNTAX

_DEFINITION: Final = """
SELECT pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint') FROM pg_constraint
WHERE conrelid = {table}::regclass AND conname = {name}"""


@contextmanager
def without_constraints(session: PostgresSession, constraints: Sequence[Unvalidated]) -> Iterator[None]:
    """Drop them for this block, and then add them as they were. No deferred check may be pending at either point."""
    restoring = []
    for constraint in constraints:
        table = SYNTAX.table(constraint.table)
        name = SYNTAX.quote(constraint.name)
        query = _DEFINITION.format(table=SYNTAX.literal(table), name=SYNTAX.literal(constraint.name))
        ((definition, comment),) = session.rows(query)
        session.run(f"ALTER TABLE {table} DROP CONSTRAINT {name}")
        restoring.append(f"ALTER TABLE {table} ADD CONSTRAINT {name} {definition}")
        if comment:
            restoring.append(f"COMMENT ON CONSTRAINT {name} ON {table} IS {SYNTAX.literal(comment)}")
    yield
    for sql in restoring:
        session.run(sql)
