"""The bounds of a data file's columns. Readers skip a file by them, so they may be loose, but never too tight."""

import math
import sys
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.types import DataType, Kind
from ..values.conversion_errors import ConversionError
from ..values.forms import as_text
from ..values.stored import from_stored
from .catalog import Statistics
from .types import LakeTypes

LONGEST_BOUND: Final = 64  # characters. Whole values would swell the metadata, which every reader loads.
_BEFORE_SURROGATES: Final = 0xD7FF


def statistics_of(values: pa.ChunkedArray, of: DataType) -> Statistics:
    if pa.types.is_nested(values.type):  # the formats count the NULLs inside such a value
        return Statistics()
    nulls = values.null_count
    # Iceberg's readers disagree on the order of UUIDs.
    has_order = of.kind is not Kind.BYTES and not isinstance(values.type, pa.BaseExtensionType)
    if nulls == len(values) or not has_order or not LakeTypes.compares_as_stored(of):
        return Statistics(nulls=nulls)
    lowest, highest = pc.min_max(values).values()
    if of.kind is Kind.FLOAT:
        # Some readers put NaN above all numbers, and others below.
        if pc.any(pc.is_nan(values)).as_py():
            return Statistics(nulls=nulls)
        return Statistics(_float_bound(lowest.as_py() or -0.0), _float_bound(highest.as_py() or 0.0), nulls)
    try:
        low, high = as_text(from_stored(pa.array([lowest, highest], values.type), of)).to_pylist()
    except ConversionError:  # another program's value, such as a year beyond 9999
        return Statistics(nulls=nulls)
    return Statistics(low[:LONGEST_BOUND], _text_above(high), nulls)


def _float_bound(number: float) -> str | None:
    return repr(number) if math.isfinite(number) else None


def _text_above(text: str) -> str | None:
    """The text if it is short, and otherwise a short one that sorts after it."""
    if len(text) <= LONGEST_BOUND:
        return text
    for at in reversed(range(LONGEST_BOUND)):
        if ord(text[at]) not in (_BEFORE_SURROGATES, sys.maxunicode):
            return text[:at] + chr(ord(text[at]) + 1)
    return None
