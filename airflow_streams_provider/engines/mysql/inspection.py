"""Finds out what a MySQL target holds, and what the account may do there."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Final

from ...core.names import OWN_PREFIX, staging_tables
from ...core.schema import ForeignKey, Right, TableName, TableSchema
from ...core.state import TargetRequest, TargetState, TargetTable
from ..sql.target import with_attachments
from . import catalog, references
from .grants import Grants, MissingGrants
from .listing import scan_catalog
from .server import MySqlServerFacts
from .session import MySqlSession

_LOST_BY_CREATE_LIKE: Final = {
    "system versioning",
    "option DATA DIRECTORY",
    "option INDEX DIRECTORY",
    "option TABLESPACE",
}
_GENERATED_CHECK_NAME: Final = re.compile(r"_chk_\d+$")


@dataclass(frozen=True)
class Inspection:
    state: TargetState
    visible_keys: Sequence[ForeignKey]  # of the tables, and to them
    may_hide_keys: bool  # further foreign keys may be in databases that the account can't see


def inspect_target(
    session: MySqlSession,
    tables: Sequence[TableName],
    sources: Sequence[TableSchema],
    request: TargetRequest,
    *,
    ledger: TableName,
    with_rows: Callable[[Sequence[TableSchema]], Iterable[TableName]],
) -> Inspection:
    """`with_rows` gives those of some tables that have a row."""
    schemas = frozenset(name for (name,) in session.rows("SHOW DATABASES"))
    default_schema = session.normalize_name(session.database)
    if default_schema in schemas:
        session.run(f"USE {session.syntax.quote(default_schema)}")
    described = catalog.describe(session, [*tables, ledger])
    existing = [described[name] for name in tables if name in described and not described[name].loose]

    adds_foreign_keys = any(source.foreign_keys for source in sources)
    grants = Grants(session)
    missing = grants.missing([*tables, ledger], described, adds_foreign_keys=adds_foreign_keys)
    missing |= grants.missing_on_sequences(existing)
    keys = _foreign_keys(session, grants, existing, request)

    keeps_collations = any(source.engine in ("mysql", "mariadb") for source in sources)
    server = MySqlServerFacts(
        schemas=schemas,
        constraint_owners=_constraint_owners(session, tables) if adds_foreign_keys else {},
        collations=_collations(session) if keeps_collations else frozenset(),
        last_second=session.last_second,
        replaces_tables=request.drops_tables,
    )
    filled = set(with_rows([table for table in existing if (Right.SELECT, table.name) not in missing]))
    session.run("COMMIT")  # frees the metadata locks, and the snapshot that looking for rows opened

    state = TargetState(
        tables={table.name: _target_table(table, grants, missing, has_rows=table.name in filled) for table in existing},
        ledger=ledger,
        has_ledger=ledger in described,
        foreign_keys=tuple(key for key in keys if not key.table.name.startswith(OWN_PREFIX)),
        others={name: "view" for name, table in described.items() if table.loose},
        grants=missing,
        leftovers=_leftovers(session, tables),
        protected=session.endpoint.protected,
        read_only=session.is_read_only and not grants.overrides_read_only,
        server=server,
    )
    return Inspection(state, keys, may_hide_keys=not grants.sees_all_foreign_keys)


def _foreign_keys(
    session: MySqlSession, grants: Grants, tables: Sequence[TableSchema], request: TargetRequest
) -> list[ForeignKey]:
    """The tables' own, and those that refer to the tables if the task may change rows that are there."""
    keys = [key for table in tables for key in table.foreign_keys]
    if tables and (request.changes_rows or request.drops_tables):
        # A table that the scan misses would lose the parents of its rows. If none is deleted, one quick scan will do.
        deletes = request.deletes_rows or request.drops_tables
        scan = partial(scan_catalog, session, grants) if deletes else session.rows
        keys += references.referring_keys(session, [table.name for table in tables], scan)
    return keys


def _constraint_owners(session: MySqlSession, tables: Sequence[TableName]) -> Mapping[TableName, TableName]:
    owners = references.constraint_owners(session, {name.schema for name in tables})
    # The staging tables of a killed writer are dropped before any table is made, which frees their keys' names.
    leftovers = staging_tables(owners.values(), tables)
    return {name: table for name, table in owners.items() if table not in leftovers}


def _collations(session: MySqlSession) -> frozenset[str]:
    rows = session.rows("SELECT * FROM information_schema.collation_character_set_applicability")
    # MariaDB 10.10 and later give some collations their full name in a third column only.
    return frozenset(row[2] if session.syntax.is_mariadb and len(row) > 2 else row[0] for row in rows)


def _target_table(table: TableSchema, grants: Grants, missing: MissingGrants, *, has_rows: bool) -> TargetTable:
    grant_to_see_triggers = missing.get((Right.SEE_TRIGGERS, table.name))
    unseen = []
    # MariaDB names a table's triggers to any account that may write it, as one that drops the table may.
    if grant_to_see_triggers and table.engine == "mysql":
        unseen.append(f"triggers, if any, that the account can't see (to see them: {grant_to_see_triggers})")
    return TargetTable(
        with_attachments(table, *unseen),
        has_rows,
        swappable=not grant_to_see_triggers and _create_like_copies_all(table),
        grant_to_see_references=grants.missing_to_see(table.name.schema),
    )


def _create_like_copies_all(table: TableSchema) -> bool:
    """CREATE TABLE ... LIKE copies no triggers, foreign keys, history or folder, and MySQL renames the checks."""
    if table.triggers or table.foreign_keys or _LOST_BY_CREATE_LIKE.intersection(table.left_behind):
        return False
    return table.engine != "mysql" or all(_GENERATED_CHECK_NAME.search(check.name) for check in table.checks)


def _leftovers(session: MySqlSession, tables: Collection[TableName]) -> frozenset[TableName]:
    """The staging tables that killed writers of these tables left behind."""
    literal = session.syntax.literal
    ours = []
    for schema in {name.schema for name in tables}:
        rows = session.rows(
            "SELECT table_name FROM information_schema.tables "
            f"WHERE table_schema = {literal(schema)} AND table_name LIKE {literal(OWN_PREFIX + '%')}"
        )
        ours += [TableName(schema, table) for (table,) in rows]
    return staging_tables(ours, tables)
