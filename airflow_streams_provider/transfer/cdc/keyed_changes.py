"""Converts a table's changes to the target's types, and numbers their keys.

With a number for each key, the net effect can be worked out on whole arrays, whatever the key's columns are.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ...core.cdc.table_graph import Cascade
from ...core.errors import DataError
from ...core.graph import acts_on_update
from ...core.plan import Load, Removal
from ...core.schema import Column
from ...core.types import NUMBERS, Kind, Trait
from ...engines.changes import DELETE, INSERT, UPDATE, Changes, Integers, Mask
from ...engines.values.conversion_errors import ConversionError
from ...engines.values.convert import BatchConverter, converter
from ...engines.values.forms import arrow_type, batch_of
from ...engines.values.hashed_form import hashed_form
from .row_chains import numbered, unequal


def load_of_columns(load: Load, names: Sequence[str], **changes: Any) -> Load:
    """The load of only these target columns."""
    pairs = {target.name: (source, target) for source, target in zip(load.read.columns, load.columns, strict=True)}
    sources, targets = zip(*(pairs[name] for name in names), strict=True)
    label = load.label if set(load.label) <= set(names) else ()
    return replace(load, read=replace(load.read, columns=sources), columns=targets, label=label, **changes)


def load_of_keys(load: Load, names: Sequence[str], stage: str) -> Load:
    """A load that only stages values of these columns, to find or delete rows by."""
    return load_of_columns(
        load,
        names,
        key=tuple(names),
        stage=stage,
        may_repeat_keys=True,
        removal=Removal.MATCHED,
        inserts=False,
        updates=False,
        exact_keys=True,
    )


@dataclass(frozen=True)
class KeyedChanges:
    """One table's changes, in order. Columns go by the target's names.

    Apart from `values` and `keys`, each array has one item for each change.
    """

    load: Load
    order: Integers
    ops: Any
    values: pa.RecordBatch  # the new rows of inserts and updates; `between` leaves it whole
    row: Integers  # each change's place in `values`
    keys: pa.RecordBatch  # each distinct key
    new: Integers  # each change's key, as its place in `keys`
    old: Integers  # each change's key before it, which differs only if an update changed it
    unchanged: Mapping[str, Mask]  # where the log leaves a column's value out
    sets_off_cascades: Mask  # where the source cascaded without logging it
    before: Mapping[str, pa.Array]  # the columns that those cascades refer to, as each change found them

    def between(self, start: int, stop: int) -> Self:
        """The changes whose order is from `start` and below `stop`."""
        part = slice(*np.searchsorted(self.order, (start, stop)).tolist())
        return replace(
            self,
            order=self.order[part],
            ops=self.ops[part],
            row=self.row[part],
            new=self.new[part],
            old=self.old[part],
            unchanged={name: mask[part] for name, mask in self.unchanged.items()},
            sets_off_cascades=self.sets_off_cascades[part],
            before={name: values[part] for name, values in self.before.items()},
        )

    def column(self, name: str) -> pa.Array:
        return self.values.column([column.name for column in self.load.columns].index(name))


def keyed_changes(changes: Changes, load: Load, cascades: Sequence[Cascade]) -> KeyedChanges:
    """`cascades` are those that start from this table."""
    ops = changes.ops
    if load.mode.only_adds and (ops != INSERT).any():
        is_update = ops[ops != INSERT][0] == UPDATE
        raise append_only_error(load, "an update" if is_update else "a delete")
    source_names = load.source_names
    unchanged = {
        name: changes.unchanged[source] for name, source in source_names.items() if source in changes.unchanged
    }
    has_row = ops != DELETE

    values = batch_of([changes.column(source) for source in source_names.values()])
    if not has_row.all():
        values = values.filter(pa.array(has_row))
    # A value that the log leaves out comes as NULL, and is never written.
    lenient = tuple(replace(column, nullable=True) if column.name in unchanged else column for column in load.columns)
    values = BatchConverter(replace(load, columns=lenient))(values)

    if load.key:
        keys, new, old = _numbered_keys(changes, load)
        for at, (source, column) in enumerate(zip(load.read.columns, load.columns, strict=True)):
            if column.name in load.key and _is_one_key_in_any_spelling(source, column, load):
                spelled = keys.column(load.key.index(column.name)).take(new[has_row])
                values = batch_of([*values.columns[:at], spelled, *values.columns[at + 1 :]])
    else:
        keys = values
        new = old = np.arange(len(ops))
    sets_off_cascades, before = _cascade_starts(changes, load, cascades)
    if all(source.type == target.type for source, target in zip(load.read.columns, load.columns, strict=True)):
        load = _without_rare_values(load, values)
    row = np.cumsum(has_row) - 1
    return KeyedChanges(load, changes.order, ops, values, row, keys, new, old, unchanged, sets_off_cascades, before)


def _before_and_after(
    changes: Changes, load: Load, names: Sequence[str]
) -> tuple[list[pa.Array], list[pa.Array], Mask]:
    """These target columns' logged values before each change and after it, and where any of them differ."""
    sources = [load.source_names[name] for name in names]
    after = [changes.column(source) for source in sources]
    before = [changes.before.get(source, now) for source, now in zip(sources, after, strict=True)]
    differs = np.logical_or.reduce([unequal(then, now) for then, now in zip(before, after, strict=True)])
    return before, after, differs


