"""PostgreSQL's statements."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Final

from ...core import plan as p
from ...core.dialect import Capabilities
from ...core.schema import Column, Dependency, ForeignKey, TableName, TableSchema
from ...core.state import TargetState
from ...core.types import MOMENTS, Kind
from ..sql.dialect import SqlDialect
from ..sql.keyed import in_one_statement
from ..sql.reshape import difference
from .copy_transport import copy_statement
from .design import PostgresDesigner
from .plain_transport import insert_statement
from .state import Surroundings, needs_of
from .syntax import PostgresSyntax
from .types import map_type

_CREATED_AS: Final = {
    "pg_type": "TYPE",
    "domain": "DOMAIN",
    "pg_class": "SEQUENCE IF NOT EXISTS",
    "pg_collation": "COLLATION IF NOT EXISTS",
}


class Shared(str):
    """A statement that creates something which a concurrent task may be creating too."""


@dataclass
class PostgresDialect(PostgresSyntax, SqlDialect):
    account: str
    uses_copy: bool = True
    around: Surroundings = field(default_factory=Surroundings)

    capabilities = Capabilities(
        transactional_ddl=True,
        truncates=True,
        checks_references_late=True,
        fills_in_parallel=True,
        lifts_constraints=True,
    )
    stamp_type = "timestamptz"
    clears_in_place = True
    checks_uniqueness_per_row = True
    can_rebuild_unique_indexes = True
    before_changes = (
        # The source forgets what is acknowledged, so the commit must be on disk by then.
        "SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'",
        # A batch is small beside its table, and its rows are mostly recent ones: look each up, and scan nothing.
        "SET LOCAL random_page_cost = 0.1",
        "SET LOCAL enable_mergejoin = off",
    )
    overriding = " OVERRIDING SYSTEM VALUE"

    def designer(self, state: TargetState) -> PostgresDesigner:
        return PostgresDesigner(self, state, self.around)

    def column_definition(self, column: Column) -> str:
        words = [self.quote(column.name), self._collated_type(column)]
        words += [f"GENERATED ALWAYS AS ({column.generated.sql})"] if column.generated else []
        words += [f"DEFAULT {column.default.sql}"] if column.default else []
        return " ".join(filter(None, [*words, column.clause, "NOT NULL" * (not column.nullable)]))

    def _collated_type(self, column: Column) -> str:
        return column.type.native + f" COLLATE {column.collation}" * bool(column.collation)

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
        return [sql for _, statements in self.creation(tables, staging_tables_for) for sql in statements]

    def creation(
        self, tables: Sequence[TableSchema], staging_tables_for: Mapping[TableName, TableName]
    ) -> Iterator[tuple[TableName, list[str]]]:
        """The statements, by the table that an error in them is about. What the tables need comes first."""
        provided: set[str] = set()
        for table in tables:
            statements = self._provide(list(needs_of(table)), [table.name.schema])
            yield table.name, [sql for sql in statements if sql not in provided]
            provided.update(statements)
        for table in tables:
            if table.name in staging_tables_for:
                statements = self._adopt(table, staging_tables_for[table.name])
            else:
                statements = [self.create_table(table.name, list(map(self.column_definition, table.columns)))]
            yield table.name, [*statements, *self._annotate(table)]

    def _create_staging(self, step: p.FillStaging) -> list[str]:
        """Defaults and identities come with the final name, which their sequences are named after."""
        bare = [
            (swap.staged, [c if c.generated else replace(c, default=None, clause="") for c in swap.table.columns], "")
            for swap in step.swaps
        ]
        bare += [
            (
                copy.into,
                [Column(c.name, c.type, collation=c.collation, needs=c.needs) for c in load.columns],
                "UNLOGGED ",
            )
            for copy in step.copies
            if (load := copy.load).filled_staging
        ]
        needs = [need for name, columns, _ in bare for need in needs_of(TableSchema(name, self.engine, tuple(columns)))]
        return self._provide(needs, [name.schema for name, *_ in bare]) + [
            self.create_table(name, list(map(self.column_definition, columns))).replace("TABLE", f"{kind}TABLE", 1)
            for name, columns, kind in bare
        ]

    def _adopt(self, table: TableSchema, staged: TableName) -> list[str]:
        changes = [f"{self.quote(c.name)} SET DEFAULT {c.default.sql}" for c in table.columns if c.default]
        changes += [f"{self.quote(c.name)} ADD {c.clause}" for c in table.columns if "AS IDENTITY" in c.clause]
        alter = [f"ALTER TABLE {self.table(table.name)} ALTER {', ALTER '.join(changes)}"] * bool(changes)
        return [f"ALTER TABLE {self.table(staged)} RENAME TO {self.quote(table.name.name)}", *alter]

    def _provide(self, needs: Sequence[Dependency], schemas: Iterable[str] = ()) -> list[str]:
        lacking = [need for need in needs if (need.definition or need.extension) and not self._has_collation(need)]
        missing = {*schemas, *(need.name.schema for need in lacking)} - self.around.schemas
        statements = [f"CREATE SCHEMA IF NOT EXISTS {self.quote(schema)}" for schema in sorted(missing)]
        for need in lacking:
            if need.extension:
                extension = f"{self.quote(need.extension)} SCHEMA {self.quote(need.name.schema)}"
                statements.append(f"CREATE EXTENSION IF NOT EXISTS {extension} CASCADE")
            else:
                statements.append(f"CREATE {_CREATED_AS[need.kind]} {need.spelling} {need.definition}")
        private = {need.spelling for need in lacking if need.owned}
        return [sql if any(own in sql for own in private) else Shared(sql) for sql in dict.fromkeys(statements)]

    def _has_collation(self, need: Dependency) -> bool:
        """Unlike other objects, a collation that exists keeps its definition in a design, to be compared by it."""
        return need.kind == "pg_collation" and (
            need.name.schema == "pg_catalog" or (need.kind, need.name) in self.around.objects
        )

    def _annotate(self, table: TableSchema) -> Iterator[str]:
        name = self.table(table.name)
        if table.comment:
            yield f"COMMENT ON TABLE {name} IS {self.literal(table.comment)}"
        for column in table.columns:
            if column.comment:
                yield f"COMMENT ON COLUMN {name}.{self.quote(column.name)} IS {self.literal(column.comment)}"
            for need in column.default.needs if column.default else ():
                if need.owned:
                    yield f"ALTER SEQUENCE {need.spelling} OWNED BY {name}.{self.quote(column.name)}"

    def drop(self, step: p.Drop) -> list[str]:
        return [f"DROP TABLE {', '.join(map(self.table, step.tables))}{' CASCADE' * step.cascade}"]

    def reshape(self, step: p.Reshape) -> list[str]:
        return self._provide(list(needs_of(replace(difference(step).added, columns=())))) + super().reshape(step)

    def change(self, table: TableSchema, before: Column | None, after: Column) -> list[str]:
        return self._provide_for(table, after) + super().change(table, before, after)

    def _provide_for(self, table: TableSchema, column: Column) -> list[str]:
        """The target's own definitions list what exists as well."""
        needs = needs_of(replace(table, columns=(column,), indexes=(), checks=()))
        existing = {need.name for need in needs_of(table)}
        return self._provide([need for need in needs if need.name not in existing])

    def clear(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        return self._provide_for(table, after) + self._alter_column(table, before, after, using="NULL")

    def alter_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        if after.nullable and not before.nullable and any(map(_forbids_null, after.needs)):
            after = replace(after, type=map_type(after.type), needs=())
        if (before.type, before.needs, before.collation) == (after.type, after.needs, after.collation):
            return self._alter_column(table, before, after, using=None)
        name = self.quote(after.name)
        if before.type.kind is after.type.kind and not (before.needs or after.needs):
            return self._alter_column(table, before, after, using=name)
        through = "integer" if before.type.kind is Kind.BOOLEAN else "text"
        return self._alter_column(table, before, after, using=f"{name}::{through}::{after.type.native}")

    def _alter_column(self, table: TableSchema, before: Column, after: Column, *, using: str | None) -> list[str]:
        """With `using`, the column is given its type. The server checks that against the old default and identity."""
        first, then = [], []
        if "AS IDENTITY" in before.clause and before.clause != after.clause:
            first.append("SET GENERATED BY DEFAULT" if "AS IDENTITY" in after.clause else "DROP IDENTITY")
        if after.nullable and not before.nullable:
            first.append("DROP NOT NULL")
        sets_default = before.default != after.default or (using is not None and not after.autoincrement)
        if before.default and sets_default:
            first.append("DROP DEFAULT")
        if using is not None:
            conversion = "" if using == self.quote(after.name) else f" USING {using}"
            then.append(f"TYPE {self._collated_type(after)}{conversion}")
        if after.default and sets_default:
            constant = after.default.literal
            then.append(f"SET DEFAULT {after.default.sql if constant is None else self.literal(constant)}")
        if before.nullable and not after.nullable:
            then.append("SET NOT NULL")
        alter, column = f"ALTER TABLE {self.table(table.name)}", f"ALTER COLUMN {self.quote(after.name)}"
        return [f"{alter} {', '.join(f'{column} {one}' for one in changes)}" for changes in (first, then) if changes]

    def extend(self, step: p.AddConstraints) -> list[str]:
        name = step.table.name
        clauses = [
            self.constraint(index.name, index.definition or f"PRIMARY KEY ({self.names(index.columns)})")
            for index in step.indexes
            if index.primary or index.constraint
        ]
        clauses += [self.check_clause(check) + " NOT VALID" * (not check.validated) for check in step.checks]
        clauses += [self.foreign_key_clause(key) + " NOT VALID" * (not key.validated) for key in step.foreign_keys]
        statements = [f"ALTER TABLE {self.table(name)} ADD {', ADD '.join(clauses)}"] if clauses else []
        return statements + [self.create_index(name, i) for i in step.indexes if not (i.primary or i.constraint)]

    def analyze(self, tables: Sequence[TableName]) -> list[str]:
        return [f"ANALYZE {', '.join(map(self.table, tables))}"]

    def truncate(self, tables: Sequence[TableSchema]) -> list[str]:
        return [f"TRUNCATE {', '.join(map(self.relation, tables))}"] if tables else []

    def together(self, statements: list[str]) -> list[str]:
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
            tests.append(" *<> ".join(f"ROW({self.names(others, alias)})::record" for alias in "ts"))
        return f"({' OR '.join(tests)})"

    def unreferenced(self, key: ForeignKey, load: p.Load) -> str:
        """As a join, this is expected to leave one row, and the planner then scans the staged keys for each row."""
        test = super().unreferenced(key, load)
        return f"({test}) IS TRUE" if load.removal is p.Removal.MATCHED else test

    def _narrows(self, load: p.Load) -> bool:
        return (
            load.inserts
            and not load.starts_empty
            and not load.resets
            and bool(load.updates and self.updated_columns(load))
        )

    def pending(self, load: p.Load) -> str:
        return self.quote(f"{load.temporary_table.name}_changed") if self._narrows(load) else self.staged(load)

    def narrow(self, load: p.Load) -> list[str]:
        """Most rows are unchanged, and one join with the whole table can set them aside for both statements."""
        if not self._narrows(load):
            return []
        joined = f"{self.staged(load)} AS s LEFT JOIN {self.relation(load.target)} AS t ON {self.match(load)}"
        changed = f"t.{self.quote(load.key[0])} IS NULL OR {self.is_outdated(load)}"
        return [
            f"CREATE TEMP TABLE {self.pending(load)} ON COMMIT DROP AS SELECT s.* FROM {joined} WHERE {changed}",
            f"ANALYZE {self.pending(load)} ({self.names(load.key)})",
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

    def can_update(self, column: Column) -> bool:
        return not column.clause.startswith("GENERATED ALWAYS")


def _forbids_null(need: Dependency) -> bool:
    is_strict = need.kind == "domain" and " NOT NULL" in (need.definition or "")
    return is_strict or any(map(_forbids_null, need.needs))


def _equals_exactly(column: Column) -> bool:
    of = column.type
    if of.kind is Kind.DECIMAL:
        return of.scale is not None
    if of.labels is not None:  # a domain over an enum has no =
        return False
    return not column.folding and of.kind not in (Kind.FLOAT, Kind.JSON, Kind.INTERVAL, Kind.OTHER)
