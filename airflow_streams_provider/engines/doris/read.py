"""Reads Doris's tables, so that what was written can be verified."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from ...core.errors import ConfigError, DataError
from ...core.listing import Listing, Relation
from ...core.names import digest
from ...core.plan import Read
from ...core.remedies import LEAVE_COLUMN_OUT, Remedy
from ...core.schema import Column, TableName, TableSchema
from ...core.table_request import TableRequest
from ...core.types import Kind
from ..base import Target
from ..sql.session import Endpoint
from ..sql.source import SqlSource
from ..values.forms import batch_of, bounded_fetches, each, from_hex
from . import catalog
from .session import OWN_PREFIX, DorisSession


class DorisSource(SqlSource):
    session: DorisSession

    def __init__(self, endpoint: Endpoint) -> None:
        self.session = DorisSession(endpoint)
        self.syntax = self.session.syntax

    def list_tables(self) -> Listing:
        schemas = {name for name, *_ in self.session.rows("SHOW DATABASES")} - {"information_schema", "mysql"}
        kinds = catalog.kinds(self.session, schemas)
        tables = tuple(
            Relation(name) for name, kind in kinds.items() if kind == "table" and not name.name.startswith(OWN_PREFIX)
        )
        return Listing(tables, self.session.database, self.session.database)

    def is_in(self, target: Target) -> bool:
        return target.identity() == digest("doris", self.session.endpoint.database.conn_id)

    def open_snapshot(self, selected: Sequence[TableRequest]) -> None:
        """Doris has no snapshot that lasts: each statement has its own."""
        self.session.catch_up()
        self.session.run("SET query_timeout = 259200")  # three days

    def describe_tables(self, names: Sequence[TableName]) -> Mapping[TableName, TableSchema]:
        return {name: replace(catalog.describe(self.session, name), transactional=False, triggers=()) for name in names}

    def describe_query(self, query: str) -> Sequence[Column]:
        problem = f"{self.session.subject}: Doris's tables can be read, and its queries can't."
        raise ConfigError(problem, remedies=[Remedy("use where", uses="where"), "read a table"])

    def read(self, read: Read) -> Iterator[pa.RecordBatch]:
        row = pa.struct([(str(at), pa.string()) for at in range(len(read.columns))])
        with self.session.errors_about(read.table.name), self.session.translating_errors():
            self.session.connection.query(self.syntax.select(read).encode())
            for rows in bounded_fetches(self.session.connection.use_result().fetch_row, read.columns):
                yield batch_of(list(map(_canonical, pa.array(rows, row).flatten(), read.columns)))


def _canonical(text: pa.Array, column: Column) -> pa.Array:
    match column.type.kind:
        case Kind.BOOLEAN:
            return text.cast(pa.bool_())
        case Kind.BYTES:
            return from_hex(text)
        case Kind.FLOAT:
            return each(text, partial(exact_float, column=column), pa.float64())
    return text


def exact_float(printed: str, column: Column) -> float | None:
    """Reads what `DorisSyntax.selected` gives: nothing for NULL, or the printed number and its rounding error."""
    if not printed:
        return None
    digits, *after_digits = printed.split()
    number = float(digits)
    if not any(map(str.isdigit, digits)):  # NaN or an infinity
        return number
    if not (after_digits and math.isfinite(number)):
        problem = f"Column {column.name!r}: Doris prints {digits}, which is rounded."
        raise DataError(problem, remedies=[LEAVE_COLUMN_OUT])
    rounding_error = float(after_digits[0])
    return number + rounding_error if rounding_error else number  # adding 0 would turn -0 into 0
