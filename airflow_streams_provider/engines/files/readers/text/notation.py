"""Reads numbers and dates as people write them.

A value such as 1,234 or 01/02/2026 has two readings. Unless an option chooses one, the values that fit only one
reading vote: first those nearby, then the whole column, then the file's other columns. With no votes, it is refused.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc

from .....core.errors import ConfigError
from .....core.hidden_values import unless_hidden
from .....core.types import MOMENTS, Kind
from ....values.conversion_errors import reject, require
from ....values.forms import characters_present, each
from ..discovery import File
from .dates import DAY_AND_MONTH, ISO_MOMENT, iso_moment, iso_time, parse_by_format

# What may stand between groups of three digits, besides a point or a comma.
_GROUP_SEPARATORS: Final = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_SEPARATOR_BYTES: Final = "' \xc2\xe2"  # the first bytes of those in UTF-8
NON_FINITE: Final = "(?i:nan|[-+]?inf(?:inity)?)"
_OTHER_MARK: Final = {".": ",", ",": "."}


def _number_pattern(mark: str) -> str:
    """A regular expression for a number with this decimal mark."""
    groups = rf"(?:[{_OTHER_MARK[mark]}]\d\d\d)+|(?:[{_GROUP_SEPARATORS}]\d\d\d)+"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{groups})"
    return rf"[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"


_NUMBER_BY_MARK: Final = {mark: _number_pattern(mark) for mark in ".,"}
# For each option, its two readings and the values that each of them can read.
_READINGS: Final[Mapping[str, Mapping[Any, str]]] = {
    "decimal": _NUMBER_BY_MARK,
    "day_first": {
        True: r"\d\d?[-./] ?(?:0?\d|1[0-2])[-./] ?\d{4}.*",
        False: r"(?:0?\d|1[0-2])[-./] ?\d\d?[-./] ?\d{4}.*",
    },
}
# The values that each option bears on.
_AFFECTED: Final = {"decimal": "(?s).*[.,].*", "day_first": f"{DAY_AND_MONTH}.*"}
ReadStrings = Callable[[], Iterable[Mapping[str, pa.Array]]]


class AmbiguousValue(ConfigError):
    """A value has two readings, and nothing in its file says which is meant."""


def matches(text: pa.Array, pattern: str) -> pa.Array:
    """A mask of the values that match the pattern as a whole."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def with_ascii_minus(text: pa.Array) -> pa.Array:
    if not characters_present(text, "\xe2"):  # the first byte of the minus sign in UTF-8
        return text
    return pc.replace_substring(text, "\N{MINUS SIGN}", "-")


def _votes(option: str, text: pa.Array) -> Counter[object]:
    """For each reading, the number of values that only it fits. A reading with no such value is left out."""
    one, other = _READINGS[option]
    fits_one = matches(text, _READINGS[option][one])
    fits_other = matches(text, _READINGS[option][other])
    counts = {
        one: pc.sum(pc.and_not(fits_one, fits_other)).as_py(),
        other: pc.sum(pc.and_not(fits_other, fits_one)).as_py(),
    }
    return Counter({reading: count for reading, count in counts.items() if count})


def _fitting_both(option: str, text: pa.Array) -> pa.Array:
    """The values that the option bears on, and that both its readings fit."""
    for pattern in (*_READINGS[option].values(), _AFFECTED[option]):
        text = text.filter(matches(text, pattern))
    return text


