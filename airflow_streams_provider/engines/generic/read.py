"""A generic database as a source."""

import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, Final
from uuid import UUID

import pyarrow as pa

from ...core.errors import DataError
from ...core.listing import Listing, Relation
from ...core.plan import Read
from ...core.schema import Column, TableName, TableSchema
from ...core.table_request import TableRequest
from ...core.types import DataType, Kind, Trait, integer
from ..base import Chunk, Target
from ..sql.session import Endpoint
from ..sql.source import SqlSource
from ..values.forms import as_text, batch_of, bounded_fetches
from . import declared, types
from .catalog import KINDS, Catalog
from .session import Driver, GenericSession

_SAMPLE: Final = 1000
_FETCH: Final = 256  # rows that a fetch may take whatever their size, since each may be a round trip
_PLAIN: Final = {Kind.BOOLEAN: pa.bool_(), Kind.INTEGER: pa.int64(), Kind.FLOAT: pa.float64(), Kind.BYTES: pa.binary()}
_ARROW: Final = {str: pa.string(), bytes: pa.binary(), float: pa.float64(), bool: pa.bool_(), int: pa.int64()}
_UNDERSTOOD: Final = (str, bytes, bytearray, memoryview, int, float, Decimal, date, time, UUID)
_TYPE_OF_VALUE: Final = {
    bool: DataType(Kind.BOOLEAN, ""),
    int: integer("", 64),
    float: types.DOUBLE,
    Decimal: types.DECIMAL,
    bytes: types.BYTES,
    date: DataType(Kind.DATE, ""),
    datetime: types.TIMESTAMP,
}


def row_format(engine: str, columns: Sequence[Column]) -> Hashable:
    """Between columns of one declared type, values pass as they are printed, with digits that others can't hold."""
    return engine, tuple((column.type, column.type.native.lower()) for column in columns)


