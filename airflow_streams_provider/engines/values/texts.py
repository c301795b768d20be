"""Fits values into text, binary, bit and UUID types."""

from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.remedies import Remedy
from ...core.types import NUMBERS, DataType, Kind, Trait
from .conversion_errors import Workaround, reject, require
from .forms import as_numeric_text, as_text, characters_present, each, is_text, join, value_bytes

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


def text_with_offset(array: pa.Array, source: DataType) -> pa.Array:
    """The canonical text, except that an instant says that it is in UTC. The word infinity stays as it is."""
    text = as_text(array)
    if source.kind is Kind.INSTANT and Trait.LOOSE not in source.traits:
        return pc.if_else(pc.match_substring_regex(text, r"\d$"), join(text, "+00:00"), text)
    return text


def reject_nul(text: pa.Array) -> pa.Array:
    if characters_present(text, "\0"):
        reject(pc.match_substring(text, "\0"), "holds a NUL character, which only a binary type can keep", _REPLACE_NUL)
    return text


def replace_nul(text: pa.Array) -> tuple[pa.Array, int]:
    """Returns the text with U+FFFD in place of each NUL, and the number of NULs."""
    if not (is_text(text) and characters_present(text, "\0")):
        return text, 0
    count = pc.sum(pc.count_substring(text, "\0")).as_py() or 0
    return pc.replace_substring(text, "\0", "\N{REPLACEMENT CHARACTER}"), count


def fit_text(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    text = text_with_offset(array, source)
    if Trait.NUL not in target.traits:
        reject_nul(text)
    if Trait.PADDED in target.traits:
        if Trait.PADDED in source.traits:
            text = pc.utf8_rtrim(text, " ")
        else:
            reject(pc.ends_with(text, " "), "ends in a space, which the type does not keep")
    if target.labels is not None:
        _check_labels(text, target.labels, is_set=Trait.SET in target.traits)
    elif target.length is not None:
        reject(pc.greater(pc.utf8_length(text), target.length), "is too long")
    if target.max_bytes is not None and target.charset is None:
        reject(pc.greater(pc.binary_length(text), target.max_bytes), "is too long")
    if target.encoding:
        _check_encoding(text, target.encoding, target.length)
    return _reject_empty(text, target)


def _check_labels(text: pa.Array, labels: tuple[str, ...], *, is_set: bool) -> None:
    """A value of an enum is one label. A value of a set is a list of them, which the server would put in order."""

    def as_stored(value: str) -> str:
        return ",".join(label for label in labels if label in value.split(","))

    if is_set:
        would_change = pc.not_equal(text, each(text, as_stored, pa.string()))
        reject(would_change, "is not a list of the type's labels, in their order")
    else:
        is_known = pc.is_in(text, pa.array([*labels, None], pa.string()))
        reject(pc.invert(is_known), "is not one of the type's labels")


def _check_encoding(text: pa.Array, encoding: str, length: int | None) -> None:
    """Each value must exist in the encoding, and take at most `length` of its code units."""
    if bytes(value_bytes(text)).isascii():
        return
    unit_bytes = len(" ".encode(encoding))
    not_encodable = -1

    def count_units(value: str) -> int:
        try:
            return len(value.encode(encoding)) // unit_bytes
        except UnicodeEncodeError:
            return not_encodable

    units = each(pc.if_else(pc.string_is_ascii(text), None, text), count_units, pa.int64())
    reject(pc.equal(units, not_encodable), f"has a character that {encoding} lacks")
    if length is not None:
        reject(pc.greater(units, length), f"is too long in {encoding}")


def _reject_empty(array: pa.Array, target: DataType) -> pa.Array:
    if Trait.NO_EMPTY in target.traits:
        reject(pc.equal(pc.binary_length(array), 0), "would be stored as NULL", _ACCEPT_NULL_FOR_EMPTY)
    return array


def fit_bytes(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    data = array if pa.types.is_binary(array.type) else text_with_offset(array, source).cast(pa.binary())
    if target.characters is not None:
        reject(pc.greater(pc.binary_length(data), target.characters), "is too long")
    if Trait.PADDED in target.traits:
        reject(pc.less(pc.binary_length(data), target.length), "would be padded")
    return _reject_empty(data, target)


def fit_bits(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    text = as_numeric_text(array)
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
