"""Reduces a table's changes to their net effect: for each key, its last row or its absence.

It works on whole arrays. A change is known by its place among the changes, a key by its number, and -1 means none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa

from ...core.plan import Load
from ...engines.changes import DELETE, INSERT, Integers, Mask
from ...engines.values.forms import batch_of
from .keyed_changes import KeyedChanges
from .row_chains import latest, previous_changes


class Origin(IntEnum):
    """Where a row was before these changes. Rows are written in this order."""

    MOVED = 0  # under another key; no other row had its new key, or gets its old one
    SHUFFLED = 1  # under another key, and it is written over what its new key holds
    SAME = 2  # under its key
    REPLACEMENT = 3  # nowhere, and it follows a row that has left for another key
    NEW = 4  # nowhere, and the source did not have its key


@dataclass(frozen=True)
class RowGroup:
    """Rows that are written in the same way."""

    origin: Origin
    is_deleted: bool  # under soft_delete, they are written with their last values
    columns: list[str]  # those whose values the log gives
    values: pa.RecordBatch
    old_keys: pa.RecordBatch | None  # of rows that were under other keys

    @property
    def is_plain_insert(self) -> bool:
        return self.origin is Origin.NEW and not self.is_deleted

    def left_out_of(self, load: Load) -> tuple[str, ...]:
        """The load's columns whose values the log does not give for these rows."""
        return tuple(column.name for column in load.columns if column.name not in self.columns)


@dataclass(frozen=True)
class NetEffect:
    written: list[RowGroup]
    deleted: pa.RecordBatch  # keys
    soft_deleted: pa.RecordBatch  # under soft_delete, keys whose last values the target has

    def has(self, origin: Origin) -> bool:
        return any(rows.origin is origin for rows in self.written)


def net_effect(part: KeyedChanges, *, may_move: bool, keeps_old_keys: bool) -> NetEffect:
    """Without `may_move` no row is `MOVED`. With `keeps_old_keys`, soft_delete takes a key change for a delete too."""
    if not part.load.key:
        names = [column.name for column in part.load.columns]
        inserts = RowGroup(
            Origin.NEW, is_deleted=False, columns=names, values=part.values.take(part.row), old_keys=None
        )
        return NetEffect([inserts], part.keys[:0], part.keys[:0])
    key_count = part.keys.num_rows
    has_soft_delete = bool(part.load.soft_delete)
    previous = previous_changes(part.ops, part.new, part.old)

    # How each key ends: with a row, deleted, or vacated by a row that went to another key.
    last_change = _last(part.new, np.ones(len(part.ops), bool), key_count)
    last_leaving = _last(part.old, part.old != part.new, key_count)
    vacated = last_leaving > last_change
    deleted = (last_change > last_leaving) & (part.ops[last_change] == DELETE)

    # For each key, the change that gives its row.
    final = np.where(vacated | deleted, -1, last_change)
    soft_deleted = np.zeros(key_count, bool)
    if has_soft_delete:
        soft_deleted = (deleted | vacated) if keeps_old_keys else deleted
        ending = np.maximum(last_change, last_leaving)[soft_deleted]
        final[soft_deleted] = latest(previous, part.ops != DELETE, previous[ending])
    keys = np.flatnonzero(final >= 0)
    keys = keys[np.argsort(final[keys], kind="stable")]

    # For each row that is written, where it came from.
    first = latest(previous, previous < 0, final[keys])
    is_inserted = part.ops[first] == INSERT
    old_keys = part.old[first]
    had_row = np.zeros(key_count, bool)
    had_row[part.old[(previous < 0) & (part.ops != INSERT)]] = True
    may_have_row = had_row[keys] | has_soft_delete
    keeps_row = (final >= 0) | soft_deleted
    conditions = {  # the first that holds counts
        Origin.REPLACEMENT: is_inserted & may_have_row & (last_leaving[keys] >= 0) & (not keeps_old_keys),
        Origin.NEW: is_inserted & ~had_row[keys],
        Origin.SAME: is_inserted | (old_keys == keys),
        Origin.MOVED: may_move & ~had_row[keys] & ~keeps_row[old_keys],
    }
    origins = np.select(list(conditions.values()), list(conditions), Origin.SHUFFLED)

    gone = (vacated | deleted) & ~soft_deleted
    gone[old_keys[origins == Origin.MOVED]] = False
    written = row_groups(part, previous, final[keys], origins, soft_deleted[keys], old_keys)
    return NetEffect(written, part.keys.filter(pa.array(gone)), part.keys.filter(pa.array(soft_deleted & (final < 0))))


def row_groups(
    part: KeyedChanges, previous: Integers, final: Integers, origins: Integers, is_deleted: Mask, old_keys: Integers
) -> list[RowGroup]:
    """The rows to write, in groups and in order. The last four arguments have one item for each row."""
    names = [column.name for column in part.load.columns]
    # A value that the log leaves out is that of the row's last change which has it, or else the target's.
    last_with_value = {
        name: latest(previous, (part.ops != DELETE) & ~left_out, final) for name, left_out in part.unchanged.items()
    }
    groups = []
    for members in _alike([origins, is_deleted, *(changes < 0 for changes in last_with_value.values())]):
        example = members[0]
        columns = [name for name in names if name not in last_with_value or last_with_value[name][example] >= 0]
        usual = pa.array(part.row[final[members]])
        places = {name: pa.array(part.row[last_with_value[name][members]]) for name in last_with_value.keys() & columns}
        values = batch_of([part.values.column(names.index(name)).take(places.get(name, usual)) for name in columns])
        origin = Origin(origins[example])
        earlier_keys = part.keys.take(old_keys[members]) if origin in (Origin.MOVED, Origin.SHUFFLED) else None
        groups.append(RowGroup(origin, bool(is_deleted[example]), columns, values, earlier_keys))
    # Deleted rows free their unique values, and a live one may have the same key under the target's collation.
    return sorted(groups, key=lambda rows: (not rows.is_deleted, rows.origin))


def _last(keys: Integers, among: Mask, size: int) -> Integers:
    """For each key, the place of its last occurrence, or -1."""
    last = np.full(size, -1)
    np.maximum.at(last, keys[among], np.flatnonzero(among))
    return last


def _alike(traits: list[Integers | Mask]) -> Iterator[Integers]:
    """The places of the rows that agree in all traits, for each such group. A trait is a number below 8."""
    groups = np.zeros(len(traits[0]), np.int64)
    for trait in traits:
        if len(trait) and trait.min() != trait.max():
            groups = np.unique(groups * 8 + trait, return_inverse=True)[1]
    for group in range(groups.max(initial=-1) + 1):
        yield np.flatnonzero(groups == group)
