"""A generic database as a source."""

import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Final

import pyarrow as pa

from ...core.hidden_values import reading_rows
from ...core.listing import Listing, Relation
from ...core.plan import Read
from ...core.schema import Column, TableName, TableSchema
from ...core.table_request import TableRequest
from ...core.types import DataType, Kind, Trait, integer
from ..base import Chunk, Target
from ..sql.source import SqlSource
from ..values.computed import with_computed
from ..values.forms import as_text, batch_of, bounded_fetches
from . import types
from .arrays import array_of, arrays_of
from .catalog import Catalog
from .session import GenericSession
from .vendor import Vendor

_SAMPLED_ROWS: Final = 1000
_SAMPLED_AT_ONCE: Final = 8  # few, since a row may be large
_FETCHED_AT_ONCE: Final = 256  # rows that a fetch may take whatever their size, since each may be a round trip
_UP_TO_MICROSECONDS: Final = len("2027-01-31 23:59:59.999999")
_TYPE_OF_CLASS: Final = {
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

    def __init__(self, vendor: Vendor, session: GenericSession) -> None:
        self._vendor = vendor
        self.session = session
        self.syntax = self._dialect = session.dialect
        self._config = session.dialect.config
        with session.closed_on_error():
            session.use_schema()

    def list_tables(self) -> Listing:
        relations = []
        for name, listed in Catalog(self.session).relations().items():
            grant = None if listed.is_readable else self._dialect.grant("SELECT", self._dialect.table(name))
            relations.append(Relation(name, listed.kind, grant, visible=listed.is_readable))
        schema = self.session.schema
        if not self._config.keeps_schemas:
            return Listing(tuple(relations), schema, schema)
        only_schema = schema if self.session.endpoint.database.schema else None
        return Listing(
            tuple(relations), self.session.default_schema, only_schema, database=self.session.driver.database
        )

    def is_in(self, target: Target) -> bool:
        return self.session.identity == target.identity()

    def open_snapshot(self, selected: Sequence[TableRequest]) -> None:
        self.session.run("ROLLBACK")
        for item in selected:
            if not item.query:
                self.session.rows(self._dialect.fill(self._config.pin_table_query, item.source.name))

    def describe_tables(self, names: Sequence[TableName]) -> Mapping[TableName, TableSchema]:
        catalog = Catalog(self.session)
        relations = catalog.relations({name.schema for name in names})
        described = catalog.describe({name: relations[name].kind for name in names})
        return {name: self._vendor.examine(self.session, table) for name, table in described.items()}

    def describe_query(self, query: str) -> Sequence[Column]:
        select = f"SELECT * FROM {query} q"
        with self.session.cursor() as cursor:
            cursor.execute(f"{select} WHERE 1 = 0")
            names = [self._dialect.identifiers.known_as(column[0]) for column in cursor.description]
            cursor.fetchall()
            natives = self._vendor.query_types(self.session, select, cursor)
        first_values = [None for _ in names] if all(natives) else self._first_values(select, len(names))
        return [
            Column(name, self._dialect.types.parse_type(native) if native else _guessed_type(value))
            for name, native, value in zip(names, natives, first_values, strict=True)
        ]

    def _first_values(self, select: str, columns: int) -> list[Any]:
        """The first value of each column that is not NULL, within the rows that are sampled."""
        first: list[Any] = [None for _ in range(columns)]
        sample = self._dialect.limited(select, _SAMPLED_ROWS)
        with reading_rows(self.session.subject), self.session.streaming(sample) as fetch:
            while rows := fetch(_SAMPLED_AT_ONCE):
                for row in rows:
                    first = [new if old is None else old for old, new in zip(first, row, strict=True)]
        return first

    def view_definitions(self) -> Mapping[TableName, str]:
        return Catalog(self.session).view_definitions(None if self._config.keeps_schemas else [self.session.schema])

    def highest(self, read: Read) -> str | None:
        (column,) = read.columns
        greatest = self._dialect.printed(f"max({self._dialect.quote(column.name)})", column.type)
        with self.session.errors_about(read.table.name), reading_rows(read.table.name):
            value = self.session.value(self._dialect.select(read, greatest))
        text: str | None = as_text(array_of([value], column, read.table.name, self._config))[0].as_py()
        if text is not None and column.type.kind in types.WITH_SECONDS:
            return text[:_UP_TO_MICROSECONDS]
        return text

    def raw_format(self, columns: Sequence[Column]) -> Hashable:
        return row_format(self._dialect.engine, columns)

    def read_raw(self, read: Read) -> Iterator[Chunk]:
        return (Chunk(batch, batch.num_rows) for batch in with_computed(read, self.read))

    def read(self, read: Read) -> Iterator[pa.RecordBatch]:
        with (
            self.session.errors_about(f"{read.table.name} in the source"),
            self.session.streaming(self._dialect.select(read)) as fetch,
        ):
            for rows in bounded_fetches(fetch, read.columns, sys.getsizeof, at_once=_FETCHED_AT_ONCE):
                yield batch_of(arrays_of(rows, read, self._config))


def _guessed_type(first_value: Any) -> DataType:
    """The type of a column's first value. All other values are then checked against it."""
    has_zone = getattr(first_value, "tzinfo", None) is not None
    guess = types.INSTANT if has_zone else _TYPE_OF_CLASS.get(type(first_value), types.TEXT)
    return replace(guess, traits=Trait.LOOSE | Trait.NUL)
