"""Numbers and dates as people write them. What a value alone leaves open, the rest of its file decides."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc

from .....core.errors import ConfigError
from .....core.types import MOMENTS, Kind
from ....values.conversion_errors import reject, require
from ....values.forms import each, occurring
from ..discovery import File

_GAPS: Final = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_EXPONENT: Final = r"(?:[eE][-+]?\d+)?"
NON_FINITE: Final = "(?i:nan|[-+]?inf(?:inity)?)"
NUMBER_BY_MARK: Final = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{other}]\d\d\d)+|(?:[{_GAPS}]\d\d\d)+))(?:[{mark}]\d*)?|[{mark}]\d+)"
    + _EXPONENT
    for mark, other in (".,", ",.")
}
_MONTHS: Final = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_MONTH_NUMBERS: Final = {name[:n]: at for at, name in enumerate(_MONTHS, 1) for n in (3, 9)} | {"sept": 9}
_MONTH: Final = f"(?i:{'|'.join(_MONTH_NUMBERS)})"
CLOCK: Final = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
ZONE: Final = r" ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)"
_DAY_AND_MONTH: Final = r"\d\d?[-./] ?\d\d?[-./] ?\d{4}"
DAY: Final = (
    rf"(?:\d{{4}}[-./]\d\d?[-./]\d\d?|{_DAY_AND_MONTH}"
    rf"|\d\d?\.?[- ]{_MONTH}\.?,?[- ]\d{{4}}|{_MONTH}\.? \d\d?,? \d{{4}})"
)
_MOMENT: Final = re.compile(rf"(?P<day>{DAY}|\d{{8}})(?:(?:T|,? +)(?P<clock>{CLOCK})(?P<zone>{ZONE})?)?")
_ADJOINING_NUMBERS: Final = re.compile(r"(?:%[YymdjHIMS]){2,}")
_ISO: Final = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?"
# Each way to read a value, by the option that chooses it, and the values that it can read.
_READINGS: Final[Mapping[str, Mapping[Any, str]]] = {
    "decimal": NUMBER_BY_MARK,
    "day_first": {
        True: r"\d\d?[-./] ?(?:0?\d|1[0-2])[-./] ?\d{4}.*",
        False: r"(?:0?\d|1[0-2])[-./] ?\d\d?[-./] ?\d{4}.*",
    },
}
_AT_STAKE: Final = {
    "decimal": "(?s).*[.,].*",
    "day_first": f"{_DAY_AND_MONTH}.*",
}  # the values that each option bears on
Survey = Callable[[], Iterable[Mapping[str, pa.Array]]]


class Ambiguous(ConfigError):
    pass


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def _votes(option: str, text: pa.Array) -> Counter[object]:
    """How many values only one reading fits."""
    (one, first), (other, second) = ((way, matches(text, pattern)) for way, pattern in _READINGS[option].items())
    counts = {one: pc.sum(pc.and_not(first, second)).as_py(), other: pc.sum(pc.and_not(second, first)).as_py()}
    return Counter({way: count for way, count in counts.items() if count})


def _doubtful(option: str, text: pa.Array) -> pa.Array:
    """The values that both readings fit."""
    for pattern in (*_READINGS[option].values(), _AT_STAKE[option]):
        text = text.filter(matches(text, pattern))
    return text


class Spelling:
    """How one file writes its numbers and dates."""

    def __init__(self, file: File, decimal: str | None, survey: Survey, *, sets_rows_aside: bool) -> None:
        """`survey` reads the file's text again from its start."""
        self._sets_rows_aside = sets_rows_aside
        self._file, self._suggested, self._survey = file, decimal, survey
        self._chosen: dict[tuple[str, str], object] = {}
        self._surveyed: dict[str, dict[str, Counter[object]]] = {}

    def _choice(self, option: str, column: str, text: pa.Array) -> object:
        given = getattr(self._file.options, option)
        if given is not None:
            return given
        if (option, column) not in self._chosen:
            self._chosen[option, column] = self._decide(option, column, text)
        if isinstance(chosen := self._chosen[option, column], Ambiguous):
            raise chosen
        # A value that contradicts the choice fails the load, unless its row is set aside.
        doubtful = _doubtful(option, text) if self._sets_rows_aside else text[:0]
        if len(doubtful) and len(self._whole_file(option).get(column, ())) > 1:
            raise self._ambiguous(option, column, doubtful)
        return chosen

    def _decide(self, option: str, column: str, text: pa.Array) -> object:
        if votes := _votes(option, text):
            return votes.most_common(1)[0][0]
        usual = self._suggested if option == "decimal" and not occurring(text, ",") else None
        if usual and self._file.is_export:
            return usual
        by_column = self._whole_file(option)
        if votes := by_column.get(column, Counter()):
            return votes.most_common(1)[0][0]
        if len(ways := {way for votes in by_column.values() for way in votes} | ({usual} - {None})) == 1:
            return ways.pop()
        return self._ambiguous(option, column, text.filter(matches(text, _AT_STAKE[option])))

    def _ambiguous(self, option: str, column: str, doubtful: pa.Array) -> Ambiguous:
        value = doubtful[0].as_py()
        if option == "decimal":
            problem = f"in {value!r}, the mark may set off thousands or decimals. Set decimal='.' or decimal=','."
        else:
            problem = f"{value!r} may start with the day or the month. Set day_first=True, False, or date_format."
        return Ambiguous(f"{self._file}, column {column!r}: {problem}")

    def _whole_file(self, option: str) -> dict[str, Counter[object]]:
        """The votes of the columns that hold nothing but such values."""
        if option not in self._surveyed:
            votes: dict[str, Counter[object]] = {}
            others: set[str] = set()
            readable = "|".join(["", *_READINGS[option].values()])
            for piece in self._survey():
                for name in piece.keys() - others:
                    text = pc.utf8_trim_whitespace(piece[name])
                    fitting = pc.sum(matches(text, readable)).as_py() or 0
                    if 2 * fitting < len(text) - text.null_count:
                        others.add(name)
                    votes.setdefault(name, Counter()).update(_votes(option, text))
            self._surveyed[option] = {name: counted for name, counted in votes.items() if name not in others}
        return self._surveyed[option]

    def numbers(self, column: str, text: pa.Array) -> pa.Array:
        """With a decimal point and no groups."""
        if not occurring(text, ".,' \xc2\xe2"):  # the last two start the other gaps and the minus sign in UTF-8
            return text
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-") if occurring(text, "\xe2") else text
        mark = str(self._choice("decimal", column, text)) if occurring(text, ".,") else "."
        if mark == "." and not occurring(text, ",' \xc2\xe2"):
            return text
        require(text, f"{NUMBER_BY_MARK[mark]}|{NON_FINITE}", f"is not a number with decimal={mark!r}")
        if occurring(text, f"{'.,'.replace(mark, '')}' \xc2\xe2"):
            text = pc.replace_substring_regex(text, f"[{'.,'.replace(mark, '')}{_GAPS}]", "")
        return pc.replace_substring(text, ",", ".")

    def is_unusual_comma(self, column: str) -> bool:
        """Whether only its values show a decimal comma, in a kind of file that mostly has points."""
        return self._suggested == "." and self._chosen.get(("decimal", column)) == ","

    def is_iso(self) -> bool:
        """Whether a value in ISO form means what it seems to."""
        return not (self._file.options.date_format or "").startswith("%Y-%d")

    def moments(self, column: str, text: pa.Array, kind: Kind) -> pa.Array:
        """In ISO form."""
        pattern = self._file.options.date_format
        if kind in MOMENTS and self.is_iso() and pc.all(matches(text, _ISO), min_count=0).as_py():
            return text
        convert: Callable[[str], str | None]
        if kind not in MOMENTS:
            convert, reason = _clock, "is not a time of day"
        elif pattern:
            convert, reason = partial(self._by_format, pattern), f"does not match date_format={pattern!r}"
        else:
            doubtful = pc.any(matches(text, f"{_DAY_AND_MONTH}.*")).as_py()
            day_first = bool(doubtful and self._choice("day_first", column, text))
            order = f" with day_first={day_first}" if doubtful else " in a known form (see date_format)"
            convert, reason = partial(_moment, day_first), f"is not a date{order}"
        coded = text.dictionary_encode()
        spelled = each(coded.dictionary, convert, pa.string()).take(coded.indices)
        reject(pc.and_(spelled.is_null(), text.is_valid()), reason)
        return spelled

    def fits_format(self, value: str) -> str | None:
        """The value in ISO form, if `date_format` is set and reads it."""
        pattern = self._file.options.date_format
        for clock in ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f") if pattern else ():
            with suppress(ValueError, re.error):
                moment = datetime.strptime(value, f"{pattern}{clock}")
                if not _has_every_digit(value, f"{pattern}{clock}", moment):
                    return None
                return str(moment if re.search("%[HIXc]", f"{pattern}{clock}") else moment.date())
        return None

    def _by_format(self, pattern: str, value: str) -> str | None:
        return self.fits_format(value) or (value if self.is_iso() and re.fullmatch(_ISO, value) else None)