class GenericSource(SqlSource):
    session: GenericSession

    def __init__(self, endpoint: Endpoint, driver: Driver) -> None:
        self.session = GenericSession(endpoint, driver, reads=True)
        self.syntax = self._sql = self.session.dialect
        self.session.use_schema()

    def list_tables(self) -> Listing:
        relations = tuple(
            Relation(name, KINDS[kind], grant, visible=readable)
            for name, (kind, readable) in Catalog(self.session).relations().items()
            for grant in [None if readable else self._sql.grant("SELECT", self._sql.table(name))]
        )
        schema = self.session.schema
        if self._sql.keeps_schemas:
            return Listing(relations, self.session.home, self.session.endpoint.database.schema and schema)
        return Listing(relations, schema, schema)

    def is_in(self, target: Target) -> bool:
        return self._sql.is_at(self.session, target.identity())

    def open_snapshot(self, selected: Sequence[TableRequest]) -> None:
        self.session.run("ROLLBACK")
        holds = [self._sql.about(self._sql.hold, item.source.name) for item in selected if not item.query]
        for sql in (*self._sql.snapshot, *holds):
            self.session.rows(sql)

    def describe_tables(self, names: Sequence[TableName]) -> Mapping[TableName, TableSchema]:
        catalog = Catalog(self.session)
        relations = catalog.relations({name.schema for name in names})
        return catalog.describe({name: relations[name][0] for name in names})

    def describe_query(self, query: str) -> Sequence[Column]:
        select = f"SELECT * FROM {query} q"
        with self.session.cursor() as cursor:
            cursor.execute(f"{select} WHERE 1 = 0")
            names = [self._sql.known_as(column[0]) for column in cursor.description]
            cursor.fetchall()
            natives = self._sql.query_types(self.session, select, cursor)
        found = [self._sql.parse_type(native) if native else None for native in natives]
        if None in found:
            found = self._sampled(select, found)
        return [Column(name, of) for name, of in zip(names, found, strict=True) if of]

    def _sampled(self, select: str, known: Sequence[DataType | None]) -> list[DataType | None]:
        """Each missing type is that of the column's first value, which all others are then held to."""
        first: list[Any] = [None] * len(known)
        with self.session.streaming(self._sql.first(select, _SAMPLE)) as fetch:
            while rows := fetch(8):
                for row in rows:
                    first = [new if old is None else old for old, new in zip(first, row, strict=True)]
        guessed = (
            types.INSTANT if getattr(value, "tzinfo", None) else _TYPE_OF_VALUE.get(type(value), types.TEXT)
            for value in first
        )
        return [of or replace(guess, traits=Trait.LOOSE | Trait.NUL) for of, guess in zip(known, guessed, strict=True)]

    def view_definitions(self) -> Mapping[TableName, str]:
        return Catalog(self.session).view_definitions(None if self._sql.keeps_schemas else [self.session.schema])

    def highest(self, read: Read) -> str | None:
        (column,) = read.columns
        greatest = self._sql.printing(f"max({self._sql.quote(column.name)})", column.type)
        with self.session.about(read.table.name):
            value = self.session.value(self._sql.select(read, greatest))
        text = as_text(self._array([value], column, read))[0].as_py()
        return None if text is None else str(text)[: 26 if column.type.kind in types.WITH_SECONDS else None]

    def raw_format(self, columns: Sequence[Column]) -> Hashable:
        return row_format(self._sql.engine, columns)

    def read_raw(self, read: Read) -> Iterator[Chunk]:
        return (Chunk(batch, batch.num_rows) for batch in self.read(read))

    def read(self, read: Read) -> Iterator[pa.RecordBatch]:
        with (
            self.session.about(f"{read.table.name} in the source"),
            self.session.streaming(self._sql.select(read)) as fetch,
        ):
            for rows in bounded_fetches(fetch, read.columns, sys.getsizeof, at_once=_FETCH):
                yield batch_of(self._arrays(rows, read))

    def _arrays(self, rows: Sequence[Any], read: Read) -> list[pa.Array]:
        row = pa.struct([(str(at), _PLAIN.get(c.type.kind, pa.string())) for at, c in enumerate(read.columns)])
        # Arrow would cut a fraction off what is not certain to be an integer.
        guessed = self._sql.is_unknown or any(Trait.LOOSE in c.type.traits and c.type.bounds for c in read.columns)
        if self._sql.prints_decimals and not guessed:
            with suppress(pa.ArrowException, OverflowError, TypeError):  # the driver gave other objects
                return list(pa.array(rows, row).flatten())
        pairs = zip(zip(*rows, strict=True), read.columns, strict=True)
        return [self._array(values, column, read) for values, column in pairs]

    def _array(self, values: Sequence[Any], column: Column, read: Read) -> pa.Array:
        kind, classes = column.type.kind, set(map(type, values)) - {type(None)}
        if classes & {dict, list} or (float in classes and kind in (Kind.INTEGER, Kind.DECIMAL)):
            raise DataError(
                f"{read.table.name}, column {column.name!r}: the driver parses its values in a way that may round "
                "them. CAST the column to text in a query."
            )
        if strange := [one.__name__ for one in classes if not issubclass(one, _UNDERSTOOD)]:
            raise DataError(
                f"{read.table.name}, column {column.name!r}: the driver gives its values as {min(strange)} objects, "
                "whose text may not be the value. CAST the column to text in a query."
            )
        if self._sql.is_unknown and column.type.native:
            values = declared.without_byte_padding(values, column.type)
            declared.require_held(values, column, read.table.name)
        if kind is Kind.DECIMAL and not self._sql.prints_decimals:
            return pa.array([None if value is None else format(Decimal(value), "f") for value in values], pa.string())
        if kind is Kind.BYTES:
            return pa.array(
                values if classes <= {bytes} else [v if v is None else bytes(v) for v in values], pa.binary()
            )
        to = _ARROW.get(next(iter(classes), str)) if len(classes) < 2 else None
        if to is not None and not (kind is Kind.DECIMAL and int in classes):
            with suppress(OverflowError):  # beyond 64 bits
                return pa.array(values, to).cast(pa.bool_()) if kind is Kind.BOOLEAN else pa.array(values, to)
        return pa.array(list(map(_text, values)), pa.string())


def _text(value: Any) -> str | None:
    """A driver's object as canonical text."""
    match value:
        case None | str():
            return value
        case bytes() | bytearray() | memoryview():
            return str(value, "utf-8")
        case Decimal():
            return format(value, "f")
        case datetime() if value.tzinfo:
            return str(value.astimezone(UTC).replace(tzinfo=None))
    return str(value)
