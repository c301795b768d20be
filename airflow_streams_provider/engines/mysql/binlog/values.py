"""Decodes one column of many logged rows, into the same values that a SELECT gives."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....core.schema import Column
from ....core.types import Kind
from ...changes import Integers, Mask
from ...values.forms import each, join
from ...values.gather import Bytes
from . import scalars
from .binary_json import json_text
from .charsets import Charsets
from .compression import inflate_value
from .fields import DIGIT_GROUP_SIZES, INTEGER_SIZES, Field, FieldType, digit_groups


class _Digits(NamedTuple):
    """A number for each row, to be printed with leading zeros."""

    numbers: Integers
    width: int


def decode_column(view: Bytes, at: Integers, null: Mask, field: Field, column: Column, charsets: Charsets) -> pa.Array:
    """`at` is where each row's value starts. A NULL takes no bytes there."""
    if field.has_length_prefix:
        present = ~null
        stored = view.slices(at + field.size * present, view.little(at, field.size) * present, null)
        return _strings(stored, field, column, charsets)
    if field.type in (FieldType.FLOAT, FieldType.DOUBLE):
        return pa.array(view.at(at, f"<f{field.size}"), mask=null)
    if field.type in INTEGER_SIZES:
        return pa.array(_integers(view, at, field), mask=null)
    if not null.any():
        return _as_text(view, at, field)
    # The bytes at a NULL are another field's, and might be no valid value.
    return _as_text(view, at[~null], field).take(pa.array(np.cumsum(~null) - 1, mask=null))


def _integers(view: Bytes, at: Integers, field: Field) -> np.ndarray:
    numbers = view.little(at, field.size)
    if field.unsigned:
        return numbers.view(np.uint64) if field.size == 8 else numbers
    unused_bits = 64 - 8 * field.size
    return numbers << unused_bits >> unused_bits  # extends the sign


def _strings(stored: pa.Array, field: Field, column: Column, charsets: Charsets) -> pa.Array:
    if field.compressed:
        stored = each(stored, inflate_value, pa.binary())
    if field.type is FieldType.JSON:
        return each(stored, json_text, pa.string())
    if field.charset != "binary":
        return charsets.as_text(stored, field.charset)
    if field.type is not FieldType.STRING:
        return stored
    padded = each(stored, lambda value: value.ljust(field.length, b"\0"), pa.binary())  # the log trims the padding
    if column.type.kind is Kind.UUID:
        return each(padded, lambda value: str(UUID(bytes=value)), pa.string())
    if column.type.kind is Kind.OTHER:
        return each(padded, scalars.ip_address, pa.string())
    return padded


def _as_text(view: Bytes, at: Integers, field: Field) -> pa.Array:
    match field.type:
        case FieldType.DECIMAL:
            return _decimals(view, at, field)
        case FieldType.YEAR:
            since_1900 = view.little(at, 1)
            return _printed([_Digits(np.where(since_1900 > 0, since_1900 + 1900, 0), 4)])
        case FieldType.DATE:
            packed = view.little(at, 3)
            return _printed(_date(packed >> 9, packed >> 5 & 15, packed & 31))
        case FieldType.DATETIME:
            return _datetimes(view, at, field.scale)
        case FieldType.TIMESTAMP:
            return _timestamps(view, at, field.scale)
    # The others have few distinct values, so each of those is printed once.
    read = view.little if field.type in (FieldType.ENUM, FieldType.SET) else view.big
    distinct = pa.array(read(at, field.size).view(np.uint64)).dictionary_encode()
    return each(distinct.dictionary, lambda number: _one_as_text(number, field), pa.string()).take(distinct.indices)


def _one_as_text(number: int, field: Field) -> str:
    match field.type:
        case FieldType.ENUM:
            return ("", *field.labels)[number]
        case FieldType.SET:
            return ",".join(label for bit, label in enumerate(field.labels) if number >> bit & 1)
        case FieldType.BIT:
            return f"{number:0{field.length}b}"
    return scalars.duration(number, field.scale)


