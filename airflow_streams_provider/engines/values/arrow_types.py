"""Our type for any Arrow type, and its values in the forms that `forms.py` describes."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.types import MOMENTS, DataType, Kind, Trait, holds, integer
from .conversion_errors import reject
from .forms import as_text, each, uuid_text
from .moments import carried_durations, carried_intervals, carried_moments, carried_parquet_intervals, carried_times
from .nested import json_of

TEXT: Final = DataType(Kind.TEXT, "text", traits=Trait.NUL)
JSON: Final = DataType(Kind.JSON, "json")
DOUBLE: Final = DataType(Kind.FLOAT, "double", precision=64, traits=Trait.NAN | Trait.INFINITY)
# For each kind, the type of a column of which nothing more is known.
PLAIN: Final = {
    **{kind: DataType(kind, str(kind)) for kind in (Kind.BOOLEAN, Kind.DATE, Kind.BYTES, Kind.UUID)},
    **{kind: DataType(kind, str(kind), scale=6) for kind in (Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT, Kind.INTERVAL)},
    Kind.DURATION: DataType(Kind.DURATION, "duration", scale=6),
    Kind.INTEGER: integer("int64", 64),
    Kind.FLOAT: DOUBLE,
    Kind.JSON: JSON,
    Kind.TEXT: TEXT,
}
PARQUET_INTERVAL: Final = pa.opaque(pa.binary(12), "interval", "Parquet")  # which Arrow reads as mere bytes
_BINARY: Final = ("binary", "large_binary", "binary_view", "fixed_size_binary")
_PANDAS_SPANS: Final = ("pandas.period", "pandas.interval")  # stored as numbers that mean nothing alone
_EXTENSION_TYPES: Final = {"arrow.uuid": PLAIN[Kind.UUID], "arrow.json": JSON}
# The first test that an Arrow type passes gives its kind.
_KINDS: Final = (
    (pa.types.is_boolean, Kind.BOOLEAN),
    (pa.types.is_date, Kind.DATE),
    (lambda of: pa.types.is_timestamp(of) and of.tz, Kind.INSTANT),
    (pa.types.is_timestamp, Kind.TIMESTAMP),
    (pa.types.is_time, Kind.TIME),
    (pa.types.is_duration, Kind.DURATION),
    (pa.types.is_interval, Kind.INTERVAL),
    (pa.types.is_nested, Kind.JSON),
    (lambda of: str(of).startswith(_BINARY), Kind.BYTES),
)


def decimal(whole: int, scale: int) -> DataType:
    return DataType(Kind.DECIMAL, f"decimal({whole + scale},{scale})", precision=whole + scale, scale=scale)


def type_of(of: pa.DataType) -> DataType:
    """Our type for an Arrow type. What is nested is JSON, and what is unknown is text."""
    if pa.types.is_dictionary(of):
        return type_of(of.value_type)
    if isinstance(of, pa.BaseExtensionType):
        if of == PARQUET_INTERVAL:
            return PLAIN[Kind.INTERVAL]
        if of.extension_name in _PANDAS_SPANS:
            return TEXT
        return _EXTENSION_TYPES.get(of.extension_name) or type_of(of.storage_type)
    if pa.types.is_integer(of):
        return integer(str(of), of.bit_width, signed=pa.types.is_signed_integer(of))
    if pa.types.is_floating(of):
        return DOUBLE if of.bit_width == 64 else DataType(Kind.FLOAT, "float", precision=32, traits=DOUBLE.traits)
    if pa.types.is_decimal(of):
        return decimal(of.precision - of.scale, max(of.scale, 0))
    kind = next((kind for test, kind in _KINDS if test(of)), Kind.TEXT)
    return replace(PLAIN[kind], traits=Trait.INFINITY) if kind in MOMENTS else PLAIN[kind]


def widest(types: Iterable[pa.DataType]) -> DataType:
    """One type for a column that comes in several. Each value is still checked against the result."""
    found = list(dict.fromkeys(type_of(of) for of in types if not pa.types.is_null(of)))
    if not found:
        return TEXT
    kinds = {of.kind for of in found}
    if len(found) > 1 and kinds in ({Kind.DECIMAL}, {Kind.DECIMAL, Kind.INTEGER}):
        return decimal(max(of.whole_digits or 0 for of in found), max(of.scale or 0 for of in found))

    def rank(candidate: DataType) -> tuple[int, bool]:
        types_held = sum(holds(candidate, of) for of in found)
        return types_held, candidate.kind in (Kind.FLOAT, Kind.TEXT)

    return max(found, key=rank)


def carried(array: pa.Array) -> pa.Array:
    """An array of any Arrow type in one of the forms that its kind travels in. Raises a ConversionError for a loss."""
    of = type_of(array.type)
    if pa.types.is_dictionary(array.type):
        return carried(array.dictionary_decode())
    if of.kind is Kind.UUID:
        return uuid_text(array.storage)
    if getattr(array.type, "extension_name", None) in _PANDAS_SPANS:
        return pa.array(array.to_pandas().astype("string"), pa.string())
    if array.type == PARQUET_INTERVAL:
        return carried_parquet_intervals(array.storage)
    if isinstance(array.type, pa.OpaqueType):
        reject(array.is_valid(), f"is a {array.type.type_name}, whose bytes only {array.type.vendor_name} can read")
    if isinstance(array, pa.ExtensionArray):
        return carried(array.storage)
    match of.kind:
        case Kind.BOOLEAN:
            return array
        case Kind.INTEGER:
            return array if pa.types.is_uint64(array.type) else array.cast(pa.int64())
        case Kind.FLOAT:
            return array.cast(pa.float64())
        case Kind.DECIMAL:
            prints_plainly = pa.types.is_decimal128(array.type) and 0 <= array.type.scale <= 6
            return array if prints_plainly else _digits(array)
        case Kind.BYTES:
            return array.cast(pa.binary())
        case Kind.DATE | Kind.TIMESTAMP | Kind.INSTANT:
            return carried_moments(array)
        case Kind.TIME:
            return carried_times(array)
        case Kind.DURATION:
            return carried_durations(array)
        case Kind.INTERVAL:
            return carried_intervals(array)
        case Kind.JSON:
            return json_of(array, carried)
    return as_text(array)


def _digits(array: pa.Array) -> pa.Array:
    """Decimals as text without an exponent, which Arrow would print for a very small one."""
    text = array.cast(pa.string())
    has_exponent = pc.any(pc.match_substring(text, "E")).as_py()
    return each(array, lambda number: format(number, "f"), pa.string()) if has_exponent else text