def _has_every_digit(value: str, pattern: str, moment: datetime) -> bool:
    """Numbers that adjoin need their full width: strptime reads 100234 by %Y%m%d as 1002-03-04."""
    runs = _ADJOINING_NUMBERS.findall(pattern)
    return all(moment.strftime(run.replace("%Y", f"{moment.year:04}")) in value for run in runs)


def _clock(value: str) -> str | None:
    found = re.fullmatch(r"(\d\d?)(:\d\d)(:\d\d(?:[.,]\d+)?)? ?([AaPp][Mm])?", value)
    if not found or (found[4] and not 1 <= int(found[1]) <= 12):
        return None
    hour = int(found[1]) % 12 + 12 * (found[4].lower() == "pm") if found[4] else int(found[1])
    return f"{hour:02}{found[2]}{(found[3] or ':00').replace(',', '.')}"


def _moment(day_first: bool, value: str) -> str | None:
    if not (found := _MOMENT.fullmatch(value)):
        return None
    spelled = found["day"]
    parts = [spelled[:4], spelled[4:6], spelled[6:]] if spelled.isdigit() else re.findall(r"\w+", spelled)
    if len(parts[0]) == 4 and parts[0].isdigit():
        year, month, day = parts
    elif parts[1].isalpha() or (day_first and parts[0].isdigit()):
        day, month, year = parts
    else:
        month, day, year = parts
    try:
        iso = str(date(int(year), _MONTH_NUMBERS.get(month.lower()) or int(month), int(day)))
    except ValueError:
        return None
    if not found["clock"]:
        return iso
    clock = _clock(found["clock"])
    return clock and f"{iso} {clock}{re.sub('UTC|GMT', 'Z', (found['zone'] or '').strip())}"
