"""What exists in a target besides the selected tables, as far as their design and their DDL depend on it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from ...core.schema import TableName, TableSchema
from ...core.state import ServerFacts
from ...core.types import DataType
from .collations import as_created
from .objects import find_existing, needs_of
from .session import PostgresSession
from .syntax import SYNTAX

# Each relation in some schemas, with the table that it belongs to if it is an index or a sequence.
_NAMES: Final = """
SELECT nspname, c.relname, coalesce(t.relname, '') FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_index ON indexrelid = c.oid
LEFT JOIN pg_depend d ON c.relkind = 'S' AND classid = 'pg_class'::regclass AND objid = c.oid AND refclassid = classid
LEFT JOIN pg_class t ON t.oid = coalesce(indrelid, d.refobjid) WHERE nspname IN ({schemas})"""

_KEYWORDS: Final = "SELECT array_agg(word) FROM pg_get_keywords() WHERE catcode <> 'U'"

_EXTENSIONS: Final = """
SELECT e.name, (SELECT nspname FROM pg_extension x JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = e.name),
    (SELECT rolsuper FROM pg_roles WHERE rolname = current_user)
        OR v.trusted AND has_database_privilege(current_database(), 'CREATE'), v.schema
FROM pg_available_extensions e
JOIN pg_available_extension_versions v ON v.name = e.name AND v.version = e.default_version WHERE e.name IN ({names})"""


class Extension(NamedTuple):
    schema: str  # that it is in, or would be installed in
    is_installed: bool


@dataclass(frozen=True)
class PostgresFacts(ServerFacts):
    version: int = 0
    locale: str = ""
    # Each name that a relation has taken, with the table that it belongs to.
    owners: Mapping[TableName, TableName] = field(default_factory=dict)
    # The objects that are named like those which the source's tables need. See `find_existing`.
    objects: Mapping[tuple[str, TableName], str | None] = field(default_factory=dict)
    # The extensions that the source's tables need, if they are installed or the account may install them.
    extensions: Mapping[str, Extension] = field(default_factory=dict)
    # The definition of each of the source's collations, with what `as_created` makes of it.
    collations: Mapping[str, str | None] = field(default_factory=dict)
    keywords: frozenset[str] = frozenset()  # the names that the server quotes; read only if there are collations
    chosen_types: Mapping[str, DataType | None] = field(default_factory=dict)  # see `resolve_chosen_types`
    enum_names: Mapping[TableName, tuple[str, ...]] = field(default_factory=dict)  # see `read_enum_names`
    replaces_tables: bool = False  # the task drops the tables that exist


def postgres_facts(server: ServerFacts) -> PostgresFacts:
    """The same facts, or the defaults if no PostgreSQL server was inspected."""
    return server if isinstance(server, PostgresFacts) else PostgresFacts(schemas=server.schemas)


def read_facts(session: PostgresSession, names: Sequence[TableName], sources: Sequence[TableSchema]) -> PostgresFacts:
    """All but the user's types, for copying `sources` to `names`. Call it inside `session.qualified_names()`."""
    needs = {need for source in sources for need in needs_of(source)}
    schemas = frozenset(session.value("SELECT array_agg(nspname::text) FROM pg_namespace"))
    taken = session.rows(_NAMES.format(schemas=SYNTAX.literals({name.schema for name in names})))
    objects = find_existing(session, needs)

    extensions = {}
    if wanted := {need.extension for need in needs if need.extension}:
        usual_schema = "public" if "public" in schemas else names[0].schema  # where applications look for operators
        extensions = _read_extensions(session, wanted, usual_schema)

    collations = [need for need in needs if need.kind == "pg_collation"]
    stored_as: dict[str, str | None] = {}
    for definition in {need.definition for need in collations if need.definition}:
        stored_as[definition] = definition if definition in objects.values() else as_created(session, definition)

    return PostgresFacts(
        schemas=schemas,
        version=session.server_version,
        locale=session.locale,
        owners={TableName(schema, name): TableName(schema, owner) for schema, name, owner in taken},
        objects=objects,
        extensions=extensions,
        collations=stored_as,
        keywords=frozenset(session.value(_KEYWORDS)) if collations else frozenset(),
    )


def _read_extensions(session: PostgresSession, names: Collection[str], usual_schema: str) -> dict[str, Extension]:
    found = {}
    for name, installed_in, may_install, required_schema in session.rows(
        _EXTENSIONS.format(names=SYNTAX.literals(names))
    ):
        if installed_in:
            found[name] = Extension(installed_in, is_installed=True)
        elif may_install:
            found[name] = Extension(required_schema or usual_schema, is_installed=False)
    return found
