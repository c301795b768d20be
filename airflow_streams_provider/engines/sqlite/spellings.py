"""The canonical spelling of the values that SQLite stores as text.

SQLite compares such values as text, so it takes '2027-01-31T10:00' and '2027-01-31 10:00:00' for different times.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import Final, NamedTuple
from uuid import UUID

from ...core.types import DataType, Kind
from .types import affinity

_FINER_THAN_MICROSECONDS: Final = re.compile(r"[.,]\d{6}0*[1-9]")
_CLOCK_TIME: Final = re.compile(r"(-?)(\d+):(\d\d)(?::(\d\d)(?:\.(\d*))?)?")
_LARGEST_EXPONENT: Final = 200_000  # beyond PostgreSQL's numeric


def _timestamp(text: str) -> str:
    if _FINER_THAN_MICROSECONDS.search(text):
        return text
    moment = datetime.fromisoformat(text)
    if moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return moment.isoformat(" ")


def _instant(text: str) -> str:
    return _timestamp(text).removesuffix("+00:00") + "+00:00"


def _date(text: str) -> str:
    return _timestamp(text).removesuffix(f" {time.min}")


def _time(text: str) -> str:
    found = _CLOCK_TIME.fullmatch(text)
    if not found:
        return text
    sign, hours, minutes, seconds, fraction = found.groups("")
    return f"{sign}{int(hours):02}:{minutes}:{seconds or '00'}.{fraction.rstrip('0')}".removesuffix(".")


def _decimal(text: str) -> str:
    number = Decimal(text)
    if not number.is_finite() or abs(number.adjusted()) > _LARGEST_EXPONENT:
        return str(number)
    whole, _, fraction = f"{number:f}".partition(".")
    return f"{whole}.{fraction.rstrip('0')}".removesuffix(".") if number else "0"


def _uuid(text: str) -> str:
    return str(UUID(text))


def _boolean(text: str) -> int | str:
    return {"true": 1, "t": 1, "false": 0, "f": 0}.get(text.lower(), text)


class _Spelling(NamedTuple):
    respell: Callable[[str], int | str]
    is_canonical: str  # a quick test of `{0}` in SQL, which saves the call for most values


def _timestamp_test(zone: str) -> str:
    """The quick test for a timestamp: whole seconds or six digits after them, and then this zone."""
    seconds = "????-??-?? ??:??:??"
    fraction = f"{{0}} GLOB '{seconds}.{'[0-9]' * 6}{zone}' AND NOT instr({{0}}, '.000000')"
    return f"{{0}} GLOB '{seconds}{zone}' OR ({fraction})"


_SPELLINGS: Final = {
    Kind.TIMESTAMP: _Spelling(_timestamp, _timestamp_test("")),
    Kind.INSTANT: _Spelling(_instant, _timestamp_test("+00:00")),
    Kind.DATE: _Spelling(_date, "{0} GLOB '????-[01]?-??'"),
    Kind.TIME: _Spelling(_time, "{0} GLOB '[0-9]?:??:??'"),
    Kind.DURATION: _Spelling(_time, "{0} GLOB '[0-9]?:??:??'"),
    Kind.DECIMAL: _Spelling(_decimal, "{0} GLOB '[1-9]*[0-9]' AND NOT ({0} GLOB '*[^0-9.]*' OR {0} GLOB '*.*0')"),
    Kind.UUID: _Spelling(_uuid, "{0} GLOB '????????-????-????-????-????????????' AND {0} = lower({0}) COLLATE BINARY"),
    Kind.BOOLEAN: _Spelling(_boolean, "typeof({0}) = 'integer'"),
}


def has_spellings(of: DataType) -> bool:
    """Whether a column of this type can hold one value in several spellings."""
    is_stored_as_number = of.kind is Kind.DECIMAL and affinity(of.native) != "TEXT"
    return of.kind in _SPELLINGS and not is_stored_as_number


def canonical_sql(sql: str, of: DataType) -> str:
    """An expression that is equal for equal values of `sql`, however they are spelled."""
    if not has_spellings(of):
        return sql
    is_canonical = _SPELLINGS[of.kind].is_canonical.format(sql)
    return f"CASE WHEN {is_canonical} THEN {sql} ELSE streams_canonical('{of.kind.name}', {sql}) END"


def canonical_spelling(kind: str, value: str | float | bytes | None) -> str | float | bytes | None:
    """The SQL function `streams_canonical`. Anything that is not a value of the kind stays as it is."""
    if not isinstance(value, str):
        return value
    try:
        return _SPELLINGS[Kind[kind]].respell(value)
    except (ValueError, ArithmeticError):
        return value
