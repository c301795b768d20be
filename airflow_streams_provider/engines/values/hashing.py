"""The hash of a masked value."""

from binascii import hexlify
from typing import Final

import numpy as np
import pyarrow as pa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from ...core.schema import Hash
from .hashed_form import hashed_form

_HEX_DIGITS: Final = 64


def hashed(values: pa.Array, rule: Hash) -> pa.Array:
    """The HMAC-SHA-256 of each value's canonical form, in hex. A value that is repeated is hashed once."""
    coded = hashed_form(values, rule.stored.type).dictionary_encode()
    # Copying a keyed state of this library is three times as fast as the standard library's `hmac.digest`.
    keyed_state = HMAC(rule.key, SHA256()).copy
    digests = []
    for value in coded.dictionary.to_numpy(zero_copy_only=False).tolist():
        state = keyed_state()
        state.update(value)
        digests.append(state.finalize())
    ends = np.arange(len(digests) + 1, dtype=np.int32) * _HEX_DIGITS
    in_hex = pa.StringArray.from_buffers(len(digests), pa.py_buffer(ends), pa.py_buffer(hexlify(b"".join(digests))))
    return in_hex.take(coded.indices)
