"""Fits values into text, binary, JSON and other types that travel as text."""

import json
import re
from itertools import accumulate
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.remedies import Remedy
from ...core.types import NUMBERS, DataType, Kind, Trait
from .conversion_errors import Workaround, reject, require
from .forms import as_text, each, is_text, join, occurring, payload
from .numbers import NUMBER, survives_double
from .times import reject_finer, reject_finer_fields

_REPLACE_NUL: Final = Workaround(
    Remedy(
        "set nul_characters='replace' to write U+FFFD for it in text that is not a key", {"nul_characters": "replace"}
    ),
    "in text that is no key, nul_characters='replace' writes U+FFFD for it",
)
_ACCEPT_NULL_FOR_EMPTY: Final = Workaround(
    Remedy("accept that by selecting NULLIF(column, '') in a query", uses="query"),
    "to accept that, select NULLIF(column, '') in a query",
)


def _spelled(array: pa.Array, source: DataType) -> pa.Array:
    text = as_text(array)
    if source.kind is Kind.INSTANT and Trait.LOOSE not in source.traits:
        return pc.if_else(pc.match_substring_regex(text, r"\d$"), join(text, "+00:00"), text)
    return text


def reject_nul(text: pa.Array) -> pa.Array:
    if occurring(text, "\0"):
        reject(pc.match_substring(text, "\0"), "holds a NUL character, which only a binary type can keep", _REPLACE_NUL)
    return text


def replace_nul(text: pa.Array) -> tuple[pa.Array, int]:
    """With U+FFFD for each NUL, and how many those were."""
    if not (is_text(text) and occurring(text, "\0")):
        return text, 0
    count = pc.sum(pc.count_substring(text, "\0")).as_py() or 0
    return pc.replace_substring(text, "\0", "\N{REPLACEMENT CHARACTER}"), count


def reject_trailing_spaces(text: pa.Array) -> pa.Array:
    reject(pc.ends_with(text, " "), "ends in a space, which the type does not keep")
    return text


