"""Table inheritance. We read and write a table's own rows, while a SELECT on it also shows those of its children."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Final

from ...core.schema import TableName
from .fragments import named_relations
from .session import PostgresSession
from .syntax import SYNTAX

_DESCENDANTS: Final = f"""
WITH RECURSIVE family (schema, name, member, is_child) AS (
    SELECT given.schema, given.name, c.oid, false FROM {named_relations("c")} AND c.relkind <> 'p'
    UNION SELECT schema, name, inhrelid, true FROM family JOIN pg_inherits ON inhparent = member)
SELECT schema, name, nspname, relname, relkind = 'r' AND has_schema_privilege(n.oid, 'USAGE')
    AND has_any_column_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid)
FROM family JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace
WHERE is_child AND relpersistence <> 't' ORDER BY 3, 4"""

_HEIRS: Final = f"""
WITH RECURSIVE family (schema, name, member, is_child) AS (
    SELECT given.schema, given.name, c.oid, false FROM {named_relations("c")}
    UNION SELECT schema, name, inhrelid, true FROM family JOIN pg_inherits ON inhparent = member)
SELECT schema, name, nspname, relname
FROM family JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace WHERE is_child"""


def heirs(session: PostgresSession, parents: Sequence[TableName]) -> dict[TableName, list[TableName]]:
    """The tables that inherit from each parent or are its partitions, at any depth."""
    found = defaultdict(list)
    for parent_schema, parent_table, *child in session.rows(_HEIRS.format(names=SYNTAX.name_list(parents))):
        found[TableName(parent_schema, parent_table)].append(TableName(*child))
    return found


def children_with_rows(
    session: PostgresSession, parents: Sequence[TableName], ignored: Collection[TableName]
) -> dict[TableName, list[TableName]]:
    """The tables that inherit from each parent, at any depth, and have rows. One that can't be read counts too."""
    found = defaultdict(list)
    rows = session.rows(_DESCENDANTS.format(names=SYNTAX.name_list(parents)))
    for parent_schema, parent_table, child_schema, child_table, is_readable in rows:
        parent = TableName(parent_schema, parent_table)
        child = TableName(child_schema, child_table)
        if child in ignored:
            continue
        if not is_readable or session.value(f"SELECT EXISTS (SELECT FROM ONLY {SYNTAX.table(child)})"):
            found[parent].append(child)
    return found
