"""Converts the good rows of a batch, and reports the bad ones."""

from collections.abc import Callable, Iterator, Sequence
from heapq import merge
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .conversion_errors import ConversionError

Convert = Callable[[pa.Array], pa.Array]


class BadValue(NamedTuple):
    row: int  # both are positions in the batch
    column: int
    error: ConversionError


def convert_good_rows(
    arrays: Sequence[pa.Array], converters: Sequence[Convert], report: Callable[[BadValue], None]
) -> list[pa.Array]:
    """Converts each array, and leaves out every row in which some value can't be converted.

    `report` is called once for each such row, in order, with its first bad value. It may raise, to stop there.
    """
    columns = list(zip(converters, arrays, strict=True))
    try:
        return [convert(array) for convert, array in columns]
    except ConversionError:
        is_good = np.ones(len(arrays[0]), bool)
    searches = [_bad_values(convert, array, column) for column, (convert, array) in enumerate(columns)]
    for bad in merge(*searches, key=lambda bad: (bad.row, bad.column)):
        if is_good[bad.row]:
            is_good[bad.row] = False
            report(bad)
    return [convert(array.filter(is_good)) for convert, array in columns]


def _bad_values(convert: Convert, array: pa.Array, column: int, first_row: int = 0) -> Iterator[BadValue]:
    """Finds every value that can't be converted, in order, by bisection."""
    try:
        convert(array)
        return
    except ConversionError as raised:
        error = raised
    half = len(array) // 2
    if half:
        yield from _bad_values(convert, array[:half], column, first_row)
        yield from _bad_values(convert, array[half:], column, first_row + half)
    else:
        yield BadValue(first_row, column, error)
