"""Hashes rows of normalized values, and shortens long values so that the rows that differ take little room."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from ...core.types import Kind
from .normalize import NOT_A_HASH, TAG, Normalizer

Hashes = npt.NDArray[np.uint64]
_LONGEST_WHOLE_BYTES: Final = 100
_DIGEST_BYTES: Final = 24
_PREFIX_BYTES: Final = _LONGEST_WHOLE_BYTES - _DIGEST_BYTES + 1  # so a shortened value is longer than any whole one
_SHOWN_OF_A_HASH: Final = 12  # digits, which are enough to find its row


def hash_rows(columns: Sequence[pa.Array]) -> Hashes:
    """Python's own hash of bytes, SipHash, over each row's values and their lengths, so none can pass for another."""
    count = len(columns[0])
    lengths = np.column_stack([pc.binary_length(column).fill_null(-1).to_numpy() for column in columns])
    packed_lengths = pa.Array.from_buffers(pa.binary(lengths[0].nbytes), count, [None, pa.py_buffer(lengths)])
    rows = pc.binary_join_element_wise(packed_lengths.cast(pa.binary()), *columns, b"", null_handling="replace")
    return np.fromiter(map(hash, rows.to_numpy(zero_copy_only=False)), np.int64, count).view(np.uint64)


def shortened(column: pa.Array, normalizer: Normalizer) -> pa.Array:
    """Replaces each long value by its start and a digest of all of it.

    So it does with each hash, since a secret that was never masked, such as a token, may look like one.
    """
    longest, kept = _LONGEST_WHOLE_BYTES, _PREFIX_BYTES
    if normalizer.is_hash:
        longest, kept = len(NOT_A_HASH), _SHOWN_OF_A_HASH
    is_long = pc.greater(pc.binary_length(column), longest).fill_null(False)
    if not is_long.true_count:
        return column
    short = [
        value[:kept] + blake2b(value, digest_size=_DIGEST_BYTES).digest()
        for value in column.filter(is_long).to_pylist()
    ]
    return pc.replace_with_mask(column, is_long, pa.array(short, pa.binary()))


def shown(value: bytes | None, normalizer: Normalizer) -> str | None:
    """How an example shows a value that has been through `shortened`."""
    if value is None:
        return None
    if normalizer.is_hash:
        return value.decode() if value == NOT_A_HASH else f"{value[:_SHOWN_OF_A_HASH].decode()}..."
    if len(value) > _LONGEST_WHOLE_BYTES:
        start, ending = value[:_PREFIX_BYTES], f"... (digest {value[-4:].hex()})"
        on_bad_bytes = "ignore"  # the cut may fall inside a character
    else:
        start, ending = value, ""
        on_bad_bytes = "backslashreplace"
    if normalizer.kind is Kind.BYTES:
        return f"\\x{start.hex()}{ending}"
    return start.removeprefix(TAG).decode(errors=on_bad_bytes) + ending
