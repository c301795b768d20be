"""A lake as a source. Each table is read at one version, however long that takes and whatever is committed since."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Final

import pyarrow as pa

from ...core.errors import ConfigError, PolicyError
from ...core.hidden_values import reading_rows
from ...core.listing import Listing, Relation
from ...core.plan import Read
from ...core.schema import Column, TableName, TableSchema
from ...core.sqltext import enclosed
from ...core.table_request import TableRequest
from ...core.types import DataType
from ..base import Target
from ..changes import ChangeLog, SlotConfig
from ..sql.duckdb import transport
from ..sql.duckdb.types import parse_type
from ..sql.source import SqlSource
from .catalog import Catalog, DataFile
from .ddl import LakeDialect
from .pruning import Pruner
from .scan import FILE_NUMBER, ROW_ID, Scanner
from .scratch import Scratch
from .table_files import TableFiles
from .types import LakeTypes

_QUERY_MEMORY_BYTES: Final = 2**29  # beyond this, a user's query spills to disk


class _SourceSql(LakeDialect):
    def __init__(self, types: LakeTypes) -> None:
        super().__init__(types)
        self.query_types: set[str] = set()  # DuckDB's own, which the columns of queries have

    def table(self, name: TableName) -> str:
        return f"memory.{super().table(name)}"  # a namespace may be named like one of DuckDB's databases

    def column_type(self, of: DataType) -> str:
        return of.native if of.native in self.query_types else super().column_type(of)


class LakeSource(SqlSource):
    """A `where` or a `query` is DuckDB's SQL. It sees a view for each table that it names, and nothing else."""

    session: Scratch
    syntax: _SourceSql

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.syntax = _SourceSql(catalog.types)
        self.session = Scratch(catalog.identity())
        self._scanner = Scanner(self.session, self.syntax)
        self._pruner = Pruner(catalog.types)
        self._tables: dict[TableName, TableFiles] = {}  # the snapshot
        self._named_in_sql: set[TableName] = set()  # their views must have all files, whichever rows are read

    def list_tables(self) -> Listing:
        naming = self._catalog.naming()
        confined_to = None if naming.keeps_schemas else naming.default_schema or None
        return Listing(tuple(map(Relation, self._catalog.tables())), naming.default_schema, confined_to)

    def is_in(self, target: Target) -> bool:
        return target.identity() == self._catalog.identity()

    def open_snapshot(self, selected: Sequence[TableRequest]) -> None:
        self._tables = {}
        for item in selected:
            if not item.query:
                self._table(item.source.name)
        self._named_in_sql = self._tables_in_sql(selected)
        for name in self._named_in_sql:
            self._show(name, self._table(name).files)

    def _tables_in_sql(self, selected: Sequence[TableRequest]) -> set[TableName]:
        """The lake's tables that a query or a filter names. Any other name is left for DuckDB to refuse."""
        queries = [item.query for item in selected if item.query]
        queries += [f"SELECT 1 WHERE {enclosed(item.where, self.syntax.engine)}" for item in selected if item.where]
        if not queries:
            return set()
        from ..sql.expressions import table_names  # sqlglot is slow to import

        named = {name.casefold() for sql in queries for _, name in table_names(sql, self.syntax.engine)}
        found = {name for name in self._catalog.tables() if name.name.casefold() in named} if named else set()
        for name, uses in Counter(str(name).casefold() for name in found).items():
            if uses > 1:
                raise ConfigError(f"{uses} tables are named {name!r} but for case, so SQL can't name one. Rename it.")
        return found

    def _table(self, name: TableName) -> TableFiles:
        if name not in self._tables:
            version = self._catalog.load(name)
            if version is None:
                raise ConfigError(f"{self._catalog.identity()} has no table {name}. Correct the name.")
            if version.unreadable:
                raise PolicyError(f"{name}: {version.unreadable}")
            self._tables[name] = TableFiles.of(version)
        return self._tables[name]

    def _show(self, name: TableName, files: Sequence[DataFile]) -> None:
        """Gives DuckDB a view under the table's name."""
        rows = self._scanner.select(self._table(name).only(files))
        if name.schema:
            self.session.run(f"CREATE SCHEMA IF NOT EXISTS memory.{self.syntax.quote(name.schema)}")
            if name.schema == self._catalog.naming().default_schema:
                self.session.run(f"USE memory.{self.syntax.quote(name.schema)}")
        view = self.syntax.table(name)
        self.session.run(f"CREATE OR REPLACE VIEW {view} AS SELECT * EXCLUDE ({ROW_ID}, {FILE_NUMBER}) FROM ({rows})")

    def _show_rows(self, read: Read) -> None:
        name = read.table.name
        if not read.query and name not in self._named_in_sql:
            self._show(name, self._pruner.may_hold(self._table(name).files, read))

    def describe(self, selected: Sequence[TableRequest]) -> list[TableSchema]:
        for item in selected:
            if item.where and not item.query and item.source.name not in self._named_in_sql:
                self._show(item.source.name, ())  # enough to try the filter
        return super().describe(selected)

    def describe_tables(self, names: Sequence[TableName]) -> Mapping[TableName, TableSchema]:
        described = {}
        for name in names:
            table = self._table(name)
            rows = sum(file.rows for file in table.files)
            described[name] = replace(table.schema, keys_are_enforced=False, partition_by=(), estimated_rows=rows)
        return described

    def describe_query(self, query: str) -> Sequence[Column]:
        # In a subquery, DuckDB would rename the second of two columns with one name, and nobody would notice.
        described = self.session.rows(f"DESCRIBE {query}")
        self.syntax.query_types |= {native for _, native, *_ in described}
        return [Column(name, parse_type(native)) for name, native, *_ in described]

    def tables_read(self, selected: Sequence[TableRequest]) -> set[TableName]:
        return {item.source.name for item in selected if not item.query} | self._tables_in_sql(selected)

    def origin(self, item: TableRequest) -> Mapping[str, str]:
        versions = {str(name): self._table(name).base for name in self.tables_read([item])}
        return {"": self._catalog.identity()} | {name: base.identity for name, base in versions.items() if base}

    def hidden_transactions(self) -> str:
        return "A lake does not show the writes that are under way, which may commit in any order."

    def change_log(self, slot_config: SlotConfig) -> ChangeLog:
        raise ConfigError(f"{self._catalog.identity()} is a lake. CDC reads from PostgreSQL, MySQL or MariaDB.")

    def count(self, read: Read, limit: int | None = None) -> int:
        known = None if read.query else self._pruner.count(self._table(read.table.name), read, limit)
        if known is not None:
            return known
        self._show_rows(read)
        return super().count(read, limit)

    def highest(self, read: Read) -> str | None:
        self._show_rows(read)
        with self.session.errors_about(read.table.name), reading_rows(read.table.name):
            value = self.session.value(self.syntax.highest_query(read))
        return None if value is None else str(value).removesuffix("+00")

    def values_left_out(self, read: Read, limit: int) -> list[tuple[str | None, ...]]:
        self._show_rows(read)
        return super().values_left_out(read, limit)

    def read(self, read: Read) -> Iterator[pa.RecordBatch]:
        self._show_rows(read)
        if read.query:
            self.session.allow_memory(_QUERY_MEMORY_BYTES)
        else:  # a scan takes only what its rows need, and could not start again with more
            self.session.allow_memory()
        yield from transport.read(self.session, self.syntax, read)
