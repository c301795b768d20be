"""Declared types in the neutral model. A name means what standard SQL says, unless a vendor's table says otherwise."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Final

from sqlalchemy import types as sa

from ...core.types import DataType, Kind, Trait, holds, integer

TEXT: Final = DataType(Kind.TEXT, "")
BYTES: Final = DataType(Kind.BYTES, "")
DECIMAL: Final = DataType(Kind.DECIMAL, "")
SINGLE: Final = DataType(Kind.FLOAT, "", precision=32)
DOUBLE: Final = DataType(Kind.FLOAT, "", precision=64)
TIMESTAMP: Final = DataType(Kind.TIMESTAMP, "", scale=6)
INSTANT: Final = DataType(Kind.INSTANT, "", scale=6)
UNSIGNED_BIGINT_DIGITS: Final = 20
WITH_SECONDS: Final = frozenset({Kind.TIME, Kind.DURATION, Kind.TIMESTAMP, Kind.INSTANT})


def by_each_name(grouped: Mapping[str, DataType]) -> dict[str, DataType]:
    """Each key of `grouped` lists names, with commas between them."""
    return {name: of for names, of in grouped.items() for name in names.split(", ")}


def padded(of: DataType) -> DataType:
    """The type of fixed length, which is 1 unless it is declared."""
    return replace(of, length=1, traits=of.traits | Trait.PADDED)


STANDARD: Final = by_each_name(
    {
        "boolean, bool": DataType(Kind.BOOLEAN, ""),
        "smallint": integer("", 16),
        "integer, int": integer("", 32),
        "bigint": integer("", 64),
        "numeric, decimal, number": DECIMAL,
        "real, float": SINGLE,  # how wide FLOAT is varies, so values are held to the narrower
        "double precision, double": DOUBLE,
        "character varying, varchar, nvarchar, text, clob, nclob, string": TEXT,
        "character, char, nchar": padded(TEXT),
        "binary varying, varbinary, blob, bytea": BYTES,
        "binary": padded(BYTES),
        "date": DataType(Kind.DATE, ""),
        "time, time without time zone": DataType(Kind.TIME, "", scale=0),
        "timestamp, timestamp without time zone": TIMESTAMP,
        "datetime": replace(TIMESTAMP, scale=0),
        "timestamp with time zone, timestamptz": INSTANT,
        "uuid": DataType(Kind.UUID, ""),
        "json": DataType(Kind.JSON, ""),
    }
)


def bare_name(native: str) -> str:
    """A type's name in lower case, without its sizes."""
    return " ".join(re.sub(r"\(.*\)", " ", native).lower().split())


def parse_type(native: str, known: Mapping[str, DataType]) -> DataType:
    name = bare_name(native)
    if name not in known:
        return DataType(Kind.OTHER, native, base=" ".join(native.lower().split()))
    of = replace(known[name], native=native)
    in_parentheses = native.partition("(")[2].partition(")")[0]
    sizes = [int(size) for size in re.findall(r"-?\d+", in_parentheses)]
    if not sizes:
        return of
    size = sizes[0]
    scale = sizes[1] if len(sizes) > 1 else None
    if of.kind is Kind.DECIMAL:
        return replace(of, precision=size, scale=scale or 0)
    if of.kind is Kind.FLOAT and scale is not None:
        return replace(of, scale=scale)
    if of.kind is Kind.FLOAT:  # the size counts the bits of the mantissa
        return replace(of, precision=32 if size <= 24 else 64)
    if of.kind in WITH_SECONDS:
        return with_digits(of, size)
    if of.kind in (Kind.TEXT, Kind.BYTES):
        return replace(of, length=size)
    return of


def with_digits(of: DataType, digits: int) -> DataType:
    """Other engines stop at microseconds, so each value of a finer type is checked on its way to one."""
    finer = Trait.LOOSE if digits > 6 else Trait.NONE
    return replace(of, scale=min(digits, 6), traits=(of.traits & ~Trait.LOOSE) | finer)


def sqlalchemy_type(source: DataType) -> sa.TypeEngine[Any]:
    """SQLAlchemy's type for these values, which each dialect spells in its own way."""
    match source.kind:
        case Kind.BOOLEAN:
            return sa.Boolean()
        case Kind.INTEGER:
            for bits, of in ((16, sa.SmallInteger()), (32, sa.Integer()), (64, sa.BigInteger())):
                if holds(integer("", bits), source):
                    return of
            return sa.Numeric(UNSIGNED_BIGINT_DIGITS, 0)
        case Kind.DECIMAL:
            return sa.Numeric(source.precision, source.scale)
        case Kind.FLOAT:
            return sa.Double()
        case Kind.TEXT if source.length:
            return sa.Unicode(source.length)
        case Kind.BYTES:
            return sa.LargeBinary()
        case Kind.DATE:
            return sa.Date()
        case Kind.TIMESTAMP | Kind.INSTANT:
            return sa.TIMESTAMP()  # an instant is stored as its time in UTC
    return sa.UnicodeText()
