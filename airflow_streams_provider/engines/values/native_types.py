"""Fits values into the types that only one engine knows (`Kind.OTHER`), such as PostgreSQL's ranges and money."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from ...core.types import DataType, Trait
from .conversion_errors import reject, require
from .forms import is_text
from .numbers import reject_more_decimals, reject_numeric_text
from .texts import reject_nul, text_with_offset
from .times import reject_finer_fields


def fit_native(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    """The server parses these values. We reject only those that it would take without an error, but change."""
    if Trait.ANY in target.traits and not is_text(array) and not pa.types.is_temporal(array.type):
        return array
    text = text_with_offset(array, source)
    if Trait.DOUBLES in target.traits:
        reject_numeric_text(text)
    if target.scale is not None:
        reject_more_decimals(text, target.scale)
    elif rounds_to_microseconds(target):
        reject_more_decimals(text, 6)
    _reject_misread_money(text, target)
    _reject_misread_range(text, target)
    if target.base.startswith("time with time zone") and not target.element:
        # The server would drop a date, and take 'now' for the current time.
        require(text, r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|[-+][\d:]+)?", "is not a time of day")
    if not target.element:  # the elements of an array are checked one by one, later
        if target.max_bytes is not None:
            reject(pc.greater(pc.binary_length(text), target.max_bytes), "is too long")
        if target.base.lower().startswith("interval "):
            reject_finer_fields(text, last_field=target.base.lower().split()[-1])
    return text if Trait.NUL in target.traits else reject_nul(text)


def rounds_to_microseconds(of: DataType) -> bool:
    """Whether it is one of PostgreSQL's own types that hold a time, and round what is finer than a microsecond."""
    return bool(re.fullmatch(r"time with time zone|interval [a-z ]+|(?:ts|tstz|date)(?:multi)?range", of.base))


def _reject_misread_money(text: pa.Array, target: DataType) -> None:
    """PostgreSQL reads 1,50 as 150. A comma is safe only where it clearly groups thousands."""
    reason = "has a comma, which the server would drop"
    if target.base == "money":
        groups_thousands = pc.match_substring_regex(text, r"^[^\d,]*\d{1,3}(?:,\d\d\d)+\.\d+[^\d,]*$")
        reject(pc.and_not(pc.match_substring(text, ","), groups_thousands), reason)
    elif any(member.base == "money" for member in target.members):
        reject(pc.match_substring_regex(text, r'[{(,]\s*"[^"\w]*[\d.]+,\d+[^"\w.,]*"'), reason)


def _reject_misread_range(text: pa.Array, target: DataType) -> None:
    """In a range's bounds, PostgreSQL guesses the order of day and month, and drops what the type does not keep."""
    found = re.fullmatch(r"(date|ts|tstz)(?:multi)?range", target.base)
    if not found:
        return
    reject(pc.match_substring_regex(text, r'[\[(,"]\s*\d\d?[-./]\d'), "has a date that does not start with its year")
    if found[1] == "date":
        reject(pc.match_substring_regex(text, r":[\d.]*[1-9]|[ T](?:[1-9]\d?|0[1-9]):"), "has a time of day")
    elif found[1] == "ts":
        has_offset = pc.match_substring_regex(text, r":[\d.]+ ?[-+][0:]*[1-9]")
        reject(has_offset, "has a time zone, which the type does not keep")
