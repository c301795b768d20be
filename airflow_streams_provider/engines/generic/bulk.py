"""Turns batches into what a driver takes fastest: multi-row INSERTs built a column at a time, or rows to bind."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.schema import Column
from ...core.types import MOMENTS, DataType, Kind, Trait
from ..base import BATCH_BYTES
from ..sql.user_sql import python_values
from ..values.forms import as_text, as_typed, offsets, value_bytes
from ..values.text_format import Cell, TextFormat, encode_rows, hex_digits, text_with_numeric_booleans
from .config import VendorConfig

_WHOLE_SECONDS: Final = len("2027-01-31 23:59:59")


def inserts(config: VendorConfig, head: str, batch: pa.RecordBatch, columns: Sequence[Column]) -> Iterator[str]:
    """The INSERT statements for a batch. `head` is the text up to and including VALUES."""
    assert config.rows_in_statement
    rows = encode_rows(_values_format(config), batch.columns, columns)
    row_offsets = offsets(rows)
    start = 0
    while start < len(rows):
        stop_by_size = int(np.searchsorted(row_offsets, row_offsets[start] + BATCH_BYTES))
        stop = min(stop_by_size, start + config.rows_in_statement, len(rows))
        yield head + str(value_bytes(rows[start:stop])[: -len(",")], "utf-8")
        start = stop


def _values_format(config: VendorConfig) -> TextFormat:
    """Everything but integers and bytes is quoted, so that the column's type alone decides how it is read."""
    quoted = Cell(_text, config.escapes, (f"{config.text_prefix}'", "'"))
    return TextFormat(
        cells={
            Kind.INTEGER: Cell(_digits),
            Kind.BOOLEAN: replace(quoted, spell=_digits),
            Kind.BYTES: Cell(hex_digits, quotes=config.bytes_marks),
            Kind.BITS: replace(quoted, quotes=("B'", "'")),
        },
        other_cells=quoted,
        null="NULL",
        row_start="(",
        separator=",",
        row_end="),",
    )


def _digits(array: pa.Array, of: DataType) -> pa.Array:
    """Integers and booleans. They are parsed first, so that nothing but digits can get into a statement unquoted."""
    return text_with_numeric_booleans(as_typed(array, of), of)


def _text(array: pa.Array, of: DataType) -> pa.Array:
    """The canonical text, with a timestamp cut to the digits that its type keeps."""
    text = as_text(array)
    if of.kind is Kind.TIMESTAMP and of.scale in range(6) and Trait.INFINITY not in of.traits:
        # Only zeros follow, and some types refuse even those.
        fraction = len(".") + of.scale if of.scale else 0
        return pc.utf8_slice_codeunits(text, 0, _WHOLE_SECONDS + fraction)
    return text


def parameters(config: VendorConfig, array: pa.Array, column: Column) -> list[Any]:
    """The values of a column as the objects that the driver binds."""
    of = column.type
    if config.binds_text or config.rows_in_statement:
        return list(_text(array, of).to_pylist()) if of.kind in MOMENTS else python_values(array, column)
    match of.kind:
        case Kind.TIMESTAMP if config.binds_timestamps_as_text:
            return list(_text(array, of).to_pylist())
        case Kind.DATE | Kind.TIMESTAMP:
            return list(as_typed(array, of).to_pylist())
        case Kind.INSTANT:
            return list(as_typed(array, of).cast(pa.timestamp("us", "UTC")).to_pylist())
        case Kind.TIME:  # without trailing zeros, since a type may refuse more digits than it keeps
            return list(pc.replace_substring_regex(as_text(array), r"(\.\d+?)0+$", r"\1").to_pylist())
        case Kind.DECIMAL:
            return [None if text is None else Decimal(text) for text in as_text(array).to_pylist()]
    return python_values(array, column)
