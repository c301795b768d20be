"""DuckDB's types in the neutral model, and the reverse."""

import re
from typing import Final

import pyarrow as pa

from ....core.types import DataType, Kind, Trait, holds, integer, is_list, list_element, list_of
from .connection import quoted

MAX_DIGITS: Final = 38
_NON_FINITE: Final = Trait.NAN | Trait.INFINITY
# DuckDB's DECIMAL has at most 38 digits, and a fixed scale. Any other decimal is kept as its text.
DECIMAL_TEXT: Final = DataType(Kind.DECIMAL, "VARCHAR", traits=_NON_FINITE)
_SIGNED: Final = (integer("TINYINT", 8), integer("SMALLINT", 16), integer("INTEGER", 32), integer("BIGINT", 64))
_UNSIGNED: Final = tuple(integer(f"U{of.native}", 8 << at, signed=False) for at, of in enumerate(_SIGNED))
_PLAIN: Final = {
    of.native: of
    for of in (
        *_SIGNED,
        *_UNSIGNED,
        DataType(Kind.BOOLEAN, "BOOLEAN"),
        DataType(Kind.FLOAT, "FLOAT", precision=32, traits=_NON_FINITE),
        DataType(Kind.FLOAT, "DOUBLE", precision=64, traits=_NON_FINITE),
        DataType(Kind.TEXT, "VARCHAR", traits=Trait.NUL),
        DataType(Kind.BYTES, "BLOB"),
        DataType(Kind.DATE, "DATE", traits=Trait.INFINITY),
        DataType(Kind.TIME, "TIME", scale=6),
        DataType(Kind.INTERVAL, "INTERVAL", scale=6),
        DataType(Kind.TIMESTAMP, "TIMESTAMP", scale=6, traits=Trait.INFINITY),
        DataType(Kind.INSTANT, "TIMESTAMP WITH TIME ZONE", scale=6, traits=Trait.INFINITY),
        DataType(Kind.UUID, "UUID"),
        DataType(Kind.JSON, "JSON"),
        # Nothing is mapped to the following ones.
        DataType(Kind.DECIMAL, "HUGEINT", precision=39, scale=0, base="hugeint"),
        DataType(Kind.DECIMAL, "UHUGEINT", precision=39, scale=0, base="uhugeint"),
        DataType(Kind.DECIMAL, "BIGNUM", scale=0),
        DataType(Kind.BITS, "BIT", traits=Trait.NO_EMPTY),  # no bits would be stored as one 0
        DataType(Kind.TIMESTAMP, "TIMESTAMP_S", scale=0, traits=Trait.INFINITY),
        DataType(Kind.TIMESTAMP, "TIMESTAMP_MS", scale=3, traits=Trait.INFINITY),
        # Times travel in microseconds, so a finer value is refused when it is read.
        DataType(Kind.TIMESTAMP, "TIMESTAMP_NS", (-9_223_286_400, 9_223_372_035), scale=6),
        DataType(Kind.INSTANT, "TIMESTAMPTZ_NS", (-9_223_286_400, 9_223_372_035), scale=6),
        DataType(Kind.TIME, "TIME_NS", scale=6),
        DataType(Kind.OTHER, "TIME WITH TIME ZONE", base="time with time zone"),
    )
}
_BY_ARROW_TYPE: Final = {
    pa.bool_(): "BOOLEAN",
    **{pa.type_for_alias(f"int{8 << at}"): of.native for at, of in enumerate(_SIGNED)},
    **{pa.type_for_alias(f"uint{8 << at}"): of.native for at, of in enumerate(_UNSIGNED)},
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    pa.string(): "VARCHAR",
    pa.binary(): "BLOB",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME",
    pa.timestamp("us"): "TIMESTAMP",
    pa.timestamp("us", "UTC"): "TIMESTAMP WITH TIME ZONE",
}
_ARROW_TYPES: Final = {native: of for of, native in _BY_ARROW_TYPE.items() if native != "TIME"} | {
    "TIMESTAMP_S": pa.timestamp("us"),
    "TIMESTAMP_MS": pa.timestamp("us"),
    "TIMESTAMP_NS": pa.timestamp("us"),
    "TIMESTAMPTZ_NS": pa.timestamp("us", "UTC"),
}
_DECIMAL: Final = re.compile(r"DECIMAL\((\d+),(\d+)\)")
# Arrow would get these types without their offset, or as DuckDB's inner bytes. A name in quotes is no type.
_LOST_IN_ARROW: Final = re.compile(
    r"""("[^"]*"|'[^']*')|\b(TIME WITH TIME ZONE|BIT|BIGNUM|VARINT|UHUGEINT|VARIANT)(?=[,)\[]|$)"""
)
_LIST: Final = re.compile(r"(.*)\[\d*\]", re.DOTALL)


