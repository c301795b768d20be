"""Fits values into date and time types."""

from contextlib import suppress
from datetime import timedelta
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.remedies import Remedy
from ...core.types import DataType, Kind, Trait
from .conversion_errors import ConversionError, Workaround, cast, reject, require
from .forms import MICROSECONDS, as_text, characters_present, each, is_text, join
from .numbers import reject_more_decimals

YEARS_1_TO_9999: Final = (-62_135_596_800, 253_402_300_799)  # the first and the last second, since 1970
BEFORE_MIDNIGHT: Final = (0, 86_399)  # the bounds of a time of day that is never 24:00:00
_SECOND: Final = 10**6  # microseconds
_OFFSET: Final = r"(?:Z|[-+]\d\d(?::?\d\d)?)"
_MOMENT: Final = rf"\d{{4}}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)? ?{_OFFSET}?)?"
_MINUTES_AND_SECONDS: Final = r":[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_MAY_BE_NO_DATE: Final = "^0000|-00|-02-(29|3)|-(04|06|09|11)-31"
# What follows the number of each field in an interval's text, from the largest field to the smallest.
_INTERVAL_FIELDS: Final = {"year": "years?", "month": "mons?", "day": "days?", "hour": ":00:00", "minute": r":\d\d:00"}
_NOT_A_DATE: Final = "is not a real date"
_WRITE_NULL: Final = Workaround(
    Remedy("set zero_dates='null' to write NULL for such values", {"zero_dates": "null"}),
    "zero_dates='null' writes NULL for such values",
)


def reject_unusual_years(array: pa.Array) -> pa.Array:
    if is_text(array):
        # PostgreSQL prints them as "infinity", with " BC", or with a longer year.
        lacks_four_digit_year = pc.not_equal(pc.find_substring(array, "-"), 4)
        reject(pc.or_(lacks_four_digit_year, pc.ends_with(array, "C")), "is outside the years 1 to 9999")
    return array


def _is_real_date(text: str) -> bool:
    try:
        parse_real_dates(pa.array([text]), Kind.DATE)
    except ConversionError:
        return False
    return True


def zero_dates_to_null(text: pa.Array) -> pa.Array:
    """Replaces zero dates by NULL, and also the impossible dates that MySQL can store, such as 30 February."""
    days = pc.utf8_slice_codeunits(text, 0, 10)
    doubtful = pc.unique(days.filter(pc.match_substring_regex(days, _MAY_BE_NO_DATE)))
    unreal = doubtful.filter(pc.invert(each(doubtful, _is_real_date, pa.bool_())))
    return pc.if_else(pc.is_in(days, unreal), None, text) if len(unreal) else text


def parse_real_dates(text: pa.Array, kind: Kind) -> pa.Array:
    """Parses MySQL's dates or timestamps, and rejects zero dates and impossible ones."""
    reject(pc.starts_with(text, "0000"), _NOT_A_DATE, _WRITE_NULL)
    return cast(text, pa.date32() if kind is Kind.DATE else MICROSECONDS, _NOT_A_DATE, _WRITE_NULL)


def parse_plain(text: pa.Array, to: pa.DataType) -> pa.Array | None:
    """Parses with Arrow's cast, or returns None if that refuses a value. It refuses to round or shift one."""
    with suppress(pa.ArrowInvalid):
        text.drop_null()[:1].cast(to)  # one value first, since failing on a whole column is slow
        return text.cast(to)
    return None


def _parse(array: pa.Array, *, zoned: bool) -> pa.Array:
    """Parses ISO text. If `zoned`, an offset is applied, and a value without one is in UTC."""
    text = as_text(array)
    moments = parse_plain(text, pa.timestamp("us", "UTC" if zoned else None))
    if moments is not None:
        return moments.cast(MICROSECONDS)
    require(text, _MOMENT, "is not a date in ISO form")
    reject_more_decimals(text, 6)
    text = pc.replace_substring_regex(text, r"(\.\d{6})0+", r"\1")
    return _parse_instants(text) if zoned else _parse_wall_clock(text)


