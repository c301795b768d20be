"""Arrow's dates, times and intervals, which reach far beyond those of Python and of most databases."""

import re
import struct
from datetime import datetime, timedelta
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .conversion_errors import cast, reject
from .forms import MICROSECONDS, as_text, each
from .times import YEARS_1_TO_9999, parse_plain

_DAY: Final = 86_400
_PER_SECOND: Final = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_CALENDAR_CYCLE: Final = 146_097 * _DAY * 10**6  # the microseconds of 400 years, after which the calendar repeats
_POSTGRES_DAYS: Final = (-2_440_588, 106_751_990)  # since 1970; no database has earlier or later timestamps


def ticks(array: pa.Array) -> pa.Array:
    """The numbers that an array of dates, times or durations stores."""
    return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())


def _ticks_per_day(of: pa.DataType) -> int:
    if pa.types.is_date32(of):
        return 1
    unit = "ms" if pa.types.is_date64(of) else of.unit
    return _DAY * _PER_SECOND[unit]


def _infinity(of: pa.DataType) -> int:
    """The number that DuckDB stores for infinity. Its negative is -infinity."""
    return int(2 ** (of.bit_width - 1) - 1)


def unusual_years(array: pa.Array, margin_days: int = 0) -> pa.Array | None:
    """Which values are infinite, or outside the years 1 to 9999 less a margin at each end. None if no value is."""
    numbers = ticks(array)
    per_day = _ticks_per_day(array.type)
    infinity = _infinity(array.type)
    first_day = YEARS_1_TO_9999[0] // _DAY + margin_days
    last_day = YEARS_1_TO_9999[1] // _DAY - margin_days
    first = max(first_day * per_day, -infinity + 1)
    last = min((last_day + 1) * per_day - 1, infinity - 1)
    extremes = pc.min_max(numbers).as_py()
    if extremes["min"] is None or first <= extremes["min"] <= extremes["max"] <= last:
        return None
    return pc.or_(pc.less(numbers, first), pc.greater(numbers, last))


