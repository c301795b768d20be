"""The hash of a masked value."""

import hmac

import pyarrow as pa

from ...core.schema import Hash
from .forms import as_numeric_text, each, mixed_to_text


def hashed(values: pa.Array, rule: Hash) -> pa.Array:
    values = mixed_to_text(values)
    if not pa.types.is_binary(values.type):
        values = as_numeric_text(values).cast(pa.binary())
    return each(values, lambda value: hmac.digest(rule.key, value, "sha256").hex(), pa.string())
