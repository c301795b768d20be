"""How a check points at the value that it rejects."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc


class ConversionError(Exception):
    def __init__(self, position: int, reason: str) -> None:
        super().__init__(reason)
        self.position, self.reason = position, reason


def reject(bad: pa.Array, reason: str) -> None:
    if pc.any(bad).as_py():
        raise ConversionError(pc.index(bad, True).as_py(), reason)


def require(text: pa.Array, pattern: str, reason: str) -> None:
    reject(pc.invert(pc.match_substring_regex(text, f"^(?:{pattern})$")), reason)


def cast(array: pa.Array, to: pa.DataType, reason: str) -> pa.Array:
    return locate(array, lambda part: part.cast(to), reason)


def locate(array: pa.Array, convert: Callable[[pa.Array], pa.Array], reason: str) -> pa.Array:
    """Convert, or find by bisection the first value that won't."""
    try:
        return convert(array)
    except pa.ArrowInvalid:
        good, bad = 0, len(array)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            convert(array[good:middle])
            good = middle
        except pa.ArrowInvalid:
            bad = middle
    raise ConversionError(good, reason)


def shown(value: object) -> str:
    text = repr(value) if isinstance(value, str | bytes) else "NULL" if value is None else str(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def row_name(batch: pa.RecordBatch, position: int, names: Sequence[str], key: Sequence[str], before: int) -> str:
    """A row by its key where it has one, and else by its place in the read."""
    values = [batch.column(names.index(name))[position].as_py() for name in key]
    if not values or None in values:
        return f"row {before + position + 1}"
    # Numbers may travel as text, which is no reason to quote them.
    spelled = (v if isinstance(v, str) and re.fullmatch(r"0|-?[1-9]\d{0,19}", v) else shown(v) for v in values)
    return "row " + ", ".join(f"{name}={value}" for name, value in zip(key, spelled, strict=True))
