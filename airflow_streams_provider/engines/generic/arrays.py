"""Turns the rows that a driver gives into Arrow arrays, and refuses values that may not be exact."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, Final
from uuid import UUID

import pyarrow as pa

from ...core.errors import DataError
from ...core.plan import Read
from ...core.remedies import Remedy
from ...core.schema import Column, TableName
from ...core.types import Kind, Trait
from .config import VendorConfig
from .value_checks import require_within_type, without_byte_padding

_BY_KIND: Final = {
    Kind.BOOLEAN: pa.bool_(),
    Kind.INTEGER: pa.int64(),
    Kind.FLOAT: pa.float64(),
    Kind.BYTES: pa.binary(),
}
_BY_CLASS: Final = {str: pa.string(), bytes: pa.binary(), float: pa.float64(), bool: pa.bool_(), int: pa.int64()}
_UNDERSTOOD: Final = (str, bytes, bytearray, memoryview, int, float, Decimal, date, time, UUID)
_CAST_TO_TEXT: Final = (Remedy("CAST the column to text in a query", uses="query"), Remedy("read a view that casts it"))


def arrays_of(rows: Sequence[Any], read: Read, config: VendorConfig) -> list[pa.Array]:
    # Arrow would cut a fraction off a value whose column is only guessed to hold integers.
    has_guessed_integers = any(Trait.LOOSE in column.type.traits and column.type.bounds for column in read.columns)
    if config.prints_plain_decimals and not config.is_unknown and not has_guessed_integers:
        fields = [(str(at), _BY_KIND.get(column.type.kind, pa.string())) for at, column in enumerate(read.columns)]
        with suppress(pa.ArrowException, OverflowError, TypeError):  # the driver gave other objects
            return list(pa.array(rows, pa.struct(fields)).flatten())
    by_column = zip(zip(*rows, strict=True), read.columns, strict=True)
    return [array_of(values, column, read.table.name, config) for values, column in by_column]


def array_of(values: Sequence[Any], column: Column, table: TableName, config: VendorConfig) -> pa.Array:
    kind = column.type.kind
    classes = set(map(type, values)) - {type(None)}
    _refuse_inexact_classes(classes, column, table)
    if config.is_unknown and column.type.native:
        values = without_byte_padding(values, column.type)
        require_within_type(values, column, table)
    if kind is Kind.DECIMAL and not config.prints_plain_decimals:
        return pa.array([None if value is None else format(Decimal(value), "f") for value in values], pa.string())
    if kind is Kind.BYTES:
        if not classes <= {bytes}:
            values = [None if value is None else bytes(value) for value in values]
        return pa.array(values, pa.binary())
    if (arrow_type := _arrow_type(classes, kind)) is not None:
        with suppress(OverflowError):  # an integer of more than 64 bits
            array = pa.array(values, arrow_type)
            return array.cast(pa.bool_()) if kind is Kind.BOOLEAN else array
    return pa.array(list(map(_canonical_text, values)), pa.string())


def _refuse_inexact_classes(classes: set[type], column: Column, table: TableName) -> None:
    is_parsed_json = dict in classes or list in classes
    if is_parsed_json or (float in classes and column.type.kind in (Kind.INTEGER, Kind.DECIMAL)):
        raise DataError(
            f"{table}, column {column.name!r}: the driver parses its values in a way that may round them.",
            remedies=_CAST_TO_TEXT,
        )
    if strange := [one.__name__ for one in classes if not issubclass(one, _UNDERSTOOD)]:
        raise DataError(
            f"{table}, column {column.name!r}: the driver gives its values as {min(strange)} objects, "
            "whose text may not be the value.",
            remedies=_CAST_TO_TEXT,
        )


def _arrow_type(classes: Collection[type], kind: Kind) -> pa.DataType | None:
    """The type in which Arrow takes the values as they are. None if they must become text."""
    if len(classes) > 1 or (kind is Kind.DECIMAL and int in classes):
        return None
    return _BY_CLASS.get(next(iter(classes), str))


def _canonical_text(value: Any) -> str | None:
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
