"""A table's changes in the target's types, with a number for each key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.cdc.rules import Cascade
from ...core.errors import DataError
from ...core.graph import acts_on_update
from ...core.plan import Load, Removal
from ...core.schema import Column
from ...core.types import Kind, Trait
from ...engines.changes import DELETE, INSERT, UPDATE, Changes, Integers, Mask
from ...engines.values.conversion_errors import ConversionError
from ...engines.values.convert import BatchConverter, converter
from ...engines.values.forms import arrow_type, batch_of


def narrowed(load: Load, names: Sequence[str], **changes: Any) -> Load:
    """The load of only these target columns."""
    pairs = {target.name: (source, target) for source, target in zip(load.read.columns, load.columns, strict=True)}
    sources, targets = zip(*map(pairs.__getitem__, names), strict=True)
    label = load.label if set(load.label) <= set(names) else ()
    return replace(load, read=replace(load.read, columns=sources), columns=targets, label=label, **changes)


def keys_of(load: Load, names: Sequence[str], stage: str) -> Load:
    """A load that only stages values of these columns, to find or delete rows by."""
    finding = {"removal": Removal.MATCHED, "inserts": False, "updates": False, "exact_keys": True}
    return narrowed(load, names, key=tuple(names), stage=stage, may_repeat_keys=True, **finding)


@dataclass(frozen=True)
class Keyed:
    load: Load
    order: Integers
    ops: Any
    values: pa.RecordBatch  # of all but deletes, for the whole batch
    row: Integers  # each change's place in `values`
    keys: pa.RecordBatch  # each distinct key
    new: Integers  # each change's key, as its place in `keys`
    old: Integers  # the same before an update
    unchanged: Mapping[str, Mask]
    sets_off_cascades: Mask  # that the log leaves out
    before: Mapping[str, pa.Array]  # the columns that those refer to, as each change found them

    def between(self, start: int, stop: int) -> Self:
        part = slice(*np.searchsorted(self.order, (start, stop)).tolist())
        sliced = {
            name: getattr(self, name)[part] for name in ("order", "ops", "row", "new", "old", "sets_off_cascades")
        }
        unchanged = {name: mask[part] for name, mask in self.unchanged.items()}
        return replace(self, **sliced, unchanged=unchanged, before={n: a[part] for n, a in self.before.items()})

    def column(self, name: str) -> pa.Array:
        return self.values.column([column.name for column in self.load.columns].index(name))


def make_keyed(changes: Changes, load: Load, cascades: Sequence[Cascade]) -> Keyed:
    """`cascades` are those that start from this table."""
    ops, count = changes.ops, len(changes.ops)
    if load.mode.only_adds and (ops != INSERT).any():
        raise only_grows(load, "an update" if ops[ops != INSERT][0] == UPDATE else "a delete")
    source_of = load.source_names
    unchanged = {target: changes.unchanged[name] for target, name in source_of.items() if name in changes.unchanged}
    lenient = tuple(replace(column, nullable=True) if column.name in unchanged else column for column in load.columns)
    values, live = batch_of([changes.column(name) for name in source_of.values()]), ops != DELETE
    values = BatchConverter(replace(load, columns=lenient))(values if live.all() else values.filter(pa.array(live)))

    def images(names: Sequence[str]) -> tuple[list[pa.Array], list[pa.Array], Mask]:
        after = [changes.column(source_of[name]) for name in names]
        before = [changes.before.get(source_of[name], now) for name, now in zip(names, after, strict=True)]
        return before, after, np.logical_or.reduce([_differs(a, b) for a, b in zip(before, after, strict=True)])

    new = old = np.arange(count)
    keys = values
    if load.key:
        before, after, moved = images(load.key)
        both = [pa.concat_arrays([now, then.filter(pa.array(moved))]) for then, now in zip(before, after, strict=True)]
        codes, examples = _numbered(both)
        keys = BatchConverter(narrowed(load, load.key))(batch_of(both).take(examples))
        new, old = codes[:count], codes[:count].copy()
        old[moved] = codes[count:]

    sets_off_cascades = np.zeros(count, bool)
    earlier: dict[str, pa.Array] = {}
    for key in (cascade.key for cascade in cascades if (ops != INSERT).any()):
        before, _, differs = images(key.parent_columns)
        conformed = BatchConverter(narrowed(load, key.parent_columns))(batch_of(before))
        earlier |= dict(zip(key.parent_columns, conformed.columns, strict=True))
        sets_off_cascades |= (~live & key.cascades) | (differs & acts_on_update(key))
    sets_off_cascades &= changes.cascades if changes.cascades is not None else False
    row = np.cumsum(live) - 1
    alike = all(a.type == b.type for a, b in zip(load.read.columns, load.columns, strict=True))
    load = _without_rare_values(load, values) if alike else load
    return Keyed(load, changes.order, ops, values, row, keys, new, old, unchanged, sets_off_cascades, earlier)


def with_cascaded(
    load: Load,
    logged: Keyed | None,
    order: Integers,
    ops: Any,
    before: Mapping[str, pa.Array],
    after: Mapping[str, pa.Array],
) -> Keyed:
    """Puts updates and deletes that know only some columns among the logged changes. `after` is of the updates."""
    count, live = len(ops), ops != DELETE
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
        order, ops = merged(logged.order, order), merged(logged.ops, ops)
        row = merged(logged.row, row + logged.values.num_rows)
        old, new = merged(logged.old, old + logged.keys.num_rows), merged(logged.new, new + logged.keys.num_rows)
        before = {}
    codes, examples = _numbered(keys)
    distinct, spent = batch_of(keys).take(examples), np.zeros(len(ops), bool)
    return Keyed(load, order, ops, batch_of(values), row, distinct, codes[new], codes[old], unchanged, spent, before)


def _appended(first: pa.Array, second: pa.Array) -> pa.Array:
    """In the form of the second, which is typed, so that equal keys compare equal."""
    if second.null_count == len(second):
        return pa.concat_arrays([first, pa.nulls(len(second), first.type)])
    return pa.concat_arrays([first.cast(second.type), second])


def _without_rare_values(load: Load, values: pa.RecordBatch) -> Load:
    """A target has a faster way in for columns that can't hold NaN or infinity, and these turn out not to."""

    def narrowed_type(column: Column, array: pa.Array, is_key: bool) -> Column:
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
    columns = tuple(map(narrowed_type, load.read.columns, values.columns, keys))
    return replace(load, read=replace(load.read, columns=columns))


def only_grows(load: Load, change: str) -> DataError:
    return DataError(
        f"{load.name}: the source made {change}, and write_mode='append' takes only inserts. "
        "Use upsert for the table, or name it in full_refresh."
    )


def _differs(before: pa.Array, after: pa.Array) -> Mask:
    if before is after:
        return np.zeros(len(after), bool)
    unequal = pc.coalesce(pc.not_equal(before, after), pc.xor(before.is_null(), after.is_null()))
    return np.asarray(unequal.to_numpy(zero_copy_only=False), bool)


def _numbered(columns: Sequence[pa.Array]) -> tuple[Integers, Integers]:
    """A number from 0 for each distinct row, and for each number one row that has it."""
    codes = np.zeros(len(columns[0]), np.int64)
    for at, column in enumerate(columns):
        found = pc.dictionary_encode(column, null_encoding="encode")
        codes = codes * len(found.dictionary) + found.indices.to_numpy()
        codes = pa.array(codes).dictionary_encode().indices.to_numpy().astype(np.int64) if at else codes
    examples = np.empty(codes.max() + 1, np.int64)
    examples[codes] = np.arange(len(codes))
    return codes, examples
