"""Fits values into date and time types."""

from contextlib import suppress
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.remedies import Remedy
from ...core.types import DataType, Kind, Trait
from .conversion_errors import ConversionError, Workaround, cast, reject, require
from .forms import MICROSECONDS, as_text, each, is_text, join, occurring

YEARS_1_TO_9999: Final = (-62_135_596_800, 253_402_300_799)
_OFFSET: Final = r"(?:Z|[-+]\d\d(?::?\d\d)?)"
_MOMENT: Final = rf"\d{{4}}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)? ?{_OFFSET}?)?"
_OUT_OF_RANGE: Final = "is outside the years 1 to 9999"
_NOT_A_DATE: Final = "is not a real date"
_WRITE_NULL: Final = Workaround(
    Remedy("set zero_dates='null' to write NULL for such values", {"zero_dates": "null"}),
    "zero_dates='null' writes NULL for such values",
)


def reject_unusual_years(array: pa.Array) -> pa.Array:
    if is_text(array):
        # PostgreSQL prints them as "infinity", with " BC", or with a longer year.
        reject(pc.or_(pc.not_equal(pc.find_substring(array, "-"), 4), pc.ends_with(array, "C")), _OUT_OF_RANGE)
    return array


def _is_real_date(text: str) -> bool:
    try:
        parse_real_dates(pa.array([text]), Kind.DATE)
    except ConversionError:
        return False
    return True


def zero_dates_to_null(text: pa.Array) -> pa.Array:
    """Also the dates that no calendar has, such as 30 February, which MySQL can be made to store."""
    days = pc.utf8_slice_codeunits(text, 0, 10)
    doubtful = pc.unique(days.filter(pc.match_substring_regex(days, "^0000|-00|-02-(29|3)|-(04|06|09|11)-31")))
    unreal = doubtful.filter(pc.invert(each(doubtful, _is_real_date, pa.bool_())))
    return pc.if_else(pc.is_in(days, unreal), None, text) if len(unreal) else text


def parse_real_dates(text: pa.Array, kind: Kind) -> pa.Array:
    reject(pc.starts_with(text, "0000"), _NOT_A_DATE, _WRITE_NULL)
    return cast(text, pa.date32() if kind is Kind.DATE else MICROSECONDS, _NOT_A_DATE, _WRITE_NULL)


def parse_plain(text: pa.Array, to: pa.DataType) -> pa.Array | None:
    """By Arrow alone, if it takes every value. It refuses those that it would round or shift."""
    with suppress(pa.ArrowInvalid):
        text.drop_null()[:1].cast(to)  # it is slow to fail on a whole column
        return text.cast(to)
    return None


def _parse(array: pa.Array, *, zoned: bool) -> pa.Array:
    text = as_text(array)
    if (moments := parse_plain(text, pa.timestamp("us", "UTC" if zoned else None))) is not None:
        return moments.cast(MICROSECONDS)
    require(text, _MOMENT, "is not a date in ISO form")
    reject_finer(text, 6)
    text = pc.replace_substring_regex(text, r"(\.\d{6})0+", r"\1")
    if not zoned:
        text = pc.replace_substring_regex(text, r"(:[\d.]+) ?(?:Z|[-+]00(?::?00)?)$", r"\1")
        reject(pc.match_substring_regex(text, f":.*{_OFFSET}$"), "has a time zone, which the type does not keep")
        return cast(text, MICROSECONDS, "is not a real date")
    text = pc.if_else(pc.equal(pc.binary_length(text), 10), join(text, " 00:00"), text)
    text = pc.if_else(pc.match_substring_regex(text, f":.*{_OFFSET}$"), text, join(text, "Z"))
    text = pc.replace_substring_regex(text, f" ({_OFFSET})$", r"\1")
    return cast(text, pa.timestamp("us", "UTC"), "is not a real date").cast(MICROSECONDS)


def fit_moment(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    if Trait.INFINITY in target.traits and is_text(array) and occurring(array, "f"):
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
    ticks = moments.cast(pa.int64())
    first, last = target.bounds or YEARS_1_TO_9999
    reject(pc.or_(pc.less(ticks, first * 10**6), pc.greater_equal(ticks, (last + 1) * 10**6)), "is out of range")
    unit = 86_400 * 10**6 if target.kind is Kind.DATE else 10 ** (6 - (6 if target.scale is None else target.scale))
    unit = 60 * 10**6 if target.base == "minutes" else unit
    reject(pc.not_equal(pc.multiply(pc.divide(ticks, unit), unit), ticks), "would be rounded")
    if target.base == "ticks":  # 300 to a second
        reject(pc.match_substring_regex(as_text(moments), r"\.\d\d[^037]"), "would be rounded")
    return moments.cast(pa.date32()) if target.kind is Kind.DATE else moments


def reject_finer(text: pa.Array, scale: int) -> None:
    reject(pc.match_substring_regex(text, rf"\.\d{{{scale}}}0*[1-9]"), "would be rounded")


def fit_time(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    text, minutes = as_text(array), r":[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
    if target.kind is Kind.TIME:
        require(text, rf"(?:[01]?\d|2[0-3]){minutes}|24:00:00(?:\.0+)?", "is not a time of day")
    elif target.kind is Kind.DURATION:
        require(text, rf"-?\d+{minutes}", "is not hours, minutes and seconds")
    reject_finer(text, 6 if target.scale is None else target.scale)
    return text


def reject_finer_fields(text: pa.Array, last_field: str) -> None:
    """For PostgreSQL's `interval ... to FIELD`, which drops the fields after that one."""
    fields = {"year": "years?", "month": "mons?", "day": "days?", "hour": ":00:00", "minute": r":\d\d:00"}
    if last_field in fields:
        kept = "|".join(list(fields.values())[: list(fields).index(last_field) + 1])
        require(text, rf"(?:[-+]?\d+ ?(?:{kept}) ?)+|00:00:00", "would be rounded")
