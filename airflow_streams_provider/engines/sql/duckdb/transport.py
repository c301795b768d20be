"""Moves travelling batches into DuckDB and out of it, as Arrow streams."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, Final

import duckdb
import pyarrow as pa

from ....core.errors import StreamError
from ....core.plan import Read
from ....core.schema import Column
from ...base import batch_bytes
from ...pipeline import stream_behind
from ...values.stored import stored_batch, travelling_batch
from .dialect import DuckdbSql
from .json_members import may_have_json_members, with_json_members
from .session import DuckdbSession
from .syntax import DuckdbSyntax
from .types import is_nested, kept_in_arrow, parse_type, transport_type

_QUEUED_BATCHES: Final = 8
_ROWS_PER_FETCH: Final = 8192


def insert(
    session: DuckdbSession, dialect: DuckdbSql, table: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]
) -> int:
    """Inserts batches that fit the columns into `table`, which is SQL. Returns the number of rows.

    It is one statement, which runs on another thread while this one reads the next batches.
    """
    schema = pa.schema((column.name, transport_type(dialect.column_type(column.type))) for column in columns)
    positions = [str(at) for at in range(len(columns))]
    failures: list[Exception] = []

    def stored(received: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        try:
            for batch in received:
                if session.cancelled:
                    raise StreamError("The run was stopped.")
                yield stored_batch(batch, columns, schema).rename_columns(positions)
        except Exception as error:
            failures.append(error)
            raise

    def consume(received: Iterator[pa.RecordBatch]) -> int:
        by_position = pa.schema(zip(positions, schema.types, strict=True))
        reader = pa.RecordBatchReader.from_batches(by_position, stored(received))
        with session.translating_errors():
            # As a bare stream. DuckDB would scan a reader through pyarrow.dataset, which reads far ahead.
            session.connection.register("_streams_batches", reader.__arrow_c_stream__())
        try:
            return int(session.value(dialect.insert_batches(table, columns)))
        except StreamError:
            if failures:  # DuckDB passes on only its text
                raise failures[0] from None
            raise
        finally:
            with suppress(duckdb.Error):  # the rollback of a failed transaction removes it too
                session.connection.unregister("_streams_batches")

    return stream_behind(consume, batches, queued=_QUEUED_BATCHES)


def read(session: DuckdbSession, syntax: DuckdbSyntax, rows: Read) -> Generator[pa.RecordBatch]:
    """The read's rows, as travelling batches."""
    natives = (syntax.column_type(column.type) for column in rows.columns)
    nested = {at: kept_in_arrow(native) for at, native in enumerate(natives) if is_nested(parse_type(native))}
    with session.translating_errors():
        with_json = {at: session.connection.sqltype(of) for at, of in nested.items() if may_have_json_members(of)}
    with session.errors_about(rows.table.name), closing(arrow_batches(session, syntax.select(rows))) as batches:
        for batch in batches:
            for at, of in with_json.items():
                array = with_json_members(batch.column(at), of)
                batch = batch.set_column(at, batch.schema.names[at], getattr(array, "storage", array))
            count = max(1, batch.num_rows * batch_bytes(batch.num_columns) * 2 // max(1, batch.nbytes))
            for start in range(0, batch.num_rows, count):
                yield travelling_batch(batch.slice(start, count), rows.columns, rows.table.name)


def arrow_batches(session: DuckdbSession, sql: str, rows_per_batch: int = _ROWS_PER_FETCH) -> Generator[Any]:
    """A query's rows in DuckDB's own Arrow types. Any other statement of the session ends the stream."""
    with session.translating_errors():
        reader = session.connection.sql(sql).to_arrow_reader(rows_per_batch)
    with reader:
        while True:
            try:
                with session.translating_errors():
                    batch = reader.read_next_batch()
            except StopIteration:
                return
            except (OSError, pa.ArrowException) as error:  # an error that comes with the rows is Arrow's
                raise session.translate_error(duckdb.DataError(str(error))) from duckdb.DataError(str(error))
            yield batch
