"""Statements in standard SQL. A vendor overrides what it spells differently."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar
from uuid import uuid4

import pyarrow as pa

from ...core import plan as p
from ...core.dialect import Capabilities
from ...core.names import staging_name
from ...core.schema import Column, ForeignKey, Index, TableName, TableSchema
from ...core.state import TargetState
from ...core.types import DataType, Kind
from ..sql.dialect import SqlDialect
from . import types
from .design import GenericDesigner
from .facts import VendorConfig

if TYPE_CHECKING:
    from .session import GenericSession


class GenericDialect(VendorConfig, SqlDialect):
    # TRUNCATE commits, restarts counters or refuses a table that others refer to, so DELETE does all emptying.
    capabilities = Capabilities(transactional_ddl=False, truncates=False, checks_references_late=True, swaps=False)
    merges = True
    counter_clause: str | None = None
    identity_insert: tuple[str, str] | None = None  # before and after giving a counter its values
    reference_checks: tuple[str, str] | None = None  # off and on, where each row is checked as it is written
    add_column = "ADD {}"
    assigns_default = True  # an UPDATE may say DEFAULT
    change_type = "SET DATA TYPE"
    gather: str | None = None  # statistics
    temporary: str | None = None  # `{}` is the name and the columns. Without it, ordinary tables serve.
    temporary_prefix = ""

    # With `rows_in_statement`, values are written into multi-row INSERTs. Else the driver's executemany binds them.
    rows_in_statement: int | None = None
    text_prefix = ""
    bytes_marks = ("X'", "'")
    escapes: ClassVar[Mapping[str, str]] = {"'": "''"}
    binds_text = False  # the server parses decimals, dates and times, as `settings` told it to
    binds_timestamps_as_text = False  # its driver can't take some years as objects

    schemas: Collection[str] = ()
    references: Sequence[ForeignKey] = ()

    @cached_property
    def _token(self) -> str:
        """Keeps a writer that has lost its turn from touching its successor's staging tables."""
        return uuid4().hex[:8]

    @cached_property
    def _stages(self) -> dict[TableName, dict[str, int]]:
        """The number of the staging table that serves each stage of a table's write."""
        return defaultdict(dict)

    def designer(self, state: TargetState) -> GenericDesigner:
        return GenericDesigner(self, state)

    def literal(self, text: str) -> str:
        for plain, escaped in self.escapes.items():
            text = text.replace(plain, escaped)
        return f"{self.text_prefix}'{text}'"

    def spelled(self, value: object) -> str:
        """A value of `python_values`, as a constant."""
        if isinstance(value, bytes):
            return value.hex().join(self.bytes_marks)
        if isinstance(value, bool):
            return f"'{value:d}'"
        return "NULL" if value is None else f"({value})" if isinstance(value, int) else self.literal(str(value))

    def input_sizes(self, columns: Sequence[Column], rows: Sequence[Sequence[Any]]) -> Sequence[object]:
        """What the driver must be told before it binds one run of `bound_alike`."""
        return ()

    def bound_alike(
        self, columns: Sequence[Column], rows: Sequence[Sequence[Any]]
    ) -> Iterable[Sequence[Sequence[Any]]]:
        """The rows in their order, in runs that one call of the driver can take."""
        return [rows]

    def bulk_call(self, session: "GenericSession", step: p.Copy, batch: pa.RecordBatch) -> Callable[[], int] | None:
        """A driver's own way to take this batch, where it has one that keeps to the transaction."""
        return None

    def terminated(self, sql: str) -> str:
        return sql

    def first(self, select: str, count: int) -> str:
        return f"{select} FETCH FIRST {count} ROWS ONLY"

    def clock(self, of: DataType) -> str:
        return "CURRENT_DATE" if of.kind is Kind.DATE else self.now

    # Tables

    def bare(self, table: TableSchema) -> TableSchema:
        if self.capabilities.transactional_ddl:
            return super().bare(table)
        # DDL would commit the rows, so the keys and checks that they must obey come first.
        return replace(table, indexes=tuple(index for index in table.indexes if index.unique), foreign_keys=())

    def collated_type(self, column: Column) -> str:
        return column.type.native + f" COLLATE {column.collation}" * bool(column.collation)

    def computed(self, column: Column) -> str:
        assert column.generated
        return f"{self.collated_type(column)} GENERATED ALWAYS AS ({column.generated.sql}) {column.clause}".rstrip()

    def column_definition(self, column: Column) -> str:
        if column.generated:
            return f"{self.quote(column.name)} {self.computed(column)}"
        words = [self.quote(column.name), self.collated_type(column)]
        words += [self.counter_clause or ""] if column.autoincrement else []
        words += [f"DEFAULT {column.default.sql}"] if column.default else []
        return " ".join([*words, "NOT NULL" * (not column.nullable)]).rstrip()

    def key_clause(self, index: Index) -> str:
        return self.constraint(
            index.name, f"{'PRIMARY KEY' if index.primary else 'UNIQUE'} ({self.names(index.columns)})"
        )

    def index_filter(self, index: Index, columns: Sequence[Column]) -> str | None:
        """What a new index needs to treat NULL as other databases do."""
        return None

    def create_bare(self, table: TableSchema, name: TableName) -> str:
        bare = self.bare(table)
        items = [*map(self.column_definition, bare.columns), *map(self.key_clause, bare.indexes)]
        return self.create_table(name, [*items, *map(self.check_clause, bare.checks)])

    def create_schemas(self, tables: Collection[TableName]) -> dict[str, str]:
        missing = {name.schema for name in tables} - {"", *self.schemas} if self.creates_schemas else set()
        return {schema: f"CREATE SCHEMA {self.quote(schema)}" for schema in sorted(missing)}

    def create(self, tables: Sequence[TableSchema]) -> list[str]:
        schemas = self.create_schemas([table.name for table in tables])
        return [*schemas.values(), *(self.create_bare(table, table.name) for table in tables)]

    def drop(self, step: p.Drop) -> list[str]:
        return self.drop_tables(step.tables, self.references)

    def drop_tables(self, tables: Collection[TableName], references: Sequence[ForeignKey]) -> list[str]:
        keys = (key for key in references if key.parent in tables and key.table != key.parent)
        unlinking = [f"ALTER TABLE {self.table(k.table)} {self.drop_reference} {self.quote(k.name)}" for k in keys]
        return unlinking + [f"DROP TABLE {self.table(name)}" for name in tables]

    def change(self, table: TableSchema, before: Column | None, after: Column) -> list[str]:
        if before:
            return self.alter_column(table, before, after)
        return [f"ALTER TABLE {self.table(table.name)} {self.add_column.format(self.column_definition(after))}"]

    def can_alter(self, before: Column, after: Column) -> bool:
        return before.type.kind is after.type.kind and not before.autoincrement

    def alter_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        changes = [f"{self.change_type} {self.collated_type(after)}"] * (before.type != after.type)
        changes += ["DROP NOT NULL"] * (after.nullable and not before.nullable)
        return [f"ALTER TABLE {self.table(table.name)} ALTER COLUMN {self.quote(after.name)} {one}" for one in changes]

    def extend(self, step: p.AddConstraints) -> list[str]:
        name = step.table.name
        clauses = [self.key_clause(index) for index in step.indexes if index.is_key]
        clauses += [*map(self.check_clause, step.checks), *map(self.foreign_key_clause, step.foreign_keys)]
        indexes = [self.create_index(name, index) for index in step.indexes if not index.is_key]
        return [f"ALTER TABLE {self.table(name)} ADD {clause}" for clause in clauses] + indexes

    def analyze(self, tables: Sequence[TableName]) -> list[str]:
        return [self.about(self.gather, name) for name in tables] if self.gather else []

    def stamp_column(self, name: str) -> Column:
        return Column(name, self.map_type(types.INSTANT))

    def ledger_ddl(self, name: TableName) -> str:
        key, text = self.bounded(Kind.TEXT, 32), self.map_type(types.TEXT).native
        columns = [f"subject {key} NOT NULL", f"entry {key} NOT NULL", f"content {text} NOT NULL"]
        return " ".join(self.create_table(name, [*columns, "PRIMARY KEY (subject, entry)"]).split("\n"))

    # Rows

    def staging_name(self, load: p.Load) -> TableName:
        if self.temporary:
            return TableName("", self.temporary_prefix + load.temporary_table.name)
        stages = self._stages[load.name]
        return self.numbered_staging(load.name, stages.setdefault(load.stage, len(stages)))

    def numbered_staging(self, table: TableName, number: int) -> TableName:
        """The number comes first, since the name may be cut."""
        return TableName(table.schema, self.fit(staging_name(table, f"{number:02x}{self._token}").name))

    def staging(self, load: p.Load) -> str:
        return self.table(self.staging_name(load))

    def create_temporary(self, load: p.Load) -> list[str]:
        # An ordinary table can't be dropped in the middle of a write, so it has room for whichever columns come later.
        columns = load.columns if self.temporary else load.target.columns
        return self.create_staging_table(self.staging_name(load), columns, load.key)

    def create_staging_table(self, name: TableName, columns: Sequence[Column], key: Sequence[str]) -> list[str]:
        items = ", ".join(f"{self.quote(column.name)} {self.collated_type(column)}" for column in columns)
        return [(self.temporary or "CREATE TABLE {}").format(f"{self.table(name)} ({items})")]

    def destination(self, step: p.Copy) -> str:
        into = self.staging(step.load) if step.temporary else self.table(step.into)
        return f"{into} ({self.names(column.name for column in step.load.columns)})"

    def insert_into(self, step: p.Copy) -> str:
        return f"INSERT INTO {self.destination(step)}{self.overriding} VALUES "

    def bulk_load(self, step: p.Copy) -> str:
        return f"{self.insert_into(step)}({', '.join('?' * len(step.load.columns))})"

    def unequal(self, ours: str, theirs: str, column: Column) -> str:
        """Of two values that are not NULL."""
        return f"{ours} <> {theirs}"

    def differs(self, columns: Sequence[Column]) -> str:
        tests = []
        for column in columns:
            ours, theirs = (self.names([column.name], alias) for alias in "ts")
            tests.append(self.unequal(ours, theirs, column))
            tests += [f"{a} IS NULL AND {b} IS NOT NULL" for a, b in ((ours, theirs), (theirs, ours))]
        return f"({' OR '.join(tests)})"

    def default_of(self, column: Column) -> str:
        if self.assigns_default or column.autoincrement:
            return super().default_of(column)
        return column.default.sql if column.default else "NULL"

    def can_update(self, column: Column) -> bool:
        return column.clause != "ALWAYS"

    def among(self, names: Sequence[str], rows: str, where: str = "", columns: Sequence[str] = ()) -> str:
        pairs = zip(names, columns or names, strict=True)
        tests = [f"t.{self.quote(ours)} = s.{self.quote(theirs)}" for ours, theirs in pairs]
        return f"EXISTS (SELECT 1 FROM {rows} s WHERE {' AND '.join([*tests, *filter(None, [where])])})"

    def delete(self, table: str) -> str:
        return f"DELETE FROM {table} t"

    def update_own(self, table: str, assignments: str, where: str, *, joins: bool = False) -> str:
        return f"UPDATE {table} t SET {assignments} WHERE {where}"