def parse_type(native: str) -> DataType:
    """A type as DuckDB prints it. One that nests, except for a list of plain values, is carried as JSON."""
    if plain := _PLAIN.get(native):
        return plain
    if sized := _DECIMAL.fullmatch(native):
        return DataType(Kind.DECIMAL, native, precision=int(sized[1]), scale=int(sized[2]))
    if listed := _LIST.fullmatch(native):
        element = parse_type(listed[1])
        if not (is_nested(element) or is_list(element)):
            return list_of(element, native)
    if listed or native.startswith(("STRUCT", "MAP(", "UNION(", "TUPLE(", "VARIANT")):
        return DataType(Kind.JSON, native, members=(DataType(Kind.OTHER, native, base=native),))
    if native.startswith("ENUM("):
        labels = tuple(label.replace("''", "'") for label in re.findall(r"'((?:[^']|'')*)'", native))
        return DataType(Kind.TEXT, native, labels=labels)
    return DataType(Kind.OTHER, native, base=native.lower())


def kept_in_arrow(native: str) -> str:
    """The type with text in place of each part that Arrow would lose.

    A VARIANT is cast to JSON by itself. `to_json`, or a cast of what holds it, would round its decimals.
    """
    return _LOST_IN_ARROW.sub(lambda found: found[1] or ("JSON" if found[2] == "VARIANT" else "VARCHAR"), native)


def array_size(native: str) -> int | None:
    """The length of each value, if the type fixes it."""
    found = re.search(r"\[(\d+)\]$", native)
    return int(found[1]) if found else None


def is_nested(of: DataType) -> bool:
    """Whether it is a struct, a map or the like, for which JSON stands in."""
    return of.kind is Kind.JSON and bool(of.members)


def map_type(source: DataType) -> DataType:
    """The type that holds every value of another engine's. Text has no length, since DuckDB would ignore it."""
    if element := list_element(source):
        mapped = map_type(element)
        return parse_type(f"{mapped.native}[]")
    match source.kind:
        case Kind.INTEGER:
            return next((of for of in (*_SIGNED, _UNSIGNED[-1]) if holds(of, source)), DECIMAL_TEXT)
        case Kind.DECIMAL:
            scale = max(source.scale or 0, 0)
            digits = max(source.whole_digits or 0, 0) + scale
            return (
                parse_type(f"DECIMAL({digits},{scale})") if source.precision and digits <= MAX_DIGITS else DECIMAL_TEXT
            )
        case Kind.FLOAT:
            return _PLAIN["FLOAT" if source.precision == 32 else "DOUBLE"]
        case Kind.DURATION:
            return _PLAIN["INTERVAL"]
        case Kind.BITS | Kind.OTHER:
            return _PLAIN["VARCHAR"]
    return next(of for of in _PLAIN.values() if of.kind is source.kind)


def sql_type(stored: pa.DataType) -> str:
    """The type that DuckDB gives a Parquet column of this Arrow type."""
    if pa.types.is_list(stored) or pa.types.is_large_list(stored):
        return f"{sql_type(stored.value_type)}[]"
    if pa.types.is_decimal(stored):
        return f"DECIMAL({stored.precision},{stored.scale})"
    if pa.types.is_timestamp(stored):
        zoned, plain = (
            ("TIMESTAMPTZ_NS", "TIMESTAMP_NS") if stored.unit == "ns" else ("TIMESTAMP WITH TIME ZONE", "TIMESTAMP")
        )
        return zoned if stored.tz else plain
    if stored == pa.uuid():
        return "UUID"
    if pa.types.is_fixed_size_binary(stored) or pa.types.is_large_binary(stored):
        return "BLOB"
    if pa.types.is_large_string(stored):
        return "VARCHAR"
    if pa.types.is_struct(stored):
        fields = (f"{quoted(field.name)} {sql_type(field.type)}" for field in stored)
        return f"STRUCT({', '.join(fields)})"
    if pa.types.is_map(stored):
        return f"MAP({sql_type(stored.key_type)}, {sql_type(stored.item_type)})"
    return _BY_ARROW_TYPE[stored]


def transport_type(native: str) -> pa.DataType:
    """The Arrow type in which the values of a DuckDB type go in and out. It is text where Arrow would lose some."""
    of = parse_type(native)
    if is_list(of):
        assert of.element
        return pa.list_(transport_type(of.element.native))
    if _DECIMAL.fullmatch(native):
        return pa.decimal128(of.precision, of.scale)
    return _ARROW_TYPES.get(native, pa.string())
