"""Converts the rows that can be, and reports the others in their order."""

from collections.abc import Callable, Iterator, Sequence
from heapq import merge

import numpy as np
import pyarrow as pa

from .conversion_errors import ConversionError

Convert = Callable[[pa.Array], pa.Array]


def sifted(
    arrays: Sequence[pa.Array], converters: Sequence[Convert], report: Callable[[int, int, str], None]
) -> list[pa.Array]:
    """`report` gets the position, the column and the reason, once for each row that is left out."""
    try:
        return [convert(array) for convert, array in zip(converters, arrays, strict=True)]
    except ConversionError:
        good = np.ones(len(arrays[0]), bool)
    for position, column, reason in merge(*map(_misfits, converters, arrays, range(len(arrays)))):
        if good[position]:
            good[position] = False
            report(position, column, reason)
    return [convert(array.filter(good)) for convert, array in zip(converters, arrays, strict=True)]


def _misfits(convert: Convert, array: pa.Array, column: int, start: int = 0) -> Iterator[tuple[int, int, str]]:
    try:
        convert(array)
        return
    except ConversionError as misfit:
        reason = misfit.reason
    if half := len(array) // 2:
        yield from _misfits(convert, array[:half], column, start)
        yield from _misfits(convert, array[half:], column, start + half)
    else:
        yield start, column, reason
