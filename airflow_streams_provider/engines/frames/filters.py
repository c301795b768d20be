"""Applies `where`, windows, cursors and shards to batches, for sources that have no server to do it."""

import pyarrow as pa
import pyarrow.compute as pc

from ...core.plan import Range
from ...core.schema import Column, TableName, TableSchema
from ...core.types import MOMENTS
from ..values.forms import as_text, batch_of
from ..values.ranges import in_range
from .typed import exact_batch


def orderable(array: pa.Array, column: Column, table: TableName) -> pa.Array:
    """The dates or numbers of a window's or a cursor's column, in a type that Arrow puts in the right order."""
    if column.type.kind in MOMENTS:
        return exact_batch(batch_of([array]), [column], table).column(0)
    return array.cast(pa.decimal256(76, 30))


def range_mask(bounds: Range, array: pa.Array, table: TableName) -> pa.Array:
    return in_range(orderable(array, bounds.column, table), bounds)


def equal_mask(array: pa.Array, text: str | None) -> pa.Array:
    """Where the values have this canonical text. None stands for NULL."""
    return array.is_null() if text is None else pc.equal(as_text(array), text)


def where_mask(where: str, table: TableSchema, batch: pa.RecordBatch) -> pa.Array:
    from .duck import matching  # DuckDB is slow to import

    return matching(where, table, batch)
