"""The two forms that a column travels in: typed, or as canonical text.

Text is what the servers print and parse, and it holds what Arrow's types can't, such as NaN in a decimal. It is
ISO for dates and times, UTC without an offset for instants, and the shortest digits of the 64-bit value for floats.
Booleans and bytes are always typed. A loose source's column may also be mixed: see `as_mixed`.
"""

import binascii
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from ...core.schema import Column
from ...core.types import DataType, Kind
from ..base import BATCH_BYTES

MICROSECONDS = pa.timestamp("us")


def arrow_type(of: DataType) -> pa.DataType:
    match of.kind:
        case Kind.BOOLEAN:
            return pa.bool_()
        case Kind.INTEGER:
            return pa.uint64() if of.bounds and of.bounds[1] >= 2**63 else pa.int64()
        case Kind.FLOAT:
            return pa.float64()
        case Kind.DECIMAL if of.precision and 0 <= (of.scale or 0) <= of.precision <= 38:
            return pa.decimal128(of.precision, of.scale or 0)
        case Kind.DATE:
            return pa.date32()
        case Kind.TIMESTAMP | Kind.INSTANT:
            return MICROSECONDS
        case Kind.BYTES:
            return pa.binary()
    return pa.string()


def is_text(array: pa.Array) -> bool:
    return bool(array.type == pa.string())


def as_typed(array: pa.Array, of: DataType) -> pa.Array:
    wanted = arrow_type(of)
    if wanted == pa.string() or (pa.types.is_decimal(wanted) and not is_text(array)):
        array = as_text(array)
    return array.cast(wanted)


def as_text(array: pa.Array) -> pa.Array:
    if is_text(array):
        return array
    if pa.types.is_floating(array.type):
        array = array.cast(pa.float64())
    elif pa.types.is_timestamp(array.type):
        return pc.replace_substring(array.cast(MICROSECONDS).cast(pa.string()), ".000000", "")
    return array.cast(pa.string())


def as_mixed(values: Sequence[Any]) -> pa.Array:
    """Values of several types, as SQLite may hold in one column, each keeping its own."""
    types = {int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
    codes = {python: code for code, python in enumerate(types)}
    present = set(classes := list(map(type, values)))
    children = [
        pa.array([v if type(v) is python else None for v in values], to)
        if python in present
        else pa.nulls(len(values), to)
        for python, to in types.items()
    ]
    return pa.UnionArray.from_sparse(pa.array(list(map(codes.get, classes, repeat(0))), pa.int8()), children)


def unmixed(array: pa.Array) -> pa.Array:
    """Values of several types as their text, or as bytes if any is."""
    if not pa.types.is_union(array.type):
        return array
    *others, blobs = (array.field(at) for at in range(array.type.num_fields))
    text = pc.coalesce(*map(as_text, others))
    return text if blobs.null_count == len(blobs) else pc.coalesce(blobs, text.cast(pa.binary()))


def join(*pieces: pa.Array | str, separator: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*pieces, separator)


def offsets(array: pa.Array) -> npt.NDArray[np.int32]:
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def payload(array: pa.Array) -> memoryview:
    """The bytes of all values of a text or binary array, end to end."""
    ends = offsets(array)
    return memoryview(array.buffers()[2] or b"").cast("B")[ends[0] : ends[-1]]


def occurring(array: pa.Array, characters: str) -> str:
    """Those of the ASCII characters that some value holds. Far cheaper than a look at each value."""
    data = bytes(payload(array))
    return "".join(character for character in characters if ord(character) in data)


def _recoded(array: pa.Array, to: pa.DataType, ends: npt.NDArray[Any], data: bytes) -> pa.Array:
    validity = array.is_valid().buffers()[1] if array.null_count else None
    return pa.Array.from_buffers(to, len(array), [validity, pa.py_buffer(ends), pa.py_buffer(data)])


def to_hex(array: pa.Array) -> pa.Array:
    ends = offsets(array)
    return _recoded(array, pa.string(), (ends - ends[0]) * 2, binascii.hexlify(payload(array)))


def from_hex(array: pa.Array) -> pa.Array:
    ends = offsets(array)
    return _recoded(array, pa.binary(), (ends - ends[0]) // 2, binascii.unhexlify(payload(array)))


def each(array: pa.Array, convert: Callable[[Any], Any], to: pa.DataType) -> pa.Array:
    """Convert value by value, for rare types that no kernel serves."""
    return pa.array([None if value is None else convert(value) for value in array.to_pylist()], to)


def escaped(array: pa.Array, escapes: Mapping[str, str]) -> pa.Array:
    """Replaces each key of `escapes` by its value, in their order. A key starts with an ASCII character."""
    if not escapes:
        return array
    present = occurring(array, "".join(plain[0] for plain in escapes))
    for plain, replacement in escapes.items():
        if plain[0] in present:
            array = pc.replace_substring(array, plain, replacement)
    return array


def tab_separated(columns: Sequence[pa.Array]) -> memoryview:
    """Text columns as the lines that both COPY and LOAD DATA read."""
    cells = [escaped(c, {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\0": "\\0"}) for c in columns]
    cells[-1] = join(cells[-1].fill_null("\\N"), "\n")
    return payload(pc.binary_join_element_wise(*cells, "\t", null_handling="replace", null_replacement="\\N"))


def batch_of(arrays: Sequence[pa.Array]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(arrays), [str(position) for position in range(len(arrays))])


def bounded_fetches(
    fetch: Callable[[int], Sequence[Any]],
    columns: Sequence[Column],
    size: Callable[[Any], int] = len,
    at_once: int = 32,
) -> Iterator[list[Any]]:
    """Rows from a driver in lists of about `BATCH_BYTES`, however large a value turns out to be."""
    unbounded = (Kind.TEXT, Kind.BYTES, Kind.JSON, Kind.OTHER)
    limits = [(c.type.characters or 2**30) if c.type.kind in unbounded else 12 for c in columns]
    measured = [itemgetter(at) for at, limit in enumerate(limits) if limit > 255]
    others = sum(min(limit, 24) for limit in limits)
    # One fetch can't be stopped halfway, so it is as small as the widest possible rows require.
    most = max(at_once, min(512, 32 * BATCH_BYTES // sum(limits)))
    count, held = 1, 0
    rows: list[Any] = []
    while fetched := fetch(count):
        taken = others * len(fetched) + sum(sum(map(size, filter(None, map(get, fetched)))) for get in measured)
        count = max(1, min(most, count * 8, BATCH_BYTES * len(fetched) // taken))
        rows += fetched
        held += taken
        if held >= BATCH_BYTES * 2:
            yield rows
            rows, held = [], 0
    if rows:
        yield rows
