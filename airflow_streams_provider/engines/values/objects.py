"""Python objects as Arrow arrays and as JSON. An object of a class that is not known here is refused."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any, Final
from uuid import UUID

import numpy as np
import pyarrow as pa

from ...core.hidden_values import unless_hidden
from .conversion_errors import ConversionError

_NONE: Final = type(None)
_SIMPLE: Final = frozenset({_NONE, str, int, float, bool, bytes, Decimal, date, datetime, timedelta, UUID, dict, list})
_ADDRESSES: Final = (IPv4Address, IPv4Network, IPv6Address, IPv6Network)
_PRINTED_WHOLE: Final = (Decimal, date, time, timedelta, UUID, PurePath, *_ADDRESSES)  # `str` loses nothing of these
# JSON has no such numbers. PostgreSQL's to_json writes these strings too.
_NON_FINITE: Final = {"nan": '"NaN"', "inf": '"Infinity"', "-inf": '"-Infinity"'}


class Digits(str):
    """JSON text, such as a number, that `json_text` writes as it is."""


class _Inexact(TypeError):
    """A value can't be kept exactly. The message completes a sentence that starts with "The value"."""


def _plain(value: Any) -> Any:
    """The same value in a class that Arrow or `str` keeps whole. Every mark for a missing value is None."""
    if type(value) in _SIMPLE:
        return value
    import pandas as pd  # slow to import

    if value is pd.NaT or value is pd.NA or value is np.ma.masked:
        return None
    if isinstance(value, time) and value.tzinfo and value.utcoffset() is None:
        raise _Inexact("is a time in a zone whose offset depends on the date")
    if isinstance(value, _PRINTED_WHOLE):
        return value
    if isinstance(value, np.datetime64):
        is_day = np.datetime_data(value.dtype)[0] == "D" and isinstance(value.item(), date)
        return value.item() if is_day else _plain(pd.Timestamp(value))
    if isinstance(value, np.timedelta64):
        return _plain(pd.Timedelta(value))
    if isinstance(value, np.generic) and type(value.item()) in _SIMPLE:
        return value.item()
    if isinstance(value, np.ndarray):
        has_plain_items = value.dtype.kind in "biuU" or value.dtype in (np.float32, np.float64)
        if has_plain_items:
            return value.tolist()
        if not value.ndim:
            return _plain(value[()])
    if isinstance(value, list | tuple | np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, pd.Period | pd.Interval):
        return str(value)
    # A subclass may print itself as something other than its value.
    for base, as_base in ((str, str.__str__), (int, int), (float, float)):
        if isinstance(value, base):
            return as_base(value)
    raise _Inexact(f"is of the class {type(value).__name__}, which no column type is known to keep")


def _text(value: Any) -> str:
    """The text of a value that `_plain` returned."""
    if isinstance(value, dict | list):
        return json_text(value)
    return f"\\x{value.hex()}" if isinstance(value, bytes) else str(value)


def json_text(value: Any) -> str:
    """The value as JSON. Unlike `json.dumps`, it can write a number that a float does not hold."""
    if isinstance(value, Digits):
        return str(value)
    value = _plain(value)
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, Decimal) and not value.is_finite():
        return f'"{value}"'
    if isinstance(value, int | float | Decimal):
        digits = str(value)
        return _NON_FINITE.get(digits, digits)
    if isinstance(value, dict):
        members = (f"{json_text(_text(_plain(key)))}: {json_text(item)}" for key, item in value.items())
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(json_text, value)) + "]"
    return json.encoder.encode_basestring(_text(value))  # json.dumps would make an encoder for each value


def _each(values: Sequence[Any], convert: Callable[[Any], Any]) -> list[Any]:
    """Converts each value but None. A failure becomes a ConversionError with the value's position."""
    converted: list[Any] = []
    try:
        for value in values:
            converted.append(None if value is None else convert(value))
    except _Inexact as error:
        raise ConversionError(len(converted), str(error)) from None
    except RecursionError:
        raise ConversionError(len(converted), "holds itself, or nests too deeply") from None
    except (ValueError, OverflowError) as error:
        raise ConversionError(len(converted), f"can't be converted: {unless_hidden(error)}") from None
    return converted


def _classes_of(values: Sequence[Any]) -> set[type]:
    return set(map(type, values)) - {_NONE}


def plain_classes(values: Iterable[Any]) -> set[type]:
    """The classes of the values that are not missing."""
    plain = map(_plain, values)
    return _classes_of([value for value in plain if not (isinstance(value, float) and math.isnan(value))])


def array_of_objects(values: Sequence[Any]) -> pa.Array:
    """An array of the exact values. Arrow would round or shift some mixtures of classes, so those become text."""
    classes = _classes_of(values)
    if len(classes) == 1 and issubclass(next(iter(classes)), np.integer | np.float32):
        return pa.array(values)  # in their own width
    if not classes <= _SIMPLE:
        values = _each(values, _plain)
        classes = _classes_of(values)
    if float in classes and not classes <= {int, float}:  # among other values, NaN is pandas' mark for a missing one
        values = [None if type(value) is float and math.isnan(value) else value for value in values]
        classes = _classes_of(values)
    if classes & {dict, list}:
        return pa.array(_each(values, json_text), pa.json_())
    if classes == {UUID}:
        return pa.array([None if value is None else value.bytes for value in values], pa.uuid())
    with suppress(pa.ArrowException, TypeError, OverflowError, UnicodeError):
        typed = _typed(values, classes)
        if typed is not None:
            return typed
    return pa.array(_each(values, lambda value: _text(value).encode()), pa.string())


def _typed(values: Sequence[Any], classes: set[type]) -> pa.Array | None:
    """The values in one Arrow type, or None if no type holds them all exactly. Arrow may also raise an error."""
    if not classes:
        return pa.array(values)
    if classes <= {int, float, Decimal}:
        return _numbers(values, classes)
    present = [value for value in values if value is not None]
    if all(issubclass(of, datetime) for of in classes):
        return _timestamps(values, present)
    if all(issubclass(of, timedelta) for of in classes):
        has_nanoseconds = any(getattr(value, "nanoseconds", 0) for value in present)
        return pa.array(values, pa.duration("ns" if has_nanoseconds else "us"))
    if len(classes) > 1:
        return None
    if classes == {time}:
        has_zone = any(value.tzinfo for value in present)
        return None if has_zone else pa.array(values)
    is_known_to_arrow = classes <= _SIMPLE or isinstance(present[0], date)
    return pa.array(values) if is_known_to_arrow else None


def _numbers(values: Sequence[Any], classes: set[type]) -> pa.Array:
    if classes == {int, float}:
        return pa.array(values, pa.float64())  # refuses an integer that it would round
    if classes in ({float}, {Decimal}):
        return pa.array(values)
    if classes == {int}:
        with suppress(OverflowError):  # beyond 64 bits, they become decimals
            return pa.array(values)
    return pa.array(_each(values, lambda number: Decimal(str(number))))


def _timestamps(values: Sequence[Any], present: Sequence[datetime]) -> pa.Array | None:
    """None if only some have a time zone, or a year is unusual."""
    zoned = {value.tzinfo is not None for value in present}
    if len(zoned) > 1 or not all(1 <= value.year <= 9999 for value in present):
        return None
    has_nanoseconds = any(getattr(value, "nanosecond", 0) for value in present)
    unit = "ns" if has_nanoseconds else "us"
    return pa.array(values, pa.timestamp(unit, "UTC" if zoned == {True} else None))
