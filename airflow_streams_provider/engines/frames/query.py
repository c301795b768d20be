"""A query over tables of several sources. Our readers copy each to a temporary file, and DuckDB joins those."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Final, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import DataError
from ...core.listing import Listing
from ...core.plan import Read
from ...core.schema import Column, TableName
from ...core.sqltext import enclosed
from ...core.table_request import TableRequest
from ...core.types import DataType
from ..base import Source
from ..schemaless import Rejects, SchemalessSource
from .duck import connect, explained, literal, quoted, scale_needed, with_numbers
from .scratch import scratch_folder
from .source import BatchSource, distinct, named_types, slices, table_name, typed_batches
from .typed import exact_batch, is_wide

MEMORY: Final = "512MB"  # beyond which DuckDB spills to disk
# Arrow would get these types without their offset, or as DuckDB's inner bytes. A name in quotes is no type.
_LOST_IN_ARROW: Final = re.compile(r"""("[^"]*"|'[^']*')|\b(?:TIME WITH TIME ZONE|BIT|BIGNUM|VARINT)\b""")


class Input(NamedTuple):
    place: object  # equal for inputs that one connection can read
    open: Callable[[], Source]
    select: Callable[[Listing], Sequence[TableRequest]]


def _kept_in_arrow(duckdb_type: str) -> str:
    return _LOST_IN_ARROW.sub(lambda found: found[1] or "VARCHAR", duckdb_type)


class QuerySource(BatchSource):
    def __init__(self, sql: str, inputs: Mapping[str, Input], name: str) -> None:
        super().__init__()
        self._sql, self._inputs, self._name = f"SELECT * FROM {enclosed(sql, 'duckdb')}", inputs, name
        self._reading: Source | None = None
        self._stack = ExitStack()
        self._folder = Path(self._stack.enter_context(scratch_folder()))
        self._duck = self._stack.enter_context(connect(str(self._folder), memory_limit=MEMORY))
        self._given = sql

    def table_names(self) -> Iterable[TableName]:
        return [table_name(self._name)]

    def open_snapshot(self, selected: Sequence[TableRequest]) -> None:
        super().open_snapshot(selected)
        # Inputs of one connection are read from one snapshot.
        places: list[object] = [found.place for found in self._inputs.values()]
        for first in dict.fromkeys(map(places.index, places)):
            group = {a: found for (a, found), p in zip(self._inputs.items(), places, strict=True) if p == places[first]}
            with closing(next(iter(group.values())).open()) as self._reading:
                self._copy_group(self._reading, group)
            self._reading = None
        with explained(f"The query {self._name}"):
            described = self._duck.execute(f"DESCRIBE {enclosed(self._given, 'duckdb')}").fetchall()
            names = distinct([name for name, *_ in described], f"The query {self._name}")
            kept = {name: _kept_in_arrow(of) for name, of, *_ in described if _kept_in_arrow(of) != of}
            casts = [f"{quoted(name)}::{of} AS {quoted(name)}" for name, of in kept.items()]
            if casts:
                self._sql = f"SELECT * REPLACE ({', '.join(casts)}) FROM ({self._sql})"
            types = self._duck.sql(f"{self._sql} LIMIT 0").to_arrow_table().schema.types
        self._types = named_types(pa.schema(zip(names, types, strict=True)), f"The query {self._name}")

    def _copy_group(self, source: Source, inputs: Mapping[str, Input]) -> None:
        listing = source.list_tables()
        items = {alias: found.select(listing) for alias, found in inputs.items()}
        source.open_snapshot([item for found in items.values() for item in found])
        for alias, found in items.items():
            if len(found) > 1:
                raise DataError(f"The input {alias!r} matches {len(found)} tables. Name one.")
            (table,) = source.describe(found)
            options = found[0].spelled_as(table)
            columns = tuple(table.by_name[name] for name in options.columns or table.by_name)
            self._copy(alias, source, Read(table, columns, options.query, options.where))
        self.warnings += source.warnings if isinstance(source, SchemalessSource) else []

    def _copy(self, alias: str, source: Source, read: Read) -> None:
        path = self._folder / f"{list(self._inputs).index(alias)}.parquet"
        scales = {column.name: 0 for column in read.columns if is_wide(column.type)}
        schema = exact_batch(None, read.columns, read.table.name).schema
        with pq.ParquetWriter(path, schema, use_dictionary=False, write_statistics=False) as writer:
            for batch in source.read(read):
                self.check_cancelled()
                rows = exact_batch(batch, read.columns, read.table.name, any_year=True)
                scales = {name: max(scale, scale_needed(rows[name])) for name, scale in scales.items()}
                writer.write_batch(rows)
        with explained(f"The input {alias!r}"):
            rows = with_numbers(f"read_parquet({literal(str(path))}, hive_partitioning = false)", scales)
            self._duck.execute(f"CREATE VIEW {quoted(alias)} AS {rows}")

    def column_names(self, item: TableRequest) -> Sequence[str]:
        return list(self._types)

    def own_types(self, item: TableRequest, names: Sequence[str]) -> Mapping[str, DataType]:
        return {name: self._types[name] for name in names}

    def scan(self, table: TableName, columns: Sequence[Column], rejects: Rejects) -> Iterator[pa.RecordBatch]:
        return typed_batches(self._result(), self._name, columns, rejects)

    def _result(self) -> Iterator[pa.RecordBatch]:
        with explained(f"The query {self._name}"):
            for batch in self._duck.sql(self._sql).to_arrow_reader(16_384):
                yield from slices(pa.table(batch))

    def cancel(self) -> None:
        super().cancel()
        if reading := self._reading:
            reading.cancel()
        elif self._folder.exists():
            self._duck.interrupt()

    def close(self) -> None:
        self._stack.close()
