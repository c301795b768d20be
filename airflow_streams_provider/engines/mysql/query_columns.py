"""Describes the columns of a query, from the header of its result."""

import math
from collections.abc import Sequence
from typing import Any, Final

from MySQLdb.constants import FIELD_TYPE, FLAG

from ...core.schema import Column
from ...core.types import Kind
from .collations import charset_of, folding_of
from .session import MySqlSession
from .types import MAX_DECIMAL_DIGITS, MAX_VARCHAR, parse_type

_INTEGERS: Final = {
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
}
_WITHOUT_SIZE: Final = {
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "double",
    FIELD_TYPE.YEAR: "year",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.JSON: "json",
    FIELD_TYPE.GEOMETRY: "geometry",
}
_WITH_SECONDS: Final = {
    FIELD_TYPE.TIME: "time",
    FIELD_TYPE.DATETIME: "datetime",
    FIELD_TYPE.TIMESTAMP: "timestamp",
}


def describe_query(session: MySqlSession, query: str) -> list[Column]:
    """`query` is in parentheses."""
    syntax = session.syntax
    with session.translating_errors():
        session.connection.query(f"SELECT * FROM {query} AS q LIMIT 0".encode())
        result = session.connection.store_result()
    fields = result.describe()
    # The result's own flags don't tell bytes from text in a binary collation.
    probes = ", ".join(f"COLLATION(q.{syntax.quote(name)})" for name, *_ in fields)
    (collations,) = session.rows(f"SELECT {probes} FROM (SELECT 1) AS one LEFT JOIN {query} AS q ON FALSE")
    return [
        _column(field, flags, collation, syntax.engine)
        for field, flags, collation in zip(fields, result.field_flags(), collations, strict=True)
    ]


def _column(field: Sequence[Any], flags: int, collation: str | None, engine: str) -> Column:
    name = field[0]
    is_binary = collation == "binary"
    native = _native_type(field, is_unsigned=bool(flags & FLAG.UNSIGNED), is_binary=is_binary)
    data_type = parse_type(native, engine)
    if data_type.kind is not Kind.TEXT or is_binary or not collation:
        return Column(name, data_type)
    data_type = parse_type(native, engine, charset_of(collation))
    return Column(name, data_type, collation=collation, folding=folding_of(collation))


def _native_type(field: Sequence[Any], *, is_unsigned: bool, is_binary: bool) -> str:
    """`field` is an entry of a DB-API description. Its length is in bytes, as the value is printed in utf8mb4."""
    _, code, _, length, _, scale, _ = field
    if code == FIELD_TYPE.TINY and length == 1 and not is_unsigned:  # a BOOLEAN, which type_map can tell by its width
        return "tinyint(1)"
    if code in _INTEGERS:
        return f"{_INTEGERS[code]} unsigned" if is_unsigned else _INTEGERS[code]
    if code in _WITHOUT_SIZE:
        return _WITHOUT_SIZE[code]
    if code in _WITH_SECONDS:
        return f"{_WITH_SECONDS[code]}({min(scale, 6)})"
    if code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        point = 1 if scale > 0 else 0
        sign = 0 if is_unsigned else 1
        digits = min(length - point - sign, MAX_DECIMAL_DIGITS)
        return f"decimal({max(digits, scale, 1)},{scale})"
    if code == FIELD_TYPE.BIT:
        return f"bit({length})"
    is_bounded = code in (FIELD_TYPE.VAR_STRING, FIELD_TYPE.STRING) and 0 < length <= MAX_VARCHAR
    if is_binary and code != FIELD_TYPE.NULL:
        return f"varbinary({length})" if is_bounded else "longblob"
    return f"varchar({math.ceil(length / 4)})" if is_bounded else "longtext"
