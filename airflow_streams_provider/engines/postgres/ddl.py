"""PostgreSQL's statements."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final

from ...core import plan as p
from ...core.dialect import Capabilities
from ...core.schema import Check, Column, Dependency, ForeignKey, TableName, TableSchema
from ...core.state import TargetState
from ...core.types import MOMENTS, Kind
from ..sql.dialect import SqlDialect
from ..sql.keyed import in_one_statement
from ..sql.reshape import difference
from .copy_transport import copy_statement
from .design import PostgresDesigner
from .enums import NEW_LABEL, own_enum
from .facts import postgres_facts
from .objects import needs_of
from .placement import BUILT_IN_SCHEMA
from .plain_transport import insert_statement
from .shared_ddl import CommittedDdl, SharedDdl
from .syntax import PostgresSyntax
from .types import map_type

_CREATED_AS: Final = {
    "pg_type": "TYPE",
    "domain": "DOMAIN",
    "pg_class": "SEQUENCE IF NOT EXISTS",
    "pg_collation": "COLLATION IF NOT EXISTS",
}


@dataclass
class PostgresDialect(PostgresSyntax, SqlDialect):
    account: str
    uses_copy: bool = True

    capabilities = Capabilities(
        transactional_ddl=True,
        truncates=True,
        checks_references_late=True,
        fills_in_parallel=True,
        lifts_constraints=True,
    )
    soft_delete_type = "timestamptz"
    clears_in_place = True
    checks_uniqueness_per_row = True
    can_rebuild_unique_indexes = True
    cdc_transaction_setup = (
        # The source forgets what is acknowledged, so the commit must be on disk by then.
        "SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'",
        # A batch is small beside its table, and its rows are mostly recent ones: look each up, and scan nothing.
        "SET LOCAL random_page_cost = 0.1",
        "SET LOCAL enable_mergejoin = off",
    )
    identity_override = " OVERRIDING SYSTEM VALUE"

    def designer(self, state: TargetState) -> PostgresDesigner:
        return PostgresDesigner(self, state)

    def column_definition(self, column: Column) -> str:
        words = [self.quote(column.name), self._collated_type(column)]
        if column.generated:
            words.append(f"GENERATED ALWAYS AS ({column.generated.sql})")
        if column.default:
            words.append(f"DEFAULT {column.default.sql}")
        if column.clause:
            words.append(column.clause)
        if not column.nullable:
            words.append("NOT NULL")
        return " ".join(words)

    def _collated_type(self, column: Column) -> str:
        return f"{column.type.native} COLLATE {column.collation}" if column.collation else column.type.native

    def statements(self, step: p.Step) -> list[str]:
        match step:
            case p.Create():
                return self.create(step.tables, step.staging_tables_for)
            case p.Restore():
                return [sql for attachment in step.attachments for sql in attachment.restore or ()]
            case p.FillStaging():
                return self._create_staging(step)
        return super().statements(step)

    def create(
        self, tables: Sequence[TableSchema], staging_tables_for: Mapping[TableName, TableName] = {}
    ) -> list[str]:
        return [sql for _, statements in self.create_by_table(tables, staging_tables_for) for sql in statements]

    def create_by_table(
        self, tables: Sequence[TableSchema], staging_tables_for: Mapping[TableName, TableName]
    ) -> Iterator[tuple[TableName, list[str]]]:
        """The statements, by the table that an error in them is about. What the tables need comes first."""
        provided: set[str] = set()
        for table in tables:
            statements = self._create_missing(needs_of(table), [table.name.schema])
            yield table.name, [sql for sql in statements if sql not in provided]
            provided.update(statements)
        for table in tables:
            if table.name in staging_tables_for:
                statements = self._publish_staging(table, staging_tables_for[table.name])
            else:
                statements = [self._create_bare(table)]
            yield table.name, [*statements, *self._comments_and_sequence_owners(table)]

    def _create_bare(self, table: TableSchema) -> str:
        return self.create_table(table.name, list(map(self.column_definition, table.columns)))

    def _create_staging(self, step: p.FillStaging) -> list[str]:
        """Some staging tables are published by a rename. The others only hold rows, so they are not logged."""
        renamed = [
            TableSchema(swap.staged, self.engine, tuple(map(_without_default, swap.table.columns)))
            for swap in step.swaps
        ]
        unlogged = [
            TableSchema(copy.into, self.engine, tuple(map(_with_only_type, copy.load.columns)))
            for copy in step.copies
            if copy.load.filled_staging
        ]
        tables = [*renamed, *unlogged]
        needs = [need for table in tables for need in needs_of(table)]
        return [
            *self._create_missing(needs, [table.name.schema for table in tables]),
            *map(self._create_bare, renamed),
            *(self._create_bare(table).replace("CREATE TABLE", "CREATE UNLOGGED TABLE", 1) for table in unlogged),
        ]

    def _publish_staging(self, table: TableSchema, staging: TableName) -> list[str]:
        """Defaults and identities are added after the rename, since their sequences are named after the table."""
        statements = [f"ALTER TABLE {self.table(staging)} RENAME TO {self.quote(table.name.name)}"]
        changes = [f"{self.quote(c.name)} SET DEFAULT {c.default.sql}" for c in table.columns if c.default]
        changes += [f"{self.quote(c.name)} ADD {c.clause}" for c in table.columns if _is_identity(c)]
        if changes:
            statements.append(f"ALTER TABLE {self.table(table.name)} ALTER {', ALTER '.join(changes)}")
        return statements

    def _create_missing(self, needs: Sequence[Dependency], schemas: Iterable[str] = ()) -> list[str]:
        """The statements that create those of these objects and schemas that the target lacks."""
        labels = dict.fromkeys(need for need in needs if need.kind == NEW_LABEL)
        missing = [need for need in needs if need not in labels and self._must_create(need)]
        missing_schemas = {*schemas, *(need.name.schema for need in missing)} - self.server.schemas
        statements = [f"CREATE SCHEMA IF NOT EXISTS {self.quote(schema)}" for schema in sorted(missing_schemas)]
        statements += map(self._create_object, missing)

        owned = {need.spelling for need in missing if need.owned}  # no other task creates a column's own sequence
        created = [sql if any(name in sql for name in owned) else SharedDdl(sql) for sql in dict.fromkeys(statements)]
        return [*(CommittedDdl(f"ALTER TYPE {need.spelling} {need.definition}") for need in labels), *created]

    def _must_create(self, need: Dependency) -> bool:
        if need.kind == "pg_collation":  # even one that exists has its definition in a design, to be compared by it
            exists = (need.kind, need.name) in postgres_facts(self.server).objects
            if exists or need.name.schema == BUILT_IN_SCHEMA:
                return False
        return bool(need.definition or need.extension)

    def _create_object(self, need: Dependency) -> str:
        if need.extension:
            extension = f"{self.quote(need.extension)} SCHEMA {self.quote(need.name.schema)}"
            return f"CREATE EXTENSION IF NOT EXISTS {extension} CASCADE"
        return f"CREATE {_CREATED_AS[need.kind]} {need.spelling} {need.definition}"

    def _comments_and_sequence_owners(self, table: TableSchema) -> Iterator[str]:
        name = self.table(table.name)
        if table.comment:
            yield f"COMMENT ON TABLE {name} IS {self.literal(table.comment)}"
        for column in table.columns:
            if column.comment:
                yield f"COMMENT ON COLUMN {name}.{self.quote(column.name)} IS {self.literal(column.comment)}"
            if column.default:
                for sequence in (need for need in column.default.needs if need.owned):
                    yield f"ALTER SEQUENCE {sequence.spelling} OWNED BY {name}.{self.quote(column.name)}"

    def drop(self, step: p.Drop) -> list[str]:
        cascade = " CASCADE" if step.cascade else ""
        return [f"DROP TABLE {', '.join(map(self.table, step.tables))}{cascade}"]

    def reshape(self, step: p.Reshape) -> list[str]:
        new_constraints = replace(difference(step).added, columns=())
        return self._create_missing(needs_of(new_constraints)) + super().reshape(step)

    def add_or_alter_column(self, table: TableSchema, before: Column | None, after: Column) -> list[str]:
        return self._create_missing_for(table, after) + super().add_or_alter_column(table, before, after)

    def _create_missing_for(self, table: TableSchema, column: Column) -> list[str]:
        """What a new or changed column needs, apart from what the table has already."""
        needs = needs_of(replace(table, columns=(column,), indexes=(), checks=()))
        existing = {need.name for need in needs_of(table)}
        return self._create_missing([need for need in needs if need.kind == NEW_LABEL or need.name not in existing])

    def clear_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        return self._create_missing_for(table, after) + self._alter_column(table, before, after, using="NULL")

    def alter_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        # A column can't become nullable while its domain is NOT NULL, so it gets a plain type.
        if after.nullable and not before.nullable and any(map(_forbids_null, after.needs)):
            after = replace(after, type=map_type(after.type), needs=())
        is_unchanged = (before.type, before.needs, before.collation) == (after.type, after.needs, after.collation)
        if is_unchanged or _only_gains_labels(before, after):
            return self._alter_column(table, before, after, using=None)
        name = self.quote(after.name)
        if before.type.kind is after.type.kind and not (before.needs or after.needs):
            return self._alter_column(table, before, after, using=name)
        through = "integer" if before.type.kind is Kind.BOOLEAN else "text"
        return self._alter_column(table, before, after, using=f"{name}::{through}::{after.type.native}")

    def _alter_column(self, table: TableSchema, before: Column, after: Column, *, using: str | None) -> list[str]:
        """With `using`, the column gets its new type, and that expression gives its new values.

        The server checks a new type against the old default and identity, so a first statement removes those.
        """
        replaces_default = before.default != after.default or (using is not None and not after.autoincrement)

        removals = []
        if before.generated and not after.generated:
            removals.append("DROP EXPRESSION")
        if _is_identity(before) and before.clause != after.clause:
            removals.append("SET GENERATED BY DEFAULT" if _is_identity(after) else "DROP IDENTITY")
        if after.nullable and not before.nullable:
            removals.append("DROP NOT NULL")
        if before.default and replaces_default:
            removals.append("DROP DEFAULT")

        additions = []
        if using is not None:
            conversion = "" if using == self.quote(after.name) else f" USING {using}"
            additions.append(f"TYPE {self._collated_type(after)}{conversion}")
        if after.default and replaces_default:
            constant = after.default.literal
            if constant and before.type.kind is Kind.BOOLEAN and after.type.kind is Kind.INTEGER:
                constant = {"true": "1", "false": "0"}.get(constant, constant)
            additions.append(f"SET DEFAULT {after.default.sql if constant is None else self.literal(constant)}")
        if before.nullable and not after.nullable:
            additions.append("SET NOT NULL")

        def statement(changes: list[str]) -> str:
            clauses = ", ".join(f"ALTER COLUMN {self.quote(after.name)} {change}" for change in changes)
            return f"ALTER TABLE {self.table(table.name)} {clauses}"

        return [statement(changes) for changes in (removals, additions) if changes]

    def add_constraints(self, step: p.AddConstraints) -> list[str]:
        name = step.table.name
        clauses = [
            self.constraint(index.name, index.definition or f"PRIMARY KEY ({self.names(index.columns)})")
            for index in step.indexes
            if index.primary or index.constraint
        ]
        clauses += [self.check_clause(check) + _validity(check) for check in step.checks]
        clauses += [self.foreign_key_clause(key) + _validity(key) for key in step.foreign_keys]
        statements = [f"ALTER TABLE {self.table(name)} ADD {', ADD '.join(clauses)}"] if clauses else []
        plain_indexes = [index for index in step.indexes if not (index.primary or index.constraint)]
        return statements + [self.create_index(name, index) for index in plain_indexes]

    def analyze(self, tables: Sequence[TableName]) -> list[str]:
        return [f"ANALYZE {', '.join(map(self.table, tables))}"]

    def truncate(self, tables: Sequence[TableSchema]) -> list[str]:
        return [f"TRUNCATE {', '.join(map(self.relation, tables))}"] if tables else []

    def with_checks_at_end(self, statements: list[str]) -> list[str]:
        return in_one_statement(statements)

    def create_temporary(self, load: p.Load) -> list[str]:
        columns = self.names(column.name for column in load.columns)
        table = self.table(load.temporary_table)
        return [
            f"CREATE TEMP TABLE {table} ON COMMIT DROP AS SELECT {columns} FROM {self.table(load.name)} WITH NO DATA"
        ]

    def bulk_load(self, step: p.Copy) -> str:
        return copy_statement(step) if self.uses_copy else insert_statement(step)

    def differs(self, columns: Sequence[Column]) -> str:
        exact = [self.quote(column.name) for column in columns if _equals_exactly(column)]
        tests = [f"t.{name} IS DISTINCT FROM s.{name}" for name in exact]
        if others := [column.name for column in columns if not _equals_exactly(column)]:
            # This operator is slower, but compares stored bytes: it serves every type, and tells 1.0 from 1.00.
            tests.append(f"ROW({self.names(others, 't')})::record *<> ROW({self.names(others, 's')})::record")
        return f"({' OR '.join(tests)})"

    def is_unreferenced(self, key: ForeignKey, load: p.Load) -> str:
        """As a join, this is expected to leave one row, and the planner then scans the staged keys for each row."""
        test = super().is_unreferenced(key, load)
        return f"({test}) IS TRUE" if load.removal is p.Removal.MATCHED else test

    def _narrows(self, load: p.Load) -> bool:
        """Whether the load both updates and inserts, so that finding the changed rows once serves two statements."""
        updates = load.updates and bool(self.updated_columns(load))
        return load.inserts and updates and not load.starts_empty and not load.resets

    def changed_rows(self, load: p.Load) -> str:
        return self.quote(f"{load.temporary_table.name}_changed") if self._narrows(load) else self.staged_rows(load)

    def stage_changed_rows(self, load: p.Load) -> list[str]:
        """Most rows are unchanged, and one join with the whole table can set them aside for both statements."""
        if not self._narrows(load):
            return []
        joined = f"{self.staged_rows(load)} AS s LEFT JOIN {self.relation(load.target)} AS t ON {self.keys_match(load)}"
        changed = f"t.{self.quote(load.key[0])} IS NULL OR {self.is_outdated(load)}"
        return [
            f"CREATE TEMP TABLE {self.changed_rows(load)} ON COMMIT DROP AS SELECT s.* FROM {joined} WHERE {changed}",
            f"ANALYZE {self.changed_rows(load)} ({self.names(load.key)})",
        ]

    def temporary_values(self, column: Column) -> list[str]:
        name, of = self.quote(column.name), column.type
        if of.kind is Kind.TEXT and of.labels is None:
            return [f"left(md5({name}), {of.length or 32})"]
        if of.kind in MOMENTS:
            return [f"{name} + interval '400 years'"]
        if of.kind is Kind.UUID:
            return [f"md5({name}::text)::uuid"]
        if of.kind is Kind.BYTES:
            return [f"sha256({name})"]
        return []

    def fetched(self, column: Column) -> str:
        """The session asks for binary results, so all but bytes is cast to its canonical text."""
        name = self.quote(column.name)
        return name if column.type.kind is Kind.BYTES else f"{name}::text"

    def updated_columns(self, load: p.Load) -> list[Column]:
        """A row takes its key's new spelling, such as 1.00 for 1.0, by which CDC will delete it."""
        fixed = tuple(name for name in load.key if not load.target.by_name[name].type.has_twins)
        return super().updated_columns(replace(load, key=fixed))

    def can_update(self, column: Column) -> bool:
        return not column.clause.startswith("GENERATED ALWAYS")


def _without_default(column: Column) -> Column:
    """The column without its default and its identity. A generated one keeps its formula."""
    return column if column.generated else replace(column, default=None, clause="")


def _with_only_type(column: Column) -> Column:
    return Column(column.name, column.type, collation=column.collation, needs=column.needs)


def _is_identity(column: Column) -> bool:
    return "AS IDENTITY" in column.clause


def _validity(constraint: Check | ForeignKey) -> str:
    return "" if constraint.validated else " NOT VALID"


def _forbids_null(need: Dependency) -> bool:
    is_strict = need.kind == "domain" and " NOT NULL" in (need.definition or "")
    return is_strict or any(map(_forbids_null, need.needs))


def _only_gains_labels(before: Column, after: Column) -> bool:
    old, new = own_enum(before), own_enum(after)
    return bool(old and new and old.name == new.name)


def _equals_exactly(column: Column) -> bool:
    """Whether `=` exists for the column, and tells apart any two values that are stored differently."""
    of = column.type
    if of.kind is Kind.DECIMAL:
        return of.scale is not None
    if of.labels is not None:  # a domain over an enum has no =
        return False
    return not column.folding and of.kind not in (Kind.FLOAT, Kind.JSON, Kind.INTERVAL, Kind.OTHER)
