"""The hash that a masked value should have. It spells values with verify's own code, so a fault in the load's shows."""

import hmac
import re
from dataclasses import replace
from decimal import Decimal
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.schema import Hash
from ...core.types import DataType, Kind, Trait
from ...core.value_rules import ValueRules
from .normalize import Normalizer

_NUMBER: Final = DataType(Kind.DECIMAL, "")
_WITH_EXPONENT: Final = re.compile(rb"-?\d(?:\.\d+)?e[-+]\d{1,6}")


def expected_hashes(values: pa.Array, rule: Hash) -> pa.Array:
    spelled = _spelled(values, rule.stored.type).to_pylist()
    hashes = [None if text is None else hmac.digest(rule.key, text, "sha256").hex() for text in spelled]
    return pa.array(hashes, pa.string())


def _spelled(values: pa.Array, of: DataType) -> pa.Array:
    """The bytes that are hashed: the normal form, with no exponent and no mark of SQLite's storage class."""
    if pa.types.is_union(values.type):
        return pc.coalesce(*(_spelled(values.field(at), of) for at in range(values.type.num_fields)))
    if pa.types.is_binary(values.type):
        return values
    is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    of = _NUMBER if is_number else replace(of, traits=of.traits & ~Trait.ANY)
    normalizer = Normalizer(source=of, target=of, of_source=True, rules=ValueRules())
    normal = normalizer(values)
    if normalizer.kind is Kind.DECIMAL and pc.match_substring(normal, "e").true_count:
        return pa.array(map(_without_exponent, normal.to_pylist()), pa.binary())
    return normal


def _without_exponent(number: bytes | None) -> bytes | None:
    if number is None or not _WITH_EXPONENT.fullmatch(number):
        return number
    return format(Decimal(number.decode()), "f").encode()
