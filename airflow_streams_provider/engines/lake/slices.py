"""Cuts a large merge into ranges of the key, so that no join has to spill to disk."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Final, NamedTuple

from ...core.plan import Range
from ...core.schema import Column
from . import file_writer
from .catalog import DataFile
from .pruning import Bounds, Pruner

_MOST_READS: Final = 2  # of a stored row, on average. With more, one join that spills is cheaper.
_MOST_STAGED_READS: Final = 6  # of a staged row, which is far cheaper to read


class Slice(NamedTuple):
    keys: Range
    files: list[DataFile]  # all that may have a row in the range


def slices(
    pruner: Pruner, files: Sequence[DataFile], column: Column, staged: Sequence[Bounds], wanted_cuts: Sequence[Any]
) -> list[Slice]:
    """Ranges that together hold every value of a key column. There are none unless both sides are clustered by it.

    `staged` has the column's bounds in each row group of the staged rows. Each of `wanted_cuts` is moved down to the
    start of a file, so that few files are read twice.
    """
    bounds = [(file, pruner.bounds(file, column)) for file in files]
    starts: list[Any] = []
    rows = 0
    for file, of in sorted((pair for pair in bounds if pair[1].lowest is not None), key=lambda pair: pair[1].lowest):
        if rows >= file_writer.MAX_FILE_ROWS / 2 and of.lowest not in starts[-1:]:
            starts.append(of.lowest)
            rows = 0
        rows += file.rows
    cuts = sorted({starts[at - 1] for value in wanted_cuts if (at := bisect_right(starts, value))})
    found, staged_reads = [], 0
    for start, end in pairwise([None, *cuts, None]):
        first, after = (None if value is None else pruner.text(value, column) for value in (start, end))
        found.append(Slice(Range(column, first, after), [file for file, of in bounds if of.overlaps_up_to(start, end)]))
        staged_reads += sum(of.overlaps_up_to(start, end) for of in staged)
    reads = sum(file.rows for part in found for file in part.files)
    is_clustered = reads <= _MOST_READS * sum(file.rows for file in files)
    return found if cuts and is_clustered and staged_reads <= _MOST_STAGED_READS * len(staged) + len(found) else []
