"""Each file's statistics, between canonical text and the log. A bound that may be wrong is widened or left out."""

import json
import math
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...values.forms import as_text
from ..catalog import DataFile

_MILLISECOND: Final = timedelta(milliseconds=1)  # Delta cuts a timestamp's bounds to this
_CUT_TEXT_LENGTH: Final = 32  # Spark cuts a text's bounds to this
_DOUBLE_DIGITS: Final = 15


def written(file: DataFile, types: Mapping[str, pa.DataType]) -> str:
    """The JSON for the log, about the columns in `types`. It is put together by hand to keep every decimal digit."""
    sections: dict[str, dict[str, str]] = {"minValues": {}, "maxValues": {}, "nullCount": {}}
    for name, (lowest, highest, nulls) in file.statistics.items():
        if name not in types:
            continue
        if nulls is not None:
            sections["nullCount"][name] = str(nulls)
        if lowest is not None and highest is not None and (bounds := _json_bounds(lowest, highest, types[name])):
            sections["minValues"][name], sections["maxValues"][name] = bounds
    return _object({"numRecords": str(file.rows)} | {name: _object(values) for name, values in sections.items()})


def _object(members: Mapping[str, str]) -> str:
    return "{" + ",".join(f"{json.dumps(name)}:{value}" for name, value in members.items()) + "}"


def _json_bounds(lowest: str, highest: str, of: pa.DataType) -> tuple[str, str] | None:
    if pa.types.is_integer(of):
        return lowest, highest
    if pa.types.is_decimal(of):
        low, high = (f"{value:f}" for value in pa.array([lowest, highest]).cast(of).to_pylist())
        return low, high
    if pa.types.is_floating(of):
        if not math.isfinite(float(lowest)) or not math.isfinite(float(highest)):
            return None
        return repr(float(lowest) or -0.0), repr(float(highest) or 0.0)  # some readers sort -0.0 before 0.0
    if pa.types.is_string(of):
        return json.dumps(lowest), json.dumps(highest)
    try:
        if pa.types.is_date(of):
            return f'"{date.fromisoformat(lowest)}"', f'"{date.fromisoformat(highest)}"'
        if pa.types.is_timestamp(of):
            rounded_up = datetime.fromisoformat(highest) + _MILLISECOND - timedelta.resolution
            zone = "Z" if of.tz else ""
            first, last = (at.isoformat("T", "milliseconds") for at in (datetime.fromisoformat(lowest), rounded_up))
            return f'"{first}{zone}"', f'"{last}{zone}"'
    except (ValueError, OverflowError):  # beyond the years 1 to 9999
        pass
    return None


def widened(lowest: pa.Array, highest: pa.Array, is_own: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The bounds of one column in each file, as canonical text, such that no value lies outside them."""
    of = lowest.type
    unknown = pa.nulls(len(lowest), pa.string())
    if pa.types.is_integer(of) or pa.types.is_date(of):
        return as_text(lowest), as_text(highest)
    if pa.types.is_timestamp(of):
        return as_text(pc.subtract(lowest, _MILLISECOND)), as_text(pc.add(highest, _MILLISECOND))
    if pa.types.is_decimal(of):
        if of.precision <= _DOUBLE_DIGITS:
            return as_text(lowest), as_text(highest)
        # Some writers, deltalake among them, pass a decimal's bounds through a float.
        return pc.if_else(is_own, as_text(lowest), unknown), pc.if_else(is_own, as_text(highest), unknown)
    if of in (pa.string(), pa.large_string(), pa.string_view()):
        lowest, highest = lowest.cast(pa.string()), highest.cast(pa.string())
        # Writers differ in how they end a bound that they cut, and not every way gives an upper bound.
        may_be_cut = pc.and_not(pc.greater_equal(pc.binary_length(highest), _CUT_TEXT_LENGTH), is_own)
        return lowest, pc.if_else(may_be_cut, unknown, highest)
    return unknown, unknown  # a float's bounds may overlook NaN
