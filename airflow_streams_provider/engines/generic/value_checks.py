"""Checks what a driver gives against the reflected type, which later steps rely on and a dialect may have wrong."""

from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import numpy as np

from ...core.errors import DataError
from ...core.remedies import Remedy
from ...core.schema import Column, TableName
from ...core.types import DataType, Kind, Trait


def require_within_type(values: Sequence[Any], column: Column, table: TableName) -> None:
    if not _are_of_type(column.type, [value for value in values if value is not None]):
        raise DataError(
            f"{table}, column {column.name!r}: SQLAlchemy reports its type as {column.type}, but the driver gives a "
            "value that this type can't hold.",
            remedies=[Remedy("read the table with a query, whose types come from its values", uses="query")],
        )


def _are_of_type(of: DataType, values: Sequence[Any]) -> bool:
    classes = set(map(type, values))
    match of.kind:
        case Kind.BOOLEAN:
            return all(value in (0, 1) for value in values)
        case Kind.INTEGER if of.bounds:
            low, high = of.bounds
            return classes <= {int, Decimal} and all(low <= value <= high and value % 1 == 0 for value in values)
        case Kind.DECIMAL:  # its digits are checked on the way to the target
            return classes <= {int, Decimal, str}
        case Kind.FLOAT:
            return classes <= {float} and (of.precision != 32 or all(map(_is_single, values)))
        case Kind.TEXT:
            return classes <= {str, bytes} and _are_short_enough(values, of.length)
        case Kind.BYTES:
            return classes <= {bytes, bytearray, memoryview} and _are_short_enough(values, of.length)
        case Kind.DATE:
            return classes <= {date, str}
        case Kind.TIME | Kind.TIMESTAMP | Kind.INSTANT:
            step = 10 ** (6 - (of.scale or 0))  # in microseconds
            expected = time if of.kind is Kind.TIME else datetime
            parsed = (value for value in values if not isinstance(value, str))
            return all(isinstance(value, expected) and value.microsecond % step == 0 for value in parsed)
    return True


def _are_short_enough(values: Sequence[Any], length: int | None) -> bool:
    return length is None or max(map(len, values), default=0) <= length


def _is_single(value: float) -> bool:
    """A driver gives a 32-bit float either exactly or by its shortest digits."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return float(single) == value or str(float(str(single))) == str(value)


def without_byte_padding(values: Sequence[Any], of: DataType) -> Sequence[Any]:
    """A CHAR travels filled to its length in characters, or bare. One that was filled by its bytes is neither."""
    if of.kind is not Kind.TEXT or Trait.PADDED not in of.traits:
        return values
    return [value.rstrip(" ") if isinstance(value, str) and len(value) != of.length else value for value in values]
