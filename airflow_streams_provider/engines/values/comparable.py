"""Turns keys into Python values that are equal when the keys are, whether they come from a log or from the target."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final

import pyarrow as pa

from ...core.schema import Column
from ...core.types import MOMENTS, Kind, Trait
from .conversion_errors import ConversionError
from .convert import LOOSE_TEXT, converter
from .forms import arrow_type, as_text, as_typed

# The kinds that are compared as Python's own values, and those that are compared by their canonical text.
_BY_VALUE: Final = frozenset({Kind.BOOLEAN, Kind.INTEGER, Kind.BYTES})
_BY_TEXT: Final = MOMENTS | {Kind.TEXT, Kind.UUID, Kind.DECIMAL, Kind.BITS}


class Incomparable(Exception):
    """The keys of a column can't be compared in Python. The message is a clause that can follow "since"."""


def comparable(array: pa.Array, column: Column) -> list[Any]:
    """The comparable values of an array that already fits the target's column."""
    of = column.type
    if of.kind not in _BY_VALUE | _BY_TEXT:
        raise Incomparable(f"a value of {column.name!r} ({of}) has several spellings")
    try:
        typed = as_typed(array, of)
    except pa.ArrowInvalid:
        raise Incomparable(f"{column.name!r} has a value that is no ordinary {of}") from None
    values: list[Any] = (typed if of.kind in _BY_VALUE else as_text(typed)).to_pylist()
    if of.kind is Kind.TEXT and Trait.PADDED in of.traits:
        return [None if value is None else value.rstrip(" ") for value in values]
    return values


def from_driver(values: Sequence[Any], column: Column) -> list[Any]:
    """The comparable values of what the target's driver returned."""
    of = column.type
    if of.kind is Kind.BYTES:
        return [value if value is None else bytes(value) for value in values]
    texts = pa.array([value if value is None else str(value) for value in values], pa.string())
    if of.kind is Kind.TEXT:
        return comparable(texts, column)
    read_as = replace(LOOSE_TEXT, kind=of.kind) if of.kind in (Kind.INSTANT, Kind.BITS) else LOOSE_TEXT
    try:
        return comparable(converter(read_as, of)(texts), column)
    except ConversionError as error:
        raise Incomparable(f"a value of {column.name!r} in the target {error.reason}") from None


def array_of(values: Sequence[Any], column: Column) -> pa.Array:
    """Turns comparable values back into an array for the column."""
    of = column.type
    return as_typed(pa.array(values, arrow_type(of) if of.kind in _BY_VALUE else pa.string()), of)