def unusual_text(array: pa.Array, unusual: pa.Array, zone: str = "") -> pa.Array:
    """The marked values as PostgreSQL prints them, and NULL for the others."""
    numbers = pc.if_else(unusual, ticks(array), None)
    per_day = _ticks_per_day(array.type)
    infinity = _infinity(array.type)
    is_date = pa.types.is_date(array.type)
    if getattr(array.type, "unit", None) == "ns":
        reject(unusual, "is DuckDB's infinity or pandas' first or last timestamp, which nanoseconds don't tell apart")

    def spell(number: int) -> str | None:
        if abs(number) == infinity:
            return "infinity" if number > 0 else "-infinity"
        days, time_of_day = divmod(number, per_day)
        if not _POSTGRES_DAYS[0] <= days <= _POSTGRES_DAYS[1] or (is_date and time_of_day):
            return None
        # Python's years end at 9999, so whole cycles of the calendar are taken off and then added to the year.
        cycles, microseconds = divmod(number * _DAY * 10**6 // per_day, _CALENDAR_CYCLE)
        moment = datetime(1970, 1, 1) + timedelta(microseconds=microseconds)
        year = moment.year + 400 * cycles
        after_year = str(moment.date())[4:] if is_date else str(moment)[4:] + zone
        return f"{year:04}{after_year}" if year > 0 else f"{1 - year:04}{after_year} BC"

    text = each(numbers, spell, pa.string())
    reject(pc.and_(unusual, text.is_null()), "is out of range")
    return text


def parsed_moments(text: pa.Array, to: pa.DataType) -> pa.Array:
    """Parses the text of `carried_moments` into dates or timestamps as DuckDB reads them, infinity included."""
    is_date = pa.types.is_date(to)

    def parse(moment: str) -> int:
        if moment.endswith("infinity"):
            return -_infinity(to) if moment.startswith("-") else _infinity(to)
        if before_christ := re.fullmatch(r"(\d+)(.*) BC", moment):
            moment = f"{1 - int(before_christ[1]):05}{before_christ[2]}"
        if not is_date and np.datetime64(moment, "D").astype(int) > _POSTGRES_DAYS[1]:  # microseconds would overflow
            raise pa.ArrowInvalid(moment)
        return int(np.datetime64(moment, "D" if is_date else "us").astype(int))

    usual = parse_plain(text, to)
    if usual is not None:
        return usual
    unusual = pc.match_substring_regex(text, r"^-?infinity$|^\d{5,}-[-\d:. ]+$|^\d+-[-\d:. ]+ BC$")
    numbers = each(pc.if_else(unusual, text, None), parse, pa.int32() if is_date else pa.int64())
    return pc.coalesce(numbers.view(to), pc.if_else(unusual, None, text).cast(to))


def carried_moments(array: pa.Array) -> pa.Array:
    """Dates or timestamps in their typed form, or as text if a year is unusual, since only text carries those."""
    unusual = unusual_years(array)
    if unusual is not None:
        text = unusual_text(array, unusual)
        usual = carried_moments(pc.if_else(unusual, None, array))
        return pc.coalesce(text, as_text(usual))
    if pa.types.is_date(array.type):
        return cast(array, pa.date32(), "has a time of day")
    return cast(array, MICROSECONDS, "would be rounded to microseconds")


def carried_times(array: pa.Array) -> pa.Array:
    numbers = ticks(array)
    midnight = _ticks_per_day(array.type)
    reject(pc.or_(pc.less(numbers, 0), pc.greater(numbers, midnight)), "is not a time of day")
    text = as_text(cast(array, pa.time64("us"), "would be rounded to microseconds"))
    is_midnight = pc.equal(numbers, midnight)  # Arrow can't print it
    return pc.if_else(is_midnight, "24:00:00", text) if pc.any(is_midnight).as_py() else text


def carried_durations(array: pa.Array) -> pa.Array:
    microseconds = cast(array, pa.duration("us"), "is out of range, or would be rounded to microseconds")
    return each(ticks(microseconds), lambda count: clock_text(timedelta(microseconds=count)), pa.string())


def carried_intervals(array: pa.Array) -> pa.Array:
    reject(each(array, lambda parts: parts.nanoseconds % 1000 != 0, pa.bool_()), "would be rounded to microseconds")
    return each(array, lambda parts: _interval_text(parts.months, parts.days, parts.nanoseconds // 1000), pa.string())


def carried_parquet_intervals(array: pa.Array) -> pa.Array:
    def spell(stored: bytes) -> str:
        months, days, milliseconds = struct.unpack("<III", stored)
        return _interval_text(months, days, milliseconds * 1000)

    return each(array, spell, pa.string())


def _interval_text(months: int, days: int, microseconds: int) -> str:
    """An interval as PostgreSQL prints it. A field that follows a negative one has a sign."""
    years = int(months / 12)  # rounded towards zero
    fields = []
    plus = ""
    for count, unit in ((years, "year"), (months - 12 * years, "mon"), (days, "day")):
        if count:
            fields.append(f"{count:{plus}} {unit}{'' if count == 1 else 's'}")
            plus = "+" if count < 0 else ""
    if microseconds or not fields:
        clock = clock_text(timedelta(microseconds=microseconds))
        if "." in clock:
            clock = clock.rstrip("0")
        fields.append(plus + clock if microseconds > 0 else clock)
    return " ".join(fields)


def clock_text(span: timedelta) -> str:
    """Signed hours, minutes and seconds, as in -26:03:04.500000."""
    seconds, microseconds = divmod(abs(span) // timedelta(microseconds=1), 10**6)
    sign = "-" if span < timedelta() else ""
    fraction = f".{microseconds:06}" if microseconds else ""
    return f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction}"