class Notation:
    """How one file writes its numbers and dates."""

    def __init__(
        self, file: File, usual_decimal: str | None, read_strings: ReadStrings, *, sets_rows_aside: bool
    ) -> None:
        """`read_strings` reads the file's text from its start. `sets_rows_aside` says that bad rows are allowed."""
        self._file = file
        self._usual_decimal = usual_decimal
        self._read_strings = read_strings
        self._sets_rows_aside = sets_rows_aside
        self._chosen: dict[tuple[str, str], object] = {}  # a reading or an AmbiguousValue, by option and column
        self._file_votes: dict[str, dict[str, Counter[object]]] = {}  # by option and column

    def numbers(self, column: str, text: pa.Array) -> pa.Array:
        """The numbers with a decimal point, and without separators between groups of digits."""
        if not characters_present(text, f".,{_SEPARATOR_BYTES}"):
            return text
        text = with_ascii_minus(text)
        mark = str(self._reading("decimal", column, text)) if characters_present(text, ".,") else "."
        has_groups = characters_present(text, _OTHER_MARK[mark] + _SEPARATOR_BYTES)
        if mark == "." and not has_groups:
            return text
        require(text, f"{_NUMBER_BY_MARK[mark]}|{NON_FINITE}", f"is not a number with decimal={mark!r}")
        if has_groups:
            text = pc.replace_substring_regex(text, f"[{_OTHER_MARK[mark]}{_GROUP_SEPARATORS}]", "")
        return pc.replace_substring(text, ",", ".")

    def is_unusual_comma(self, column: str) -> bool:
        """Whether the column's values voted for a decimal comma, in a kind of file that mostly has points."""
        return self._usual_decimal == "." and self._chosen.get(("decimal", column)) == ","

    def moments(self, column: str, text: pa.Array, kind: Kind) -> pa.Array:
        """The dates, timestamps or times of day in ISO form."""
        if kind in MOMENTS and self.is_iso() and pc.all(matches(text, ISO_MOMENT), min_count=0).as_py():
            return text
        to_iso, reason = self._moment_parser(column, text, kind)
        coded = text.dictionary_encode()
        iso = each(coded.dictionary, to_iso, pa.string()).take(coded.indices)
        reject(pc.and_(iso.is_null(), text.is_valid()), reason)
        return iso

    def _moment_parser(self, column: str, text: pa.Array, kind: Kind) -> tuple[Callable[[str], str | None], str]:
        """A function that gives a value in ISO form, and the reason to report if it gives None."""
        if kind not in MOMENTS:
            return iso_time, "is not a time of day"
        if date_format := self._file.options.date_format:
            return partial(self._by_format_or_iso, date_format), f"does not match date_format={date_format!r}"
        if not pc.any(matches(text, _AFFECTED["day_first"])).as_py():
            return partial(iso_moment, day_first=False), "is not a date in a known form (see date_format)"
        day_first = bool(self._reading("day_first", column, text))
        return partial(iso_moment, day_first=day_first), f"is not a date with day_first={day_first}"

    def is_iso(self) -> bool:
        """Whether a value in ISO form means what it seems to. It does not if `date_format` puts the day second."""
        return not (self._file.options.date_format or "").startswith("%Y-%d")

    def parse_by_format(self, value: str) -> str | None:
        """The value in ISO form, if `date_format` is set and reads it."""
        date_format = self._file.options.date_format
        return parse_by_format(value, date_format) if date_format else None

    def _by_format_or_iso(self, date_format: str, value: str) -> str | None:
        if iso := parse_by_format(value, date_format):
            return iso
        return value if self.is_iso() and re.fullmatch(ISO_MOMENT, value) else None

    def _reading(self, option: str, column: str, text: pa.Array) -> object:
        """The option's value for this column: as it is set, or as the first values that needed it decided."""
        given = getattr(self._file.options, option)
        if given is not None:
            return given
        if (option, column) not in self._chosen:
            self._chosen[option, column] = self._decide(option, column, text)
        chosen = self._chosen[option, column]
        if isinstance(chosen, AmbiguousValue):
            raise chosen
        # A value that contradicts the choice normally fails the load. If its row is only set aside, the load goes on,
        # and the values that fit both readings might be misread.
        if self._sets_rows_aside:
            doubtful = _fitting_both(option, text)
            if len(doubtful) and len(self._votes_of_file(option).get(column, ())) > 1:
                raise self._ambiguous(option, column, doubtful)
        return chosen

    def _decide(self, option: str, column: str, text: pa.Array) -> object:
        """The reading that the votes favour, or an `AmbiguousValue` if there is none."""
        if votes := _votes(option, text):
            return votes.most_common(1)[0][0]
        usual = self._usual_decimal if option == "decimal" and not characters_present(text, ",") else None
        if usual and self._file.is_export:
            return usual
        by_column = self._votes_of_file(option)
        if votes := by_column.get(column, Counter()):
            return votes.most_common(1)[0][0]
        readings = {reading for votes in by_column.values() for reading in votes}
        if usual:
            readings.add(usual)
        if len(readings) == 1:
            return readings.pop()
        return self._ambiguous(option, column, text.filter(matches(text, _AFFECTED[option])))

    def _ambiguous(self, option: str, column: str, doubtful: pa.Array) -> AmbiguousValue:
        value = unless_hidden(repr(doubtful[0].as_py()))
        if option == "decimal":
            problem = f"in {value}, the mark may set off thousands or decimals. Set decimal='.' or decimal=','."
        else:
            problem = f"{value} may start with the day or the month. Set day_first=True, False, or date_format."
        return AmbiguousValue(f"{self._file}, column {column!r}: {problem}")

    def _votes_of_file(self, option: str) -> dict[str, Counter[object]]:
        """The votes of each column that mostly holds such numbers or dates. The first call reads the whole file."""
        if option not in self._file_votes:
            self._file_votes[option] = self._count_votes(option)
        return self._file_votes[option]

    def _count_votes(self, option: str) -> dict[str, Counter[object]]:
        votes: dict[str, Counter[object]] = {}
        unrelated: set[str] = set()  # the columns that mostly hold something else
        empty_or_readable = "|".join(["", *_READINGS[option].values()])
        for arrays in self._read_strings():
            for name in arrays.keys() - unrelated:
                text = pc.utf8_trim_whitespace(arrays[name])
                fitting = pc.sum(matches(text, empty_or_readable)).as_py() or 0
                if 2 * fitting < len(text) - text.null_count:
                    unrelated.add(name)
                votes.setdefault(name, Counter()).update(_votes(option, text))
        return {name: counted for name, counted in votes.items() if name not in unrelated}
