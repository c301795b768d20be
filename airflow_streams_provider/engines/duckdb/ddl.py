"""The statements for a DuckDB file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Final

from ...core import plan as p
from ...core.cdc.constraints import constraints_of
from ...core.dialect import Capabilities
from ...core.schema import Column, TableName, TableSchema
from ...core.state import ServerFacts, TargetState
from ...core.types import DataType, Kind
from ..sql.duckdb.dialect import DuckdbSql
from ..sql.keyed import Change
from . import marks
from .catalog import fold
from .design import DuckdbDesigner
from .session import FileSyntax

# The changes of kind in which DuckDB's cast gives what a new load would write.
_CASTS: Final = {
    (Kind.BOOLEAN, Kind.INTEGER),
    (Kind.INTEGER, Kind.DECIMAL),
    (Kind.INTEGER, Kind.FLOAT),
    (Kind.DATE, Kind.TIMESTAMP),
    (Kind.UUID, Kind.TEXT),
    (Kind.JSON, Kind.TEXT),
}


@dataclass(frozen=True)
class DuckdbFacts(ServerFacts):
    referenced: frozenset[TableName] = frozenset()  # by a foreign key


class DuckdbDialect(FileSyntax, DuckdbSql):
    capabilities = Capabilities(transactional_ddl=True, enforces_keys=False, locks_tables=False)
    clears_in_place = True

    def designer(self, state: TargetState) -> DuckdbDesigner:
        return DuckdbDesigner(self, state, {})

    def bare(self, table: TableSchema) -> TableSchema:
        return table

    def column_definition(self, column: Column) -> str:
        definition = super().column_definition(column)
        if column.default:
            definition += f" DEFAULT {column.default.sql}"
        return definition if column.nullable else f"{definition} NOT NULL"

    def create(self, tables: Sequence[TableSchema]) -> list[str]:
        schemas = {table.name.schema for table in tables if fold(table.name.schema) not in self.server.schemas}
        statements = list(map(self.create_schema, sorted(schemas)))
        for table in tables:
            statements.append(self.create_table(table.name, list(map(self.column_definition, table.columns))))
            statements += self._comment(table, {})
        return statements

    def create_schema(self, schema: str) -> str:
        return f"CREATE SCHEMA IF NOT EXISTS {self.table(TableName(schema, ''))}"

    def _comment(self, table: TableSchema, present: dict[str, str]) -> list[str]:
        """The statements that give the table's columns their marks, where they have the `present` ones."""
        wanted = marks.comments(table)
        return [
            f"COMMENT ON COLUMN {self.table(table.name)}.{self.quote(name)} IS "
            + (self.literal(wanted[name]) if name in wanted else "NULL")
            for name in table.by_name
            if wanted.get(name) != present.get(name)
        ]

    def drop(self, step: p.Drop) -> list[str]:
        return [f"DROP TABLE {self.table(name)}" for name in step.tables]

    def statements(self, step: p.Step) -> list[str]:
        statements = super().statements(step)
        if isinstance(step, p.Alter):
            statements += self._comment(step.altered_table, marks.comments(step.table))
        return statements

    def reshape(self, step: p.Reshape) -> list[str]:
        """DuckDB can't drop a constraint. One that stays follows its columns through a rename by itself."""
        before, after = (
            {constraint.name for constraint in constraints_of(table)} for table in (step.before, step.after)
        )
        staying = (before & after) | {""}

        def without_staying(table: TableSchema) -> TableSchema:
            return replace(
                table,
                indexes=tuple(index for index in table.indexes if index.name not in staying),
                checks=tuple(check for check in table.checks if check.name not in staying),
                foreign_keys=tuple(key for key in table.foreign_keys if key.name not in staying),
            )

        changes = replace(step, before=without_staying(step.before), after=without_staying(step.after))
        present = {step.renamed.get(name, name): mark for name, mark in marks.comments(step.before).items()}
        return super().reshape(changes) + self._comment(step.after, present)

    def updates_in_place(self, table: TableSchema) -> bool:
        """Whether something would notice if a changed row were deleted and inserted again."""
        is_referenced = isinstance(self.server, DuckdbFacts) and table.name in self.server.referenced
        return is_referenced or bool(table.triggers) or table.column("rowid") is not None

    def changes(self, step: p.Merge | p.Remove) -> Iterator[Change]:
        for change in super().changes(step):
            is_update = isinstance(step, p.Merge) and change.counts_as == "updated"
            if is_update and not self.updates_in_place(change.load.target):
                change = change._replace(sql=self._replace_rows(change.load))
            yield change

    def _replace_rows(self, load: p.Load) -> str:
        """An update as a DELETE and an INSERT. DuckDB's UPDATE would not turn 0.0 into -0.0."""
        table, assignments = self.written_table(load), self.assignments(load)
        names = [self.quote(column.name) for column in load.target.columns if not column.generated]
        values = ", ".join(f"{assignments.get(name, f't.{name}')} AS {name}" for name in names)
        changed = f"FROM {self.staged_joined_to_target(load)} WHERE {self.needs_update(load)}"
        return (
            f"CREATE OR REPLACE TEMP TABLE _streams_changed AS SELECT t.rowid AS _streams_row, {values} {changed};\n"
            f"DELETE FROM {table} WHERE rowid IN (SELECT _streams_row FROM _streams_changed);\n"
            f"INSERT INTO {table} ({', '.join(names)}) SELECT {', '.join(names)} FROM _streams_changed"
        )

    def default_of(self, column: Column) -> str:
        return column.default.sql if column.default else "NULL"

    def equal_yet_different_query(self, load: p.Load, column: Column) -> str:
        """Selects the key of a row whose new value in this column only equals the old one, if there is one."""
        name = self.quote(column.name)
        where = f"t.{name} = s.{name} AND {self.differs([column])} AND {self.needs_update(load)}"
        return self.limited(
            f"SELECT {self.names(load.key, 's')} FROM {self.staged_joined_to_target(load)} WHERE {where}", 1
        )

    def add_constraints(self, step: p.AddConstraints) -> list[str]:
        """A design has nothing but its recorded key."""
        return self._comment(step.table, {}) if step.indexes else []

    def can_alter(self, before: Column, after: Column) -> bool:
        return _casts_exactly(before.type, after.type)

    def add_or_alter_column(self, table: TableSchema, before: Column | None, after: Column) -> list[str]:
        """DuckDB before 2.0 adds a column only without constraints."""
        if before:
            return self.alter_column(table, before, after)
        added = replace(after, nullable=True)
        return super().add_or_alter_column(table, None, added) + self.alter_column(table, added, after)

    def alter_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        return self._alter_column(table, before, after, using=None)

    def clear_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        return self._alter_column(table, before, after, using="NULL")

    def _alter_column(self, table: TableSchema, before: Column, after: Column, using: str | None) -> list[str]:
        changes = []
        is_retyped = bool(using) or self.collated_type(before) != self.collated_type(after)
        is_redefaulted = is_retyped or before.default != after.default
        if not before.nullable and (after.nullable or using):
            changes.append("DROP NOT NULL")
        if before.default and is_redefaulted:
            changes.append("DROP DEFAULT")
        if is_retyped:
            changes.append(f"TYPE {self.collated_type(after)}" + (f" USING {using}" if using else ""))
        if after.default and is_redefaulted:
            changes.append(f"SET DEFAULT {after.default.sql}")
        if not after.nullable and (before.nullable or using):
            changes.append("SET NOT NULL")
        alter = f"ALTER TABLE {self.table(table.name)} ALTER COLUMN {self.quote(after.name)}"
        return [f"{alter} {change}" for change in changes]


def _casts_exactly(before: DataType, after: DataType) -> bool:
    if before.element and after.element:
        return _casts_exactly(before.element, after.element)
    if before.kind is Kind.OTHER:
        return before == after
    return before.kind is after.kind or (before.kind, after.kind) in _CASTS
