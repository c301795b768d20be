"""What a PostgreSQL target holds, and what the account may do there."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from ...core.errors import ConfigError
from ...core.names import OWN_PREFIX, staging_tables
from ...core.schema import Dependency, Event, Right, TableName, TableSchema
from .catalog import MEMBERS, Catalog
from .collations import as_created
from .identity import read_identities
from .objects import find_existing, oid_list
from .sequences import find_counters
from .session import PostgresSession
from .syntax import SYNTAX, PostgresSyntax

_TABLE_RIGHTS: Final = (Right.SELECT, Right.INSERT, Right.UPDATE, Right.DELETE, Right.TRUNCATE, Right.REFERENCES)
_LONE_NAME: Final = re.compile(r"(?!\w*serial)(\w+) ?(\([\d, ]*\))?(\[\])*", re.IGNORECASE)  # serial is no type
_RIGHTS: Final = f"""
SELECT given.schema, given.name, n.oid IS NOT NULL, has_schema_privilege(n.oid, 'USAGE'),
    coalesce(has_schema_privilege(n.oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE')),
    has_database_privilege(current_database(), 'TEMP'), c.oid IS NOT NULL, pg_has_role(c.relowner, 'USAGE'),
    ARRAY[{", ".join(f"has_table_privilege(c.oid, '{right}')" for right in _TABLE_RIGHTS)}]
FROM {{names}} given LEFT JOIN pg_namespace n ON n.nspname = given.schema
LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = given.name"""

_NAMES: Final = """
SELECT nspname, c.relname, coalesce(t.relname, '') FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_index ON indexrelid = c.oid
LEFT JOIN pg_depend d ON c.relkind = 'S' AND classid = 'pg_class'::regclass AND objid = c.oid AND refclassid = classid
LEFT JOIN pg_class t ON t.oid = coalesce(indrelid, d.refobjid) WHERE nspname IN ({schemas})"""

_PUBLISHED: Final = f"""
SELECT root, member::regclass::text, quote_ident(p.pubname), pubupdate, pubdelete
FROM {MEMBERS}, LATERAL (SELECT member UNION SELECT relid::oid FROM pg_partition_ancestors(member)) above (relid)
JOIN (SELECT pubname, pubupdate, pubdelete, relid FROM pg_publication, pg_get_publication_tables(pubname::text)) p
    USING (relid)
WHERE pubupdate OR pubdelete"""

_KEYWORDS: Final = "SELECT array_agg(word) FROM pg_get_keywords() WHERE catcode <> 'U'"

_EXTENSIONS: Final = """
SELECT e.name, (SELECT nspname FROM pg_extension x JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = e.name),
    (SELECT rolsuper FROM pg_roles WHERE rolname = current_user)
        OR v.trusted AND has_database_privilege(current_database(), 'CREATE'), v.schema
FROM pg_available_extensions e
JOIN pg_available_extension_versions v ON v.name = e.name AND v.version = e.default_version WHERE e.name IN ({names})"""


@dataclass(frozen=True)
class Surroundings:
    """What exists beside the selected tables, as far as designing them depends on it."""

    schemas: frozenset[str] = frozenset()
    owners: Mapping[TableName, TableName] = field(default_factory=dict)
    objects: Mapping[tuple[str, TableName], str | None] = field(default_factory=dict)
    extensions: Mapping[str, tuple[str, bool]] = field(default_factory=dict)  # its schema; whether it is installed
    server_version: int = 0
    locale: str = ""
    unknown_types: frozenset[str] = frozenset()  # of those that `Table.types` names
    collations: Mapping[str, str | None] = field(default_factory=dict)  # each of the source's definitions, `as_created`
    keywords: frozenset[str] = frozenset()  # the names that the server quotes; read only for the sake of collations


def leftovers(session: PostgresSession, tables: Sequence[TableName]) -> frozenset[TableName]:
    """The staging tables of these tables that the account may drop."""
    rows = session.rows(
        "SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r' "
        f"AND relpersistence <> 't' AND relname LIKE '{OWN_PREFIX.replace('_', '!_')}%' ESCAPE '!' "
        "AND pg_has_role(relowner, 'USAGE')"
    )
    return staging_tables((TableName(*row) for row in rows), tables)


def types_among(session: PostgresSession, names: Sequence[TableName]) -> list[TableName]:
    """A table can't take the name of a type. An array type gives way by itself."""
    rows = session.rows(
        f"SELECT schema, name FROM {SYNTAX.name_list(names)} given JOIN pg_namespace n ON nspname = schema "
        "JOIN pg_type ON typnamespace = n.oid AND typname = name WHERE typtype <> 'b' OR typelem = 0"
    )
    return [TableName(*row) for row in rows]


def unknown_types(session: PostgresSession, given: frozenset[str]) -> frozenset[str]:
    """Only lone names are judged, since more words may be a clause that CREATE TABLE takes."""
    names = {native: found[1] for native in given if (found := _LONE_NAME.fullmatch(native))}
    return frozenset(native for native, name in names.items() if not _is_type(session, name))


def _is_type(session: PostgresSession, name: str) -> bool:
    session.script("SAVEPOINT probe")
    try:
        session.run(f"SELECT NULL::{name}")
    except ConfigError:
        session.script("ROLLBACK TO probe; RELEASE probe")
        return False
    session.script("RELEASE probe")
    return True


def missing_rights(
    session: PostgresSession, syntax: PostgresSyntax, names: Sequence[TableName], catalog: Catalog
) -> Iterator[tuple[tuple[Right, TableName], str]]:
    for schema, table, has_schema, usage, create, temporary, exists, owner, held in session.rows(
        _RIGHTS.format(names=syntax.name_list(names))
    ):
        name, in_schema, in_database = TableName(schema, table), f"SCHEMA {syntax.quote(schema)}", session.database
        if not create:
            yield (Right.CREATE, name), syntax.grant("CREATE", in_schema if has_schema else f"DATABASE {in_database}")
        if not temporary:
            yield (Right.TEMPORARY, name), syntax.grant("TEMPORARY", f"DATABASE {in_database}")
        for right, has in zip(_TABLE_RIGHTS, held, strict=True):
            grants = [syntax.grant("USAGE", in_schema)] if has_schema and not usage else []
            if grants := grants + ([syntax.grant(right.name, syntax.table(name))] if exists and not has else []):
                yield (right, name), " ".join(grants)
        for right in (Right.ALTER, Right.DROP) if exists and not owner else ():
            yield (right, name), f"ALTER TABLE {syntax.table(name)} OWNER TO {syntax.account};"
    counters = find_counters(session, catalog.oids.values())
    for name, oid in catalog.oids.items():
        if locked := [counter.sequence for counter in counters[oid] if not counter.may_set]:
            yield (Right.SEQUENCES, name), syntax.grant("SELECT, UPDATE", f"SEQUENCE {', '.join(locked)}")


def refused_changes(session: PostgresSession, tables: Mapping[TableName, int]) -> dict[TableName, dict[Event, str]]:
    """The server refuses to update or delete the rows of a published table that its log can't identify."""
    names = {oid: name for name, oid in tables.items()}
    rows = session.rows(_PUBLISHED.format(oids=oid_list(names))) if names else []
    identities = read_identities(session.rows, {names[oid] for oid, *_ in rows}) if rows else {}
    found: dict[TableName, dict[Event, str]] = defaultdict(dict)
    for oid, member, publication, updates, deletes in rows:
        for leaf in identities[names[oid]].leaves:
            if leaf.name != member or not (harm := leaf.harm()):
                continue
            remedy = "Give it a primary key and REPLICA IDENTITY DEFAULT"
            if not leaf.virtual_columns:
                remedy += f", or run on the target: ALTER TABLE {leaf.name} REPLICA IDENTITY FULL;"
            for event, is_published in ((Event.UPDATE, updates), (Event.DELETE, deletes)):
                if is_published:
                    found[names[oid]][event] = f"{harm}, and is in the publication {publication}. {remedy}"
    return found


def needs_of(table: TableSchema) -> Iterator[Dependency]:
    """All of them, each after those that it needs itself."""

    def closure(needs: Sequence[Dependency]) -> Iterator[Dependency]:
        for need in needs:
            yield from closure(need.needs)
            yield need

    for column in table.columns:
        yield from closure(column.needs + tuple(n for x in (column.default, column.generated) if x for n in x.needs))
    for needs in [index.needs for index in table.indexes] + [check.needs for check in table.checks]:
        yield from closure(needs)


def surroundings(session: PostgresSession, names: Sequence[TableName], sources: Sequence[TableSchema]) -> Surroundings:
    syntax = SYNTAX
    needs = {need for source in sources for need in needs_of(source)}
    schemas = frozenset(session.value("SELECT array_agg(nspname::text) FROM pg_namespace"))
    taken = session.rows(_NAMES.format(schemas=syntax.literals({name.schema for name in names})))
    wanted = {need.extension for need in needs if need.extension}
    home = "public" if "public" in schemas else names[0].schema  # where applications look for its operators
    existing = find_existing(session, needs)
    collations = [need for need in needs if need.kind == "pg_collation"]
    definitions = {need.definition for need in collations if need.definition}
    return Surroundings(
        schemas,
        {TableName(schema, name): TableName(schema, owner) for schema, name, owner in taken},
        existing,
        {
            name: (installed or fixed or home, bool(installed))
            for name, installed, allowed, fixed in (
                session.rows(_EXTENSIONS.format(names=syntax.literals(wanted))) if wanted else ()
            )
            if installed or allowed
        },
        session.server_version,
        session.locale,
        collations={one: one if one in existing.values() else as_created(session, one) for one in definitions},
        keywords=frozenset(session.value(_KEYWORDS) if collations else ()),
    )
