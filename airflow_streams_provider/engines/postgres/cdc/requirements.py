"""What CDC needs of a PostgreSQL source. No remedy given here makes the source's own statements fail."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Final

from ....core.schema import TableName
from ..fragments import named_relations
from ..replica_identity import Query, RelationIdentity, TableIdentity, read_identities
from ..syntax import SYNTAX
from .publication import PUBLISH_GENERATED, Publication, PublicationSettings

_SECONDS_IN_A_DAY: Final = 86_400
_SERVER: Final = """
SELECT quote_ident(current_user), quote_ident(current_database()), current_setting('wal_level'),
    has_database_privilege(current_database(), 'CREATE'),
    (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user),
    (SELECT pg_has_role(oid, 'USAGE') FROM pg_roles WHERE rolname = 'rds_replication')"""
# The tables whose owner's rights the account lacks.
_OTHER_OWNERS: Final = f"""
SELECT given.schema, given.name, quote_ident(current_user), quote_ident(rolname), rolsuper
FROM {named_relations("c")} JOIN pg_roles o ON o.oid = c.relowner WHERE NOT pg_has_role(c.relowner, 'USAGE')"""
_ANCESTORS: Final = f"""
SELECT given.schema, given.name, an.nspname, a.relname FROM {named_relations("c")}, pg_partition_ancestors(c.oid) above
JOIN pg_class a ON a.oid = above.relid JOIN pg_namespace an ON an.oid = a.relnamespace WHERE a.oid <> c.oid"""
_RISKY_SETTINGS: Final = """
SELECT current_setting('synchronous_standby_names'),
    (SELECT setting::int FROM pg_settings WHERE name = 'idle_replication_slot_timeout')"""
_NOT_TABLES: Final = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}


class Requirements:
    def __init__(self, query: Query, publication: Publication) -> None:
        self._query = query
        self._publication = publication

    def problems(self, keys: Mapping[TableName, Sequence[str]]) -> Iterator[str]:
        """`keys` has the key of each selected table, which is empty for one that only takes inserts."""
        yield from self._server_problems()
        publishable = {}
        for name, identity in read_identities(self._query, keys).items():
            problems = list(self._table_problems(identity, keys[name]))
            yield from problems
            if not problems:  # publishing any other could make the source's own statements fail
                publishable[name] = identity
        yield from self._publication_problems(publishable)

    def _server_problems(self) -> Iterator[str]:
        account, database, level, may_create, may_replicate, has_rds_role = self._query(_SERVER)[0]
        on_rds = has_rds_role is not None
        if level != "logical":
            fix = "Run ALTER SYSTEM SET wal_level = logical;"
            if on_rds:
                fix = "Set rds.logical_replication to 1 in the parameter group,"
            yield f"wal_level is {level}. {fix} and restart the server."
        if not (may_replicate or has_rds_role):
            fix = f"GRANT rds_replication TO {account};" if on_rds else f"ALTER ROLE {account} REPLICATION;"
            yield f"The account may not replicate. Run: {fix}"
        if self._publication.is_ours and not may_create and self._publication.settings() is None:
            grant = f"GRANT CREATE ON DATABASE {database} TO {account};"
            yield f"The account may not create a publication. Name a DBA's in publication, or run: {grant}"

    def _table_problems(self, identity: TableIdentity, key: Sequence[str]) -> Iterator[str]:
        table = identity.table
        if unlogged := [leaf for leaf in identity.leaves if leaf.kind != "r" or not leaf.logged]:
            yield from (_unlogged_problem(leaf, table) for leaf in unlogged)
        elif identity.harms_new_partitions and self._publication.is_ours:
            yield (
                f"{table.name} is partitioned and has no primary key, or a deferrable one. A new partition would have "
                "no replica identity, and once that is published the source could not update or delete its rows. "
                f"Give {table.name} itself a primary key, or select its partitions in its place."
            )
        elif problem := self._key_problem(table, key):
            yield problem
        else:
            yield from filter(None, (self._identity_problem(leaf, key) for leaf in identity.leaves))

    def _key_problem(self, table: RelationIdentity, key: Sequence[str]) -> str | None:
        other_key = "or make another unique index of NOT NULL columns its replica identity."
        within_key = [index for index in table.indexes if set(index.columns) <= set(key)]
        if within_key and not any(index.immediate for index in within_key):
            kind = "primary" if within_key[0].primary else "unique"
            return (
                f"{table.name} has a deferrable {kind} key, so the log can't tell its rows apart. "
                f"Create that key again as NOT DEFERRABLE, {other_key}"
            )
        if generated := [column for column in key if column in (*table.stored_columns, *table.virtual_columns)]:
            return (
                f"The key of {table.name} has the generated column {generated[0]!r}, and CDC can't follow such a key. "
                f"Give the table a primary key without it, {other_key}"
            )
        return None

    def _identity_problem(self, leaf: RelationIdentity, key: Sequence[str]) -> str | None:
        if harm := leaf.harm():
            cause = f"{harm}, so once it is published the source could not update or delete its rows."
        elif not leaf.logs(key):
            cause = (
                f"The log identifies the rows of {leaf.name} by ({', '.join(leaf.identity_columns)}), "
                f"and the stream's key is ({', '.join(key)})."
            )
        else:
            return None
        return f"{cause} {self._identity_remedy(leaf, key)}"

    def _identity_remedy(self, leaf: RelationIdentity, key: Sequence[str]) -> str:
        alter = f"ALTER TABLE {leaf.name} REPLICA IDENTITY"
        for index in leaf.usable_indexes:
            if set(key) <= set(index.columns):
                return f"Run: {alter} DEFAULT;" if index.primary else f"Run: {alter} USING INDEX {index.name};"
        if not leaf.primary_key:
            fix = f"Give it the primary key ({', '.join(key)})" if key else "Give it a primary key"
            if leaf.setting != "d":
                fix += " and REPLICA IDENTITY DEFAULT"
        else:
            fix = f"Make a unique index on ({', '.join(key)}), all NOT NULL, its replica identity"
        if self._publication.can_publish_generated:  # here FULL fails with the table's first virtual column
            return f"{fix}."
        return f"{fix}, or run: {alter} FULL;"

    def _publication_problems(self, tables: Mapping[TableName, TableIdentity]) -> Iterator[str]:
        publication = self._publication
        settings = publication.settings()
        published = publication.published()

        roots = self._published_as_ancestor(tables, published if settings and not publication.is_ours else tables)
        for name, root in roots.items():
            yield f"{name} is a partition of {root}, and its changes are published as that table's. Select only {root}."

        lacking = [name for name in tables if name not in published and name not in roots]
        if publication.is_ours:
            yield from self._ownership_problems(lacking)
        if settings is None:
            if lacking and not publication.is_ours:
                yield f"There is no publication {publication.name!r}. Run: {publication.create_statement(lacking)};"
            return

        yield from self._settings_problems(settings, tables, published)
        if publication.is_ours:  # it is given what it lacks
            return
        if publication.can_publish_generated and not settings.stored_columns:
            yield from self._generated_column_problems(tables)
        for name in lacking:
            # Without `via_root`, a partitioned table is never listed, which is reported above.
            if settings.via_root or not tables[name].is_partitioned:
                yield f"The publication lacks {name}. Run: {publication.member_statement('ADD', [name])};"

    def _published_as_ancestor(
        self, tables: Collection[TableName], published: Collection[TableName]
    ) -> dict[TableName, TableName]:
        """The partitions among `tables` whose changes are logged under a table above them, each with that table."""
        roots = {}
        for schema, table, root_schema, root_table in self._query(_ANCESTORS.format(names=SYNTAX.name_list(tables))):
            root = TableName(root_schema, root_table)
            if root in published:
                roots[TableName(schema, table)] = root
        return roots

    def _settings_problems(
        self,
        settings: PublicationSettings,
        tables: Mapping[TableName, TableIdentity],
        published: Collection[TableName],
    ) -> Iterator[str]:
        publication = self._publication
        if not settings.all_changes:
            yield f"The publication leaves out some kinds of change. {self._all_changes_remedy(list(published))}"
        if not settings.via_root and any(identity.is_partitioned for identity in tables.values()):
            yield (
                "The publication names partitions, not their table. If nothing else subscribes to it, run: "
                f"{publication.set_statement('publish_via_partition_root')};"
            )

    def _generated_column_problems(self, tables: Mapping[TableName, TableIdentity]) -> Iterator[str]:
        fix = self._publication.set_statement(PUBLISH_GENERATED)
        for identity in tables.values():
            for leaf in identity.leaves:
                if leaf.logs_stored_columns:
                    yield (
                        f"The replica identity of {leaf.name} has a generated column that the publication leaves out, "
                        f"so the source can't update it while it is published. Run: {fix};"
                    )

    def _all_changes_remedy(self, published: Sequence[TableName]) -> str:
        for identity in read_identities(self._query, published).values():
            if harm := identity.harm():
                return f"It can't publish them all, since {harm}. Give the stream a publication of its own."
        fix = self._publication.set_statement("publish = 'insert, update, delete, truncate'")
        return f"Run this, and then once with full_refresh: {fix};"

    def _ownership_problems(self, tables: Sequence[TableName]) -> Iterator[str]:
        rows = self._query(_OTHER_OWNERS.format(names=SYNTAX.name_list(tables)))
        for schema, table, account, owner, is_superuser in rows:
            name = TableName(schema, table)
            # Any other owner would lose its rights with the table, and a superuser's role must not be handed out.
            if is_superuser:
                fix = f"run: ALTER TABLE {SYNTAX.table(name)} OWNER TO {account};"
            else:
                fix = f"give the account the owner's rights. For that, run: GRANT {owner} TO {account};"
            yield f"Only its owner can publish {name}. Name a DBA's publication in publication, or {fix}"

    def warnings(self, tables: Sequence[TableName]) -> Iterator[str]:
        standbys, idle_seconds = self._query(_RISKY_SETTINGS)[0]
        if "*" in standbys:
            yield (
                "synchronous_standby_names has *, so the source may take a running stream for a synchronous standby "
                "and make its commits wait for it. List the standbys by name."
            )
        if idle_seconds and idle_seconds < _SECONDS_IN_A_DAY:
            yield (
                f"The source invalidates a slot that is not read for {idle_seconds:,} seconds, and the stream then "
                "needs a new snapshot. Raise idle_replication_slot_timeout above the time that it may be down."
            )
        if not self._publication.can_publish_generated:
            return
        for name, identity in read_identities(self._query, tables).items():
            if any(leaf.is_full and not leaf.harm() for leaf in identity.leaves):
                yield (
                    f"{name} has REPLICA IDENTITY FULL. If it gains a virtual generated column, the source can't "
                    "update or delete its rows while it is published. Give it a primary key and REPLICA IDENTITY "
                    "DEFAULT, or declare its generated columns STORED."
                )


def _unlogged_problem(leaf: RelationIdentity, table: RelationIdentity) -> str:
    if leaf.kind in _NOT_TABLES:
        return f"{leaf.name} is {_NOT_TABLES[leaf.kind]}, so its changes are not in the log. Leave {table.name} out."
    return (
        f"{leaf.name} is not a logged table, so its changes are not in the log. "
        f"Leave {table.name} out, or run: ALTER TABLE {leaf.name} SET LOGGED;"
    )
