"""Doris's types in the neutral model, and the reverse."""

import re
from typing import Final

from ...core.types import DataType, Kind, Trait, holds, integer

HEX: Final = " [hex]"  # Doris has no binary type. A text column whose comment ends so holds bytes, as hex digits.
MAX_VARCHAR: Final = 65_533
_MAX_DECIMAL_DIGITS: Final = 38
_MAX_BYTES_PER_CHARACTER: Final = 4
_INTEGER_BITS: Final = {"tinyint": 8, "smallint": 16, "int": 32, "integer": 32, "bigint": 64}


def parse_type(native: str) -> DataType:
    name = re.sub(r"(?s)(?:v[23])?(?:\W.*)?$", "", native.strip().lower())  # decimalv3 is decimal
    arguments = map(int, re.findall(r"\d+", native.partition("(")[2]))
    size = next(arguments, None)
    scale = next(arguments, None)
    if name in _INTEGER_BITS:
        return integer(native, _INTEGER_BITS[name])
    match name:
        case "boolean":
            return DataType(Kind.BOOLEAN, native)
        case "largeint":
            return DataType(Kind.DECIMAL, native, precision=_MAX_DECIMAL_DIGITS, scale=0)
        case "decimal":
            return DataType(Kind.DECIMAL, native, precision=size or 9, scale=scale or 0)
        case "float" | "double":
            return DataType(Kind.FLOAT, native, precision=32 if name == "float" else 64)
        case "char" | "varchar" | "string" | "text":
            limit = size or {"char": 1, "varchar": MAX_VARCHAR}.get(name)  # in bytes
            if native.endswith(HEX):
                return DataType(Kind.BYTES, native, max_bytes=limit // 2 if limit else None)
            return DataType(Kind.TEXT, native, max_bytes=limit)
        case "date":
            return DataType(Kind.DATE, native)
        case "datetime":
            return DataType(Kind.TIMESTAMP, native, scale=size or 0)
        case "json" | "jsonb":
            return DataType(Kind.JSON, native, traits=Trait.NORMALIZED | Trait.DOUBLES)
    return DataType(Kind.OTHER, native, base=name)


def native_for(source: DataType, *, is_key: bool) -> str:
    """The Doris type that holds the source's values."""
    text = f"varchar({MAX_VARCHAR})" if is_key else "string"  # a string can't be part of a key
    match source.kind:
        case Kind.BOOLEAN:
            return "boolean"
        case Kind.INTEGER:
            return next((name for name in _INTEGER_BITS if holds(parse_type(name), source)), "decimal(20,0)")
        case Kind.DECIMAL:
            if source.whole_digits is None:
                return "decimal(38,9)"
            scale = max(source.scale or 0, 0)
            digits = max(source.whole_digits, 0) + scale
            return f"decimal({digits},{scale})" if digits <= _MAX_DECIMAL_DIGITS else text
        case Kind.FLOAT:
            return "float" if source.precision == 32 else "double"
        case Kind.TEXT if source.length and source.length * _MAX_BYTES_PER_CHARACTER <= MAX_VARCHAR:
            return f"varchar({source.length * _MAX_BYTES_PER_CHARACTER})"
        case Kind.BYTES:
            return text + HEX
        case Kind.DATE:
            return "date"
        case Kind.TIMESTAMP | Kind.INSTANT:  # an instant is stored as its time in UTC
            return f"datetime({6 if source.scale is None else min(source.scale, 6)})"
        case Kind.UUID:
            return "varchar(36)"
    return text  # also for JSON, whose long numbers Doris would round
