"""Single values, between our canonical text and the form that manifests hold: a date is a number of days there."""

from datetime import date, datetime, time, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any, Final

from pyiceberg import types as ice

from ....core.schema import Column
from ....core.types import Kind

EPOCH: Final = datetime(1970, 1, 1)
_MICROSECOND: Final = timedelta(microseconds=1)
_EXACT: Final = Context(prec=38, traps=[Inexact, InvalidOperation])


def has_text(column: Column, stored: ice.IcebergType) -> bool:
    """Whether the column's canonical text stands for its stored values, and in the same order."""
    if isinstance(stored, ice.StringType):
        return column.type.kind in (Kind.TEXT, Kind.UUID)
    return stored.is_primitive and column.type.kind not in (Kind.BYTES, Kind.UUID)  # libraries sort UUIDs differently


def from_text(text: str, stored: ice.IcebergType) -> Any:
    match stored:
        case ice.BooleanType():
            return text in ("true", "1")
        case ice.IntegerType() | ice.LongType():
            return int(text)
        case ice.FloatType() | ice.DoubleType():
            return float(text)
        case ice.DecimalType():
            return Decimal(text).quantize(Decimal(1).scaleb(-stored.scale), context=_EXACT)
        case ice.DateType():
            return (date.fromisoformat(text) - EPOCH.date()).days
        case ice.TimeType():
            return (datetime.combine(EPOCH, time.fromisoformat(text)) - EPOCH) // _MICROSECOND
        case ice.TimestampType() | ice.TimestamptzType():
            return (datetime.fromisoformat(text) - EPOCH) // _MICROSECOND
        case ice.StringType():
            return text
    raise ValueError(f"A value of the type {stored} has no text.")


def to_text(value: Any, stored: ice.IcebergType) -> str:
    """Raises an `OverflowError` for a year before 1 or after 9999."""
    match stored:
        case ice.BooleanType():
            return "true" if value else "false"
        case ice.DecimalType():
            return f"{value:f}"
        case ice.DateType():
            return (EPOCH + timedelta(days=value)).date().isoformat()
        case ice.TimeType():
            return (EPOCH + timedelta(microseconds=value)).time().isoformat()
        case ice.TimestampType() | ice.TimestamptzType():
            return (EPOCH + timedelta(microseconds=value)).isoformat(" ")
    return str(value)
