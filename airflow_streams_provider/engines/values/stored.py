"""Between the forms that values travel in (`forms.py`), and the Arrow types of Parquet files and of DuckDB."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import DataError
from ...core.remedies import LEAVE_COLUMN_OUT
from ...core.schema import Column, TableName
from ...core.types import MOMENTS, DataType, Kind, Trait
from .arrow_types import carried
from .conversion_errors import ConversionError, convert_or_locate, shown_from_source
from .forms import MICROSECONDS, as_text, batch_of, characters_present, each, from_hex, is_text, join, uuid_text
from .lists import joined_lists, parsed_elements, split_lists, with_elements
from .moments import parsed_moments
from .postgres_arrays import converted_elements
from .times import reject_unusual_years

_SECOND: Final = 10**6  # microseconds
_UUID_LENGTH: Final = 36  # with its hyphens
_UUID_BYTES: Final = pa.binary(16)
# As PostgreSQL prints an interval. A duration is its last part alone.
_INTERVAL: Final = re.compile(
    r"(?:([-+]?\d+) years? ?)?(?:([-+]?\d+) mon(?:th)?s? ?)?(?:([-+]?\d+) days? ?)?"
    r"(?:([-+]?)(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?)?",
    re.ASCII,
)


def to_stored(array: pa.Array, of: DataType, stored: pa.DataType) -> pa.Array:
    """Values that have been fitted to the type `of`, in its Arrow type. Raises a ConversionError for a loss."""
    if array.null_count == len(array):
        return pa.nulls(len(array), stored)
    if of.element and (pa.types.is_list(stored) or pa.types.is_large_list(stored)):
        element, lists = of.element, split_lists(array)
        elements = converted_elements(
            lists, lambda texts: to_stored(parsed_elements(texts, element), element, stored.value_type)
        )
        return with_elements(lists, elements, pa.list_(stored.value_field)).cast(stored)
    return convert_or_locate(array, partial(_single_values, of=of, stored=stored), f"can't be stored as {of}")


def _single_values(array: pa.Array, of: DataType, stored: pa.DataType) -> pa.Array:
    if isinstance(stored, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(stored, _single_values(array, of, stored.storage_type))
    if pa.types.is_string(stored) or pa.types.is_large_string(stored):
        return _one_spelling(array, of).cast(stored)
    if of.kind is Kind.UUID:
        return _uuid_bytes(array).cast(stored)
    if pa.types.is_time(stored):
        return _microseconds_of_day(array).view(pa.time64("us")).cast(stored)
    if pa.types.is_interval(stored):
        return each(array, _interval, stored)
    if pa.types.is_duration(stored):
        return each(array, lambda text: _interval(text)[2] // 1000, pa.duration("us")).cast(stored)
    if of.kind in MOMENTS:
        typed = pa.date32() if pa.types.is_date(stored) else MICROSECONDS
        may_be_unusual = is_text(array) and Trait.INFINITY in of.traits
        return (parsed_moments(array, typed) if may_be_unusual else array.cast(typed)).cast(stored)
    if pa.types.is_floating(stored):
        return array.cast(pa.float64()).cast(stored)
    if pa.types.is_decimal(stored) and not pa.types.is_decimal(array.type):
        array = as_text(array)  # Arrow demands room for any integer of the type, whatever the values are
    return array.cast(stored)


def _one_spelling(array: pa.Array, of: DataType) -> pa.Array:
    """The text to store. Equal UUIDs and times get equal text, which sorts as they do."""
    if of.kind is Kind.UUID:
        is_canonical = _all_have_length(array, _UUID_LENGTH) and not characters_present(array, "ABCDEF")
        return array if is_canonical else uuid_text(_uuid_bytes(array))
    if of.kind is Kind.TIME:
        return _clock_text(array)
    if pa.types.is_decimal(array.type):
        return as_text(carried(array))  # with no exponent
    return as_text(array)


def _all_have_length(text: pa.Array, length: int) -> bool:
    return not pc.equal(pc.binary_length(text), length).false_count


def _uuid_bytes(text: pa.Array) -> pa.Array:
    return from_hex(pc.replace_substring(text, "-", ""))


def _clock_text(text: pa.Array) -> pa.Array:
    """Times of day with two digits for the hour, with seconds, and with no zeros at the end of a fraction."""
    if _all_have_length(text, len("12:00:00")):
        return text
    for pattern, replacement in ((r"^\d:", r"0\0"), (r"^\d\d:\d\d$", r"\0:00"), (r"(\.\d*[1-9])0+$|\.0+$", r"\1")):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _microseconds_of_day(text: pa.Array) -> pa.Array:
    clock = _clock_text(text)
    # Arrow parses a time only as part of a timestamp.
    moments = pc.if_else(pc.equal(clock, "24:00:00"), "1970-01-02", join("1970-01-01 ", clock))
    return moments.cast(MICROSECONDS).cast(pa.int64())


def _interval(text: str) -> tuple[int, int, int]:
    """Months, days and nanoseconds."""
    if not text or not (found := _INTERVAL.fullmatch(text)):
        raise pa.ArrowInvalid(text)
    years, months, days, sign, hours, minutes, seconds = (part or "0" for part in found.groups())
    microseconds = (int(hours) * 60 + int(minutes)) * 60 * _SECOND + int(Decimal(seconds) * _SECOND)
    months_in_all, nanoseconds = int(years) * 12 + int(months), microseconds * (-1000 if sign == "-" else 1000)
    if max(abs(months_in_all), abs(int(days))) >= 2**31 or abs(nanoseconds) >= 2**63:
        raise pa.ArrowInvalid(text)
    return months_in_all, int(days), nanoseconds


def from_stored(array: pa.Array, of: DataType) -> pa.Array:
    """Stored values in a form that their type travels in. Raises a ConversionError for a loss."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if of.element and pa.types.is_nested(array.type):
        elements = converted_elements(array, partial(from_stored, of=of.element))
        return joined_lists(array, elements, of.element)
    if of.kind is Kind.UUID and array.type in (_UUID_BYTES, pa.binary(), pa.large_binary()):
        return uuid_text(array)
    values = carried(array)
    if of.kind in MOMENTS and Trait.INFINITY not in of.traits:
        reject_unusual_years(values)
    return values


