"""Writes the net effect of one run of changes, in an order that the target's keys allow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from ...core import plan as p
from ...core.cdc.rules import Rules
from ...core.errors import CopyNeeded, DataError
from ...core.names import OWN_PREFIX
from ...core.plan import Phase
from ...core.schema import Column, ForeignKey, TableName
from ...engines.base import ReplicaTarget
from ...engines.change_writer import StagingChangeWriter
from ...engines.values.forms import batch_of
from .keyed import Keyed, keys_of, narrowed
from .net import Net, Origin, Rows, net_effect


@dataclass(frozen=True)
class Staged:
    load: p.Load
    count: int


class RunWriter:
    def __init__(self, target: ReplicaTarget, writer: StagingChangeWriter, rules: Rules) -> None:
        self._target, self._writer, self._rules = target, writer, rules
        self.trusts_inserts = True  # that the target lacks the keys which the source inserts

    def write(self, parts: Sequence[Keyed], *, moves_rows: bool) -> None:
        """With `moves_rows` a key change is an UPDATE where it can be, and else a delete and an insert."""
        rules = self._rules
        loads = {
            part.load.name: replace(part.load, removal=None, may_repeat_keys=False, starts_empty=False)
            for part in parts
        }
        nets = {part.load.name: self._net(part, moves_rows) for part in parts}
        # A key that others refer to can change only together with theirs.
        moving = {name for name, net in nets.items() if any(rows.origin is Origin.MOVED for rows in net.written)}
        groups = list(rules.groups)
        if linked := any(key.parent in moving for key in rules.enforced):
            groups = [tuple(name for group in groups for name in group)]
        as_one = {name for group in groups if linked or rules.is_cyclic(group) for name in group}

        # All is staged first, since a row takes values from its old key, which may be deleted or overwritten.
        removals = {
            name: self._stage_keys(replace(loads[name], soft_delete=None), "gone", net.deleted)
            for name, net in nets.items()
            if net.deleted.num_rows
        }
        # Under soft_delete only a changed key is deleted, and the account may have no right to.
        removals = {n: x for n, x in removals.items() if not loads[n].soft_delete or self._writer.present(x.load)}
        staged: dict[TableName, list[Staged]] = {name: [] for name in nets}
        for name, net in nets.items():
            for number, rows in enumerate(net.written):
                if rows.origin is not Origin.NEW or rows.is_deleted:
                    staged[name] += self._stage_rows(replace(loads[name], stage=f"rows{number}"), rows, name in as_one)

        for name, net in nets.items():
            if net.stamped.num_rows:
                stamped = self._stage_keys(loads[name], "stamped", net.stamped)
                self._target.execute(p.Remove(Phase.WRITE, (stamped.load,), cyclic=False))
        leaving = self._delete_unreferenced(removals)

        straight = []
        for name, net in nets.items():
            for rows in (rows for rows in net.written if rows.origin is Origin.NEW and not rows.is_deleted):
                if name not in as_one and name not in leaving and self._goes_straight(loads[name]):
                    straight.append((loads[name], rows.values))
                else:
                    staged[name].append(self._stage(replace(loads[name], stage="new"), rows.values))
        everything = [*(one.load for some in staged.values() for one in some), *leaving.values()]
        for together in (True, False):
            keys = [key for key in rules.protected if _are_written_as_one(key, groups, as_one) == together]
            self._writer.check_updates(everything, keys, as_one=together)
        for group in groups:
            self._merge([one for name in group for one in staged.get(name, ())], leaving, group[0] in as_one)
            for load, values in straight:
                if load.name in group:
                    copy_rows(self._target, p.Copy(Phase.WRITE, load, load.name), values)
        for group in reversed(rules.groups):
            if late := tuple(leaving[name] for name in group if name in leaving):
                self._target.execute(p.Remove(Phase.WRITE, late, rules.is_cyclic(group), (), rules.cascading(group)))

    def truncate(self, loads: Sequence[p.Load]) -> None:
        rules, names = self._rules, {load.name for load in loads}
        children_first = [name for group in reversed(rules.groups) for name in group if name in names]
        emptied = tuple(replace(rules.loads[name], removal=p.Removal.SCOPE, key=()) for name in children_first)
        self._target.execute(p.Remove(Phase.WRITE, emptied, cyclic=True, protected=rules.cascading(children_first)))

    def count_live(self, load: p.Load, keys: pa.RecordBatch) -> int:
        """How many of these keys the target has, on rows that are not stamped."""
        return self._writer.count_live(self._stage_keys(load, "arriving", keys).load)

    def _net(self, part: Keyed, moves_rows: bool) -> Net:
        load, rules = part.load, self._rules
        # A stamped row may still refer to the old key.
        keeps_old_keys = bool(load.soft_delete) and load.name in rules.referenced
        # Two spellings may be one key to the target, which then shows only in the order of the writes.
        folds = any(load.target.by_name[name].folding for name in load.key)
        is_ambiguous = folds and len(part.ops) > 1 and bool(load.soft_delete or rules.enforced)
        can_move = not keeps_old_keys and self._writer.can_move(load)
        net = net_effect(part, may_move=can_move and moves_rows and not is_ambiguous, keeps_old_keys=keeps_old_keys)
        is_shuffled = any(rows.origin is Origin.SHUFFLED for rows in net.written)
        if is_shuffled and can_move and load.name in rules.followed:
            raise DataError(f"{load.name}: a row gets a key that is taken, so the rows that refer to it can't follow.")
        return net

    def _goes_straight(self, load: p.Load) -> bool:
        needs_matching = load.soft_delete or any(column.generated for column in load.columns)
        return not load.key or (self.trusts_inserts and not needs_matching)

    # Staging

    def _stage(self, load: p.Load, rows: pa.RecordBatch) -> Staged:
        self._writer.forget(load)
        copy_rows(self._target, p.Copy(Phase.WRITE, load, load.temporary_table, temporary=True), rows)
        return Staged(load, rows.num_rows)

    def _stage_keys(self, load: p.Load, stage: str, keys: pa.RecordBatch) -> Staged:
        return self._stage(keys_of(load, load.key, stage), keys)

    def _stage_rows(self, whole: p.Load, rows: Rows, as_one: bool) -> list[Staged]:
        left_out = tuple(column.name for column in whole.columns if column.name not in rows.columns)
        # Rows are expected to be there, so the search for missing ones waits until the count says that some are.
        inserts = not left_out and (as_one or rows.origin is not Origin.SAME)
        load = narrowed(whole, rows.columns, left_out=left_out, stamps=rows.is_deleted, inserts=inserts)
        written = {*whole.source_names, load.soft_delete}
        own = [column for column in load.target.columns if column.name not in written and not column.generated]
        if rows.origin is Origin.REPLACEMENT:
            load = replace(load, resets=tuple(column for column in own if not column.autoincrement))
        if rows.origin is Origin.SHUFFLED and (left_out or own):
            return self._stage_carrying(load, rows, own)
        staged = self._stage_moved(load, rows) if rows.origin is Origin.MOVED else self._stage(load, rows.values)
        if left_out and self._writer.present(staged.load) < staged.count:
            raise self._lacks_row(load)
        return [staged]

    def _stage_moved(self, load: p.Load, rows: Rows) -> Staged:
        """With each row's old key, in further columns."""
        assert rows.old_keys is not None
        key, old_key = narrowed(load, load.key), tuple(f"{OWN_PREFIX}old{at}" for at in range(len(load.key)))
        added = [replace(c, name=name, autoincrement=False) for c, name in zip(key.columns, old_key, strict=True)]
        load = replace(load, old_key=old_key, inserts=False)
        wider = _with_columns(load, key.read.columns, added)
        wider = replace(wider, target=replace(load.target, columns=(*load.target.columns, *added)))
        self._stage(wider, batch_of([*rows.values.columns, *rows.old_keys.columns]))
        return Staged(load, rows.values.num_rows)

    def _stage_carrying(self, load: p.Load, rows: Rows, own: Sequence[Column]) -> list[Staged]:
        """With the values that only the target has, from each row's old key."""
        if load.soft_delete:  # the old key may stay, with its unique values
            unique = {name for index in load.target.indexes if index.unique for name in index.columns}
            own = [column for column in own if column.name not in unique]
        carried = [*map(load.target.by_name.__getitem__, load.left_out), *own]
        self._writer.forget(load)
        moved = self._stage_moved(load, rows)
        complete = replace(_with_columns(load, carried, carried), stage=f"{load.stage}_all", left_out=(), inserts=True)
        count = self._writer.carry(moved.load, complete)
        if count == moved.count:
            return [Staged(complete, count)]
        if load.left_out:
            raise self._lacks_row(load)
        self._writer.drop_carried(load, complete)
        return [Staged(complete, count), Staged(load, moved.count - count)]

    def _lacks_row(self, load: p.Load) -> DataError:
        return CopyNeeded(lacks_row(load), [load.name])

    # Writing

    def _delete_unreferenced(self, removals: Mapping[TableName, Staged]) -> dict[TableName, p.Load]:
        """Rows go first, to free their unique values. Returns the deletes that wait until children have moved."""
        rules, leaving = self._rules, {name: staged.load for name, staged in removals.items()}
        for group in reversed(rules.groups):
            if (name := group[0]) in removals and not rules.is_cyclic(group):
                inner = (key for key in rules.enforced if key.parent == name and key.table in rules.loads)
                still_referenced_by = tuple(dict.fromkeys((*inner, *rules.cascading(group))))
                counts = self._target.execute(p.Remove(Phase.WRITE, (leaving[name],), False, still_referenced_by))
                if not still_referenced_by or counts[name].total() == removals[name].count:
                    del leaving[name]
        return leaving

    def _merge(self, staged: Sequence[Staged], leaving: Mapping[TableName, p.Load], as_one: bool) -> None:
        if not staged:
            return
        names = {one.load.name for one in staged}
        step = p.Merge(
            Phase.WRITE,
            tuple(one.load for one in staged),
            as_one,
            enforced=tuple(key for key in self._rules.enforced if names & {key.table, key.parent}),
            leaving=tuple(load for name, load in leaving.items() if name in names),
        )
        counts = self._target.execute(step)
        again = []
        for one in staged:
            load = one.load
            if counts[load.name].total() >= sum(other.count for other in staged if other.load.name == load.name):
                continue
            if load.old_key:  # the target's own cascade may have been there first
                again.append(replace(load, old_key=()))
                if self._writer.present(again[-1]) < one.count:
                    raise DataError(f"{load.name}: the target lacks a row whose key the source changed.")
            elif not (load.inserts or load.left_out):
                again.append(replace(load, inserts=True, updates=False))
        if again:
            self._target.execute(replace(step, loads=tuple(again)))


def copy_rows(target: ReplicaTarget, step: p.Copy, rows: pa.RecordBatch) -> None:
    taken = target.write(step, iter([rows]))
    if taken != rows.num_rows and not step.load.target.triggers:
        raise DataError(f"{step.load.name}: {rows.num_rows:,} rows were sent, and the target took {taken:,}.")


def lacks_row(load: p.Load) -> str:
    return (
        f"{load.name}: an update leaves out a value, and the target lacks the row that has it. "
        "Copy the table afresh, as with full_refresh."
    )


def _are_written_as_one(key: ForeignKey, groups: Sequence[tuple[TableName, ...]], as_one: set[TableName]) -> bool:
    return key.parent in as_one and any(key.parent in group and key.table in group for group in groups)


def _with_columns(load: p.Load, sources: Sequence[Column], targets: Sequence[Column]) -> p.Load:
    read = replace(load.read, columns=(*load.read.columns, *sources))
    return replace(load, read=read, columns=(*load.columns, *targets))
