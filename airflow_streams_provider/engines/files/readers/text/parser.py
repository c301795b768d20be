"""Turns a file's text into the values of a column's type, or points at the one that won't."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .....core.types import MOMENTS, NUMBERS, DataType, Kind, Trait
from ....frames.arrays import carried, decimal, type_of
from ....frames.source import values_of
from ....values.conversion_errors import ConversionError, require
from ....values.convert import LOOSE_TEXT, converter
from ....values.forms import MICROSECONDS, arrow_type, as_text, each, from_hex, is_text, occurring
from ....values.times import parse_plain
from ..discovery import File
from .notation import Spelling, matches

_TRUTHS: Final = {"true": "1", "t": "1", "yes": "1", "y": "1", "false": "0", "f": "0", "no": "0", "n": "0"}
_ENDLESS: Final = r"-?infinity|\d{4,}-\d\d-\d\d.* BC|\d{5,}-\d\d-\d\d.*"  # as PostgreSQL prints them
_MONEY: Final = decimal(17, 2)
_VERBATIM: Final = (Kind.TEXT, Kind.OTHER, Kind.BYTES, Kind.JSON)


def literals(array: pa.Array) -> pa.Array | None:
    """Which values were not strings in their file. None where the format does not tell."""
    return array.field(1) if pa.types.is_struct(array.type) else None


def nulled(text: pa.Array, mask: pa.Array) -> pa.Array:
    """Arrow's `if_else` may leave a NULL's bytes behind, where `occurring` would find them."""
    return text.take(pc.if_else(mask, None, pa.array(np.arange(len(text)))))


def without_null_values(array: pa.Array, file: File) -> pa.Array:
    text = values_of(array)
    if not file.options.null_values:
        return text
    return nulled(text, pc.is_in(pc.utf8_trim_whitespace(text), pa.array(file.options.null_values)))


def without_typed_null_values(array: pa.Array, file: File) -> pa.Array:
    """For a format that declares its types. A number or a date is compared as its text."""
    if not file.options.null_values or type_of(array.type).kind in (Kind.BYTES, Kind.JSON):
        return array
    return nulled(array, without_null_values(as_text(carried(array)), file).is_null())


def trimmed(text: pa.Array) -> pa.Array:
    """For types in which spaces mean nothing, and nothing is NULL."""
    text = pc.utf8_trim_whitespace(text) if occurring(text, " \t\r\n\xc2") else text
    return pc.if_else(pc.equal(text, ""), None, text) if pc.min(pc.binary_length(text)).as_py() == 0 else text


def unpadded(array: pa.Array, to: DataType) -> pa.Array:
    """Spaces that fill a value to the length of a char(n) are the type's own, as in its export."""
    if to.kind is not Kind.TEXT or Trait.PADDED not in to.traits or to.length is None or not is_text(array):
        return array
    return pc.if_else(pc.equal(pc.utf8_length(array), to.length), pc.utf8_rtrim(array, " "), array)


