"""Finds the foreign keys that refer to a target's tables."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, Final

from ...core.schema import ForeignKey, TableName
from .catalog import show_create
from .create_table import parse_foreign_keys
from .names import SYSTEM_SCHEMAS
from .session import MySqlSession

_CHILD_AND_PARENT: Final = "table_schema, table_name, referenced_table_schema, referenced_table_name"
_FROM_FOREIGN_KEYS: Final = (
    "FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL "
    f"AND table_schema NOT IN {SYSTEM_SCHEMAS}"
)


def referring_keys(
    session: MySqlSession, tables: Collection[TableName], scan: Callable[[str], list[tuple[Any, ...]]]
) -> Iterator[ForeignKey]:
    """The foreign keys of other tables to these, and to those in turn. `scan` runs a query on the whole catalog."""
    rows = scan(f"SELECT DISTINCT {_CHILD_AND_PARENT} {_FROM_FOREIGN_KEYS}")
    links = [(TableName(*row[:2]), TableName(*row[2:])) for row in rows]
    reached = set(tables)
    while children := {child for child, parent in links if parent in reached} - reached:
        for child in sorted(children):
            yield from parse_foreign_keys(child, show_create(session, child), session.syntax.engine)
        reached |= children


def referring_key_names(session: MySqlSession, tables: Collection[TableName]) -> list[tuple[TableName, str]]:
    """The table and the name of each foreign key that refers to one of these."""
    rows = session.rows(f"SELECT DISTINCT constraint_name, {_CHILD_AND_PARENT} {_FROM_FOREIGN_KEYS}")
    return [
        (TableName(schema, table), name)
        for name, schema, table, parent_schema, parent in rows
        if TableName(parent_schema, parent) in tables
    ]


def constraint_owners(session: MySqlSession, schemas: Collection[str]) -> dict[TableName, TableName]:
    """The table of each foreign key in these databases, by the key's name."""
    owners: dict[TableName, TableName] = {}
    for schema in schemas:
        rows = session.rows(
            "SELECT constraint_name, table_name FROM information_schema.key_column_usage "
            f"WHERE table_schema = {session.syntax.literal(schema)} AND referenced_table_name > ''"
        )
        owners |= {TableName(schema, name): TableName(schema, table) for name, table in rows}
    return owners
