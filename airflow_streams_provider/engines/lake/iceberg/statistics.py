"""The statistics of a file's columns, as a manifest holds them. Readers skip files by them."""

import math
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Final

from pyiceberg import manifest
from pyiceberg import types as ice
from pyiceberg.conversions import from_bytes, to_bytes

from ..catalog import DataFile, Statistics
from .scalars import from_text, to_text

_FLOATS: Final = (ice.FloatType, ice.DoubleType)


class FileStatistics(Mapping[str, Statistics]):
    """Decodes a column's only when asked, since most steps look at the key alone."""

    def __init__(self, file: manifest.DataFile, fields: Mapping[str, ice.NestedField]) -> None:
        self._file = file
        self._fields = fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getitem__(self, name: str) -> Statistics:
        field = self._fields[name]
        file = self._file
        nulls = (file.null_value_counts or {}).get(field.field_id)
        # Iceberg's bounds leave out NaN.
        if isinstance(field.field_type, _FLOATS) and (file.nan_value_counts or {}).get(field.field_id) != 0:
            return Statistics(nulls=nulls)
        return Statistics(_decoded(file.lower_bounds, field), _decoded(file.upper_bounds, field), nulls)


def _decoded(bounds: Mapping[int, bytes] | None, field: ice.NestedField) -> str | None:
    if bounds and field.field_id in bounds:
        with suppress(ValueError, OverflowError, struct.error):
            return to_text(from_bytes(_type_of(field), bounds[field.field_id]), field.field_type)
    return None


def _type_of(field: ice.NestedField) -> ice.PrimitiveType:
    assert isinstance(field.field_type, ice.PrimitiveType)
    return field.field_type


def metrics_of(
    file: DataFile, fields: Mapping[str, ice.NestedField], properties: Mapping[str, str]
) -> dict[str, dict[int, Any]]:
    """The counts and bounds of a manifest's entry. A table's properties may keep a column's out."""
    counts, nulls, lower, upper = {}, {}, {}, {}
    default_mode = properties.get("write.metadata.metrics.default", "full")
    for name, statistics in file.statistics.items():
        field = fields.get(name)
        mode = properties.get(f"write.metadata.metrics.column.{name}", default_mode).lower()
        if field is None or mode == "none":
            continue
        counts[field.field_id] = file.rows
        if statistics.nulls is not None:
            nulls[field.field_id] = statistics.nulls
        if mode == "counts":
            continue
        lowest = _encoded(statistics.lowest, field, zero=-0.0)
        highest = _encoded(statistics.highest, field, zero=0.0)
        if lowest is not None and highest is not None:
            lower[field.field_id], upper[field.field_id] = lowest, highest
    return {"value_counts": counts, "null_value_counts": nulls, "lower_bounds": lower, "upper_bounds": upper}


def _encoded(text: str | None, field: ice.NestedField, *, zero: float) -> bytes | None:
    """Iceberg sorts -0.0 before 0.0, so a bound of either is given as the outer `zero`."""
    if text is None:
        return None
    try:
        value = from_text(text, field.field_type)
        if isinstance(value, float) and math.isnan(value):
            return None
        return to_bytes(_type_of(field), zero if isinstance(value, float) and value == 0 else value)
    except (ValueError, ArithmeticError):
        return None
