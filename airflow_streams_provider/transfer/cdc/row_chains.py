"""Follows each row through a table's changes, on whole arrays. A change is known by its place, and -1 means none."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...engines.changes import INSERT, Integers, Mask


def unequal(before: pa.Array, after: pa.Array) -> Mask:
    if before is after:
        return np.zeros(len(after), bool)
    found = pc.coalesce(pc.not_equal(before, after), pc.xor(before.is_null(), after.is_null()))
    return np.asarray(found.to_numpy(zero_copy_only=False), bool)


def numbered(columns: Sequence[pa.Array]) -> tuple[Integers, Integers]:
    """A number from 0 for each distinct row, and for each number one row that has it."""
    codes = np.zeros(len(columns[0]), np.int64)
    for at, column in enumerate(columns):
        found = pc.dictionary_encode(column, null_encoding="encode")
        codes = codes * len(found.dictionary) + found.indices.to_numpy()
        if at:  # numbering them anew keeps the products small
            codes = pa.array(codes).dictionary_encode().indices.to_numpy().astype(np.int64)
    examples = np.empty(codes.max() + 1, np.int64)
    examples[codes] = np.arange(len(codes))
    return codes, examples


def previous_changes(ops: Any, new: Integers, old: Integers) -> Integers:
    """For each change, the one before it to the same row. `new` and `old` number its key after and before it."""
    count = len(ops)
    places = np.arange(count)
    arrivals = np.sort(new * count + places)
    nearest = np.searchsorted(arrivals, old * count + places) - 1
    keys, earlier = np.divmod(arrivals[nearest], count)
    return np.where((nearest >= 0) & (keys == old) & (ops != INSERT), earlier, -1)


def latest(previous: Integers, wanted: Mask, starts: Integers) -> Integers:
    """Going back through a row's changes from each start, the first that is wanted, or -1."""
    found = np.append(np.where(wanted, np.arange(len(previous)), previous), -1)
    while not np.array_equal(further := found[found], found):  # each round doubles the distance
        found = further
    return np.asarray(found[starts])
