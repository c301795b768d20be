"""What the sources without a catalog do alike: take the target's types, check each value, filter and count."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import ConfigError, DataError, StreamError
from ...core.hidden_values import unless_hidden
from ...core.listing import Listing, Relation
from ...core.names import split_name
from ...core.plan import Read
from ...core.schema import Column, TableName, TableSchema
from ...core.table_request import TableRequest
from ...core.types import NUMBERS, DataType, Kind, Trait
from ..base import BATCH_BYTES, Chunk, Target
from ..changes import ChangeLog, SlotConfig
from ..schemaless import BadRow, Expected, Rejects
from ..values.arrow_types import PARQUET_INTERVAL, TEXT, carried, type_of, widest
from ..values.conversion_errors import ConversionError, reject, shown_from_source
from ..values.convert import converter
from ..values.forms import as_text, batch_of
from ..values.nested import json_of
from ..values.objects import Digits, json_text
from ..values.sift import BadValue, Convert, convert_good_rows
from .filters import equal_mask, orderable, range_mask, where_mask

# The fields of marked text. No column of a user's has such names.
_MARKED_FIELDS: Final = ["\0text", "\0literal"]


@dataclass(frozen=True)
class Piece:
    """Some rows as they were found, and where they were found."""

    arrays: Mapping[str, pa.Array]  # by the column's name
    place: str  # the file, or else the table
    position: Callable[[int], str]  # from a row's index in the arrays to its name in a message, such as "line 7"

    @property
    def size(self) -> int:
        return len(next(iter(self.arrays.values()), ()))


def values_of(array: pa.Array) -> pa.Array:
    """The values of a column without their marks, if it has any: see `marked`."""
    is_marked = pa.types.is_struct(array.type) and array.type.names == _MARKED_FIELDS
    return array.field(0) if is_marked else array


def marked(text: pa.Array, literal: pa.Array) -> pa.Array:
    """Text with a mark on each value that was not a string in its file, such as a number in JSON."""
    return pa.StructArray.from_arrays([text, literal], _MARKED_FIELDS)


def typed_converter(to: DataType) -> Convert:
    """A function that fits an array of any Arrow type into `to`."""

    def convert(array: pa.Array) -> pa.Array:
        of = type_of(array.type)
        if of.kind is Kind.TEXT:  # it is no promise of a number or a date, so every value is checked
            of = replace(of, traits=Trait.LOOSE)
        return converter(of, to)(carried(array))

    return convert


def fitted(piece: Piece, columns: Sequence[Column], converters: Sequence[Convert], rejects: Rejects) -> pa.RecordBatch:
    """The piece's good rows, converted to the columns' types. Its bad rows go to `rejects`."""
    arrays = [piece.arrays[column.name] for column in columns]
    with_null_checks = [
        convert if column.nullable else partial(_convert_required, convert)
        for convert, column in zip(converters, columns, strict=True)
    ]
    return batch_of(convert_good_rows(arrays, with_null_checks, partial(_report, piece, columns, rejects)))


def _convert_required(convert: Convert, array: pa.Array) -> pa.Array:
    converted = convert(array)
    if converted.null_count:
        reject(converted.is_null(), "is missing, and the column takes no NULL")
    return converted


def _report(piece: Piece, columns: Sequence[Column], rejects: Rejects, bad: BadValue) -> None:
    row = {name: _python_value(values_of(array).slice(bad.row, 1)) for name, array in piece.arrays.items()}
    column = columns[bad.column]
    value = "The value" if row[column.name] is None else shown_from_source(row[column.name])
    position = piece.position(bad.row)
    error = DataError(
        f"{piece.place}, {position}, column {column.name!r}: {value} {bad.error.reason}. The column is {column.type}.",
        remedies=[*bad.error.remedies, "correct the value", "give the column another type"],
    )
    reason = (
        f"{value} {bad.error.reason_with_note}. "
        f"The column is {column.type}; correct the value, or give it another type."
    )
    rejects.add(BadRow(piece.place, position, column.name, reason, json_text(row)), error)


def _python_value(single: pa.Array) -> object:
    """The only value of an array, for a report. Python has no class for some of Arrow's values."""
    of = single.type
    may_lack_class = pa.types.is_temporal(of) or pa.types.is_nested(of) or pa.types.is_dictionary(of)
    if not may_lack_class and of != PARQUET_INTERVAL:
        return single[0].as_py()
    try:
        text = json_of(single, carried)[0].as_py()
    except ConversionError:  # Arrow can still print it, between the brackets of its array
        return " ".join(single.to_string(skip_new_lines=True)[1:-1].split())
    if text is None:
        return None
    return Digits(text) if text.startswith(("[", "{")) else json.loads(text, parse_float=Decimal)


