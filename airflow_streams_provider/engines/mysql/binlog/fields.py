"""How the binlog stores the values of a column."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Final

from .cursor import Cursor


class FieldType(IntEnum):
    TINY = 1
    SHORT = 2
    LONG = 3
    FLOAT = 4
    DOUBLE = 5
    LONGLONG = 8
    INT24 = 9
    DATE = 10
    YEAR = 13
    VARCHAR = 15
    BIT = 16
    TIMESTAMP = 17
    DATETIME = 18
    TIME = 19
    COMPRESSED_BLOB = 140
    COMPRESSED_VARCHAR = 141
    VECTOR = 242
    JSON = 245
    DECIMAL = 246
    ENUM = 247
    SET = 248
    BLOB = 252
    STRING = 254
    GEOMETRY = 255


INTEGER_SIZES: Final = {
    FieldType.TINY: 1,
    FieldType.SHORT: 2,
    FieldType.INT24: 3,
    FieldType.LONG: 4,
    FieldType.LONGLONG: 8,
}
DIGIT_GROUP_SIZES: Final = (0, 1, 1, 2, 2, 3, 3, 4, 4, 4)  # the bytes that hold so many digits of a decimal
_FIXED_SIZES: Final = {**INTEGER_SIZES, FieldType.DATE: 3, FieldType.YEAR: 1}
_WHOLE_SECOND_SIZES: Final = {FieldType.TIMESTAMP: 4, FieldType.DATETIME: 5, FieldType.TIME: 3}


@dataclass(frozen=True)
class Field:
    type: FieldType
    size: int  # in bytes: of a value, or of its length prefix if it has one
    has_length_prefix: bool = False
    length: int = 0  # as declared: the bytes of a string, the bits of a BIT, or the digits of a decimal
    scale: int = 0
    unsigned: bool = False
    charset: str = "binary"
    labels: tuple[str, ...] = ()
    compressed: bool = False


def digit_groups(digits: int, scale: int) -> list[int]:
    """How many digits each group of a decimal holds, from the left. The groups of nine lie next to the point."""
    whole = digits - scale
    full_groups = [9] * (whole // 9 + scale // 9)
    return [count for count in (whole % 9, *full_groups, scale % 9) if count]


def read_field(field_type: FieldType, metadata: Cursor) -> Field:
    """Take the field's part of a table map's metadata. Its sign, character set and labels come later in the event."""
    if field_type in _FIXED_SIZES:
        return Field(field_type, _FIXED_SIZES[field_type])
    match field_type:
        case FieldType.FLOAT | FieldType.DOUBLE:
            return Field(field_type, metadata.number())
        case FieldType.TIMESTAMP | FieldType.DATETIME | FieldType.TIME:
            scale = metadata.number()
            return Field(field_type, _WHOLE_SECOND_SIZES[field_type] + (scale + 1) // 2, scale=scale)
        case FieldType.DECIMAL:
            digits, scale = metadata.take(2)
            size = sum(count // 9 * 4 + DIGIT_GROUP_SIZES[count % 9] for count in (digits - scale, scale))
            return Field(field_type, size, length=digits, scale=scale)
        case FieldType.BIT:
            further_bits, whole_bytes = metadata.take(2)
            size = whole_bytes + 1 if further_bits else whole_bytes
            return Field(field_type, size, length=whole_bytes * 8 + further_bits)
        case FieldType.VARCHAR:
            return _string(field_type, metadata.number(2))
        case FieldType.COMPRESSED_VARCHAR:  # its length counts the byte that says how a value is compressed
            field = read_field(FieldType.VARCHAR, metadata)
            return replace(field, length=field.length - 1, compressed=True)
        case FieldType.COMPRESSED_BLOB:
            return replace(read_field(FieldType.BLOB, metadata), compressed=True)
        case FieldType.STRING:  # an ENUM and a SET are logged under this type too
            real_type, low_byte = metadata.take(2)
            if real_type in (FieldType.ENUM, FieldType.SET):
                return Field(FieldType(real_type), low_byte)
            high_bits = (real_type & 0x30) ^ 0x30  # two bits of the type, inverted, carry the top of a long length
            return _string(field_type, high_bits << 4 | low_byte)
    return Field(field_type, metadata.number(), has_length_prefix=True)


def _string(field_type: FieldType, length: int) -> Field:
    return Field(field_type, 2 if length > 255 else 1, has_length_prefix=True, length=length)