def _datetimes(view: Bytes, at: Integers, scale: int) -> pa.Array:
    """Five bytes hold a sign bit, year * 13 + month in 17 bits, day and hour in 5 each, minute and second in 6."""
    packed = view.big(at, 5) - (1 << 39)
    year, month = np.divmod(packed >> 22, 13)
    date = _date(year, month, packed >> 17 & 31)
    time = _time(packed >> 12 & 31, packed >> 6 & 63, packed & 63)
    return _printed([*date, " ", *time, *_fraction(view, at + 5, scale)])


def _timestamps(view: Bytes, at: Integers, scale: int) -> pa.Array:
    """Four bytes hold the Unix time, in which 0 stands for the zero date."""
    seconds = view.big(at, 4)
    days = (seconds // 86_400).astype("M8[D]")
    months = days.astype("M8[M]")
    years_since_1970, months_since_january = np.divmod(months.astype(np.int64), 12)
    parts = (years_since_1970 + 1970, months_since_january + 1, (days - months).astype(np.int64) + 1)
    is_real = seconds > 0
    date = _date(*(part * is_real for part in parts))
    time = _time(seconds // 3600 % 24, seconds // 60 % 60, seconds % 60)
    return _printed([*date, " ", *time, *_fraction(view, at + 4, scale)])


def _date(year: Integers, month: Integers, day: Integers) -> list[str | _Digits]:
    return [_Digits(year, 4), "-", _Digits(month, 2), "-", _Digits(day, 2)]


def _time(hour: Integers, minute: Integers, second: Integers) -> list[str | _Digits]:
    return [_Digits(hour, 2), ":", _Digits(minute, 2), ":", _Digits(second, 2)]


def _fraction(view: Bytes, at: Integers, scale: int) -> list[str | _Digits]:
    """Each byte holds two digits, so an odd scale is stored with one digit more."""
    if not scale:
        return []
    return [".", _Digits(view.big(at, (scale + 1) // 2) // 10 ** (scale % 2), scale)]


def _decimals(view: Bytes, at: Integers, field: Field) -> pa.Array:
    """Groups of nine digits, big-endian, with the first bit set if positive and every bit flipped if not."""
    is_negative = view.u8[at] < 0x80
    pieces: list[str | _Digits] = []
    digits_left = field.length
    offset = 0
    for digits in digit_groups(field.length, field.scale):
        size = DIGIT_GROUP_SIZES[digits]
        sign_bit = 0x80 << 8 * (size - 1) if offset == 0 else 0
        all_bits = (1 << 8 * size) - 1
        if digits_left == field.scale:
            pieces.append(".")
        pieces.append(_Digits(view.big(at + offset, size) ^ sign_bit ^ (is_negative * all_bits), digits))
        digits_left -= digits
        offset += size
    text = pc.ascii_ltrim(_printed(pieces), "0")
    fraction_length = field.scale + 1 if field.scale else 0
    is_below_one = pc.equal(pc.binary_length(text), fraction_length).to_numpy(zero_copy_only=False)
    prefixes = pa.array(["", "0", "-", "-0"]).take(pa.array(is_below_one + 2 * is_negative))
    return join(prefixes, text)


def _printed(pieces: Sequence[str | _Digits]) -> pa.Array:
    """Texts of one width, from numbers and the single characters between them."""
    row_count = next(len(piece.numbers) for piece in pieces if isinstance(piece, _Digits))
    positions = []  # for each position in the text, its character in every row
    for piece in pieces:
        if isinstance(piece, str):
            positions.append(np.full(row_count, ord(piece), np.uint8))
            continue
        rest = piece.numbers.astype(np.uint32)
        digits = []
        for _ in range(piece.width):
            tens = rest // 10
            digits.append((rest - tens * 10 + ord("0")).astype(np.uint8))
            rest = tens
        if rest.any():
            raise ValueError("more digits than the type has")
        positions += reversed(digits)
    characters = np.stack(positions, axis=1)
    offsets = np.arange(0, characters.size + 1, len(positions), dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(characters.ravel())]
    return pa.Array.from_buffers(pa.string(), row_count, buffers)
