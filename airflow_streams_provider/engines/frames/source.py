"""What the sources without a catalog do alike: take the target's types, check each value, filter and count."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import ConfigError, DataError, StreamError
from ...core.listing import Listing, Relation
from ...core.names import split_name
from ...core.plan import Range, Read
from ...core.schema import Column, TableName, TableSchema
from ...core.table_request import TableRequest
from ...core.types import MOMENTS, NUMBERS, DataType, Kind, Trait
from ..base import BATCH_BYTES, Chunk, Target
from ..changes import ChangeLog, SlotConfig
from ..schemaless import BadRow, Expected, Rejects
from ..values.conversion_errors import ConversionError, reject, shown
from ..values.convert import converter
from ..values.forms import as_text, batch_of
from ..values.sift import BadValue, Convert, convert_good_rows
from .arrays import PARQUET_INTERVAL, TEXT, carried, type_of, widest
from .nested import json_of
from .objects import Digits, json_text
from .typed import exact_batch


@dataclass(frozen=True)
class Piece:
    """Some rows as they were found, and where."""

    arrays: Mapping[str, pa.Array]
    place: str
    position: Callable[[int], str]

    @property
    def size(self) -> int:
        return len(next(iter(self.arrays.values()), ()))


def values_of(array: pa.Array) -> pa.Array:
    """Of a column that may be text with a mark on each value: see `marked`."""
    is_marked = pa.types.is_struct(array.type) and array.type.names == ["\0text", "\0literal"]
    return array.field(0) if is_marked else array


def marked(text: pa.Array, literal: pa.Array) -> pa.Array:
    """Text in which some values were not strings in their file, such as the numbers of JSON."""
    return pa.StructArray.from_arrays([text, literal], ["\0text", "\0literal"])


def typed_converter(to: DataType) -> Convert:
    def convert(array: pa.Array) -> pa.Array:
        of = type_of(array.type)
        # Text is no promise of a number or a date, and is checked like that of any loose source.
        return converter(of if of.kind is not Kind.TEXT else replace(of, traits=Trait.LOOSE), to)(carried(array))

    return convert


def fitted(piece: Piece, columns: Sequence[Column], converters: Sequence[Convert], rejects: Rejects) -> pa.RecordBatch:
    arrays = [piece.arrays[column.name] for column in columns]

    def required(convert: Convert, array: pa.Array) -> pa.Array:
        if (array := convert(array)).null_count:
            reject(array.is_null(), "is missing, and the column takes no NULL")
        return array

    def report(bad: BadValue) -> None:
        row = {name: _reported(values_of(array)[bad.row : bad.row + 1]) for name, array in piece.arrays.items()}
        column = columns[bad.column]
        value = "The value" if row[column.name] is None else shown(row[column.name])
        position = piece.position(bad.row)
        error = DataError(
            f"{piece.place}, {position}, column {column.name!r}: {value} {bad.error.reason}. "
            f"The column is {column.type}.",
            remedies=[*bad.error.remedies, "correct the value", "give the column another type"],
        )
        reason = (
            f"{value} {bad.error.reason_with_note}. "
            f"The column is {column.type}; correct the value, or give it another type."
        )
        rejects.add(BadRow(piece.place, position, column.name, reason, json_text(row)), error)

    checks = [one if c.nullable else partial(required, one) for one, c in zip(converters, columns, strict=True)]
    return batch_of(convert_good_rows(arrays, checks, report))


def _reported(single: pa.Array) -> object:
    """The one value of an array, for a report. Python has no class for some of Arrow's values."""
    of = single.type
    if pa.types.is_temporal(of) or pa.types.is_nested(of) or pa.types.is_dictionary(of) or of == PARQUET_INTERVAL:
        with suppress(ConversionError):
            text = json_of(single, carried)[0].as_py()
            if text is None:
                return None
            return Digits(text) if text.startswith(("[", "{")) else json.loads(text, parse_float=Decimal)
        return " ".join(single.to_string(skip_new_lines=True)[1:-1].split())
    return single[0].as_py()