def _numbered_keys(changes: Changes, load: Load) -> tuple[pa.RecordBatch, Integers, Integers]:
    """The fields `keys`, `new` and `old` of `KeyedChanges`."""
    key = load_of_columns(load, load.key)
    before, after, moved = _before_and_after(changes, load, load.key)
    # The new keys come last, so that a key's example has its latest spelling.
    both = [pa.concat_arrays([then.filter(pa.array(moved)), now]) for then, now in zip(before, after, strict=True)]
    compared = [
        hashed_form(array, source.type) if _is_one_key_in_any_spelling(source, column, load) else array
        for array, source, column in zip(both, key.read.columns, key.columns, strict=True)
    ]
    codes, examples = numbered(compared)
    keys = BatchConverter(key)(batch_of(both).take(examples))
    left, new = np.split(codes, [moved.sum()])
    old = new.copy()
    old[moved] = left
    return keys, new, old


def _is_one_key_in_any_spelling(source: Column, target: Column, load: Load) -> bool:
    """Whether the target does not follow a key from 1.0 to 1.00, or from 0 to -0, so that both must be one key here.

    Where it does follow, the new spelling is a change of key like any other.
    """
    if source.type.kind not in (Kind.DECIMAL, Kind.FLOAT) or target.type.kind not in NUMBERS:
        return False
    if target.type.kind is Kind.FLOAT and source.type.kind is Kind.FLOAT:
        return load.target.engine in ("mysql", "mariadb", "sqlite")
    return not (load.target.engine == "postgres" and target.type.kind is Kind.DECIMAL and target.type.scale is None)


def _cascade_starts(changes: Changes, load: Load, cascades: Sequence[Cascade]) -> tuple[Mask, dict[str, pa.Array]]:
    """The fields `sets_off_cascades` and `before` of `KeyedChanges`."""
    starts = np.zeros(len(changes.ops), bool)
    referenced: dict[str, pa.Array] = {}
    if not cascades or (changes.ops == INSERT).all():
        return starts, referenced
    for cascade in cascades:
        key = cascade.key
        before, _, differs = _before_and_after(changes, load, key.parent_columns)
        converted = BatchConverter(load_of_columns(load, key.parent_columns))(batch_of(before))
        referenced |= dict(zip(key.parent_columns, converted.columns, strict=True))
        if key.cascades:
            starts |= changes.ops == DELETE
        if acts_on_update(key):
            starts |= differs
    starts &= False if changes.cascades is None else changes.cascades
    return starts, referenced


def with_cascaded(
    load: Load,
    logged: KeyedChanges | None,
    order: Integers,
    ops: Any,
    before: Mapping[str, pa.Array],
    after: Mapping[str, pa.Array],
) -> KeyedChanges:
    """The logged changes, with the updates and deletes that cascades made among them.

    Those know only some columns: `before` has these for each of them, and `after` for the updates.
    """
    count = len(ops)
    live = ops != DELETE
    blank = (pa.nulls(int(live.sum()), arrow_type(column.type)) for column in load.columns)
    values = [after.get(column.name, nulls) for column, nulls in zip(load.columns, blank, strict=True)]
    keys = [pa.concat_arrays([before[name], after[name]]) for name in load.key]
    row = np.cumsum(live) - 1
    old = np.arange(count)
    new = np.where(live, count + row, old)
    unchanged = {column.name: live for column in load.columns if column.name not in after}
    if logged:
        values = list(map(_appended, logged.values.columns, values))
        keys = list(map(_appended, logged.keys.columns, keys))
        places = np.argsort(np.concatenate([logged.order, order]), kind="stable")

        def merged(first: Any, second: Any) -> Any:
            return np.concatenate([first, second])[places]

        none = np.zeros(len(logged.ops), bool)
        unchanged = {name: merged(none, mask) for name, mask in unchanged.items()}
        order = merged(logged.order, order)
        ops = merged(logged.ops, ops)
        row = merged(logged.row, row + logged.values.num_rows)
        old = merged(logged.old, old + logged.keys.num_rows)
        new = merged(logged.new, new + logged.keys.num_rows)
        before = {}
    codes, examples = numbered(keys)
    distinct = batch_of(keys).take(examples)
    no_cascades = np.zeros(len(ops), bool)  # they have all been replayed
    return KeyedChanges(
        load, order, ops, batch_of(values), row, distinct, codes[new], codes[old], unchanged, no_cascades, before
    )


def _appended(first: pa.Array, second: pa.Array) -> pa.Array:
    """Both arrays, in the form of the second, which is typed, so that equal keys compare equal."""
    if second.null_count == len(second):
        return pa.concat_arrays([first, pa.nulls(len(second), first.type)])
    return pa.concat_arrays([first.cast(second.type), second])


def _without_rare_values(load: Load, values: pa.RecordBatch) -> Load:
    """A target has a faster way in for columns that can't hold NaN or infinity, and these turn out not to."""

    def without_rare(column: Column, array: pa.Array, is_key: bool) -> Column:
        rare = column.type.traits & (Trait.NAN | Trait.INFINITY)
        if not rare or is_key or column.type.kind is Kind.FLOAT:  # the keys of deletes are not among `values`
            return column
        plain = replace(column.type, traits=column.type.traits & ~rare)
        try:
            converter(column.type, plain)(array)
        except ConversionError:
            return column
        return replace(column, type=plain)

    keys = (column.name in load.key for column in load.columns)
    columns = tuple(map(without_rare, load.read.columns, values.columns, keys))
    return replace(load, read=replace(load.read, columns=columns))


def append_only_error(load: Load, change: str) -> DataError:
    return DataError(
        f"{load.name}: the source made {change}, and write_mode='append' takes only inserts.",
        remedies=["use upsert for the table", "name it in full_refresh"],
    )
