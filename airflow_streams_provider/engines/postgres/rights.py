"""The rights that the account lacks in a target, and the statements that grant them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from ...core.schema import Right, TableName
from .sequences import find_sequences
from .session import PostgresSession
from .syntax import PostgresSyntax

_TABLE_RIGHTS: Final = (Right.SELECT, Right.INSERT, Right.UPDATE, Right.DELETE, Right.TRUNCATE, Right.REFERENCES)
_RIGHTS: Final = f"""
SELECT given.schema, given.name, n.oid IS NOT NULL, has_schema_privilege(n.oid, 'USAGE'),
    coalesce(has_schema_privilege(n.oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE')),
    has_database_privilege(current_database(), 'TEMP'), c.oid IS NOT NULL, pg_has_role(c.relowner, 'USAGE'),
    ARRAY[{", ".join(f"has_table_privilege(c.oid, '{right}')" for right in _TABLE_RIGHTS)}]
FROM {{names}} given LEFT JOIN pg_namespace n ON n.nspname = given.schema
LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = given.name"""


class _Held(NamedTuple):
    """A row of `_RIGHTS`, after the table's name."""

    schema_exists: bool
    may_use_schema: bool
    may_create: bool  # the table, and its schema if that is missing
    may_create_temporary: bool
    table_exists: bool
    owns_table: bool
    table_rights: Sequence[bool]  # one for each of `_TABLE_RIGHTS`


def missing_rights(
    session: PostgresSession, syntax: PostgresSyntax, names: Sequence[TableName], oids: Mapping[TableName, int]
) -> dict[tuple[Right, TableName], str]:
    """What a DBA would run for each. `oids` are those of the tables that exist."""
    grants = {}
    for schema, table, *held in session.rows(_RIGHTS.format(names=syntax.name_list(names))):
        name = TableName(schema, table)
        for right, sql in _missing_for_table(syntax, session.database, name, _Held(*held)):
            grants[right, name] = sql
    sequences = find_sequences(session, oids.values())
    for name, oid in oids.items():
        if forbidden := [sequence.name for sequence in sequences[oid] if not sequence.may_set]:
            grants[Right.SEQUENCES, name] = syntax.grant("SELECT, UPDATE", f"SEQUENCE {', '.join(forbidden)}")
    return grants


def _missing_for_table(
    syntax: PostgresSyntax, database: str, name: TableName, held: _Held
) -> Iterator[tuple[Right, str]]:
    on_schema = f"SCHEMA {syntax.quote(name.schema)}"
    on_database = f"DATABASE {database}"
    if not held.may_create:
        yield Right.CREATE, syntax.grant("CREATE", on_schema if held.schema_exists else on_database)
    if not held.may_create_temporary:
        yield Right.TEMPORARY, syntax.grant("TEMPORARY", on_database)
    for right, is_held in zip(_TABLE_RIGHTS, held.table_rights, strict=True):
        grants = []
        if held.schema_exists and not held.may_use_schema:
            grants.append(syntax.grant("USAGE", on_schema))
        if held.table_exists and not is_held:
            grants.append(syntax.grant(right.name, syntax.table(name)))
        if grants:
            yield right, " ".join(grants)
    if held.table_exists and not held.owns_table:
        for right in (Right.ALTER, Right.DROP):
            yield right, f"ALTER TABLE {syntax.table(name)} OWNER TO {syntax.account};"
