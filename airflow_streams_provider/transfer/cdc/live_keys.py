"""Asks the target which keys it has a live row for, where the log does not tell whether a row was within a filter."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.added_columns import VALID_FROM
from ...core.errors import DataError
from ...core.plan import Load
from ...core.schema import ForeignKey
from ...core.types import Kind
from ...engines.change_writer import ChangeWriter, StagingChangeWriter
from ...engines.changes import Mask
from ...engines.values.comparable import Incomparable, comparable
from ...engines.values.computed import computed_batch
from ...engines.values.convert import BatchConverter
from ...engines.values.hashed_form import hashed_form
from .keyed_changes import load_of_keys


def live_keys(writer: ChangeWriter, load: Load, logged: Mapping[str, pa.Array], count: int) -> Mask | None:
    """`logged` has `count` distinct keys, under the source's names. None if the target can't tell."""
    if not isinstance(writer, StagingChangeWriter):
        return None
    names = tuple(name for name in load.key if not (load.keeps_history and name == VALID_FROM))
    key_load = load_of_keys(load, names, "filtered")
    places, parts = _converted(key_load, computed_batch(key_load.read.columns, logged, count), 0)
    is_live = np.zeros(count, bool)
    if not places:
        return is_live
    keys = pa.concat_batches(parts)
    own_key = ForeignKey("", load.name, names, load.name, names)  # so that each key's one child is its own row
    try:
        wanted = _as_tuples(keys, key_load)
        with writer.undoing_on_error():
            found = _by_value(writer.read_children(key_load, keys, own_key, load, names, count), key_load)
    except Incomparable:
        return None
    live = set(found)
    is_live[places] = [key in live for key in _by_value(wanted, key_load)]
    return is_live


def _converted(load: Load, keys: pa.RecordBatch, first: int) -> tuple[list[int], list[pa.RecordBatch]]:
    """The places of the keys that the target can hold, and those keys. A filter may leave out the others."""
    try:
        return list(range(first, first + keys.num_rows)), [BatchConverter(load)(keys)]
    except DataError:
        if keys.num_rows == 1:
            return [], []
    half = keys.num_rows // 2
    early_places, early = _converted(load, keys[:half], first)
    late_places, late = _converted(load, keys[half:], first + half)
    return early_places + late_places, early + late


def _as_tuples(keys: pa.RecordBatch, load: Load) -> list[tuple[Any, ...]]:
    return list(zip(*map(comparable, keys.columns, load.columns), strict=True))


def _by_value(keys: list[tuple[Any, ...]], load: Load) -> list[tuple[Any, ...]]:
    """With each decimal in one spelling, since the target may have 1.0 for the log's 1.00."""
    columns: list[Any] = list(zip(*keys, strict=True))
    for at, column in enumerate(load.columns):
        if keys and column.type.kind is Kind.DECIMAL:
            columns[at] = hashed_form(pa.array(columns[at], pa.string()), column.type).to_pylist()
    return list(zip(*columns, strict=True))
