"""Lets several connections or tasks write at once: they fill staging tables, and one commit publishes those."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from .. import plan as p
from ..findings import Finding, error
from ..plan import Phase
from ..remedies import Remedy
from ..schema import Right, TableName
from .work import Work, swap_rights


def in_ranges(load: p.Load, bounds: Sequence[str]) -> list[p.Load]:
    """The load, cut at these values of its source's first key column."""
    if not bounds:
        return [load]
    table = load.read.table
    parts = (p.Range(table.by_name[table.key[0]], start, end) for start, end in pairwise([None, *bounds, None]))
    return [replace(load, read=replace(load.read, part=part)) for part in parts]


def check_split(work: Work) -> Iterator[Finding]:
    if not work.can.fills_in_parallel:
        problem = "split=True needs a PostgreSQL, MySQL or MariaDB target."
        yield error("split_unsupported", None, problem, "leave it out", Remedy("use parallelism", uses="parallelism"))
        return
    for grant in dict.fromkeys(grant for load in work.loads.values() for grant in _missing_grants(work, load)):
        yield error("right_missing", None, f"split=True needs staging tables. Run on the target: {grant}")


def _missing_grants(work: Work, load: p.Load) -> list[str]:
    on_staging = [(right, table) for right, table in swap_rights(load) if table != load.name]
    needed = [(Right.CREATE, load.name), *on_staging]
    return [work.state.grants[right] for right in needed if right in work.state.grants]


def with_parallel_staging(work: Work, steps: Sequence[p.Step]) -> tuple[p.Step, ...]:
    """The same steps, taking their rows from tables that a `FillStaging` step has filled."""
    task = work.task
    is_parallel = task.split or task.connections > 1
    if not (is_parallel and work.can.fills_in_parallel) or task.max_bad_rows:
        return tuple(steps)
    staging = _Staging(work, steps)
    if not staging.fills:
        return tuple(steps)
    guards = [step for step in steps if isinstance(step, p.CheckShrink)]
    fill = p.FillStaging(Phase.WRITE, tuple(staging.fills.values()), tuple(staging.swaps.values()))
    return (*guards, fill, *(new for step in steps[len(guards) :] for new in staging.rewritten(step)))


class _Staging:
    """Chooses the copies that go into staging tables. Inside one task, only those where no row is copied twice."""

    def __init__(self, work: Work, steps: Sequence[p.Step]) -> None:
        self._work = work
        self.fills: dict[TableName, p.Copy] = {}
        self.swaps: dict[TableName, p.Swap] = {}  # for the staging tables that become their tables
        planned = {swap.staged: swap for step in steps if isinstance(step, p.CreateStaging) for swap in step.swaps}
        for step in steps:
            if isinstance(step, p.Copy) and not _missing_grants(work, step.load):
                self._add(step, planned.get(step.into))

    def _add(self, copy: p.Copy, swap: p.Swap | None) -> None:
        work, load, is_split = self._work, copy.load, self._work.task.split
        table = work.tables[load.name]
        # An older snapshot sees only some of a staged table's rows, where it would see all that FREEZE copied.
        can_rename = table.action is p.Action.CREATE or (table.is_new and is_split)
        if swap is None and copy.private and can_rename:
            swap = p.Swap(table.target, work.staging_table(load.name), retired=None, created=True, expect_empty=False)
        if swap:
            self.swaps[load.name] = swap
            self.fills[load.name] = p.Copy(Phase.WRITE, load, swap.staged, shared=not is_split)
        elif copy.temporary or is_split:
            staged = work.staging_table(load.name, "_rows")
            self.fills[load.name] = p.Copy(
                Phase.WRITE, replace(load, filled_staging=staged), staged, shared=not is_split
            )

    def _redirected(self, loads: Sequence[p.Load]) -> tuple[p.Load, ...]:
        return tuple(
            replace(load, filled_staging=self.fills[load.name].load.filled_staging) if load.name in self.fills else load
            for load in loads
        )

    def rewritten(self, step: p.Step) -> Iterator[p.Step]:
        match step:
            case p.Create():
                renamed = {t.name: self.swaps[t.name].staged for t in step.tables if t.name in self.swaps}
                yield replace(step, staging_tables_for=renamed)
            case p.CreateStaging():
                if rest := tuple(swap for swap in step.swaps if swap.table.name not in self.swaps):
                    yield replace(step, swaps=rest)
            case p.Merge():
                yield replace(step, loads=self._redirected(step.loads), leaving=self._redirected(step.leaving))
            case p.Remove():
                yield replace(step, loads=self._redirected(step.loads))
            case p.Copy() if step.load.name in self.swaps:
                pass
            case p.Copy():
                (load,) = self._redirected([step.load])
                if load.name in self.fills and not (step.temporary or step.private):
                    plain_insert = replace(load, updates=False, skips_present=False)
                    yield p.Merge(step.phase, (plain_insert,), cyclic=step.unchecked)
                else:
                    yield replace(step, load=load)
            case _:
                yield step
