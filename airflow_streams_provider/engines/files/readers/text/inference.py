"""The narrowest kind of column that loses nothing of any value."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from .....core.types import MOMENTS, DataType, Kind
from ....frames.arrays import DOUBLE, JSON, PLAIN, TEXT, decimal
from ....frames.source import Piece, values_of
from ....frames.typed import decimal_digits
from ....values.conversion_errors import ConversionError, shown
from ....values.forms import occurring
from ..discovery import File
from .notation import CLOCK, DAY, NON_FINITE, ZONE, Ambiguous, Spelling, matches
from .parser import Parser, literals, respelled, trimmed, without_null_values

MAX_DIGITS: Final = (65, 30)  # in all and after the point, as MySQL's decimals have them
_ARRAY_BYTES: Final = 1024  # about what an array takes besides its values
_MOST_SAVED_BYTES: Final = 32 * 2**20
# A leading zero or plus sign marks a code, and so do groups with no decimals, such as 10.100.200.250 or 555 123 456.
_WHOLE: Final = r"-?(?:0|[1-9]\d*)"
_GROUPED: Final = r"-?[1-9]\d{0,2}(?:[^\d\w:/-]\d\d\d)+"
_SHAPES: Final = {
    "integer": _WHOLE,
    "decimal": rf"(?:{_WHOLE}|-)?[.,]\d+|-?[1-9]\d{{0,2}}(?:,\d\d\d)+",
    "grouped": _GROUPED,
    "grouped decimal": rf"{_GROUPED}[.,]\d+",
    "float": rf"{_WHOLE}(?:[.,]\d+[eE][-+]?|[eE][-+])\d{{1,3}}",
    "endless": NON_FINITE,
    "boolean": "(?i:true|false)",
    "date": DAY,
    "timestamp": f"{DAY}(?:T|,? +){CLOCK}",
    "time slot": rf"{DAY},? +\d\d?:\d\d ?-\d\d(?::\d\d)?",  # or an instant, if the column has others
    "instant": f"{DAY}(?:T|,? +){CLOCK}{ZONE}",
    "time": r"\d\d:\d\d:\d\d(?:\.\d+)?",
}
# Amounts with a currency, a unit or an accountant's sign, and dates with a short year.
_DRESSED: Final = (
    r"[-+]?\p{Sc} ?-?[\d.,]+|-?\d[\d.,]*(?:\pZ?[\p{Sc}%]|\pZ\pL{1,3})|[A-Z]{3} -?\d[\d,]*[.,]\d\d|\(\p{Sc}?[\d.,]+\)"
    r"|\d[\d.,]*-|\d\d?/\d\d?/\d\d(?: .*)?|\d\d[.-]\d\d[.-]\d\d(?: .*)?|\d\d?-[A-Za-z]{3}-\d\d"
)
_NUMBER_OR_DATE: Final = rf"[-+]?[\d.,]+(?:[eE][-+]\d+)?|{DAY}.*|\d\d:\d\d:\d\d|(?i:true|false)|{_DRESSED}"
_NUMERIC: Final = frozenset({"integer", "decimal", "grouped", "grouped decimal", "float", "endless"})
_KINDS: Final = (
    (Kind.BOOLEAN, {"boolean"}),
    (Kind.DATE, {"date"}),
    (Kind.TIMESTAMP, {"date", "timestamp"}),
    (Kind.INSTANT, {"instant", "time slot"}),
    (Kind.TIME, {"time"}),
    (Kind.DECIMAL, _NUMERIC),
)


def gathered(pieces: Iterable[Piece], names: Collection[str]) -> Iterator[tuple[str, pa.Array]]:
    """Each column's values. Those of one that is nearly all NULL are saved up, since each look has a fixed cost."""
    saved: dict[str, list[pa.Array]] = defaultdict(list)
    size = 0
    for piece in pieces:
        for name in names:
            array = piece.arrays[name]
            values = values_of(array)
            if values.null_count <= 0.9 * len(values):
                yield name, array
            else:
                saved[name].append(present := array.filter(values.is_valid()))
                size += present.nbytes + _ARRAY_BYTES
        if size > _MOST_SAVED_BYTES:
            yield from ((name, pa.concat_arrays(arrays)) for name, arrays in saved.items())
            saved.clear()
            size = 0
    yield from ((name, pa.concat_arrays(arrays)) for name, arrays in saved.items())


def _oddity(text: pa.Array) -> str | None:
    """Such as "n/a" or "$5.00", where most values of a text column look like numbers, amounts or dates."""
    text = text.drop_null()
    alike = matches(text, _NUMBER_OR_DATE)
    odd = text.filter(pc.invert(alike))
    if len(odd):
        return str(odd[0].as_py()) if len(odd.unique()) <= len(text) - len(odd) else None
    unusual = text.filter(matches(text, _DRESSED))
    return str(unusual[0].as_py()) if len(unusual) else None