def _parse_wall_clock(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(text, r"(:[\d.]+) ?(?:Z|[-+]00(?::?00)?)$", r"\1")  # an offset of zero may go
    reject(pc.match_substring_regex(text, f":.*{_OFFSET}$"), "has a time zone, which the type does not keep")
    return cast(text, MICROSECONDS, _NOT_A_DATE)


def _parse_instants(text: pa.Array) -> pa.Array:
    # Arrow demands a time, and then an offset with no space before it.
    is_date = pc.equal(pc.binary_length(text), len("2027-01-31"))
    text = pc.if_else(is_date, join(text, " 00:00"), text)
    text = pc.if_else(pc.match_substring_regex(text, f":.*{_OFFSET}$"), text, join(text, "Z"))
    text = pc.replace_substring_regex(text, f" ({_OFFSET})$", r"\1")
    return cast(text, pa.timestamp("us", "UTC"), _NOT_A_DATE).cast(MICROSECONDS)


def fit_moment(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    """For a date, a timestamp or an instant."""
    if Trait.INFINITY in target.traits and is_text(array) and characters_present(array, "f"):
        is_infinite = pc.is_in(array, pa.array(["infinity", "-infinity"]))
        finite = _fit_finite_moment(pc.if_else(is_infinite, None, array), source, target)
        return pc.if_else(is_infinite, array, as_text(finite))
    return _fit_finite_moment(array, source, target)


def _fit_finite_moment(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    if Trait.INFINITY in source.traits:
        reject_unusual_years(array)
    if pa.types.is_temporal(array.type):
        moments = array.cast(MICROSECONDS)
    elif Trait.ZERO_DATES in source.traits:
        moments = parse_real_dates(array, Kind.TIMESTAMP)
    else:
        moments = _parse(array, zoned=Kind.INSTANT in (source.kind, target.kind))
    microseconds = moments.cast(pa.int64())
    first, last = target.bounds or YEARS_1_TO_9999
    is_too_early = pc.less(microseconds, first * _SECOND)
    is_too_late = pc.greater_equal(microseconds, (last + 1) * _SECOND)
    reject(pc.or_(is_too_early, is_too_late), "is out of range")
    has_ticks = target.base == "ticks"  # SQL Server's datetime counts 300 to a second
    step = 1000 if has_ticks else target.resolution // timedelta(microseconds=1)
    reject(pc.not_equal(pc.multiply(pc.divide(microseconds, step), step), microseconds), "would be rounded")
    if has_ticks:  # its milliseconds end in 0, 3 or 7
        reject(pc.match_substring_regex(as_text(moments), r"\.\d\d[^037]"), "would be rounded")
    return moments.cast(pa.date32()) if target.kind is Kind.DATE else moments


def fit_time(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    """For a time of day, a duration or an interval."""
    text = as_text(array)
    if target.kind is Kind.TIME:
        require(text, rf"(?:[01]?\d|2[0-3]){_MINUTES_AND_SECONDS}|24:00:00(?:\.0+)?", "is not a time of day")
        if target.bounds == BEFORE_MIDNIGHT:
            reject(pc.starts_with(text, "24"), "is out of range")
    elif target.kind is Kind.DURATION:
        require(text, rf"-?\d+{_MINUTES_AND_SECONDS}", "is not hours, minutes and seconds")
    reject_more_decimals(text, 6 if target.scale is None else target.scale)
    return text


def reject_finer_fields(text: pa.Array, last_field: str) -> None:
    """For PostgreSQL's `interval ... to FIELD`, which drops the fields after that one."""
    if last_field not in _INTERVAL_FIELDS:
        return
    count = list(_INTERVAL_FIELDS).index(last_field) + 1
    kept = "|".join(list(_INTERVAL_FIELDS.values())[:count])
    require(text, rf"(?:[-+]?\d+ ?(?:{kept}) ?)+|00:00:00", "would be rounded")
