"""Finds a key that two rows of the source had at the same moment, which would make them one row in the target.

That can happen to a key that the user has declared, or whose constraint is deferrable.
"""

import numpy as np

from ...core.plan import Load
from ...core.schema import TableSchema
from ...engines.changes import DELETE, INSERT, Integers
from .keyed_changes import KeyedChanges


def is_unique_in_source(load: Load, source: TableSchema) -> bool:
    """Whether the source keeps the load's key unique after every single change."""
    key = {load.source_names[name] for name in load.key}
    immediate = (index for index in source.indexes if "DEFERRABLE" not in (index.definition or ""))
    return any(index.is_key and set(index.columns) <= key for index in immediate)


def first_arrivals(part: KeyedChanges) -> Integers | None:
    """The keys that a row takes before any other change names them. None if a row takes one that is still held."""
    moved = part.old != part.new
    places = np.arange(len(part.ops))
    # One event for each change, and for a key change also the leaving of the old key.
    keys = np.append(part.new, part.old[moved])
    order = np.append(places, places[moved])
    arrives = np.append((part.ops == INSERT) | moved, np.zeros(moved.sum(), bool))
    leaves = np.append(part.ops == DELETE, np.ones(moved.sum(), bool))
    by_key = np.lexsort((order, keys))
    keys, arrives, leaves = keys[by_key], arrives[by_key], leaves[by_key]
    is_first = np.append(True, keys[1:] != keys[:-1])
    follows_a_leaving = np.append(False, leaves[:-1])
    if (arrives & ~is_first & ~follows_a_leaving).any():
        return None
    first: Integers = keys[arrives & is_first]
    return first
