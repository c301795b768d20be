"""Reads both catalogs and the ledger, makes the plan, and runs its guards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..core.plan import Finding, Guard, Plan, Severity
from ..core.planner import make_plan
from ..core.schema import TableName
from ..core.selection import Listing, Selected, not_copied, select_tables
from ..core.state import Job, TargetState
from ..engines.base import Source, Target
from .ledger import Ledger
from .progress import Progress


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    ledger: Ledger
    default_schema: str  # the source's


def prepare(
    job: Job, source: Source, target: Target, progress: Progress, *, lock: bool, opened: Listing | None = None
) -> Prepared:
    """With `lock`, what this sees stays true until the target commits.

    `opened` is the listing of a source whose snapshot is open already.
    """
    listing = opened or source.list_tables()
    selected, warnings = select_tables(job.spec, listing, target.naming())
    names = [item.target for item in selected]
    progress.start("Waiting for other writers")
    # The snapshot opens after the lock, so that a writer that waited can't overwrite newer rows with older ones.
    target.lock(names if lock else [], job)
    progress.start("Comparing schemas")
    same_database = source.is_in(target)
    if not opened:
        source.open_snapshot(selected)
    tables = source.describe(selected)
    state = target.inspect(names, tables, job)
    if same_database:
        state = _with_overlap(state, selected, source, target)
    ledger = Ledger(job, target, state, names)
    state = ledger.with_history()

    def planned(state: TargetState) -> Plan:
        pairs = list(zip(selected, tables, strict=True))
        return make_plan(job, pairs, state, target.dialect, warnings, not_copied(job.spec, listing))

    plan = planned(state)
    if undone := {t.name for t in plan.tables if t.done_within and not target.count(t.done_within, limit=1)}:
        plan = planned(replace(state, receipts={name: r for name, r in state.receipts.items() if name not in undone}))
    guards = [step for step in plan.steps if isinstance(step, Guard)]
    refusals = tuple(finding for guard in guards for finding in _check(guard, source, target))
    return Prepared(replace(plan, findings=plan.findings + refusals), ledger, listing.default_schema)


def _with_overlap(state: TargetState, selected: Sequence[Selected], source: Source, target: Target) -> TargetState:
    fold = target.naming().fold

    def folded(name: TableName) -> tuple[str, str]:
        return fold(name.schema), fold(name.name)

    read = set(map(folded, source.tables_read(selected)))
    plain = [item for item in selected if not item.table.query]
    return replace(
        state,
        read_by_source=frozenset(item.target for item in selected if folded(item.target) in read),
        own_sources=frozenset(item.target for item in plain if folded(item.target) == folded(item.source.name)),
    )


def _check(guard: Guard, source: Source, target: Target) -> Iterator[Finding]:
    name = guard.scope.table.name
    if not guard.allow_empty and not source.count(guard.read, limit=1) and target.count(guard.scope, limit=1):
        problem = "The source has no rows, and this would empty the target. Check the source, or set allow_empty=True."
        yield Finding(Severity.ERROR, name, problem)
    elif guard.max_shrink is not None:
        before, after = target.count(guard.scope), source.count(guard.read)
        if before and (before - after) / before > guard.max_shrink:
            problem = f"It would shrink from {before:,} rows to {after:,}, by more than max_shrink={guard.max_shrink}."
            yield Finding(Severity.ERROR, name, f"{problem} Check the source, or raise max_shrink.")
