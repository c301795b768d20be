"""Works out whether each changed row was within its table's filter before the change, and whether it is after it.

The source evaluates the filter on the logged values. PostgreSQL logs a row's earlier values only for its replica
identity, so there the row's previous change tells where it was, or else the target does.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...core.cdc.definition import keeps_values
from ...core.cdc.row_filter import has_unique_key, named_columns, why_keys_may_be_shared
from ...core.cdc.tasks import key_of
from ...core.errors import CopyNeeded, DataError, StreamError, TransientError
from ...core.table_job import TableJob
from ...engines.changes import DELETE, INSERT, UPDATE, Changes, Integers, Mask
from ...engines.log_filters import FilteringLog
from ...engines.values.forms import batch_of
from .row_chains import latest, numbered, previous_changes

# From some distinct keys and their number, to those that the target has a live row for. None if it can't tell.
LiveKeys = Callable[[Mapping[str, pa.Array], int], Mask | None]


class Membership(NamedTuple):
    changes: Changes  # with those left-out values that an earlier change has
    was_in: Mask  # never for an insert. Where it is unknown and the write is the same either way, it is True.
    is_in: Mask  # never for a delete


class MembershipFinder:
    """For one table's changes, none of which the target has yet."""

    def __init__(
        self, table: TableJob, changes: Changes, log: FilteringLog, live_keys: LiveKeys, *, initial_load: bool
    ) -> None:
        self._table = table
        self._changes = changes
        self._log = log
        self._live_keys = live_keys
        self._initial_load = initial_load
        self._key = key_of(table)
        self._columns = named_columns(table.source, table.where)
        self._names = [column.name for column in self._columns]
        self._count = len(changes.ops)

    def find(self) -> Membership:
        self._check_columns()
        if self._changes.unchanged and self._key and has_unique_key(self._table):
            self._changes = self._with_earlier_values()
        changes = self._changes
        has_old_values = changes.old_columns is None or changes.old_columns.issuperset(self._names)
        stays = self._leaves_filter_columns_out()
        no_rows = np.zeros(self._count, bool)
        was_in, is_in = self._evaluate(
            before=changes.ops != INSERT if has_old_values else no_rows, after=(changes.ops != DELETE) & ~stays
        )
        if not has_old_values:
            was_in, is_in = self._without_old_values(is_in, stays)
        elif stays.any():
            raise self._copy_needed("the log leaves out a large value that its filter reads")
        enters = is_in & (~was_in | (changes.ops == INSERT))
        if (enters & self._lacks_values).any():
            raise self._copy_needed("the log leaves out a large value of a row that enters its filter")
        return Membership(changes, was_in, is_in)

    def _copy_needed(self, reason: str) -> CopyNeeded:
        target = self._table.target
        return CopyNeeded(f"{target}: {reason}.", [target], remedies=["name it in full_refresh"])

    def _check_columns(self) -> None:
        """The filter is evaluated with today's types, so the logged values must mean the same in them."""
        logged = {column.name: column for column in self._changes.columns}
        for column in self._columns:
            if column.name not in logged or not keeps_values(logged[column.name].type, column.type):
                raise self._copy_needed(
                    f"its filter's column {column.name!r} was logged in another form, or not at all"
                )

    # Values that the log leaves out

    def _old_values(self, name: str) -> pa.Array:
        return self._changes.before.get(name, self._changes.column(name))

    @cached_property
    def _numbered_keys(self) -> tuple[Integers, Integers]:
        """A number for each change's key after it, and before it."""
        both = [pa.concat_arrays([self._changes.column(name), self._old_values(name)]) for name in self._key]
        numbers, _ = numbered(both)
        return numbers[: self._count], numbers[self._count :]

    @cached_property
    def _previous(self) -> Integers:
        return previous_changes(self._changes.ops, *self._numbered_keys)

    def _with_earlier_values(self) -> Changes:
        """The change that has a left-out value may be one that the filter drops."""
        changes = self._changes
        places = np.arange(self._count)
        arrays = dict(zip((column.name for column in changes.columns), changes.rows.columns, strict=True))
        unchanged = {}
        for name, left_out in changes.unchanged.items():
            with_value = latest(self._previous, ~left_out, places)
            arrays[name] = arrays[name].take(np.where(with_value < 0, places, with_value))
            unchanged[name] = with_value < 0
        return replace(changes, rows=batch_of(list(arrays.values())), unchanged=unchanged)

    @cached_property
    def _lacks_values(self) -> Mask:
        """Where a value that the target needs is left out."""
        mapped = self._table.columns.by_source
        copied = [name for name in self._changes.unchanged if name in mapped and not mapped[name].is_nulled]
        return self._count_left_out(copied) > 0

    def _leaves_filter_columns_out(self) -> Mask:
        """The updates that leave out all of the filter's columns, so that their rows stay where they were."""
        left_out = self._count_left_out(self._names)
        if ((left_out > 0) & (left_out < len(self._names))).any():
            raise self._copy_needed("the log leaves out a large value that its filter reads")
        return left_out > 0

    def _count_left_out(self, names: Sequence[str]) -> Integers:
        counts = np.zeros(self._count, np.int64)
        for name in self._changes.unchanged.keys() & names:
            counts += self._changes.unchanged[name]
        return counts

    # Asking the source

    def _evaluate(self, *, before: Mask, after: Mask) -> tuple[Mask, Mask]:
        """The filter's result for the old values of the changes `before`, and for the new values of those `after`."""
        asked = np.concatenate([before, after])
        results = np.zeros(len(asked), bool)
        if asked.any():
            both = [pa.concat_arrays([self._old_values(name), self._changes.column(name)]) for name in self._names]
            # A filter such as FALSE names no column, and is evaluated on one row.
            arrays = [array.filter(pa.array(asked)) for array in both] or [pa.nulls(int(asked.sum()), pa.string())]
            numbers, examples = numbered(arrays)
            is_selected = np.zeros(len(examples), bool)
            is_selected[self._selected_rows(batch_of(arrays).take(examples).select(range(len(both))))] = True
            results[asked] = is_selected[numbers]
        return results[: self._count], results[self._count :]

    def _selected_rows(self, values: pa.RecordBatch) -> list[int]:
        table = self._table
        assert table.where
        # The server's message may quote a masked or an excluded value, so the new error does not refer to it.
        failure: StreamError
        try:
            return self._log.selected_rows(table.source, table.where, self._columns, values)
        except TransientError:
            failure = TransientError(f"The source was interrupted as it evaluated the filter of {table.source.name}.")
        except DataError:
            failure = self._copy_needed("its filter fails on a logged row")
        except StreamError:
            problem = f"The source did not evaluate the filter of {table.source.name} on its logged rows."
            failure = StreamError(problem, remedies=["look for the cause in its log", "name the table in full_refresh"])
        raise failure

    # Without the old values

    def _without_old_values(self, is_in: Mask, stays: Mask) -> tuple[Mask, Mask]:
        """`was_in`, and `is_in` also for the rows that stay where they were."""
        ops = self._changes.ops
        if not self._key or (ops == INSERT).all():  # without a key, any change but an insert stops the stream
            return ops != INSERT, is_in
        if reason := why_keys_may_be_shared(self._table, initial_load=self._initial_load):
            raise self._copy_needed(f"a change was logged without the old values of its filter's columns, and {reason}")
        previous = self._previous
        is_first = (previous < 0) & (ops != INSERT)
        new_keys, old_keys = self._numbered_keys
        is_upsert = (ops == UPDATE) & is_in & (new_keys == old_keys) & ~self._lacks_values
        was_in = is_first.copy()
        doubtful = np.flatnonzero(is_first & ~is_upsert)
        if len(doubtful):
            was_in[doubtful] = self._in_target(doubtful, must_know=stays | (is_in & self._lacks_values))
        # A row that stays has no earlier change with the filter's values, or it would have got them.
        first = latest(previous, previous < 0, np.arange(self._count))
        is_in = np.where(stays, was_in[first], is_in)
        return np.where(previous < 0, was_in, is_in[previous]), is_in

    def _in_target(self, places: Integers, must_know: Mask) -> Mask:
        """Whether the target has the rows that these changes start from."""
        live = self._live_keys({name: self._old_values(name).take(places) for name in self._key}, len(places))
        if live is not None:
            return live
        if must_know[places].any():
            raise self._copy_needed("an update leaves out a large value, and its row may have been outside the filter")
        return np.ones(len(places), bool)  # to delete a missing row does nothing, and to update one inserts it