def numbered(before: int) -> Callable[[int], str]:
    """A `Piece.position` that names rows by their numbers, when `before` rows came earlier."""
    return lambda position: f"row {before + position + 1}"


def slices(table: pa.Table) -> list[pa.RecordBatch]:
    """Cuts a table into batches of the usual size."""
    rows_in_batch = 2 * BATCH_BYTES * table.num_rows // max(table.nbytes, 1)
    return list(table.to_batches(max(1, rows_in_batch)))


def typed_batches(
    batches: Iterable[pa.RecordBatch], place: str, columns: Sequence[Column], rejects: Rejects
) -> Iterator[pa.RecordBatch]:
    """The good rows of each batch, converted to the columns' types. The bad rows go to `rejects`."""
    converters = [typed_converter(column.type) for column in columns]
    rows_before = 0
    for batch in batches:
        arrays = dict(zip(map(str.strip, batch.schema.names), batch.columns, strict=True))
        yield fitted(Piece(arrays, place, numbered(rows_before)), columns, converters, rejects)
        rows_before += batch.num_rows


def named_types(schema: pa.Schema, place: str) -> dict[str, DataType]:
    return dict(zip(distinct(schema.names, place), (widest([of]) for of in schema.types), strict=True))


def distinct(names: Sequence[str], place: str) -> list[str]:
    """The names without the spaces around them. Raises a ConfigError if two are the same."""
    names = [name.strip() for name in names]
    if len(set(names)) < len(names):
        ((repeated, _),) = Counter(names).most_common(1)
        raise ConfigError(f"{place} has two columns named {unless_hidden(repr(repeated))}. Rename one.")
    return names


def table_name(given: str) -> TableName:
    schema, name = split_name(given)
    return TableName(schema or "", name)


