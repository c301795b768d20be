"""One spelling for each value, from any engine and type. It shares no code with the loader's conversions.

Kernels take the usual spellings, and Python the rare ones. What can't be read as its kind stays as it is, and so equals
only itself.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.types import MOMENTS, NUMBERS, DataType, Kind, Trait
from ...core.value_rules import ValueRules

TAG: Final = b"\xff"  # no text holds it
_SHAPELESS: Final = (Kind.TEXT, Kind.BYTES, Kind.OTHER)
_COUNTABLE: Final = NUMBERS | {Kind.BOOLEAN}
_EXACT: Final = Context(MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_PLAIN_NUMBER: Final = r"-?(?:0|[1-9]\d{0,39})(?:\.\d{1,40})?"
_PLAIN_MOMENT: Final = r"\d{4}-\d\d-\d\d(?: \d\d:\d\d:\d\d(?:\.\d+)?(?:\+00:00)?)?"
_MIDNIGHT: Final = " 00:00:00"  # a date stands for it
_PLAIN_TIME: Final = r"-?(?:\d\d|[1-9]\d\d+):\d\d:\d\d(?:\.\d+)?"
_PLAIN_UUID: Final = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
_NUMBER: Final = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,9})?|inf|infinity)|nan", re.I | re.A)
_MOMENT: Final = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d)(?:(:\d\d)(\.\d+)?)? ?(Z|[-+]\d\d(?::?\d\d)?)?", re.A)
_TIME: Final = re.compile(r"(-?)(\d{1,18})(:\d\d)(?:(:\d\d)(\.\d+)?)?", re.A)
_TRUTHS: Final = {"t": "1", "true": "1", "f": "0", "false": "0"}


@dataclass(frozen=True)
class Speller:
    """Spells one side of a pair of columns."""

    source: DataType
    target: DataType
    of_source: bool
    rules: ValueRules

    @property
    def own(self) -> DataType:
        return self.source if self.of_source else self.target

    @property
    def kinds(self) -> set[Kind]:
        return {self.source.kind, self.target.kind}

    @property
    def kind(self) -> Kind:
        """What the values mean. Text that stands for a number, on the other side, is that number."""
        if self.kinds & _COUNTABLE and self.kinds <= {*_COUNTABLE, *_SHAPELESS, Kind.BITS}:
            return Kind.DECIMAL
        shapeless = Kind.BYTES if Kind.BYTES in self.kinds else Kind.TEXT
        return next((of.kind for of in (self.source, self.target) if of.kind not in _SHAPELESS), shapeless)

    def __call__(self, array: pa.Array, *, parse_json: bool = True) -> pa.Array:
        """Bytes. Without `parse_json`, equal documents may still be spelled differently."""
        if pa.types.is_union(array.type):
            return pc.coalesce(*(self(array.field(at), parse_json=parse_json) for at in range(array.type.num_fields)))
        spelled = self._spelled(array, parse_json).view(pa.binary())
        tag = self._storage_class(array.type)
        return pc.binary_join_element_wise(TAG + tag, spelled, b"") if tag else spelled

    def _storage_class(self, stored: pa.DataType) -> bytes:
        """Where a column takes values of any type, 1 is not '1', and bytes are not text."""
        both_loose = Trait.LOOSE in self.source.traits & self.target.traits
        if both_loose and Trait.ANY in self.target.traits:
            return b"bytes " if pa.types.is_binary(stored) else b"" if pa.types.is_string(stored) else b"number "
        stray = pa.types.is_binary(stored) and self.own.kind is not Kind.BYTES
        return b"bytes " if stray and (both_loose or not self.of_source) else b""

    def _spelled(self, array: pa.Array, parse_json: bool) -> pa.Array:
        kind, own = self.kind, self.own
        if kind is Kind.DECIMAL:
            return self._number(array)
        text = _text(array)
        holds_nul = Trait.NUL in self.target.traits
        if self.rules.replaces_nul and self.of_source and self.kinds == {Kind.TEXT} and not holds_nul:
            text = pc.replace_substring(text, "\0", "\N{REPLACEMENT CHARACTER}")
        if Trait.PADDED in own.traits and own.kind is Kind.TEXT:
            text = pc.ascii_rtrim(text, " ")
        if kind in MOMENTS:
            return self._moment(text)
        if kind in (Kind.TIME, Kind.DURATION, Kind.INTERVAL):
            return _regular(text, _PLAIN_TIME, _time)
        if kind is Kind.UUID:
            return _respelled(text, pc.invert(pc.match_substring_regex(text, f"^{_PLAIN_UUID}$")), _uuid)
        if kind is Kind.JSON and parse_json:
            return _respelled(text, text.is_valid(), _json)
        other = self.target if self.of_source else self.source
        if other.kind is Kind.TEXT and Trait.PADDED in other.traits & ~own.traits:
            # A CHAR is copied either bare or filled to its length. Any other space at the end is a difference.
            is_filled = pc.equal(pc.utf8_length(text), other.length) if other.length else text.is_valid()
            return pc.if_else(is_filled, pc.ascii_rtrim(text, " "), text)
        return text

    def _moment(self, text: pa.Array) -> pa.Array:
        own = self.own
        if self.rules.nulls_zero_dates and self.of_source and Trait.ZERO_DATES in own.traits:
            text = _real_dates(text)
        # A server or a typed array prints its own type in one way, but for zeros at the end.
        if own.kind in MOMENTS and Trait.LOOSE not in own.traits:
            return text if self.kinds == {Kind.DATE} else _without_suffix(_trimmed(text), _MIDNIGHT)
        is_plain, zoned = pc.match_substring_regex(text, f"^{_PLAIN_MOMENT}$"), Kind.INSTANT in self.kinds
        text = _without_suffix(_trimmed(_without_suffix(text, "+00:00", is_plain), is_plain), _MIDNIGHT, is_plain)
        return _respelled(text, pc.invert(is_plain), lambda one: _moment(one, zoned))

    def _number(self, array: pa.Array) -> pa.Array:
        own = self.own
        if pa.types.is_boolean(array.type):
            array = array.cast(pa.int8())
        if pa.types.is_integer(array.type):
            return array.cast(pa.string())
        if own.kind is Kind.BITS:
            return _respelled(array, array.is_valid(), lambda bits: str(int(bits or "0", 2)))
        if pa.types.is_floating(array.type) or (own.kind is Kind.FLOAT and Trait.LOOSE not in own.traits):
            # A float stands for its shortest digits. So the decimal 0.1 equals a 32-bit 0.1, and a 64-bit one does not.
            narrow = own.kind is Kind.FLOAT and own.precision == 32 and self.source.kind is not Kind.FLOAT
            floats = pc.add(array.cast(pa.float64()), 0.0)  # no engine tells -0 from 0
            text = floats.cast(pa.float32() if narrow else pa.float64()).cast(pa.string())
            return _respelled(text, pc.or_(pc.match_substring(text, "e"), pc.invert(pc.is_finite(floats))), _number)
        truths = _TRUTHS if Kind.BOOLEAN in self.kinds else {}
        text = _regular(_text(array), _PLAIN_NUMBER, lambda one: truths.get(one.lower()) or _number(one))
        return pc.if_else(pc.equal(text, "-0"), "0", text)


def _text(array: pa.Array) -> pa.Array:
    if pa.types.is_binary(array.type):
        return array.view(pa.string())
    return (array.cast(pa.float64()) if pa.types.is_floating(array.type) else array).cast(pa.string())


def _respelled(text: pa.Array, chosen: pa.Array, spell: Callable[[str], str]) -> pa.Array:
    chosen = chosen.fill_null(False)
    if not chosen.true_count:
        return text
    values = text.view(pa.binary()).filter(chosen).to_pylist()
    spelled = [spell(value.decode(errors="surrogateescape")).encode(errors="surrogateescape") for value in values]
    return pc.replace_with_mask(text.view(pa.binary()), chosen, pa.array(spelled, pa.binary())).view(pa.string())


def _regular(text: pa.Array, plain: str, spell: Callable[[str], str]) -> pa.Array:
    is_plain = pc.match_substring_regex(text, f"^{plain}$")
    return _respelled(_trimmed(text, is_plain), pc.invert(is_plain), spell)


def _trimmed(text: pa.Array, among: pa.Array | bool = True) -> pa.Array:
    """Without the zeros that end a fraction."""
    chosen = pc.and_(pc.ends_with(text, "0"), among)
    if not chosen.true_count or not (chosen := pc.and_(chosen, pc.match_substring(text, "."))).true_count:
        return text
    return pc.if_else(chosen, pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), "."), text)


def _without_suffix(text: pa.Array, suffix: str, among: pa.Array | bool = True) -> pa.Array:
    if not (chosen := pc.and_(pc.ends_with(text, suffix), among)).true_count:
        return text
    return pc.if_else(chosen, pc.binary_slice(text.view(pa.binary()), 0, -len(suffix)).view(pa.string()), text)


def _real_dates(text: pa.Array) -> pa.Array:
    def is_unreal(day: str) -> bool:
        with suppress(ValueError):
            return not date.fromisoformat(day)
        return True

    days = pc.utf8_slice_codeunits(text, 0, 10)
    unreal = pa.array(filter(is_unreal, pc.unique(days).drop_null().to_pylist()), pa.string())
    return pc.if_else(pc.is_in(days, unreal), None, text)


def _number(text: str) -> str:
    if not _NUMBER.fullmatch(text):
        return text
    number = _EXACT.normalize(Decimal(text)) or Decimal(0)
    plain = format(number, "f") if abs(number.adjusted()) <= 40 else ""
    return plain if re.fullmatch(_PLAIN_NUMBER, plain) else format(number, "e")


def _fraction(digits: str | None) -> str:
    return (digits or "").rstrip("0").rstrip(".")


def _moment(text: str, zoned: bool) -> str:
    if not (found := _MOMENT.fullmatch(text)):
        return text
    day, minutes, seconds, fraction, offset = found.groups()
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(f"{day} {minutes}{seconds or ''}{offset or 'Z'}")
        if zoned or not moment.utcoffset():
            return f"{moment.astimezone(UTC).replace(tzinfo=None)}{_fraction(fraction)}".removesuffix(_MIDNIGHT)
    return text


def _time(text: str) -> str:
    if not (found := _TIME.fullmatch(text)):
        return text
    sign, hours, minutes, seconds, fraction = found.groups()
    return f"{sign}{int(hours):02}{minutes}{seconds or ':00'}{_fraction(fraction)}"


def _uuid(text: str) -> str:
    found = re.fullmatch(r"([\da-f]{8})-?([\da-f]{4})-?([\da-f]{4})-?([\da-f]{4})-?([\da-f]{12})", text.lower(), re.A)
    return "-".join(found.groups()) if found else text


class _Spelled(str):
    """Part of a document that is written already."""


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    return value if isinstance(value, _Spelled) else _encode(value)


def _members(pairs: list[tuple[str, Any]]) -> _Spelled:
    """A repeated key stays, in its order."""
    members = (f"{_encode(key)}: {_written(value)}" for key, value in sorted(pairs, key=lambda pair: pair[0]))
    return _Spelled(f"{{{', '.join(members)}}}")


def _json_number(digits: str) -> _Spelled:
    return _Spelled(_number(digits))


_encode: Final = json.JSONEncoder(ensure_ascii=False).encode
_decode: Final = json.JSONDecoder(object_pairs_hook=_members, parse_float=_json_number, parse_int=_json_number).decode


def _json(text: str) -> str:
    with suppress(ValueError, RecursionError):
        written = _written(_decode(text))
        written.encode()  # half of a surrogate pair has no bytes
        return written
    return text
