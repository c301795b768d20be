"""Values as PostgreSQL prints and parses them, in COPY and in the log alike."""

from collections.abc import Sequence
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.schema import Column
from ...core.types import DataType, Kind
from ..values.forms import from_hex, payload
from ..values.text_format import NEVER_ESCAPED, TAB_SEPARATED_ESCAPES, Cell, TextFormat, encode_rows, hex_digits

_COPY_TEXT: Final = TextFormat(
    cells={
        **dict.fromkeys(NEVER_ESCAPED, Cell()),
        Kind.BYTES: Cell(hex_digits, quotes=(r"\\x", "")),  # bytea's prefix, with its backslash escaped for COPY
    },
    other_cells=Cell(escapes=TAB_SEPARATED_ESCAPES),
    null=r"\N",
    separator="\t",
    row_end="\n",
)


def copy_lines(batch: pa.RecordBatch, columns: Sequence[Column]) -> memoryview:
    """The batch in COPY's text format. `columns` are the target's."""
    return payload(encode_rows(_COPY_TEXT, batch.columns, columns))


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
