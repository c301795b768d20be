"""A DuckDB file as a source. It is opened read-only, so several tasks can read it at once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ...core.collations import COLLATED
from ...core.errors import ConfigError
from ...core.hidden_values import reading_rows, values_are_hidden
from ...core.listing import Listing, Relation
from ...core.plan import Read
from ...core.schema import Column, TableName, TableSchema
from ...core.table_request import TableRequest
from ...core.types import Kind
from ..base import Target
from ..sql.duckdb import transport
from ..sql.duckdb.session import OutOfMemory
from ..sql.session import Endpoint
from ..sql.source import SqlSource
from .catalog import Catalog, fold
from .file import FileAccess
from .session import FileSession, FileSyntax


class DuckdbSource(SqlSource):
    session: FileSession
    syntax: FileSyntax

    def __init__(self, endpoint: Endpoint, access: FileAccess) -> None:
        if not Path(access.path).is_file():
            raise ConfigError(f"There is no DuckDB database at {access.path}. Correct the path of the source.")
        self.session = FileSession(replace(endpoint, address=access.path), access)
        self.syntax = FileSyntax(access.path)

    def list_tables(self) -> Listing:
        """It does not keep the file, which may be the target too."""
        kinds = Catalog(self.session, self.syntax).kinds
        chosen = self.session.schema
        home = next((name.schema for name in kinds if fold(name.schema) == fold(chosen)), chosen)
        relations = tuple(Relation(name, kind) for name, kind in kinds.items())
        confined = home if self.session.endpoint.database.schema else None
        return Listing(relations, home, confined, database=self.syntax.catalog)

    def is_in(self, target: Target) -> bool:
        return target.identity() == self.session.access.identity

    def open_snapshot(self, selected: Sequence[TableRequest]) -> None:
        self.session.begin()
        self.session.rows("SELECT count(*) FROM duckdb_tables()")  # the first read takes the snapshot
        may_spill = any(item.query or item.where or item.source.kind == "view" for item in selected)
        if may_spill and values_are_hidden():  # a join or a sort must not put masked values into temporary files
            self.session.rows("SET temp_directory = ''")
            self.session.lift_memory_limit()

    def hidden_transactions(self) -> None:
        """No other process can write while this one reads."""

    def can_evaluate_filter(self, columns: Sequence[Column]) -> bool:
        return all(
            c.type.kind is Kind.INTEGER or (c.type.kind is Kind.TEXT and c.type.base != COLLATED) for c in columns
        )

    def describe_tables(self, names: Sequence[TableName]) -> Mapping[TableName, TableSchema]:
        with self.session.reading():
            catalog = Catalog(self.session, self.syntax, names)
            if gone := [name for name in names if name not in catalog.kinds]:
                raise ConfigError(f"{gone[0]} has just been dropped from the source. Run again.")
            tables = {name: catalog.table(name) for name in names}
        self.session.make_room(max((len(table.columns) for table in tables.values()), default=0))
        return tables

    def describe_query(self, query: str) -> Sequence[Column]:
        return Catalog(self.session, self.syntax).query_columns(query)

    def view_definitions(self) -> Mapping[TableName, str]:
        return Catalog(self.session, self.syntax).views

    def highest(self, read: Read) -> str | None:
        with self.session.errors_about(read.table.name), reading_rows(read.table.name):
            value = self.session.value(self.syntax.highest_query(read))
        return value and str(value).removesuffix("+00")

    def read(self, read: Read) -> Iterator[pa.RecordBatch]:
        """If large values need more than our memory limit, it reads again without that, and skips what it gave."""
        given = 0
        with self.session.reading():
            try:
                for batch in transport.read(self.session, self.syntax, read):
                    given += batch.num_rows
                    yield batch
            except OutOfMemory:
                if not self.session.access.limits_memory or (given and not self._has_fixed_order(read)):
                    raise
            else:
                return
            self.session.rows("ROLLBACK; BEGIN TRANSACTION READ ONLY")  # the file is still held, so no row has changed
            self.session.lift_memory_limit()
            for batch in transport.read(self.session, self.syntax, read):
                if given < batch.num_rows:
                    yield batch.slice(given)
                given = max(given - batch.num_rows, 0)

    def _has_fixed_order(self, read: Read) -> bool:
        is_table = read.table.estimated_rows is not None  # a view has none
        keeps_order = "preserve_insertion_order" not in self.session.access.given
        return is_table and keeps_order and not (read.query or read.where)
