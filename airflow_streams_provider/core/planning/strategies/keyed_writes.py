"""The merges and deletes of staged rows, and what the foreign keys' actions may do meanwhile."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from ...graph import acts_on_update, protected_keys
from ...plan import Load, Merge, Phase, Removal, Remove, Unvalidated, keys_of_timed
from ...schema import ForeignKey, TableName
from ..work import Work

Group = tuple[TableName, ...]  # one table, or a cycle of tables that refer to each other


class KeyedWrites:
    def __init__(self, work: Work) -> None:
        self._work, self._task, self._can = work, work.task, work.can
        self._loads, self._keys = work.loads, work.keys
        self._self_referring = {key.table for key in work.keys if key.table == key.parent}
        self._protected = protected_keys(work.keys, {*work.loads, *work.replicated}, cascade=work.task.cascade)
        # CDC writes every table's rows itself, so it lets no cascade do that.
        self._wants_cascades = work.task.cascade and not work.task.follows_log

    def is_cyclic(self, group: Group) -> bool:
        return len(group) > 1 or group[0] in self._self_referring

    def _enforces_keys(self, group: Group) -> bool:
        """Whether the target checks foreign keys, and runs their actions, while it writes these tables."""
        if self._can.checks_references_late:
            return True
        if self._can.checks_references:
            return not self.is_cyclic(group)
        return self._task.cascade

    # Inserts and updates

    def merges(self, group: Group, lifted: Callable[[Load], tuple[Unvalidated, ...]]) -> Iterator[Merge]:
        loads = tuple(self._loads[name] for name in group if self._loads[name].inserts or self._loads[name].updates)
        if not loads:
            return
        step = Merge(
            Phase.WRITE,
            loads,
            self.is_cyclic(group),
            leaving=tuple(filter(self._deletes_late, loads)),
            whole=not self._task.keep_readable and not any(load.read.range or load.read.where for load in loads),
            unvalidated=tuple(constraint for load in loads for constraint in lifted(load)),
            keys_of_timed=keys_of_timed(self._keys, self._loads),
        )
        if not self._enforces_keys(group):
            yield step
            return
        enforced = tuple(key for key in self._keys if key.table in group or key.parent in group)
        acting = [key for key in enforced if key.parent in group and self._acts_on_merge(key)]
        step = replace(step, enforced=enforced, protected=tuple(filter(self._spoils_a_replica, acting)))
        yield step
        if any(key.table in group for key in acting):  # its action came after the children were written
            yield replace(step, loads=tuple(replace(load, inserts=False) for load in loads), leaving=())

    def _acts_on_merge(self, key: ForeignKey) -> bool:
        """Whether an update of its parent can set off its action. A matched key changes only in its spelling."""
        parent = self._loads.get(key.parent)
        if not parent or not parent.updates or parent.starts_empty:
            return False
        referred = (column for column in parent.columns if column.name in key.parent_columns)
        may_change = (column.name not in parent.key or column.folding or column.type.has_twins for column in referred)
        return acts_on_update(key) and any(may_change)

    def _spoils_a_replica(self, key: ForeignKey, path: tuple[ForeignKey, ...] = ()) -> bool:
        """Whether its ON UPDATE action changes rows of a replica that this copy does not write afterwards."""
        if not self._task.follows_log or key not in self._protected or key in path:
            return False
        if key.table not in self._loads:
            return True
        further = [k for k in self._keys if k.parent == key.table and set(k.parent_columns) & set(key.columns)]
        return any(acts_on_update(other) and self._spoils_a_replica(other, (*path, key)) for other in further)

    # Deletes

    def early_removals(self, staged: Collection[TableName]) -> Iterator[Remove]:
        """Before the merges, children first. They pass over the rows that are still referred to."""
        for group in reversed(self._work.groups):
            loads = self._removing(group, staged)
            if self.is_cyclic(group):
                yield from self._removal(group, [load for load in loads if not self._deletes_late(load)], [])
            else:
                referring = [key for load in loads if self._deletes_late(load) for key in self._referring(load)]
                yield from self._removal(group, loads, referring)

    def late_removals(self, staged: Collection[TableName]) -> Iterator[Remove]:
        """After the merges, for the rows that had to wait."""
        for group in reversed(self._work.groups):
            yield from self._removal(group, list(filter(self._deletes_late, self._removing(group, staged))), [])

    def _removing(self, group: Group, staged: Collection[TableName]) -> list[Load]:
        loads = (self._loads[name] for name in group)
        return [load for load in loads if load.removal and (load.name in staged or not load.key)]

    def _removal(self, group: Group, loads: Sequence[Load], referring: Sequence[ForeignKey]) -> Iterator[Remove]:
        if loads:
            yield Remove(
                Phase.WRITE,
                tuple(loads),
                cyclic=self.is_cyclic(group) and not self._cascades_around(group),
                still_referenced_by=tuple(referring),
                protected=tuple(key for key in self._protected_from_deletes(group) if key not in referring),
            )

    def _referring(self, load: Load) -> list[ForeignKey]:
        return [key for key in self._keys if key.parent == load.name and key.table in self._loads]

    def _deletes_late(self, load: Load) -> bool:
        """Whether rows may be left to delete after the merge: those that were referred to, or that it gave new keys."""
        if load.removal is not Removal.MISSING:
            return False
        rekeying = (key for key in self._keys if key.table == load.name and set(key.columns) & set(load.key))
        return bool(self._referring(load)) or any(map(self._acts_on_merge, rekeying))

    def _protected_from_deletes(self, group: Group) -> list[ForeignKey]:
        if self._wants_cascades or not self._enforces_keys(group):
            return []
        # Under other removals, the plan allows a cascade only into a table that is written afterwards.
        mirrored = [name for name in group if self._loads[name].removal is Removal.MISSING]
        return [key for key in self._protected if key.parent in mirrored and key.cascades]

    def _cascades_around(self, group: Group) -> bool:
        """Whether a delete must leave the checks on, since turning them off would stop its cascades too."""
        inner = (key for key in self._keys if key.table in group and key.parent in group)
        return self._wants_cascades and not self._can.checks_references_late and all(key.cascades for key in inner)
