"""Values as PostgreSQL prints and parses them, in COPY and in the log alike."""

import pyarrow as pa
import pyarrow.compute as pc

from ...core.types import DataType, Kind
from ..values.forms import as_text, from_hex, join, to_hex


def to_text(array: pa.Array) -> pa.Array:
    """The values as the server parses them, without any escaping."""
    if pa.types.is_binary(array.type):
        return join("\\x", to_hex(array))
    return as_text(array)


def from_text(text: pa.Array, of: DataType) -> pa.Array:
    """Turns what the server printed into one of the forms that a column travels in."""
    match of.kind:
        case Kind.BOOLEAN:
            return pc.equal(text, "t")
        case Kind.FLOAT if of.precision == 32:  # its shortest digits are not those of the same value in 64 bits
            return text.cast(pa.float32())
        case Kind.BYTES:
            return from_hex(pc.binary_slice(text.view(pa.binary()), len("\\x"), 2**31 - 1))
        case Kind.INSTANT:
            return pc.replace_substring(text, "+00", "")
    return text