def fit_text(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    text = _spelled(array, source)
    if Trait.NUL not in target.traits:
        reject_nul(text)
    if Trait.PADDED in target.traits:
        text = pc.utf8_rtrim(text, " ") if Trait.PADDED in source.traits else reject_trailing_spaces(text)
    if (labels := target.labels) is not None and Trait.SET in target.traits:
        as_stored = each(text, lambda value: ",".join(x for x in labels if x in value.split(",")), pa.string())
        reject(pc.not_equal(text, as_stored), "is not a list of the type's labels, in their order")
    elif labels is not None:
        known = pc.is_in(text, pa.array([*labels, None], pa.string()))
        reject(pc.invert(known), "is not one of the type's labels")
    elif target.length is not None:
        reject(pc.greater(pc.utf8_length(text), target.length), "is too long")
    if target.max_bytes is not None and target.charset is None:
        reject(pc.greater(pc.binary_length(text), target.max_bytes), "is too long")
    if target.encoding:
        _check_encoded(text, target.encoding, target.length)
    return _reject_empty(text, target)


def _check_encoded(text: pa.Array, encoding: str, length: int | None) -> None:
    if bytes(payload(text)).isascii():
        return
    unit = len(" ".encode(encoding))

    def units(value: str) -> int:
        try:
            return len(value.encode(encoding)) // unit
        except UnicodeEncodeError:
            return -1

    sizes = each(pc.if_else(pc.string_is_ascii(text), None, text), units, pa.int64())
    reject(pc.less(sizes, 0), f"has a character that {encoding} lacks")
    if length is not None:
        reject(pc.greater(sizes, length), f"is too long in {encoding}")


def _reject_empty(array: pa.Array, target: DataType) -> pa.Array:
    if Trait.NO_EMPTY in target.traits:
        reject(pc.equal(pc.binary_length(array), 0), "would be stored as NULL", _ACCEPT_NULL_FOR_EMPTY)
    return array


def fit_bytes(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    data = array if pa.types.is_binary(array.type) else _spelled(array, source).cast(pa.binary())
    if target.characters is not None:
        reject(pc.greater(pc.binary_length(data), target.characters), "is too long")
    if Trait.PADDED in target.traits:
        reject(pc.less(pc.binary_length(data), target.length), "would be padded")
    return _reject_empty(data, target)


def fit_bits(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    text = as_text(array.cast(pa.int8()) if pa.types.is_boolean(array.type) else array)
    if source.kind in NUMBERS:  # ten is 1010, and not the bits 10
        require(text, r"\d+", "is not a whole number of zero or more")
        width = target.length if Trait.PADDED in target.traits else 1
        text = each(text, lambda number: f"{int(number):0{width}b}", pa.string())
    require(text, "[01]*", "is not a string of bits")
    return fit_bytes(text, source, target).cast(pa.string())


def fit_uuid(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    text = as_text(array)
    require(text, r"(?i:[\da-f]{8}(?:-?[\da-f]{4}){3}-?[\da-f]{12})", "is not a UUID")
    return text


def _json_survives(document: str, traits: Trait) -> bool:
    def number(digits: str) -> None:
        unsigned = digits.isdigit() and len(digits) <= 20 and int(digits) < 2**64
        if Trait.DOUBLES in traits and not (unsigned or survives_double(digits)):
            raise ValueError(digits)

    def members(pairs: list[tuple[str, Any]]) -> None:
        if Trait.NORMALIZED in traits and len(dict(pairs)) < len(pairs):
            raise ValueError(pairs)

    def constant(name: str) -> None:
        raise ValueError(name)

    try:
        json.loads(document, parse_float=number, parse_int=number, parse_constant=constant, object_pairs_hook=members)
    except (ValueError, RecursionError):
        return False
    return True


def _depth(document: str) -> int:
    steps = {"[": 1, "{": 1, "]": -1, "}": -1}
    marks = re.findall(r'"[^"\\]*(?:\\.[^"\\]*)*"|[][{}]', document)
    return max(accumulate(steps.get(mark, 0) for mark in marks), default=0)


def _reject_deeper(text: pa.Array, depth: int) -> None:
    doubtful = pc.greater(pc.add(pc.count_substring(text, "["), pc.count_substring(text, "{")), depth)
    if pc.any(doubtful).as_py():
        deep = each(pc.if_else(doubtful, text, None), lambda document: _depth(document) > depth, pa.bool_())
        reject(deep, f"nests more than {depth} levels deep")


def reject_long_numbers(text: pa.Array) -> pa.Array:
    """MySQL's JSON can hold a decimal that its own parser would round."""
    doubtful = pc.match_substring_regex(text, r"[\d.]{17}")
    if pc.any(doubtful).as_py():
        survives = each(pc.if_else(doubtful, text, None), lambda one: _json_survives(one, Trait.DOUBLES), pa.bool_())
        reject(pc.invert(survives), "has a number that the type would round")
    return text


def fit_json(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    text = reject_nul(as_text(array))
    if target.base:
        _reject_numbers(text)
    if target.depth:
        _reject_deeper(text, target.depth)
    changes = target.traits & (Trait.DOUBLES | Trait.NORMALIZED) & ~source.traits
    if changes or source.kind is not Kind.JSON or Trait.LOOSE in source.traits:
        survives = each(text, lambda document: _json_survives(document, changes), pa.bool_())
        reject(pc.invert(survives), "is not JSON, or has a repeated key or a number that the type would round")
    return text


def keeps_microseconds(of: DataType) -> bool:
    """Whether it is one of PostgreSQL's own types that round what is finer."""
    return bool(re.fullmatch(r"time with time zone|interval [a-z ]+|(?:ts|tstz|date)(?:multi)?range", of.base))


def _reject_misread(text: pa.Array, target: DataType) -> None:
    """What PostgreSQL takes without an error, but as another value."""
    drops_comma = "has a comma, which the server would drop"
    if target.base == "money":
        grouped = pc.match_substring_regex(text, r"^[^\d,]*\d{1,3}(?:,\d\d\d)+\.\d+[^\d,]*$")
        reject(pc.and_not(pc.match_substring(text, ","), grouped), drops_comma)
    elif any(member.base == "money" for member in target.members):
        reject(pc.match_substring_regex(text, r'[{(,]\s*"[^"\w]*[\d.]+,\d+[^"\w.,]*"'), drops_comma)
    if not (found := re.fullmatch(r"(date|ts|tstz)(?:multi)?range", target.base)):
        return
    reject(pc.match_substring_regex(text, r'[\[(,"]\s*\d\d?[-./]\d'), "has a date that does not start with its year")
    if found[1] == "date":
        reject(pc.match_substring_regex(text, r":[\d.]*[1-9]|[ T](?:[1-9]\d?|0[1-9]):"), "has a time of day")
    elif found[1] == "ts":
        has_offset = pc.match_substring_regex(text, r":[\d.]+ ?[-+][0:]*[1-9]")
        reject(has_offset, "has a time zone, which the type does not keep")


def fit_other(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    if Trait.ANY in target.traits and not is_text(array) and not pa.types.is_temporal(array.type):
        return array
    text = _spelled(array, source)
    if Trait.DOUBLES in target.traits:
        _reject_numbers(text)
    if target.scale is not None:
        reject_finer(text, target.scale)
    elif keeps_microseconds(target):
        reject_finer(text, 6)
    _reject_misread(text, target)
    if target.max_bytes is not None and not target.element:
        reject(pc.greater(pc.binary_length(text), target.max_bytes), "is too long")
    if target.base.lower().startswith("interval ") and not target.element:
        reject_finer_fields(text, target.base.lower().split()[-1])
    return text if Trait.NUL in target.traits else reject_nul(text)


def _reject_numbers(text: pa.Array) -> None:
    """For a column that turns text into a number where it can. Only a plain integer reads the same afterwards."""
    numeric = pc.match_substring_regex(text, rf"^\s*{NUMBER}\s*$")
    plain = pc.match_substring_regex(text, r"^(?:0|-?[1-9]\d{0,17})$")
    reject(pc.and_not(numeric, plain), "would be turned into a number")
