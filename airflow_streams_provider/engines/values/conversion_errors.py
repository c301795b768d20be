"""How a check points at the value that it rejects, and how a message shows that value and its row."""

import re
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...core.hidden_values import unless_hidden
from ...core.remedies import Remedy

_MOST_SHOWN: Final = 60  # characters of a value
_WHOLE_NUMBER: Final = re.compile(r"0|-?[1-9]\d{0,19}")


class Workaround(NamedTuple):
    """An option that lets one particular kind of bad value through."""

    remedy: Remedy  # for an error
    note: str  # for the rejects file, where it follows the reason


class ConversionError(Exception):
    """The value at `position` in an array can't be converted exactly.

    `reason` completes a sentence that starts with the value, as in "is too long".
    """

    def __init__(self, position: int, reason: str, workaround: Workaround | None = None) -> None:
        super().__init__(reason)
        self.position = position
        self.reason = reason
        self.workaround = workaround

    @property
    def remedies(self) -> tuple[Remedy, ...]:
        """Only those that are particular to this reason. The caller adds the general ones."""
        return (self.workaround.remedy,) if self.workaround else ()

    @property
    def reason_with_note(self) -> str:
        """The reason as the rejects file words it."""
        return f"{self.reason}; {self.workaround.note}" if self.workaround else self.reason


def reject(bad: pa.Array, reason: str, workaround: Workaround | None = None) -> None:
    """Raises a ConversionError for the first position at which `bad` is true. NULL counts as false."""
    if pc.any(bad).as_py():
        raise ConversionError(pc.index(bad, True).as_py(), reason, workaround)


def require(text: pa.Array, pattern: str, reason: str) -> None:
    """Raises a ConversionError for the first value that does not match the pattern as a whole."""
    reject(pc.invert(pc.match_substring_regex(text, f"^(?:{pattern})$")), reason)


def cast(array: pa.Array, to: pa.DataType, reason: str, workaround: Workaround | None = None) -> pa.Array:
    """Casts with Arrow, or raises a ConversionError for the first value that Arrow refuses."""
    return convert_or_locate(array, lambda part: part.cast(to), reason, workaround)


def convert_or_locate(
    array: pa.Array, convert: Callable[[pa.Array], pa.Array], reason: str, workaround: Workaround | None = None
) -> pa.Array:
    """Converts the array, or raises a ConversionError for the first value on which `convert` fails.

    Arrow's own error has no position, so the value is found by bisection.
    """
    try:
        return convert(array)
    except pa.ArrowInvalid:
        start, end = 0, len(array)
    while end - start > 1:
        middle = (start + end) // 2
        try:
            convert(array[start:middle])
            start = middle
        except pa.ArrowInvalid:
            end = middle
    raise ConversionError(start, reason, workaround)


def shown(value: object) -> str:
    """A value for a message: text is quoted, and a long value is cut short."""
    if value is None:
        return "NULL"
    text = repr(value) if isinstance(value, str | bytes) else str(value)
    return text if len(text) <= _MOST_SHOWN else f"{text[: _MOST_SHOWN - 3]}..."


def shown_from_source(value: object) -> str:
    """As `shown`, for a value that no mask has been applied to yet."""
    return unless_hidden(shown(value))


def row_name(batch: pa.RecordBatch, position: int, names: Sequence[str], key: Sequence[str], before: int) -> str:
    """Names a row by its key if it has one, and otherwise by its number.

    `names` are those of the batch's columns, and `before` counts the rows of earlier batches.
    """
    values = [batch.column(names.index(name))[position].as_py() for name in key]
    if not values or None in values:
        return f"row {before + position + 1}"
    return "row " + ", ".join(f"{name}={_shown_in_key(value)}" for name, value in zip(key, values, strict=True))


def _shown_in_key(value: object) -> str:
    # Numbers may travel as text, which is no reason to quote them.
    if isinstance(value, str) and _WHOLE_NUMBER.fullmatch(value):
        return value
    return shown(value)
