"""Any source, seen through the user's function from DataFrame to DataFrame."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from ...core.errors import ConfigError, DataError, StreamError
from ...core.listing import Listing
from ...core.plan import Read
from ...core.schema import Column, TableName, TableSchema
from ...core.table_request import TableRequest
from ...core.types import DataType, Kind, Trait
from ..base import Source, Target
from ..schemaless import Rejects, SchemalessSource
from .arrays import TEXT, table_of
from .as_written import PARSED_KINDS, Spellings
from .source import BatchSource, named_types, slices, typed_batches
from .typed import exact_batch, is_wide


class _Shape(NamedTuple):
    read: Read  # of the function's input
    types: Mapping[str, DataType]  # of its output


class TransformedSource(BatchSource):
    """A table's `where`, `query`, `window` and `cursor` choose the input; the rest is about the output."""

    def __init__(self, open_source: Callable[[], Source], function: Callable[[Any], Any]) -> None:
        super().__init__()
        self._open, self._function = open_source, function
        self._source = open_source()
        self._shapes: dict[TableName, _Shape] = {}

    @property
    def wrapped(self) -> Source:
        return self._source

    def list_tables(self) -> Listing:
        return self._source.list_tables()

    def table_names(self) -> Iterable[TableName]:
        return self._shapes

    def is_in(self, target: Target) -> bool:
        return self._source.is_in(target)

    def tables_read(self, selected: Sequence[TableRequest]) -> set[TableName]:
        return self._source.tables_read(selected)

    def open_snapshot(self, selected: Sequence[TableRequest]) -> None:
        self._source.open_snapshot(selected)

    def describe(self, selected: Sequence[TableRequest]) -> list[TableSchema]:
        if isinstance(self._source, SchemalessSource):
            self._source.expect({}, self.max_bad_rows)
            self.warnings = self._source.warnings
        inputs = [
            TableRequest(source=item.source, target=item.target, query=item.query, where=item.where)
            for item in selected
        ]
        for item, plain, table in zip(selected, inputs, self._source.describe(inputs), strict=True):
            read = Read(table, table.columns, item.query, item.where)
            self._shapes[table.name] = self._shape(plain, read)
        outputs = super().describe([replace(item, where=None, window=None, cursor=None) for item in selected])
        return [self._with_key(replace(t, input_columns=self._shapes[t.name].read.columns)) for t in outputs]

    def _with_key(self, table: TableSchema) -> TableSchema:
        """Only the primary key carries over, since the function may change what the other constraints are about."""
        source = self._shapes[table.name].read.table
        if not set(source.primary_key) <= table.by_name.keys():
            return table
        columns = tuple(replace(c, nullable=False) if c.name in source.primary_key else c for c in table.columns)
        key = tuple(replace(index, definition=None) for index in source.indexes if index.primary)
        return replace(table, columns=columns, indexes=key)

    def _shape(self, item: TableRequest, read: Read) -> _Shape:
        """The function is tried on a first batch. A database can't go on after a read that was broken off."""
        if isinstance(self._source, SchemalessSource):
            first = next(self._source.read(read), None)
        else:
            with closing(self._open()) as other:
                other.open_snapshot([item])
                rows = other.read(read)
                first = next(rows, None)
                del rows
        before, after = (table_of(frame, f"{read.table.name} after transform") for frame in self._apply(first, read))
        types = named_types(after.schema, "The result of transform")
        for name, of in types.items():
            found = read.table.by_name.get(name)
            kept = found and name in after.schema.names and before[name].type == after[name].type
            if found and kept and (found.type.kind is not Kind.TEXT and Trait.LOOSE not in found.type.traits):
                # Such as a UUID or JSON, which pandas sees as text.
                types[name] = replace(found.type, traits=found.type.traits & ~Trait.ZERO_DATES)
            elif of.kind is Kind.DECIMAL:  # later batches may have more digits
                types[name] = DataType(Kind.DECIMAL, "decimal")
        return _Shape(read, types)

    def _apply(self, batch: pa.RecordBatch | None, read: Read) -> tuple[Any, Any]:
        rows = exact_batch(batch, read.columns, read.table.name)
        frame = rows.to_pandas(types_mapper=pd.ArrowDtype)
        for name in (column.name for column in read.columns if is_wide(column.type)):
            frame[name] = pd.Series([text and Decimal(text) for text in rows[name].to_pylist()], dtype=object)
        try:
            result = self._function(frame.copy())
        except StreamError:
            raise
        except Exception as error:
            raise DataError(f"{read.table.name}: transform raised {type(error).__name__}: {error}") from error
        if not isinstance(result, pd.DataFrame):
            raise ConfigError(f"transform returned {type(result).__name__}. Make it return the DataFrame.")
        return frame, result

    def column_names(self, item: TableRequest) -> Sequence[str]:
        return list(self._shapes[item.source.name].types)

    def own_types(self, item: TableRequest, names: Sequence[str]) -> Mapping[str, DataType]:
        return {name: self._shapes[item.source.name].types[name] for name in names}

    def _input(self, read: Read) -> Read:
        return replace(self._shapes[read.table.name].read, range=read.range)

    def read_with_rejects(self, read: Read, rejects: Rejects) -> Iterator[pa.RecordBatch]:
        rows = self._outputs(self._input(read), self._parsed_into_text(read), rejects)
        place = f"{read.table.name} after transform"
        return typed_batches(rows, place, read.columns or read.table.columns[:1], rejects)

    def scan(self, table: TableName, columns: Sequence[Column], rejects: Rejects) -> Iterator[pa.RecordBatch]:
        return self.read_with_rejects(Read(self._shapes[table].read.table, tuple(columns)), rejects)

    def _parsed_into_text(self, read: Read) -> set[str]:
        """The columns that go into text, although the function returns them as numbers, dates or the like."""
        if not isinstance(self._source, SchemalessSource):  # a database's values have no spelling of their own
            return set()
        types = self._shapes[read.table.name].types
        return {c.name for c in read.columns if c.type.kind is Kind.TEXT and types[c.name].kind is not Kind.TEXT}

    def _outputs(self, read: Read, into_text: set[str], rejects: Rejects) -> Iterator[pa.RecordBatch]:
        source, expected = self._source, self._shapes[read.table.name].types.keys()
        parsed = [column.name for column in read.columns if into_text and column.type.kind in PARSED_KINDS]
        with_text = replace(read, columns=(*read.columns, *(Column(name, TEXT) for name in parsed)))
        rows_before = 0
        for batch in (
            source.read_with_rejects(with_text, rejects) if isinstance(source, SchemalessSource) else source.read(read)
        ):
            given, returned = self._apply(batch, read)
            result = table_of(returned, f"{read.table.name} after transform", rows_before)
            rows_before += result.num_rows
            if parsed and result.num_rows:
                written = dict(zip(parsed, batch.columns[len(read.columns) :], strict=True))
                spellings = Spellings(read.table.name, given, returned, result, written)
                result = spellings.restored(into_text)
            if result.num_rows and (differing := expected ^ set(map(str.strip, result.column_names))):
                raise DataError(
                    f"{read.table.name}: transform gave the column {min(differing)!r} for some batches only. "
                    "Make it return the same columns every time."
                )
            yield from slices(result)

    def count(self, read: Read, limit: int | None = None) -> int:
        """Reads to the end, as a database requires."""
        count = super().count(read)
        return count if limit is None else min(count, limit)

    def highest(self, read: Read) -> str | None:
        return self._source.highest(replace(self._input(read), columns=read.columns))

    def cancel(self) -> None:
        super().cancel()
        self._source.cancel()

    def close(self) -> None:
        self._source.close()
