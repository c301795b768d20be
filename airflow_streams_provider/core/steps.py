"""Puts the work on all tables in an order that keys, locks and transactions allow."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from . import plan as p
from .compare import lacking_checks, lacking_foreign_keys, lacking_indexes
from .dialect import Dialect
from .graph import acts_on_update, parents_first, protected_keys, reach
from .job import Job
from .names import staging_name
from .plan import Phase
from .schema import Attachment, ForeignKey, Right, TableName, TableSchema
from .sqltext import statements
from .state import TargetState


def swap_rights(load: p.Load) -> list[tuple[Right, TableName]]:
    rights = [Right.CREATE, Right.DROP, Right.ALTER, Right.INSERT, Right.SELECT, *[Right.UPDATE] * load.updates]
    return [(right, table) for right in rights for table in (load.name, staging_name(load.name, ""))]


class StepPlanner:
    def __init__(self, job: Job, state: TargetState, dialect: Dialect, tables: Sequence[p.TablePlan]) -> None:
        self.job, self.spec, self.state, self.dialect = job, job.spec, state, dialect
        self.can = dialect.capabilities
        self.tables = {table.name: table for table in tables}
        self.loads = {table.name: table.load for table in tables if table.load}
        self.dropped = [table.name for table in tables if table.action is p.Action.RECREATE]
        gone = set(self.dropped)
        self.severed = [key for key in state.foreign_keys if key.parent in gone and key.table not in gone]
        # The foreign keys that stand while rows are written.
        self.keys = [key for key in state.foreign_keys if not {key.table, key.parent} & gone]
        self.keys += [key for table in tables if table.is_new and table.built for key in table.built.foreign_keys]
        self.groups = parents_first(list(self.loads), self.keys)
        self._self_referring = {key.table for key in self.keys if key.table == key.parent}
        self._undisturbed = not self.spec.pre_sql and not any(load.target.triggers for load in self.loads.values())
        emptied = [name for name, load in self.loads.items() if load.empties]
        self.replicated = job.replicated - self.loads.keys()
        self.emptied = reach(
            emptied, ((key.parent, key.table) for key in self.keys if key.table not in self.replicated)
        )
        self.swapping = self._can_swap()
        self._protected = protected_keys(self.keys, {*self.loads, *self.replicated}, cascade=self.spec.cascade)

    def steps(self) -> Iterator[p.Step]:
        yield from (table.guard for table in self.tables.values() if table.guard)
        if not self.swapping:
            yield from self._create()
        if self.job.empties_first and self.emptied:
            yield self._empty(Phase.TRUNCATE, self._truncatable(self.emptied if self.can.truncates else ()))
        if self.loads:
            yield from self._swap() if self.swapping else self._write()
        yield from self._finalize()

    def _create(self) -> Iterator[p.Step]:
        if self.dropped:
            yield p.Drop(Phase.CREATE, tuple(self.dropped), tuple(self.severed), self.spec.cascade)
        if new := tuple(table.target for table in self.tables.values() if table.is_new):
            yield p.Create(Phase.CREATE, new)
        for name in self.dropped:
            if kept := tuple(filter(self.can_restore, self.state.tables[name].schema.attachments)):
                yield p.Restore(Phase.CREATE, name, kept)
        for table in self.tables.values():
            if table.changes:
                yield p.Alter(Phase.CREATE, self.state.tables[table.name].schema, table.changes)

    def can_restore(self, attachment: Attachment) -> bool:
        return attachment.restore is not None and not self.changed_columns(attachment)

    def changed_columns(self, attachment: Attachment) -> list[str]:
        """Those that it uses, and that a table which is created again lacks or has in another type."""
        changed = []
        for table, name in attachment.uses:
            if table in self.dropped:
                old, new = self.state.tables[table].schema.by_name[name], self.tables[table].target.by_name.get(name)
                if new is None or new.type != old.type:
                    changed.append(name)
        return changed

    # Staging and swapping, where DDL can't be rolled back

    def _can_swap(self) -> bool:
        """All tables or none, since a swap and a transaction could not commit together."""
        spec = self.spec
        if self.can.transactional_ddl or not self.can.swaps or not self.loads or len(self.loads) < len(self.tables):
            return False
        if spec.pre_sql or spec.check_sql or spec.write_sql or self.job.empties_first:
            return False
        if any(table.is_new for table in self.tables.values()) and Phase.WRITE not in self.job.phases:
            return False
        linked = {name for key in self.keys for name in (key.table, key.parent)}

        def swappable(table: p.TablePlan) -> bool:
            if table.is_new:
                return table.action is p.Action.RECREATE or self._may_swap(table.name)
            if table.changes or table.name in linked or table.name not in self.state.tables or spec.keep_readable:
                return False
            replaced = self.loads[table.name].empties or (table.built is not None and not table.had_rows)
            return replaced and self.state.tables[table.name].swappable and self._may_swap(table.name)

        return all(map(swappable, self.tables.values()))

    def _may_swap(self, name: TableName) -> bool:
        return all(self.state.may(*right) for right in swap_rights(self.loads[name]))

    def _swap(self) -> Iterator[p.Step]:
        token = self.job.attempt.token
        swaps = tuple(
            p.Swap(
                table.target,
                staging_name(name, token),
                retired=None if table.action is p.Action.CREATE else staging_name(name, f"{token}_old"),
                created=table.is_new,
                expect_empty=table.action is p.Action.KEEP and not self.loads[name].empties,
            )
            for name, table in self.tables.items()
        )
        yield p.CreateStaging(Phase.WRITE, swaps)
        for swap in swaps:
            load = self.loads[swap.table.name]
            if self._goes_straight(load):
                yield p.Copy(Phase.WRITE, load, swap.staged, shared=True)
            else:
                yield p.Copy(Phase.WRITE, load, load.temporary_table, temporary=True)
                yield p.Merge(Phase.WRITE, (replace(load, staging_table=swap.staged),), cyclic=False)
        if keys := tuple(key for swap in swaps for key in swap.table.foreign_keys):
            yield p.CheckReferences(Phase.WRITE, keys, {swap.table.name: swap.staged for swap in swaps})
        staged = [replace(self.loads[swap.table.name], staging_table=swap.staged) for swap in swaps]
        if counted := tuple(load for load in staged if load.advances_sequences):
            yield p.AdvanceSequences(Phase.WRITE, counted)
        yield p.Publish(Phase.WRITE, swaps)

    # Writing in place, in one transaction

    def _is_cyclic(self, group: tuple[TableName, ...]) -> bool:
        return len(group) > 1 or group[0] in self._self_referring

    def _goes_straight(self, load: p.Load) -> bool:
        """Whether rows can skip the temporary table: there are none to match, and the key finds repeats."""
        if not load.key:
            return True
        plain = load.inserts and not load.version and not any(column.generated for column in load.columns)
        return plain and load.starts_empty and not load.may_repeat_keys and self._undisturbed

    def _write(self) -> Iterator[p.Step]:
        spec, engine = self.spec, self.dialect.engine
        if spec.write_sql:
            yield from (p.WriteSql(Phase.WRITE, load, spec.write_sql) for load in self.loads.values())
        else:
            triggers = tuple(t for load in self.loads.values() for t in load.target.triggers if t.switch)
            switched = triggers and spec.triggers == "disable"
            yield from (p.RunSql(Phase.WRITE, sql) for sql in statements(spec.pre_sql, engine))
            yield from [p.SwitchTriggers(Phase.WRITE, triggers, on=False)] if switched else []
            yield from self._move_rows()
            yield from [p.SwitchTriggers(Phase.WRITE, triggers, on=True)] if switched else []
            for table in self.tables.values():
                if table.load and (keys := tuple(index for index in self._lacking(table).indexes if index.unique)):
                    yield p.AddConstraints(Phase.WRITE, table.target, keys)
        yield from (p.RunSql(Phase.WRITE, sql, is_check=True) for sql in statements(spec.check_sql, engine))
        if counted := tuple(load for load in self.loads.values() if load.advances_sequences):
            yield p.AdvanceSequences(Phase.WRITE, counted)

    def _move_rows(self) -> Iterator[p.Step]:
        late = self.can.checks_references_late
        staged = {name for name, load in self.loads.items() if not self._goes_straight(load)}
        # A truncated table is locked anyway. Staged rows can be written again, so others are locked only at need.
        staged |= {name for name, load in self.loads.items() if self._lifted(load)} - self._truncated(staged)
        for group in self.groups:
            if len(group) > 1 and (late or staged & set(group)):
                staged |= set(group)
        cyclic = {name for group in self.groups if self._is_cyclic(group) for name in group}
        fresh = {name for name, load in self.loads.items() if load.starts_empty and name not in staged}
        unchecked = set() if late else cyclic | fresh if self.can.checks_references else set(self.loads)
        changed = {name for name in unchecked if self.loads[name].updates or self.loads[name].removal}
        verified = tuple(key for key in self.keys if key.table in unchecked or key.parent in changed)
        truncated = self._truncated(staged)

        for name, load in self.loads.items():
            if name in staged:
                yield p.Copy(Phase.WRITE, load, load.temporary_table, temporary=True)
        if self.emptied:
            yield self._empty(Phase.WRITE, truncated)
        if standing := tuple(key for key in verified if key.table not in fresh):
            yield p.CheckReferences(Phase.WRITE, standing, baseline=True)
        # Rows go first, to free their unique values. Those still referred to go last, once their children have moved.
        yield from self._removals(staged, early=True)
        for group in self.groups:
            if group[0] not in staged:
                for name in group:
                    private = name in truncated or (self.tables[name].is_new and self.can.transactional_ddl)
                    step = p.Copy(Phase.WRITE, self.loads[name], name, private=private, unchecked=name in unchecked)
                    yield replace(step, unvalidated=self._lifted(step.load))
            elif merged := tuple(x for x in map(self.loads.__getitem__, group) if x.inserts or x.updates):
                yield from self._merge(group, merged)
        yield from self._removals(staged, early=False)
        if verified:
            yield p.CheckReferences(Phase.WRITE, verified)

    def unvalidated(self, load: p.Load) -> list[p.Unvalidated]:
        """A constraint that the source lacks, or has validated, is the target's own rule, and is not among these."""
        table = self.tables[load.name]
        if not self.can.lifts_constraints or table.is_new or not (load.inserts or load.updates):
            return []
        source, target = load.read.table, table.built or table.target
        names = {check.name for check in source.checks if not check.validated}
        links = {key.columns for key in source.foreign_keys if not key.validated}
        found = [p.Unvalidated(load.name, c.name) for c in target.checks if not c.validated and c.name in names]
        keys = [key for key in target.foreign_keys if not key.validated and key.columns in links]
        return found + [p.Unvalidated(load.name, key.name, key.parent) for key in keys]

    def _lifted(self, load: p.Load) -> tuple[p.Unvalidated, ...]:
        return tuple(self.unvalidated(load)) if self.state.may(Right.ALTER, load.name) else ()

    def _enforces_keys(self, group: tuple[TableName, ...]) -> bool:
        """Whether the target checks foreign keys, and runs their actions, while it writes these tables."""
        if self.can.checks_references_late:
            return True
        if self.can.checks_references:
            return not self._is_cyclic(group)
        return self.spec.cascade

    def _merge(self, group: tuple[TableName, ...], loads: tuple[p.Load, ...]) -> Iterator[p.Step]:
        leaving = tuple(load for load in loads if self._deletes_late(load))
        whole = not self.spec.keep_readable and not any(load.read.range or load.read.where for load in loads)
        step = p.Merge(Phase.WRITE, loads, self._is_cyclic(group), leaving=leaving, whole=whole)
        step = replace(step, unvalidated=tuple(constraint for load in loads for constraint in self._lifted(load)))
        if not self._enforces_keys(group):
            yield step
            return
        enforced = tuple(key for key in self.keys if key.table in group or key.parent in group)
        updating = [key for key in enforced if key.parent in group and self._acts_on_merge(key)]
        step = replace(step, enforced=enforced, protected=tuple(filter(self._is_beyond_repair, updating)))
        yield step
        if any(key.table in group for key in updating):  # its action came after the children were written
            yield replace(step, loads=tuple(replace(load, inserts=False) for load in loads), leaving=())

    def _acts_on_merge(self, key: ForeignKey) -> bool:
        """Whether an update of its parent can set off its action. A matched key changes only in its spelling."""
        parent = self.loads.get(key.parent)
        if not (parent and parent.updates and not parent.starts_empty and acts_on_update(key)):
            return False
        return any(c.name in key.parent_columns and (c.name not in parent.key or c.folding) for c in parent.columns)

    def _is_beyond_repair(self, key: ForeignKey, path: tuple[ForeignKey, ...] = ()) -> bool:
        """Whether its ON UPDATE action changes rows of a replica that this copy does not write afterwards."""
        if not self.job.follows_log or key not in self._protected or key in path:
            return False
        further = [k for k in self.keys if k.parent == key.table and set(k.parent_columns) & set(key.columns)]
        return key.table not in self.loads or any(
            acts_on_update(other) and self._is_beyond_repair(other, (*path, key)) for other in further
        )

    def _referring(self, load: p.Load) -> list[ForeignKey]:
        return [key for key in self.keys if key.parent == load.name and key.table in self.loads]

    def _deletes_late(self, load: p.Load) -> bool:
        """Whether rows may be left to delete after the merge: those that were referred to, or that it gave new keys."""
        if load.removal is not p.Removal.MISSING:
            return False
        rekeying = (key for key in self.keys if key.table == load.name and set(key.columns) & set(load.key))
        return bool(self._referring(load)) or any(map(self._acts_on_merge, rekeying))

    def _removals(self, staged: set[TableName], *, early: bool) -> Iterator[p.Step]:
        for group in reversed(self.groups):
            loads = [x for x in map(self.loads.__getitem__, group) if x.removal and (x.name in staged or not x.key)]
            late = [load for load in loads if self._deletes_late(load)]
            still_referenced_by = []
            if not early:
                loads = late
            elif self._is_cyclic(group):
                loads = [load for load in loads if load not in late]
            else:
                still_referenced_by = [key for load in late for key in self._referring(load)]
            if loads:
                cyclic = self._is_cyclic(group) and not self._cascades_around(group)
                protected = tuple(key for key in self._protected_from_deletes(group) if key not in still_referenced_by)
                yield p.Remove(Phase.WRITE, tuple(loads), cyclic, tuple(still_referenced_by), protected)

    def _protected_from_deletes(self, group: tuple[TableName, ...]) -> list[ForeignKey]:
        if not self._enforces_keys(group) or (self.spec.cascade and not self.job.follows_log):
            return []
        # Under other removals, the plan allows a cascade only into a table that is written afterwards.
        mirrored = [name for name in group if self.loads[name].removal is p.Removal.MISSING]
        return [key for key in self._protected if key.parent in mirrored and key.cascades]

    def _cascades_around(self, group: tuple[TableName, ...]) -> bool:
        """Whether a delete must leave the checks on, since turning them off would stop its cascades too."""
        inner = (key for key in self.keys if key.table in group and key.parent in group)
        wanted = self.spec.cascade and not self.job.follows_log
        return wanted and not self.can.checks_references_late and all(key.cascades for key in inner)

    def _truncated(self, staged: set[TableName]) -> set[TableName]:
        """An older snapshot finds a truncated table empty, unless its rows are then copied in frozen."""
        if not (self.can.truncates and self.can.transactional_ddl) or self.spec.keep_readable:
            return set()

        def freezes(name: TableName) -> bool:
            load = self.loads.get(name)
            return bool(load and load.empties and name not in staged and not load.target.partitioned)

        return self._truncatable(filter(freezes, self.emptied))

    def _truncatable(self, wanted: Iterable[TableName]) -> set[TableName]:
        """A table can be truncated only together with all that refer to it."""
        deleted = self.emptied - {name for name in wanted if self.state.may(Right.TRUNCATE, name)}
        deleted |= {key.parent for key in self._kept_children()}
        return self.emptied - reach(deleted, ((key.table, key.parent) for key in self.keys))

    def _kept_children(self) -> tuple[ForeignKey, ...]:
        return tuple(key for key in self.keys if key.parent in self.emptied and key.table in self.replicated)

    def _empty(self, phase: Phase, truncated: set[TableName]) -> p.Empty:
        def schema(name: TableName) -> TableSchema:
            known = self.state.tables.get(name)
            return known.schema if known else TableSchema(name, self.dialect.engine, (), partitioned=True)

        order = [name for group in reversed(parents_first(sorted(self.emptied), self.keys)) for name in group]
        return p.Empty(
            phase,
            tuple(schema(name) for name in order if name in truncated),
            tuple(schema(name) for name in order if name not in truncated),
            self._kept_children(),
        )

    # Finishing new tables

    def _lacking(self, table: p.TablePlan) -> p.AddConstraints:
        wanted, built = table.target, table.built or table.target
        lacking = lacking_indexes(wanted, built), lacking_checks(wanted, built), lacking_foreign_keys(wanted, built)
        return p.AddConstraints(Phase.FINALIZE, wanted, *lacking)

    def _finalize(self) -> Iterator[p.Step]:
        unfinished = [t for t in self.tables.values() if t.built and (t.is_new or t.name in self.state.tables)]
        lacking = [self._lacking(table) for table in unfinished]
        for table, step in zip(unfinished, lacking, strict=True):
            keyed = table.load and not self.swapping and Phase.WRITE in self.job.phases
            indexes = tuple(index for index in step.indexes if not (index.unique and keyed))
            if indexes or step.checks:
                yield replace(step, indexes=indexes, foreign_keys=())
        keys: tuple[ForeignKey, ...] = tuple(key for step in lacking for key in step.foreign_keys)
        if keys and not self.can.checks_references_late and not self.swapping:
            yield p.CheckReferences(Phase.FINALIZE, keys)
        yield from (replace(step, indexes=(), checks=()) for step in lacking if step.foreign_keys)
        # Statistics of an empty table would mislead the planner once it is filled.
        filled = tuple(table.name for table in unfinished if table.load or (table.had_rows and not table.is_new))
        if filled and self.can.changes_rows and not self.can.only_loads:
            yield p.Analyze(Phase.FINALIZE, filled)