def stored_batch(
    batch: pa.RecordBatch, columns: Sequence[Column], schema: pa.Schema, table: TableName | None = None
) -> pa.RecordBatch:
    """A batch that has been fitted to `columns`, in the schema. A field that is none of them is NULL."""
    given = {column.name: (column, array) for column, array in zip(columns, batch.columns, strict=True)}
    arrays = []
    for field in schema:
        if field.name not in given:
            arrays.append(pa.nulls(batch.num_rows, field.type))
            continue
        column, array = given[field.name]
        try:
            arrays.append(to_stored(array, column.type, field.type))
        except ConversionError as error:
            raise _data_error(table, column, array, error) from None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def travelling_batch(batch: pa.RecordBatch, columns: Sequence[Column], table: TableName) -> pa.RecordBatch:
    """A batch with the stored values of these columns, as it travels between engines."""
    arrays = []
    for column, array in zip(columns, batch.columns, strict=True):
        try:
            arrays.append(from_stored(array, column.type))
        except ConversionError as error:
            raise _data_error(table, column, array, error) from None
    return batch_of(arrays)


def _data_error(table: TableName | None, column: Column, array: pa.Array, error: ConversionError) -> DataError:
    value = "A value"
    with suppress(ValueError, OverflowError):  # Python has no class for some of Arrow's values
        value = shown_from_source(array[error.position].as_py())
    place = f"{table}, column" if table else "Column"
    problem = f"{place} {column.name!r} ({column.type}): {value} {error.reason}."
    return DataError(problem, remedies=["correct the value", LEAVE_COLUMN_OUT])