def numbered(before: int) -> Callable[[int], str]:
    return lambda position: f"row {before + position + 1}"


def slices(table: pa.Table) -> list[pa.RecordBatch]:
    return list(table.to_batches(max(1, 2 * BATCH_BYTES * table.num_rows // max(table.nbytes, 1))))


def typed_batches(
    batches: Iterable[pa.RecordBatch], place: str, columns: Sequence[Column], rejects: Rejects
) -> Iterator[pa.RecordBatch]:
    converters, before = [typed_converter(column.type) for column in columns], 0
    for batch in batches:
        arrays = dict(zip(map(str.strip, batch.schema.names), batch.columns, strict=True))
        yield fitted(Piece(arrays, place, numbered(before)), columns, converters, rejects)
        before += batch.num_rows


def named_types(schema: pa.Schema, place: str) -> dict[str, DataType]:
    return dict(zip(distinct(schema.names, place), (widest([of]) for of in schema.types), strict=True))


def distinct(names: Sequence[str], place: str) -> list[str]:
    names = [name.strip() for name in names]
    if len(set(names)) < len(names):
        ((repeated, _),) = Counter(names).most_common(1)
        raise ConfigError(f"{place} has two columns named {repeated!r}. Rename one.")
    return names


def table_name(given: str) -> TableName:
    schema, name = split_name(given)
    return TableName(schema or "", name)


class BatchSource(ABC):
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self.max_bad_rows = 0
        self._expected: Mapping[TableName, Expected] = {}
        self._cancelled = False

    @abstractmethod
    def table_names(self) -> Iterable[TableName]: ...

    @abstractmethod
    def column_names(self, item: TableRequest) -> Sequence[str]: ...

    @abstractmethod
    def own_types(self, item: TableRequest, names: Sequence[str]) -> Mapping[str, DataType]:
        """Asked only of the columns whose type the target does not settle, since it may take a pass over the rows."""

    @abstractmethod
    def scan(self, table: TableName, columns: Sequence[Column], rejects: Rejects) -> Iterator[pa.RecordBatch]: ...

    def list_tables(self) -> Listing:
        return Listing(tuple(map(Relation, self.table_names())), "", None)

    def expect(self, tables: Mapping[TableName, Expected], max_bad_rows: int) -> None:
        self._expected, self.max_bad_rows = tables, max_bad_rows

    def describe(self, selected: Sequence[TableRequest]) -> list[TableSchema]:
        return list(map(self._describe, selected))

    def _describe(self, item: TableRequest) -> TableSchema:
        name, expected = item.source.name, self._expected.get(item.target, Expected())
        target = expected.target or TableSchema(name, "", ())
        # No records name no columns, and are still a valid delivery for a table that exists.
        names = self.column_names(item) or [column.name for column in target.columns if not column.generated]
        if not names:
            raise ConfigError(f"{name} has no records, and so no columns. Check it, or create its table in the target.")
        table = TableSchema(name, "duckdb", tuple(Column(one, TEXT) for one in names), loose=True)
        options = item.spelled_as(table)
        found = {one: c for one in names if (c := target.column(one)) and Trait.ANY not in c.type.traits}
        needed = names if options.where or not options.columns else [*options.columns, *filter(None, [options.cursor])]
        unsettled = [one for one in needed if one not in found or (expected.widens and one not in options.types)]
        own = self.own_types(item, unsettled) if unsettled and self.column_names(item) else {}

        def column(one: str) -> Column:
            of, there = own.get(one, TEXT), found.get(one)
            if there is None or (one in own and _may_widen(there.type, of)):
                return Column(one, of, one not in options.primary_key)
            of = replace(there.type, traits=there.type.traits & ~Trait.ZERO_DATES)
            nullable = (there.nullable or expected.widens) and one not in options.primary_key
            return Column(one, of, nullable, collation=there.collation, folding=there.folding)

        table = replace(table, columns=tuple(map(column, names)))
        if options.where:  # a mistake in it is a refusal, and not a failed write
            _matching(options.where, table, batch_of([pa.nulls(0, pa.string())] * len(names)))
        return table

    def read(self, read: Read) -> Iterator[pa.RecordBatch]:
        return self.read_with_rejects(read, Rejects(self.max_bad_rows))

    def read_with_rejects(self, read: Read, rejects: Rejects) -> Iterator[pa.RecordBatch]:
        wanted = [*read.columns, *([read.range.column] if read.range else [])]
        filtered = read.table.columns if read.where else ()
        columns = list(dict.fromkeys([*filtered, *wanted] or read.table.columns[:1]))
        for batch in self.scan(read.table.name, columns, rejects):
            self.check_cancelled()
            if read.where:
                batch = batch.filter(_matching(read.where, read.table, batch))
            if read.range:
                batch = batch.filter(
                    _within(read.range, batch.column(columns.index(read.range.column)), read.table.name)
                )
            if batch.num_rows:
                yield batch.select([columns.index(column) for column in read.columns or columns])

    def count(self, read: Read, limit: int | None = None) -> int:
        count = 0
        for batch in self.read(read):
            count += batch.num_rows
            if limit is not None and count >= limit:
                return limit
        return count

    def highest(self, read: Read) -> str | None:
        tops = [pc.max(_comparable(batch.column(0), read.columns[0], read.table.name)) for batch in self.read(read)]
        top = as_text(pa.array([pc.max(pa.array(tops))]))[0].as_py() if tops else None
        return None if top is None else str(top)

    def check_cancelled(self) -> None:
        if self._cancelled:
            raise StreamError("The run was stopped.")

    def cancel(self) -> None:
        self._cancelled = True

    def change_log(self, slot_config: SlotConfig) -> ChangeLog:
        raise ConfigError("Only a database has a change log. Use mode='load'.")

    def is_in(self, target: Target) -> bool:
        return False

    def tables_read(self, selected: Sequence[TableRequest]) -> set[TableName]:
        return set()

    def raw_format(self, columns: Sequence[Column]) -> Hashable | None:
        return None

    def read_raw(self, read: Read) -> Iterator[Chunk]:
        raise NotImplementedError("an engine that offers a raw format reads it")

    def open_snapshot(self, selected: Sequence[TableRequest]) -> None:
        if asked := next((item for item in selected if item.query), None):
            raise ConfigError(f"{asked.source.name}: only a database runs a Table's query. Use Query(sql, inputs=).")

    def close(self) -> None:  # noqa: B027
        pass


def _may_widen(there: DataType, own: DataType) -> bool:
    """Whether the values' own type says how a column would have to grow."""
    if there.kind in (Kind.INTEGER, Kind.DECIMAL):
        return own.kind in NUMBERS
    return there.kind is own.kind is Kind.TEXT and there.characters is not None and there.labels is None


def _comparable(array: pa.Array, column: Column, table: TableName) -> pa.Array:
    if column.type.kind in MOMENTS:
        return exact_batch(batch_of([array]), [column], table).column(0)
    return array.cast(pa.decimal256(76, 30))


def _within(within: Range, array: pa.Array, table: TableName) -> pa.Array:
    values = _comparable(array, within.column, table)
    inside = values.is_valid()
    for bound, compare in ((within.start, pc.greater_equal), (within.end, pc.less)):
        if bound is not None:
            inside = pc.and_kleene(inside, compare(values, pa.scalar(bound).cast(values.type)))
    return pc.or_(inside, values.is_null()) if within.nulls else inside


def _matching(where: str, table: TableSchema, batch: pa.RecordBatch) -> pa.Array:
    from .duck import matching  # DuckDB is slow to import

    return matching(where, table, batch)
