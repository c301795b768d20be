"""Statements in standard SQL. A vendor overrides what it spells differently."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Final, Self
from uuid import uuid4

from ...core import plan as p
from ...core.dialect import Capabilities
from ...core.names import staging_name
from ...core.schema import Column, ForeignKey, Index, TableName, TableSchema
from ...core.state import ServerFacts, TargetState
from ...core.types import DataType, Kind
from ..sql.dialect import SqlDialect
from .config import VendorConfig
from .design import GenericDesigner
from .identifiers import Identifiers
from .type_system import TypeSystem
from .types import INSTANT, TEXT

LEDGER_KEY_LENGTH: Final = 32
BoundRows = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class GenericFacts(ServerFacts):
    # Those of the selected tables. If the task may delete or drop, also those that lead to them.
    foreign_keys: tuple[ForeignKey, ...] = ()


class GenericDialect(SqlDialect):
    # TRUNCATE commits, restarts sequences or refuses a table that others refer to, so DELETE does all emptying.
    capabilities = Capabilities(transactional_ddl=False, truncates=False, checks_references_late=True, swaps=False)
    uses_merge = True
    database = ""  # the connected one, quoted

    def __init__(self, config: VendorConfig, types: TypeSystem, identifiers: Identifiers) -> None:
        self.alchemy = types.alchemy
        self.types = types
        self.identifiers = identifiers
        self._use_config(config)
        # Copies of the dialect share these two, since they serve one writer. The token keeps a writer that has lost
        # its lock from touching its successor's staging tables.
        self._staging_token = uuid4().hex[:8]
        self._staging_numbers: dict[TableName, dict[str, int]] = defaultdict(dict)  # by table, and then by stage

    def _use_config(self, config: VendorConfig) -> None:
        self.config = config
        # The statements that all SQL engines share look for these on the dialect.
        self.has_booleans = config.has_booleans
        self.length_function = config.length_function
        self.from_dual = config.from_dual
        self.savepoint = config.savepoint

    def replacing(
        self,
        *,
        config: VendorConfig | None = None,
        types: TypeSystem | None = None,
        identifiers: Identifiers | None = None,
    ) -> Self:
        """A copy with these parts, which hold what has been learnt from the server."""
        dialect = copy(self)
        dialect._use_config(config or self.config)
        dialect.types = types or self.types
        dialect.identifiers = identifiers or self.identifiers
        return dialect

    @property
    def engine(self) -> str:
        return f"generic {self.alchemy.name}"

    @property
    def foreign_keys(self) -> tuple[ForeignKey, ...]:
        """Those that the target has, as far as it was inspected."""
        return self.server.foreign_keys if isinstance(self.server, GenericFacts) else ()

    def designer(self, state: TargetState) -> GenericDesigner:
        return GenericDesigner(self, state, self.config, self.types, self.identifiers)

    # Names and constants

    def quote(self, name: str) -> str:
        return self.identifiers.quote(name)

    def literal(self, text: str) -> str:
        for plain, escaped in self.config.escapes.items():
            text = text.replace(plain, escaped)
        return f"{self.config.text_prefix}'{text}'"

    def value_literal(self, value: object) -> str:
        """A value of `python_values`, as a constant."""
        match value:
            case None:
                return "NULL"
            case bytes():
                return value.hex().join(self.config.bytes_marks)
            case bool():
                return f"'{value:d}'"
            case int():
                return f"({value})"  # after a minus sign, a negative number would start a comment
        return self.literal(str(value))

    def fill(self, template: str, *tables: TableName, **more: str) -> str:
        """Fills in a template of the `VendorConfig` for these tables, which share a schema."""
        first = tables[0]
        stored = self.identifiers.stored
        return template.format(
            schema=self.quote(first.schema),
            table=self.table(first),
            schema_text=self.literal(stored(first.schema)),
            name_text=self.literal(stored(first.name)),
            table_text=self.literal(self.table(first)),
            names=self.literals(stored(table.name) for table in tables),
            account=self.account,
            database=self.database,
            **more,
        )

    def terminated(self, sql: str) -> str:
        """The statement as it is sent."""
        return sql

    # Reading

    def printed(self, sql: str, of: DataType) -> str:
        """An expression whose value reaches us exactly."""
        return self.config.printed.get(of.kind, "{}").format(sql)

    def selected(self, column: Column) -> str:
        return self.printed(self.quote(column.name), column.type)

    def limited(self, select: str, count: int) -> str:
        return f"{select} FETCH FIRST {count} ROWS ONLY"

    # Creating tables

    def bare(self, table: TableSchema) -> TableSchema:
        if self.capabilities.transactional_ddl:
            return super().bare(table)
        # DDL would commit the rows, so the keys and checks that they must obey come first.
        return replace(table, indexes=tuple(index for index in table.indexes if index.unique), foreign_keys=())

    def collated_type(self, column: Column) -> str:
        if column.collation:
            return f"{column.type.native} COLLATE {column.collation}"
        return column.type.native

    def generated_definition(self, column: Column) -> str:
        """What follows the name of a generated column."""
        assert column.generated
        return f"{self.collated_type(column)} GENERATED ALWAYS AS ({column.generated.sql}) {column.clause}".rstrip()

    def column_definition(self, column: Column) -> str:
        if column.generated:
            return f"{self.quote(column.name)} {self.generated_definition(column)}"
        words = [self.quote(column.name), self.collated_type(column)]
        if column.autoincrement and self.config.autoincrement_clause:
            words.append(self.config.autoincrement_clause)
        if column.default:
            words.append(f"DEFAULT {column.default.sql}")
        if not column.nullable:
            words.append("NOT NULL")
        return " ".join(words)

    def key_clause(self, index: Index) -> str:
        kind = "PRIMARY KEY" if index.primary else "UNIQUE"
        return self.constraint(index.name, f"{kind} ({self.names(index.columns)})")

    def create_bare(self, table: TableSchema) -> str:
        bare = self.bare(table)
        columns = map(self.column_definition, bare.columns)
        keys = map(self.key_clause, bare.indexes)
        checks = map(self.check_clause, bare.checks)
        return self.create_table(table.name, [*columns, *keys, *checks])

    def missing_schemas(self, tables: Iterable[TableName]) -> list[str]:
        """The schemas that must be created for these tables."""
        if not self.config.creates_schemas:
            return []
        return sorted({name.schema for name in tables} - {"", *self.server.schemas})

    def create_schema(self, schema: str) -> str:
        return f"CREATE SCHEMA {self.quote(schema)}"

    def create(self, tables: Sequence[TableSchema]) -> list[str]:
        schemas = self.missing_schemas(table.name for table in tables)
        return [*map(self.create_schema, schemas), *map(self.create_bare, tables)]

    def add_constraints(self, step: p.AddConstraints) -> list[str]:
        name = step.table.name
        clauses = [self.key_clause(index) for index in step.indexes if index.is_key]
        clauses += [*map(self.check_clause, step.checks), *map(self.foreign_key_clause, step.foreign_keys)]
        indexes = [self.create_index(name, index) for index in step.indexes if not index.is_key]
        return [f"ALTER TABLE {self.table(name)} ADD {clause}" for clause in clauses] + indexes

    def analyze(self, tables: Sequence[TableName]) -> list[str]:
        """Standard SQL has no statement for statistics, and SQL Server and Oracle gather them by themselves."""
        return []

    def soft_delete_column(self, name: str) -> Column:
        return Column(name, self.types.map_type(INSTANT))

    def ledger_ddl(self, name: TableName) -> str:
        key = self.types.bounded(Kind.TEXT, LEDGER_KEY_LENGTH)
        text = self.types.map_type(TEXT).native
        columns = [f"subject {key} NOT NULL", f"entry {key} NOT NULL", f"content {text} NOT NULL"]
        return self.create_table(name, [*columns, "PRIMARY KEY (subject, entry)"]).replace("\n", " ")

    # Changing and dropping tables

    def drop(self, step: p.Drop) -> list[str]:
        """The foreign keys to the tables go first, so that the tables can be dropped in any order."""
        keys = [key for key in self.foreign_keys if key.parent in step.tables and key.table != key.parent]
        unlinking = [f"ALTER TABLE {self.table(key.table)} DROP CONSTRAINT {self.quote(key.name)}" for key in keys]
        return unlinking + [self.drop_table(name) for name in step.tables]

    def drop_table(self, name: TableName) -> str:
        return f"DROP TABLE {self.table(name)}"

    def add_or_alter_column(self, table: TableSchema, before: Column | None, after: Column) -> list[str]:
        if before:
            return self.alter_column(table, before, after)
        addition = self.config.add_column.format(self.column_definition(after))
        return [f"ALTER TABLE {self.table(table.name)} {addition}"]

    def can_alter(self, before: Column, after: Column) -> bool:
        return before.type.kind is after.type.kind and not before.autoincrement

    def alter_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        alter = f"ALTER TABLE {self.table(table.name)} ALTER COLUMN {self.quote(after.name)}"
        statements = []
        if before.type != after.type:
            statements.append(f"{alter} {self.config.change_type} {self.collated_type(after)}")
        if after.nullable and not before.nullable:
            statements.append(f"{alter} DROP NOT NULL")
        return statements

    # Staging tables

    def staging_name(self, load: p.Load) -> TableName:
        if self.config.temporary_prefix:
            return TableName("", self.config.temporary_prefix + load.temporary_table.name)
        numbers = self._staging_numbers[load.name]
        return self.numbered_staging(load.name, numbers.setdefault(load.stage, len(numbers)))

    def numbered_staging(self, table: TableName, number: int) -> TableName:
        """The name of an ordinary staging table. The number comes before the token, since the name may be cut."""
        name = staging_name(table, f"{number:02x}{self._staging_token}").name
        return TableName(table.schema, self.identifiers.fit(name))

    def temporary_table_sql(self, load: p.Load) -> str:
        return self.table(self.staging_name(load))

    def create_temporary(self, load: p.Load) -> list[str]:
        # An ordinary table can't be dropped in the middle of a write, so it has room for whichever columns come later.
        columns = load.columns if self.config.temporary_prefix else load.target.columns
        return self.create_staging_table(self.staging_name(load), columns, load.staged_key)

    def create_staging_table(self, name: TableName, columns: Sequence[Column], key: Sequence[str]) -> list[str]:
        items = ", ".join(f"{self.quote(column.name)} {self.collated_type(column)}" for column in columns)
        return [f"CREATE TABLE {self.table(name)} ({items})"]

    # Inserting rows

    def insert_into(self, step: p.Copy) -> str:
        """The start of an INSERT, up to its rows."""
        into = self.temporary_table_sql(step.load) if step.temporary else self.table(step.into)
        return f"INSERT INTO {into} ({self.names(column.name for column in step.load.columns)}) VALUES "

    def bulk_load(self, step: p.Copy) -> str:
        return f"{self.insert_into(step)}({', '.join('?' for _ in step.load.columns)})"

    def binding_runs(self, columns: Sequence[Column], rows: BoundRows) -> Iterable[BoundRows]:
        """The rows in their order, in runs that one call of the driver can take."""
        return [rows]

    def input_sizes(self, columns: Sequence[Column], rows: BoundRows) -> Sequence[object]:
        """What the driver must be told before it binds one of the `binding_runs`."""
        return ()

    # Keyed statements, in which `t` is the target table and `s` the rows from the source

    def unequal(self, ours: str, theirs: str, column: Column) -> str:
        """The condition that two values of the column differ, where neither is NULL."""
        return f"{ours} <> {theirs}"

    def differs(self, columns: Sequence[Column]) -> str:
        tests = []
        for column in columns:
            ours = f"t.{self.quote(column.name)}"
            theirs = f"s.{self.quote(column.name)}"
            tests.append(self.unequal(ours, theirs, column))
            tests.append(f"{ours} IS NULL AND {theirs} IS NOT NULL")
            tests.append(f"{theirs} IS NULL AND {ours} IS NOT NULL")
        return f"({' OR '.join(tests)})"

    def default_of(self, column: Column) -> str:
        if self.config.assigns_default or column.autoincrement:
            return super().default_of(column)
        return column.default.sql if column.default else "NULL"

    def can_update(self, column: Column) -> bool:
        return column.clause != "ALWAYS"

    def is_in_rows(self, names: Sequence[str], rows: str, where: str = "", columns: Sequence[str] = ()) -> str:
        pairs = zip(names, columns or names, strict=True)
        tests = [f"t.{self.quote(ours)} = s.{self.quote(theirs)}" for ours, theirs in pairs]
        if where:
            tests.append(where)
        return f"EXISTS (SELECT 1 FROM {rows} s WHERE {' AND '.join(tests)})"

    def delete(self, table: str) -> str:
        return f"DELETE FROM {table} t"

    def update_in_place(self, table: str, assignments: str, where: str, *, joins: bool = False) -> str:
        return f"UPDATE {table} t SET {assignments} WHERE {where}"
