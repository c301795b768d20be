"""Reduces a table's changes to what each transaction left of each key: a version of its row, or its absence.

Like `net_effect.py`, it works on whole arrays. Only the target can tell which versions differ from the ones before.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ...engines.changes import DELETE, Integers, Mask
from ...engines.values.forms import MICROSECONDS, batch_of
from .keyed_changes import KeyedChanges
from .net_effect import Origin, RowGroup, row_groups
from .row_chains import latest, previous_changes


@dataclass(frozen=True)
class RowVersions:
    written: list[RowGroup]  # in place of an end, a version has the time of its key's previous change here, if any
    deleted: pa.RecordBatch  # each key, and the time of its delete
    has_repeats: bool  # a version follows another change to its key


def row_versions(part: KeyedChanges, times: Integers) -> RowVersions:
    """`times` has the time of each change's transaction."""
    # A change leaves a row under its new key, unless it is a delete. Just before that, a key change vacates the old.
    moved = np.flatnonzero(part.old != part.new)
    changes = np.append(moved, np.arange(len(part.ops)))
    keys = np.append(part.old[moved], part.new)
    has_row = np.append(np.zeros(len(moved), bool), part.ops != DELETE)

    by_key = np.lexsort((changes, keys))
    is_superseded = (np.diff(keys[by_key]) == 0) & (np.diff(times[changes[by_key]]) == 0)
    kept = by_key[np.append(~is_superseded, True)]
    changes, keys, has_row = changes[kept], keys[kept], has_row[kept]
    starts = times[changes]
    is_first = np.append(True, np.diff(keys) != 0)

    final = changes[has_row]
    part = _with_times(part, part.load.valid_from.name, final, starts[has_row], np.zeros(len(final), bool))
    part = _with_times(part, part.load.valid_to.name, final, np.roll(starts, 1)[has_row], is_first[has_row])
    deleted = batch_of([*part.keys.take(keys[~has_row]).columns, pa.array(starts[~has_row], MICROSECONDS)])
    return RowVersions(_rows_after(part, final), deleted, has_repeats=bool((has_row & ~is_first).any()))


def _with_times(part: KeyedChanges, name: str, changes: Integers, times: Integers, is_null: Mask) -> KeyedChanges:
    """With these values in a column of the rows that those changes give."""
    values = np.zeros(part.values.num_rows, np.int64)
    nulls = np.ones(part.values.num_rows, bool)
    values[part.row[changes]] = times
    nulls[part.row[changes]] = is_null
    columns = part.values.columns
    columns[list(part.load.source_names).index(name)] = pa.array(values, MICROSECONDS, mask=nulls)
    unchanged = {other: left_out for other, left_out in part.unchanged.items() if other != name}
    return replace(part, values=batch_of(columns), unchanged=unchanged)


def _rows_after(part: KeyedChanges, final: Integers) -> list[RowGroup]:
    """The rows as these changes leave them, each with the key under which the target has its left-out values."""
    previous = previous_changes(part.ops, part.new, part.old)
    old_keys = part.old[latest(previous, previous < 0, final)]
    origins = np.full(len(final), Origin.SHUFFLED)
    return row_groups(part, previous, final, origins, np.zeros(len(final), bool), old_keys)
