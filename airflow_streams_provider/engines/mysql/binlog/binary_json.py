"""Prints MySQL's binary JSON as the server does. A value is a byte that gives its type, and then its data."""

import base64
import json
import struct
from decimal import Decimal
from typing import Final

from .cursor import Cursor
from .fields import DIGIT_GROUP_SIZES, FieldType, digit_groups
from .scalars import clock_time

_SMALL_OBJECT, _LARGE_OBJECT, _SMALL_ARRAY, _LARGE_ARRAY = range(4)
_LITERAL: Final = 4
_INT16, _UINT16, _INT32, _UINT32, _INT64, _UINT64 = range(5, 11)
_DOUBLE: Final = 11
_STRING: Final = 12
_OPAQUE: Final = 15  # a value of a SQL type

_INTEGER_FORMATS: Final = {_INT16: "<h", _UINT16: "<H", _INT32: "<i", _UINT32: "<I", _INT64: "<q", _UINT64: "<Q"}
# The size of a container's counts and offsets, and the types that fit there in place of an offset.
_OFFSET_SIZES: Final = {_SMALL_OBJECT: 2, _LARGE_OBJECT: 4, _SMALL_ARRAY: 2, _LARGE_ARRAY: 4}
_INLINE_TYPES: Final = {2: (_LITERAL, _INT16, _UINT16), 4: (_LITERAL, _INT16, _UINT16, _INT32, _UINT32)}

# An opaque value names these SQL types by their older codes.
_TIMESTAMP: Final = 7
_TIME: Final = 11
_DATETIME: Final = 12


def json_text(stored: bytes) -> str:
    return _value(stored[0], stored[1:]) if stored else "null"


def _value(kind: int, data: bytes) -> str:
    if kind in _OFFSET_SIZES:
        return _container(data, is_object=kind in (_SMALL_OBJECT, _LARGE_OBJECT), offset_size=_OFFSET_SIZES[kind])
    if kind in _INTEGER_FORMATS:
        return str(struct.unpack_from(_INTEGER_FORMATS[kind], data)[0])
    if kind == _LITERAL:
        return ("null", "true", "false")[data[0]]
    if kind == _DOUBLE:
        return _double(struct.unpack_from("<d", data)[0])
    if kind == _STRING:
        return _quoted(_length_prefixed(Cursor(data)))
    if kind == _OPAQUE:
        return _opaque(data[0], _length_prefixed(Cursor(data, 1)))
    raise ValueError(f"an unknown JSON type {kind}")


def _container(data: bytes, *, is_object: bool, offset_size: int) -> str:
    """It has a count, its size, an entry for each key, an entry for each value, and then the keys and values."""
    cursor = Cursor(data)
    count = cursor.number(offset_size)
    size = cursor.number(offset_size)
    if count > len(data) or size > len(data):
        raise ValueError("a JSON container is larger than its bytes")
    keys = []
    if is_object:
        for _ in range(count):
            key_offset = cursor.number(offset_size)
            keys.append(_quoted(Cursor(data, key_offset).take(cursor.number(2))) + ": ")
    entries = [(cursor.number(), cursor.take(offset_size)) for _ in range(count)]

    # Each value ends where the next begins, so that a damaged offset can't make the same bytes be read twice.
    inline_types = _INLINE_TYPES[offset_size]
    offsets = sorted(int.from_bytes(entry, "little") for kind, entry in entries if kind not in inline_types)
    ends = dict(zip(offsets, [*offsets[1:], size], strict=False))
    if len(ends) < len(offsets) or (offsets and offsets[0] < cursor.at):
        raise ValueError("the values of a JSON container overlap")
    values = []
    for kind, entry in entries:
        if kind in inline_types:
            values.append(_value(kind, entry))
        else:
            offset = int.from_bytes(entry, "little")
            values.append(_value(kind, data[offset : ends[offset]]))
    if is_object:
        return "{" + ", ".join(map(str.__add__, keys, values)) + "}"
    return "[" + ", ".join(values) + "]"


def _length_prefixed(cursor: Cursor) -> bytes:
    """The length has seven bits in each byte, and the top bit says that another byte follows."""
    length = 0
    for shift in range(0, 35, 7):
        byte = cursor.number()
        length |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return cursor.take(length)


def _quoted(text: bytes) -> str:
    return json.dumps(text.decode(), ensure_ascii=False)


def _double(value: float) -> str:
    number = Decimal(repr(value)).normalize()
    whole_digits = number.adjusted() + 1  # negative for the zeros after the point
    is_tiny = whole_digits < -14
    is_huge = whole_digits > 15 and len(number.as_tuple().digits) <= whole_digits
    if is_tiny or is_huge:
        return f"{number:e}".replace("e+", "e")
    return f"{number:f}.0" if number == number.to_integral() else f"{number:f}"


def _opaque(sql_type: int, data: bytes) -> str:
    if sql_type == FieldType.DECIMAL:
        return _decimal(data)
    if sql_type not in (FieldType.DATE, _TIME, _DATETIME, _TIMESTAMP):
        return json.dumps(f"base64:type{sql_type}:{base64.encodebytes(data).decode().rstrip()}")
    (packed,) = struct.unpack("<q", data)
    whole, microseconds = divmod(abs(packed), 1 << 24)
    if sql_type == _TIME:
        sign = "-" if packed < 0 else ""
        return f'"{sign}{clock_time(whole)}.{microseconds:06}"'
    year, month = divmod(whole >> 22, 13)
    date = f"{year:04}-{month:02}-{whole >> 17 & 31:02}"
    if sql_type == FieldType.DATE:
        return f'"{date}"'
    return f'"{date} {clock_time(whole & 0x1FFFF)}.{microseconds:06}"'


def _decimal(data: bytes) -> str:
    """The precision, the scale, and then the digits as a DECIMAL column stores them."""
    precision, scale, first_byte = data[0], data[1], data[2]
    is_negative = not first_byte & 0x80
    flipped_bits = 0xFF if is_negative else 0
    cursor = Cursor(bytes(byte ^ flipped_bits for byte in (first_byte ^ 0x80, *data[3:])))
    digits = "".join(
        f"{int.from_bytes(cursor.take(DIGIT_GROUP_SIZES[count])):0{count}}" for count in digit_groups(precision, scale)
    )
    return f"{Decimal((is_negative, tuple(map(int, digits)), -scale)):f}"
