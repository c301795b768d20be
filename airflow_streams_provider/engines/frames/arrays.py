"""Turns DataFrames, Arrow tables and records into columns in the forms that `values/forms.py` describes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import ConfigError, DataError
from ...core.hidden_values import unless_hidden
from ...core.types import MOMENTS, DataType, Kind, Trait, holds, integer
from ..values.conversion_errors import ConversionError, reject
from ..values.forms import as_text, each
from .moments import carried_durations, carried_intervals, carried_moments, carried_parquet_intervals, carried_times
from .moments import clock_text as clock_text
from .nested import json_of
from .objects import Digits as Digits
from .objects import array_of_objects
from .objects import json_text as json_text
from .pandas_index import check_length, check_repeats, named_ranges, repeated_levels, stored_names, with_index_columns

MAX_KEYS: Final = 4096  # of a table of records, as many as MySQL's columns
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
        return each(array, str, pa.string())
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


def records_of(given: Any, what: str) -> list[Mapping[Any, Any]] | None:
    """The rows, if `given` is a list of dicts. None if it is a DataFrame or an Arrow table."""
    if hasattr(given, "iloc") or hasattr(given, "__arrow_c_stream__"):
        return None
    if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
        records = list(given)
        if all(isinstance(record, Mapping) for record in records):
            return records
    raise ConfigError(f"{what} must be a DataFrame, an Arrow table, or a list with a dict for each row.")


def table_of(given: Any, what: str, rows_before: int = 0) -> pa.Table:
    """Records, a DataFrame, a Series or an Arrow table as an Arrow table. An index may count among the columns.

    `what` and `rows_before` are for messages.
    """
    columns = _columns(given, what)
    if columns is None:
        return _with_stored_index(pa.table(given), what)
    arrays = [_array(f"{what}, column {label!r}", values, rows_before) for label, values in columns]
    return pa.Table.from_arrays(arrays, [_column_name(label) for label, _ in columns])


def labelled_columns(given: Any, what: str) -> list[tuple[str, Any]]:
    """The name of each column of records or a DataFrame, with its list or Series. An Arrow table gives none."""
    return [(_column_name(label), values) for label, values in _columns(given, what) or ()]


def _columns(given: Any, what: str) -> list[tuple[Any, Any]] | None:
    records = records_of(given, what)
    if records is not None:
        return _columns_of_records(records, what)
    if hasattr(given, "iloc"):
        frame = given if hasattr(given, "columns") else given.to_frame()
        return list(with_index_columns(frame, what).items())
    return None


def _columns_of_records(records: list[Mapping[Any, Any]], what: str) -> list[tuple[Any, Any]]:
    keys = dict.fromkeys(key for record in records for key in record)
    if len(keys) > MAX_KEYS:
        raise DataError(
            f"{what}: its records have over {MAX_KEYS:,} different keys, which is the limit of columns. "
            "Put the keys that vary in a dict, under one key."
        )
    return [(key, [record.get(key) for record in records]) for key in keys]


def _column_name(label: object) -> str:
    """A DataFrame whose columns have several levels labels each with a tuple, some of whose parts may be empty."""
    if isinstance(label, tuple):
        return "_".join(part for part in map(str, label) if part)
    return str(label)


def _with_stored_index(table: pa.Table, what: str) -> pa.Table:
    """Treats the index of a table that was made from a DataFrame as that DataFrame's own would be."""
    if not table.schema.pandas_metadata:
        return table
    check_repeats(table, repeated_levels(table.schema), what)
    columns = []
    for name, labels in named_ranges(table.schema).items():
        check_length(name, labels, table.num_rows, what)
        columns.append((name, pa.array(labels, pa.int64())))
    columns += [(name, table[stored]) for name, stored in stored_names(table.schema)]
    return pa.table([array for _, array in columns], [name for name, _ in columns])


def _array(what: str, values: Any, rows_before: int) -> pa.Array:
    """One column, from a list or a Series."""
    dtype: Any = getattr(values, "dtype", None)
    if str(dtype) == "category":
        if dtype.categories.dtype == object and dtype.categories.inferred_type != "string":
            values = values.astype(object)  # so that they are checked like any other objects
    elif str(dtype).startswith(("period", "interval")):  # Arrow would store their inner numbers
        values = values.astype("string")
    try:
        if dtype is None:
            return array_of_objects(values)
        if values.dtype == object:
            marked = zip(values, values.isna(), strict=True)
            return array_of_objects([None if is_missing else value for value, is_missing in marked])
        return pa.array(values, from_pandas=True)
    except ConversionError as error:
        row = rows_before + error.position + 1
        raise DataError(f"{what}, row {row}: The value {error.reason}. Convert it to text or a number.") from None
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise DataError(f"{what}: {unless_hidden(error)}. Convert its values to text or numbers.") from None