class BatchSource(ABC):
    """The base of the sources that have no catalog and no server. A subclass names its columns and scans them."""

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
        """The values' own types. This may take a pass over the rows, so it is asked only if the target has none."""

    @abstractmethod
    def scan(self, table: TableName, columns: Sequence[Column], rejects: Rejects) -> Iterator[pa.RecordBatch]:
        """All good rows of a table, unfiltered, in the types of these columns."""

    def list_tables(self) -> Listing:
        return Listing(tuple(map(Relation, self.table_names())), "", None, is_catalog=False)

    def expect(self, tables: Mapping[TableName, Expected], max_bad_rows: int) -> None:
        self._expected = tables
        self.max_bad_rows = max_bad_rows

    def describe(self, selected: Sequence[TableRequest]) -> list[TableSchema]:
        return list(map(self._describe, selected))

    def _describe(self, item: TableRequest) -> TableSchema:
        """A column has the type of the target's column if there is one, and otherwise the type of its values."""
        name = item.source.name
        expected = self._expected.get(item.target, Expected())
        target = expected.target or TableSchema(name, "", ())
        # A source without records names no columns, and is still a valid delivery for a table that exists.
        names = self.column_names(item) or [column.name for column in target.columns if not column.generated]
        if not names:
            raise ConfigError(f"{name} has no records, and so no columns. Check it, or create its table in the target.")
        table = TableSchema(name, "duckdb", tuple(Column(column, TEXT) for column in names), loose=True)
        request = item.spelled_as(table)

        existing = _typed_columns(expected, names)
        unsettled = [
            column
            for column in _needed_columns(request, names)
            if column not in existing or (expected.widens and column not in request.types)
        ]
        own_types = self.own_types(item, unsettled) if unsettled and self.column_names(item) else {}

        columns = []
        for column in names:
            described = _describe_column(column, own_types.get(column), existing.get(column), widens=expected.widens)
            columns.append(replace(described, nullable=False) if column in request.primary_key else described)
        table = replace(table, columns=tuple(columns), borrows_columns=not self.column_names(item))
        if request.where:  # tried on no rows, so that a mistake in it is a refusal and not a failed write
            where_mask(request.where, table, batch_of([pa.nulls(0, pa.string())] * len(names)))
        return table

    def read(self, read: Read) -> Iterator[pa.RecordBatch]:
        return self.read_with_rejects(read, Rejects(self.max_bad_rows))

    def read_with_rejects(self, read: Read, rejects: Rejects) -> Iterator[pa.RecordBatch]:
        columns = _scanned_columns(read)
        for batch in self.scan(read.table.name, columns, rejects):
            self.check_cancelled()
            if read.where:
                batch = batch.filter(where_mask(read.where, read.table, batch))
            if read.range:
                values = batch.column(columns.index(read.range.column))
                batch = batch.filter(range_mask(read.range, values, read.table.name))
            for column, text in read.equal:
                batch = batch.filter(equal_mask(batch.column(columns.index(column)), text))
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
        maxima = [pc.max(orderable(batch.column(0), read.columns[0], read.table.name)) for batch in self.read(read)]
        if not maxima:
            return None
        highest: str | None = as_text(pa.array([pc.max(pa.array(maxima))]))[0].as_py()
        return highest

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
        for item in selected:
            if item.query:
                raise ConfigError(f"{item.source.name}: only a database runs a Table's query. Use Query(sql, inputs=).")

    def close(self) -> None:  # noqa: B027
        pass


def _typed_columns(expected: Expected, names: Sequence[str]) -> dict[str, Column]:
    """The target's column for each of the source's names, unless it lacks one or that one takes any value."""
    columns = expected.columns_for(names)
    return {name: column for name, column in columns.items() if Trait.ANY not in column.type.traits}


def _needed_columns(request: TableRequest, names: Sequence[str]) -> Sequence[str]:
    """The columns that will be read. A `where` may name any."""
    if request.where or not request.columns:
        return names
    return [*request.columns, request.cursor] if request.cursor else list(request.columns)


def _describe_column(name: str, own: DataType | None, existing: Column | None, *, widens: bool) -> Column:
    """`own` is the type of its values, if they were looked at, and `existing` its column in the target."""
    if existing is None or (own is not None and _may_widen(existing.type, own)):
        return Column(name, own or TEXT, nullable=True)
    of = replace(existing.type, traits=existing.type.traits & ~Trait.ZERO_DATES)
    nullable = existing.nullable or widens
    return Column(name, of, nullable, collation=existing.collation, folding=existing.folding)


def _may_widen(existing: DataType, own: DataType) -> bool:
    """Whether the values' own type says how the existing column would have to grow."""
    if existing.kind in (Kind.INTEGER, Kind.DECIMAL):
        return own.kind in NUMBERS
    is_limited_text = existing.kind is Kind.TEXT and existing.characters is not None and existing.labels is None
    return is_limited_text and own.kind is Kind.TEXT


def _scanned_columns(read: Read) -> list[Column]:
    """The columns that a read returns or filters by. One that only counts rows still needs a column."""
    columns = list(read.table.columns) if read.where else []
    columns += read.columns
    if read.range:
        columns.append(read.range.column)
    columns += (column for column, _ in read.equal)
    return list(dict.fromkeys(columns or read.table.columns[:1]))
