"""The bytes that are hashed for a value: the same for equal values, whatever type, engine or file they come from.

Users keep the hashes, and docs/masking.md states this form, so it can never change. Arrow's kernels handle the usual
spellings, and Python the rare ones. Text that can't be read as its column's kind, as SQLite may hold, stays as it is.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Final
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from ...core.types import MOMENTS, NUMBERS, DataType, Kind, Trait
from .forms import as_numeric_text, as_text, characters_present, each, is_text

_USUAL_NUMBER: Final = r"(?:0|-?[1-9]\d*)(?:\.\d+)?"
_USUAL_MOMENT: Final = r"\d{4,}-\d\d-\d\d(?: \d\d:\d\d:\d\d(?:\.\d+)?)?"
_USUAL_TIME: Final = r"-?(?:\d\d|[1-9]\d\d+):\d\d:\d\d(?:\.\d+)?"
_USUAL_UUID: Final = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
_NUMBER: Final = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,4})?|inf|infinity)|nan", re.I | re.A)
_MOMENT: Final = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d)?)(\.\d+)? ?(Z|[-+]\d\d(?::?\d\d)?)?", re.A)
_TIME: Final = re.compile(r"(-?)(\d{1,18})(:\d\d)(:\d\d(?:\.\d+)?)?", re.A)
_UUID: Final = re.compile(r"[\da-f]{8}(?:-?[\da-f]{4}){3}-?[\da-f]{12}", re.I | re.A)
_BOOLEAN_WORDS: Final = {"t": "1", "true": "1", "f": "0", "false": "0"}


def hashed_form(values: pa.Array, of: DataType) -> pa.Array:
    """A binary array. `values` may be typed, text or mixed."""
    if pa.types.is_union(values.type):
        return pc.coalesce(*(hashed_form(values.field(at), of) for at in range(values.type.num_fields)))
    if pa.types.is_binary(values.type):
        return values
    return _canonical_text(values, of).view(pa.binary())


def _canonical_text(values: pa.Array, of: DataType) -> pa.Array:
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        return as_numeric_text(values)
    if of.kind is Kind.FLOAT and is_text(values) and Trait.LOOSE not in of.traits:
        values = values.cast(pa.float64())  # a server may print more digits than the shortest
    text = as_text(values)
    if of.kind in NUMBERS or pa.types.is_floating(values.type):
        return _without_final_zeros(text, _USUAL_NUMBER, _number)
    if of.kind is Kind.BOOLEAN:
        return _respelled(text, "[01]", _boolean)
    if of.kind in MOMENTS:
        text = _without_final_zeros(text, _USUAL_MOMENT, partial(_moment, is_instant=of.kind is Kind.INSTANT))
        return pc.replace_substring_regex(text, r"^([\d-]+) 00:00:00$", r"\1")  # a date equals its midnight
    if of.kind in (Kind.TIME, Kind.DURATION):
        return _without_final_zeros(text, _USUAL_TIME, _time)
    if of.kind is Kind.UUID:
        return _respelled(text, _USUAL_UUID, _uuid)
    return pc.ascii_rtrim(text, " ") if Trait.PADDED in of.traits else text


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^{pattern}$")


def _respelled(text: pa.Array, usual: str, respell: Callable[[str], str]) -> pa.Array:
    """Puts each value that does not match `usual` through `respell`."""
    is_unusual = pc.invert(_matches(text, usual)).fill_null(False)
    if not is_unusual.true_count:
        return text
    return pc.replace_with_mask(text, is_unusual, each(text.filter(is_unusual), respell, pa.string()))


def _without_final_zeros(text: pa.Array, usual: str, respell: Callable[[str], str]) -> pa.Array:
    """The values in their usual spelling, without the zeros that end a fraction."""
    text = _respelled(text, usual, respell)
    if not characters_present(text, "."):
        return text
    has_fraction = pc.and_(pc.match_substring(text, "."), _matches(text, f"-?{usual}"))
    return pc.if_else(has_fraction, pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), "."), text)


def _number(text: str) -> str:
    return format(Decimal(text) or Decimal(0), "f") if _NUMBER.fullmatch(text) else text  # -0 is 0


def _boolean(text: str) -> str:
    return _BOOLEAN_WORDS.get(text.lower(), text)


def _moment(text: str, *, is_instant: bool) -> str:
    if found := _MOMENT.fullmatch(text):
        to_the_second, fraction, offset = found.groups()
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(to_the_second + (offset or "Z"))
            if is_instant or not moment.utcoffset():
                return f"{moment.astimezone(UTC).replace(tzinfo=None)}{fraction or ''}"
    return text


def _time(text: str) -> str:
    if not (found := _TIME.fullmatch(text)):
        return text
    sign, hours, minutes, seconds = found.groups()
    return f"{sign}{int(hours):02}{minutes}{seconds or ':00'}"


def _uuid(text: str) -> str:
    return str(UUID(text)) if _UUID.fullmatch(text) else text