class Inference:
    """Watches one column's values go by."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._shapes: set[str] = set()
        self._whole = self._scale = 0
        self._big = self._rounds = self._nested = False
        self._list_like: str | None = None  # such as "1,2", which may be a number or a list
        self._comma_scales: set[int] = set()
        self._oddity: str | None = None  # the value that keeps a column of numbers or dates as text
        self._ambiguous: Ambiguous | None = None

    @property
    def _kind(self) -> Kind:
        return next((kind for kind, shapes in _KINDS if self._shapes and self._shapes <= shapes), Kind.TEXT)

    @property
    def is_text(self) -> bool:
        return bool(self._shapes) and self._kind is Kind.TEXT

    def see(self, array: pa.Array, file: File, spelling: Spelling, *, quotes_all: bool) -> None:
        text, literal = without_null_values(array, file), literals(array)
        if text.null_count == len(text):
            return
        if is_json := literal is not None and "json" in file.format:
            self._nested |= bool(pc.any(pc.and_(literal, matches(text, r"(?s)[\[{].*"))).as_py())
        if self.is_text:
            return
        was_typed = bool(self._shapes)
        has_empty = not quotes_all and pc.min(pc.binary_length(text)).as_py() == 0
        text = trimmed(text)
        if occurring(text, "\xe2"):
            text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        last = self._classify(text.drop_null(), spelling)
        if self.is_text:
            is_mixture = "text" not in self._shapes
            self._oddity = last if was_typed or is_mixture else _oddity(text)
        elif has_empty:  # only text tells "" from NULL
            self._oddity = "" if self._shapes else None
            self._shapes.add("text")
        elif self._shapes == {"time slot"}:
            self._oddity = last or self._oddity
        has_strings = is_json and pc.any(pc.and_not(text.is_valid(), literal)).as_py()
        if has_strings and self._kind in (Kind.DECIMAL, Kind.BOOLEAN):  # JSON says that "42" is text
            self._shapes.add("text")
        try:
            if self._kind is Kind.DECIMAL:
                numbers = respelled(text, literal, lambda part: spelling.numbers(self._column, part))
                self._measure(numbers, Parser(file, spelling, self._column, DOUBLE), array)
                if spelling.is_unusual_comma(self._column):
                    self._see_commas(text.filter(pc.match_substring(text, ",")))
            elif self._kind in MOMENTS or self._kind is Kind.TIME:
                Parser(file, spelling, self._column, PLAIN[self._kind])(array)
        except ConversionError as misfit:
            self._shapes.add("text")
            self._oddity = text[misfit.position].as_py()
        except Ambiguous as ambiguous:  # it does not matter if the column turns out to be text
            self._ambiguous = self._ambiguous or ambiguous

    def _classify(self, rest: pa.Array, spelling: Spelling) -> str | None:
        """Returns the last value that it looked at, which is the one that made the column text, if any did."""
        first: str | None = None
        if len(rest) and spelling.fits_format(rest[0].as_py()):
            spelled = {value: spelling.fits_format(value) for value in rest.unique().to_pylist()}
            rest = pa.array([iso or value for value, iso in spelled.items()], pa.string())
        while len(rest) and not self.is_text:
            first = str(rest[0].as_py())
            shape = next((name for name, form in _SHAPES.items() if re.fullmatch(form, first, re.ASCII)), "text")
            self._shapes.add(shape)
            if shape != "text":
                rest = rest[1:].filter(pc.invert(matches(rest[1:], _SHAPES[shape])))
        return first

    def _measure(self, numbers: pa.Array, as_floats: Parser, array: pa.Array) -> None:
        if self._shapes & {"float", "endless"}:
            numbers = numbers.filter(matches(numbers, r"[-\d.]+"))
        whole, scale = decimal_digits(numbers)
        self._whole, self._scale = max(self._whole, whole), max(self._scale, scale)
        if whole > 18 and not self._big:
            try:
                numbers.cast(pa.int64())
            except pa.ArrowInvalid:
                self._big = True
        if not self._rounds and (whole + scale > 15 or "float" in self._shapes):
            try:
                as_floats(array)
            except ConversionError:
                self._rounds = True

    def _see_commas(self, text: pa.Array) -> None:
        if len(text):
            self._list_like = self._list_like or text[0].as_py()
            scales = pc.subtract(pc.binary_length(text), pc.find_substring(text, ","))
            self._comma_scales.update(scales.unique().to_pylist())

    @property
    def _may_be_lists(self) -> bool:
        return self._list_like is not None and self._shapes <= {"integer", "decimal"}

    def warning(self) -> str | None:
        """What to say of the column, after its name."""
        is_text = self.result() == TEXT
        if self._may_be_lists:
            return (
                f"is read as {'text' if is_text else 'numbers'}, and values such as {shown(self._list_like)} may be "
                "numbers or lists. Set decimal=',' for numbers, or name the column in text_columns."
            )
        if is_text and self._oddity is not None:
            return (
                f"is read as text, for values such as {shown(self._oddity)}. Set null_values if they stand for NULL, "
                "date_format for dates, or the column's type in Table(types=)."
            )
        return None

    def result(self) -> DataType:
        kind, shapes = self._kind, self._shapes
        codes = "grouped" in shapes and "grouped decimal" not in shapes
        lists = self._may_be_lists and len(self._comma_scales) > 1  # as numbers, "3,1" and "3,10" would be equal
        if self._nested or kind is Kind.TEXT or codes or lists or shapes in ({"endless"}, {"time slot"}):
            return JSON if self._nested else TEXT
        if self._ambiguous:
            raise self._ambiguous
        if kind is not Kind.DECIMAL:
            return PLAIN[kind]
        # So many decimals are those of a computed float, and the next file's will differ.
        if shapes & {"float", "endless"} or (self._scale >= 14 and not self._rounds):
            return TEXT if self._rounds else DOUBLE
        if not self._scale and not self._big:
            return PLAIN[Kind.INTEGER]
        # The next file's amounts may be larger, and room before the point costs nothing.
        digits = next((room for room in (18, 38, MAX_DIGITS[0]) if self._whole + self._scale <= room), None)
        return decimal(digits - self._scale, self._scale) if digits and self._scale <= MAX_DIGITS[1] else TEXT