def respelled(text: pa.Array, literal: pa.Array | None, respell: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """A number or date that its file stores as one is in no local spelling."""
    if literal is None:
        return respell(text)
    return text if pc.all(literal).as_py() else pc.if_else(literal, text, respell(nulled(text, literal)))


def _dollars(digits: str) -> str:
    amount = Decimal(digits)
    return f"-${-amount:,.2f}" if amount < 0 else f"${abs(amount):,.2f}"


class Parser:
    def __init__(self, file: File, spelling: Spelling, column: str, to: DataType) -> None:
        self._file, self._spelling, self._column, self._to = file, spelling, column, to
        self._fit = converter(LOOSE_TEXT, to)

    def __call__(self, array: pa.Array) -> pa.Array:
        text, literal, to = without_null_values(array, self._file), literals(array), self._to
        if to.kind in MOMENTS and (moments := self._iso_moments(text)) is not None:
            return self._fit(moments)
        if to.kind is Kind.OTHER and to.base == "money":
            return self._money(trimmed(text), literal)
        if to.kind not in _VERBATIM:
            text = trimmed(text)
        if to.kind is Kind.BOOLEAN or (to.bounds == (-128, 127) and occurring(text, "tTfFyYnN")):  # MySQL's boolean
            return self._truths(text)
        if to.kind in NUMBERS:
            return self._numbers(respelled(text, literal, lambda part: self._spelling.numbers(self._column, part)))
        if to.kind in MOMENTS or to.kind is Kind.TIME:
            return self._moments(text, literal)
        if to.kind is Kind.BYTES:
            require(text, r"(?:\\x(?:[0-9a-fA-F]{2})*)?", r"is not \x and pairs of hex digits")
            text = from_hex(pc.utf8_slice_codeunits(text, 2))
        elif to.kind is Kind.JSON and literal is not None and not self._file.is_export and "json" in self._file.format:
            strings = each(pc.if_else(literal, None, text), lambda s: json.dumps(s, ensure_ascii=False), pa.string())
            text = pc.coalesce(strings, text)
        return self._fit(unpadded(text, to))

    def _money(self, text: pa.Array, literal: pa.Array | None) -> pa.Array:
        """PostgreSQL would drop a decimal comma, so each amount is read here, and spelled as it prints them."""
        text = pc.replace_substring_regex(text, r"^(-?)\$ ?", r"\1")
        numbers = respelled(text, literal, lambda part: self._spelling.numbers(self._column, part))
        return self._fit(each(as_text(converter(LOOSE_TEXT, _MONEY)(numbers)), _dollars, pa.string()))

    def _truths(self, text: pa.Array) -> pa.Array:
        coded = text.dictionary_encode()
        words = each(coded.dictionary, lambda word: _TRUTHS.get(word.lower(), word), pa.string())
        try:
            return self._fit(words).take(coded.indices)
        except ConversionError as misfit:
            raise ConversionError(
                pc.index(coded.indices, misfit.position).as_py(), "is neither true nor false"
            ) from None

    def _numbers(self, text: pa.Array) -> pa.Array:
        """Arrow's own parsers serve where they are exact. The general check has the last word on all else."""
        to, wanted = self._to, arrow_type(self._to)
        longest = pc.max(pc.binary_length(text)).as_py() or 0
        with suppress(pa.ArrowInvalid):
            if to.kind is Kind.INTEGER and not occurring(text, "xX"):
                return self._fit(text.cast(wanted))
            plain = longest <= 38 - (to.scale or 0) and Trait.DOUBLES not in to.traits
            if pa.types.is_decimal(wanted) and plain and not occurring(text, "eE"):
                return text.cast(wanted)
            if to.kind is Kind.FLOAT and to.precision == 64:
                floats = text.cast(wanted)
                # Fifteen digits always survive, and so do the shortest digits of a float.
                if longest > 15 or occurring(text, "eE"):
                    doubtful = pc.not_equal(as_text(floats), text)
                    if pc.any(doubtful).as_py():
                        doubtful = pc.and_not(doubtful, matches(text, r"[-\d.]{1,15}"))
                        self._fit(pc.if_else(doubtful, text, None))
                return self._fit(floats)
        if to.kind is Kind.FLOAT and to.precision == 32:  # an export has the digits of the 64-bit value
            with suppress(ConversionError, pa.ArrowInvalid):
                return self._fit(self._exact_doubles(text))
        return self._fit(text)

    def _exact_doubles(self, text: pa.Array) -> pa.Array:
        """Each value as the float that its digits stand for, be they the short ones or the long ones."""
        doubles = converter(LOOSE_TEXT, replace(self._to, precision=64, scale=None))(text)
        singles = doubles.cast(pa.float32(), safe=False)
        is_short = pc.equal(singles.cast(pa.string()).cast(pa.float64()), doubles)
        return pc.if_else(is_short, singles.cast(pa.float64()), doubles)

    def _iso_moments(self, text: pa.Array) -> pa.Array | None:
        kind = self._to.kind
        wanted = {Kind.DATE: pa.date32(), Kind.INSTANT: pa.timestamp("us", "UTC")}.get(kind, MICROSECONDS)
        moments = parse_plain(text, wanted) if self._spelling.is_iso() else None
        return None if moments is None else moments.cast(arrow_type(self._to))

    def _moments(self, text: pa.Array, literal: pa.Array | None) -> pa.Array:
        endless = matches(text, _ENDLESS) if Trait.INFINITY in self._to.traits else None
        if endless is not None and pc.any(endless).as_py():
            return pc.if_else(endless, text, as_text(self._moments(pc.if_else(endless, None, text), literal)))
        spelled = respelled(text, literal, lambda part: self._spelling.moments(self._column, part, self._to.kind))
        return self._fit(spelled)
