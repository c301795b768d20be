"""What all SQL sources do alike."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from ...core.errors import ConfigError
from ...core.plan import Read
from ...core.schema import Column, TableName, TableSchema
from ...core.sqltext import enclosed, language
from ...core.table_request import TableRequest
from ...core.types import Kind
from ..base import Chunk
from ..changes import ChangeLog, SlotConfig
from ..values.forms import as_text
from .session import Session
from .syntax import Syntax


class SqlEndpoint:
    session: Session
    syntax: Syntax

    def count(self, read: Read, limit: int | None = None) -> int:
        with self.session.about(read.table.name):
            return int(self.session.value(self.syntax.count(read, limit)))

    def raw_format(self, columns: Sequence[Column]) -> Hashable | None:
        return None

    def cancel(self) -> None:
        self.session.cancel()

    def close(self) -> None:
        self.session.close()


class SqlSource(SqlEndpoint, ABC):
    @abstractmethod
    def describe_tables(self, names: Sequence[TableName]) -> Mapping[TableName, TableSchema]: ...

    @abstractmethod
    def describe_query(self, query: str) -> Sequence[Column]:
        """The columns of a query in parentheses."""

    def describe(self, selected: Sequence[TableRequest]) -> list[TableSchema]:
        engine = self.syntax.engine
        tables = self.describe_tables([item.source.name for item in selected if not item.query])
        described = []
        for item in selected:
            name, query = item.source.name, item.query
            with self.session.about(f"{name} in the source"):
                if query:
                    table = TableSchema(name, engine, tuple(self.describe_query(enclosed(query, engine))), loose=True)
                else:
                    table = tables[name]
                if item.where:  # a mistake in it is a refusal, and not a failed write
                    self.session.rows(self.syntax.count(Read(table, (), query, item.where), 0))
            described.append(table)
        return described

    def change_log(self, slot_config: SlotConfig) -> ChangeLog:
        raise ConfigError(f"{self.session.subject} has no log to read. CDC needs PostgreSQL, MySQL or MariaDB.")

    def view_definitions(self) -> Mapping[TableName, str]:
        return {}

    def tables_read(self, selected: Sequence[TableRequest]) -> set[TableName]:
        found = {item.source.name for item in selected if not item.query}
        pending = [(item.source.name.schema, item.query) for item in selected if item.query]
        pending += [(i.source.name.schema, f"SELECT 1 WHERE {i.where}") for i in selected if i.where]
        views = dict(self.view_definitions()) if pending or any(i.source.kind == "view" for i in selected) else {}
        while pending := pending + [(name.schema, views.pop(name)) for name in found & views.keys()]:
            from .expressions import table_names  # sqlglot is slow to import

            home, sql = pending.pop()
            found |= {TableName(schema or home, name) for schema, name in table_names(sql, self.syntax.engine)}
        return found

    def origin(self, item: TableRequest) -> Mapping[str, str]:
        endpoint, names = self.session.endpoint, SqlSource.tables_read(self, [item])
        is_plain = names == {item.source.name} and item.source.kind != "view"
        views = {} if is_plain else {str(name): sql for name, sql in self.view_definitions().items() if name in names}
        return {"": f"{endpoint.address} {endpoint.database.schema}", **views, **self.table_versions(names)}

    def table_versions(self, names: Collection[TableName]) -> Mapping[str, str]:
        """Whatever the catalog has that changes when one of these is truncated, altered or made anew."""
        return {}

    @abstractmethod
    def read(self, read: Read) -> Iterator[pa.RecordBatch]: ...

    def values_left_out(self, read: Read, limit: int) -> list[tuple[str | None, ...]]:
        left_out = replace(read, where=f"CASE WHEN {read.where} THEN 1 ELSE 0 END = 0")
        names = self.syntax.names(column.name for column in read.columns)
        query = self.syntax.first(self.syntax.select(left_out, f"DISTINCT {names}"), limit)
        batches = list(self.read(Read(read.table, read.columns, query)))
        return [row for batch in batches for row in zip(*(as_text(c).to_pylist() for c in batch.columns), strict=True)]

    def can_judge(self, columns: Sequence[Column]) -> bool:
        """MySQL makes text of a column that is joined with a quoted constant."""
        kinds = {column.type.kind for column in columns}
        engine = language(self.syntax.engine)
        if engine == "postgres":
            return Kind.BYTES not in kinds
        return engine in ("mysql", "mariadb", "sqlite") and kinds <= {Kind.TEXT, Kind.INTEGER}

    def selects_any(self, read: Read, values: Sequence[tuple[str | None, ...]]) -> bool:
        def constant(text: str | None, column: Column) -> str:
            if text is None:
                return "NULL"
            is_integer = column.type.kind is Kind.INTEGER
            return self.syntax.constant(text, column.type) if is_integer else self.syntax.literal(text)

        # The first SELECT has no rows, and gives the others the types and collations of the table.
        names = self.syntax.names(column.name for column in read.columns)
        selects = [self.syntax.select(Read(read.table, query=read.query, where="1 = 0"), names)]
        selects += [f"SELECT {', '.join(map(constant, row, read.columns))}" for row in values]
        return bool(self.count(Read(read.table, query=" UNION ALL ".join(selects), where=read.where), limit=1))

    def hidden_transactions(self) -> str | None:
        return f"{self.session.subject} can't tell which transactions are open."

    def highest(self, read: Read) -> str | None:
        (column,) = read.columns
        greatest = f"max({self.syntax.ordered(self.syntax.quote(column.name), column.type)})"
        with self.session.about(read.table.name):
            value = self.session.value(self.syntax.select(read, self.as_text(greatest)))
        return None if value is None else str(value).removesuffix("+00")

    def as_text(self, sql: str) -> str:
        return sql

    def read_raw(self, read: Read) -> Iterator[Chunk]:
        raise NotImplementedError("an engine that offers a raw format reads it")
