"""Lets several connections or tasks write at once: they fill staging tables, and one commit publishes those."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from . import plan as p
from .findings import Finding, Severity
from .names import staging_name
from .plan import Phase
from .schema import Right, TableName
from .steps import StepPlanner, swap_rights


def in_ranges(load: p.Load, bounds: Sequence[str]) -> list[p.Load]:
    """The load, cut at these values of its source's first key column."""
    if not bounds:
        return [load]
    table = load.read.table
    parts = (p.Range(table.by_name[table.key[0]], start, end) for start, end in pairwise([None, *bounds, None]))
    return [replace(load, read=replace(load.read, part=part)) for part in parts]


def check_split(work: StepPlanner) -> Iterator[Finding]:
    if not work.can.fills_in_parallel:
        problem = "split=True needs a PostgreSQL, MySQL or MariaDB target. Leave it out, or use parallelism."
        yield Finding(Severity.ERROR, None, problem)
        return
    for grant in dict.fromkeys(grant for load in work.loads.values() for grant in _missing_grants(work, load)):
        yield Finding(Severity.ERROR, None, f"split=True needs staging tables. Run on the target: {grant}")


def _missing_grants(work: StepPlanner, load: p.Load) -> list[str]:
    needed = [(Right.CREATE, load.name), *(right for right in swap_rights(load) if right[1] != load.name)]
    return [work.state.grants[right] for right in needed if right in work.state.grants]


def with_parallel_staging(work: StepPlanner, steps: Sequence[p.Step]) -> tuple[p.Step, ...]:
    """The same steps, taking their rows from tables that a `FillStaging` has filled.

    Inside one task that is done only where it copies no row twice.
    """
    job, token = work.job, work.job.attempt.token
    if not work.can.fills_in_parallel or job.spec.max_bad_rows or not (job.split or job.at_once > 1):
        return tuple(steps)
    swaps = {swap.staged: swap for step in steps if isinstance(step, p.CreateStaging) for swap in step.swaps}
    staging_tables_for: dict[TableName, p.Swap] = {}
    fills: dict[TableName, p.Copy] = {}
    for step in steps:
        if not isinstance(step, p.Copy) or _missing_grants(work, step.load):
            continue
        load, table = step.load, work.tables[step.load.name]
        # An older snapshot sees only some of a staged table's rows, where it would see all that FREEZE copied.
        adopts = step.private and (table.action is p.Action.CREATE or (table.is_new and job.split))
        if step.into in swaps or adopts:
            swap = swaps.get(step.into) or p.Swap(table.target, staging_name(load.name, token), None, True, False)
            staging_tables_for[load.name] = swap
            fills[load.name] = p.Copy(Phase.WRITE, load, swap.staged, shared=not job.split)
        elif step.temporary or job.split:
            staged = staging_name(load.name, f"{token}_rows")
            fills[load.name] = p.Copy(Phase.WRITE, replace(load, filled_staging=staged), staged, shared=not job.split)

    def redirected(load: p.Load) -> p.Load:
        return replace(load, filled_staging=fills[load.name].load.filled_staging) if load.name in fills else load

    def rewritten(step: p.Step) -> Iterator[p.Step]:
        match step:
            case p.Create():
                adopted = {
                    t.name: staging_tables_for[t.name].staged for t in step.tables if t.name in staging_tables_for
                }
                yield replace(step, staging_tables_for=adopted)
            case p.CreateStaging():
                if rest := tuple(swap for swap in step.swaps if swap.table.name not in staging_tables_for):
                    yield replace(step, swaps=rest)
            case p.Merge():
                leaving = tuple(map(redirected, step.leaving))
                yield replace(step, loads=tuple(map(redirected, step.loads)), leaving=leaving)
            case p.Remove():
                yield replace(step, loads=tuple(map(redirected, step.loads)))
            case p.Copy() if step.load.name in staging_tables_for:
                pass
            case p.Copy() if step.load.name in fills and not (step.temporary or step.private):
                plain = replace(redirected(step.load), updates=False, skips_present=False)
                yield p.Merge(step.phase, (plain,), cyclic=step.unchecked)
            case p.Copy():
                yield replace(step, load=redirected(step.load))
            case _:
                yield step

    prefill = [p.FillStaging(Phase.WRITE, tuple(fills.values()), tuple(staging_tables_for.values()))] if fills else []
    guards = [step for step in steps if isinstance(step, p.CheckShrink)]
    return (*guards, *prefill, *(new for step in steps[len(guards) :] for new in rewritten(step)))
