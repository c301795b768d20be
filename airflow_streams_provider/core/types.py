"""Column types, described by the values that they hold."""

import re
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Flag, StrEnum, auto
from typing import Final


class Kind(StrEnum):
    BOOLEAN = auto()
    INTEGER = auto()
    DECIMAL = auto()
    FLOAT = auto()
    TEXT = auto()
    BYTES = auto()
    BITS = auto()
    DATE = auto()
    TIME = auto()
    DURATION = auto()  # signed hours, minutes and seconds
    INTERVAL = auto()  # months and days too
    TIMESTAMP = auto()  # a wall-clock reading
    INSTANT = auto()  # a moment, carried in UTC
    UUID = auto()
    JSON = auto()
    OTHER = auto()  # known to one engine, and carried as its text


MOMENTS: Final = frozenset({Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT})
NUMBERS: Final = frozenset({Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT})
# How many decimal digits a float keeps exactly.
_DOUBLE_DIGITS: Final = 15
_SINGLE_DIGITS: Final = 6
_MAX_BYTES_PER_CHARACTER: Final = 4
_UUID_LENGTH: Final = 36
# PostgreSQL's own types whose arrays are known to have commas between their elements. Those of box have semicolons.
_SEPARATED_BY_COMMAS: Final = re.compile(
    r"composite .*|array|.*\[\]|(int[48]|num|ts|tstz|date)(multi)?range|(time with time zone|interval)\b.*"
    r"|inet|cidr|macaddr8?|money|oid|xml|tsvector|tsquery|hstore|ltree|point|line|lseg|path|polygon|circle",
    re.DOTALL,
)


class Trait(Flag):
    """What a type holds or does, beyond its kind and its limits."""

    NONE = 0
    NAN = auto()
    INFINITY = auto()  # for dates, also years before 1 and after 9999
    NUL = auto()  # text may hold the character U+0000
    ZERO_DATES = auto()
    PADDED = auto()  # fixed length
    SET = auto()  # a value is several labels
    NORMALIZED = auto()  # JSON is parsed, so a repeated key is lost
    DOUBLES = auto()  # numbers are stored as 64-bit floats
    LOOSE = auto()  # a value may be of any type, whatever is declared
    ANY = auto()  # every value is stored as it comes
    OPAQUE = auto()  # the bytes mean something to one engine alone
    INFERRED = auto()  # of a hashed column whose hashes depend on it, and whose next file may have another
    NO_EMPTY = auto()  # an empty value would be stored as NULL


@dataclass(frozen=True)
class DataType:
    """Two types are equal when they hold the same values, however they are spelled. None is no limit."""

    kind: Kind
    native: str = field(compare=False)
    bounds: tuple[int, int] | None = None  # of an integer; of an instant, in seconds since 1970; of a time, in seconds
    precision: int | None = None  # digits of a decimal, bits of a float
    scale: int | None = None  # digits after the point, of a number or of seconds
    length: int | None = None  # characters, bytes or bits
    max_bytes: int | None = None
    labels: tuple[str, ...] | None = None
    charset: str | None = None  # None holds all of Unicode
    traits: Trait = Trait.NONE
    base: str = ""  # what tells two types apart when their kind does not
    depth: int | None = None  # how deeply JSON may nest
    element: "DataType | None" = None  # of an array
    members: tuple["DataType", ...] = ()  # what a user's composite type, or an array of a user's type, holds
    encoding: str | None = None  # Python's codec for the only characters that it holds; `length` counts its units
    significant: int | None = None  # digits of a decimal whose point floats

    @property
    def has_twins(self) -> bool:
        """Whether equal values may be stored differently, as 1.0 and 1.00, 0 and -0, or 1 month and 30 days."""
        if self.kind is Kind.DECIMAL:
            return self.scale is None
        return self.kind in (Kind.FLOAT, Kind.INTERVAL, Kind.JSON, Kind.OTHER)

    @property
    def resolution(self) -> timedelta:
        """Of a date or a timestamp: its type holds each multiple of this."""
        if self.base == "minutes":
            return timedelta(minutes=1)
        if self.kind is Kind.DATE:
            return timedelta(days=1)
        if self.base == "ticks":
            return timedelta(milliseconds=10)
        return timedelta(microseconds=1 if self.scale is None else 10 ** (6 - min(self.scale, 6)))

    def __str__(self) -> str:
        return f"{self.native} ({self.charset})" if self.charset else self.native

    @property
    def characters(self) -> int | None:
        """The most characters, or bytes of a binary type, that a value can have."""
        return self.length if self.length is not None else self.max_bytes

    @property
    def whole_digits(self) -> int | None:
        """The most digits before the point."""
        if self.kind is Kind.INTEGER and self.bounds:
            return len(str(max(-self.bounds[0], self.bounds[1])))
        return None if self.precision is None else self.precision - (self.scale or 0)


def integer(native: str, bits: int, *, signed: bool = True) -> DataType:
    bounds = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    return DataType(Kind.INTEGER, native, bounds)


def list_of(element: DataType, native: str) -> DataType:
    """An array with one dimension and no bounds, as Parquet and DuckDB have it."""
    return DataType(Kind.OTHER, native, base="list", element=element)


def is_list(of: DataType) -> bool:
    return of.base == "list" and of.element is not None


def without_list(of: DataType) -> DataType:
    """For a target that has no lists, in which a list is written as JSON."""
    return DataType(Kind.JSON, of.native) if is_list(of) else of


def list_element(of: DataType) -> DataType | None:
    """The type of the elements of a list, or of an array that can become one. None for any other type."""
    element = of.members[0] if of.base == "array" and of.members else of.element
    if element and element.kind is Kind.OTHER and not _SEPARATED_BY_COMMAS.fullmatch(element.base):
        return None
    return element


def holds(target: DataType, source: DataType) -> bool:
    """Whether `target` is wide enough for `source`. Rare values, such as NaN, are checked as they are written."""
    if target == source or Trait.ANY in target.traits:
        return True
    match source.kind, target.kind:
        case Kind.BOOLEAN, Kind.BOOLEAN | Kind.INTEGER:
            return True
        case Kind.INTEGER, Kind.INTEGER:
            return _holds_bounds(target, source)
        case Kind.INTEGER | Kind.DECIMAL, Kind.DECIMAL:
            return _holds_digits(target, source)
        case Kind.INTEGER, Kind.FLOAT:
            exact_digits = _DOUBLE_DIGITS if target.precision == 64 else _SINGLE_DIGITS
            return target.scale is None and _within(source.whole_digits, exact_digits)
        case Kind.FLOAT, Kind.FLOAT:
            return target.scale is None and _within(source.precision, target.precision)
        case Kind.TEXT, Kind.TEXT:
            return _holds_string(target, source) and target.charset in (None, source.charset)
        case Kind.BYTES, Kind.BYTES:
            return not target.base and _holds_string(target, source) and _adds_no_padding(target, source)
        case Kind.BITS, Kind.BITS:
            return _within(source.length, target.length) and _adds_no_padding(target, source)
        case (Kind.DATE, Kind.DATE | Kind.TIMESTAMP) | (Kind.UUID, Kind.UUID) | (Kind.JSON, Kind.JSON):
            return True
        case (
            (Kind.TIMESTAMP, Kind.TIMESTAMP)
            | (Kind.INSTANT, Kind.INSTANT)
            | (Kind.TIME, Kind.TIME | Kind.DURATION | Kind.INTERVAL)
            | (Kind.DURATION, Kind.DURATION | Kind.INTERVAL)
            | (Kind.INTERVAL, Kind.INTERVAL)
        ):
            return _within(source.scale, target.scale) and _holds_bounds(target, source) and not target.base
        case Kind.OTHER, Kind.OTHER if is_list(source) or is_list(target):
            ours, theirs = list_element(target), list_element(source)
            return ours is not None and theirs is not None and holds(ours, theirs)
        case Kind.OTHER, Kind.JSON:
            return is_list(source)
        case Kind.OTHER, Kind.OTHER:
            return _holds_members(target, source)
        case Kind.UUID | Kind.JSON | Kind.OTHER, Kind.TEXT:
            as_text = DataType(Kind.TEXT, "", length=_UUID_LENGTH if source.kind is Kind.UUID else None)
            return holds(target, as_text)
    return False


def _within(size: int | None, limit: int | None) -> bool:
    """For both, None is unlimited."""
    return limit is None or (size is not None and size <= limit)


def _holds_bounds(target: DataType, source: DataType) -> bool:
    if target.bounds is None:
        return True
    return source.bounds is not None and target.bounds[0] <= source.bounds[0] and source.bounds[1] <= target.bounds[1]


def _holds_digits(target: DataType, source: DataType) -> bool:
    is_integer = source.kind is Kind.INTEGER
    scale = 0 if is_integer else source.scale
    digits = source.whole_digits if is_integer else source.precision
    if Trait.DOUBLES in target.traits and not _within(digits, _DOUBLE_DIGITS):
        return False
    return _within(source.whole_digits, target.whole_digits) and _within(scale, target.scale)


def _holds_string(target: DataType, source: DataType) -> bool:
    """Whether a text or binary type has room for each value: among its labels, or in its length."""
    if target.labels is not None:
        if Trait.SET in target.traits | source.traits:  # a set is printed in the order of its labels
            return Trait.SET in target.traits and source.labels == target.labels[: len(source.labels or ())]
        return source.labels is not None and set(source.labels) <= set(target.labels)
    most_bytes = source.characters
    keeps_bytes = target.kind is Kind.BYTES or (source.max_bytes is not None and source.charset == target.charset)
    if most_bytes is not None and not keeps_bytes:
        most_bytes *= _MAX_BYTES_PER_CHARACTER
    return _within(source.characters, target.length) and _within(most_bytes, target.max_bytes)


def _adds_no_padding(target: DataType, source: DataType) -> bool:
    """A binary or bit type of fixed length would change a shorter value."""
    if Trait.PADDED not in target.traits:
        return True
    return Trait.PADDED in source.traits and source.length == target.length


def _holds_members(target: DataType, source: DataType) -> bool:
    # After its first word, a composite's `base` has the names of its fields, which no value shows.
    is_same_sort = target.base.split()[:1] == source.base.split()[:1]
    if not is_same_sort or not source.members or len(target.members) != len(source.members):
        return False
    return all(map(holds, target.members, source.members))
