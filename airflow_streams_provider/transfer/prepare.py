"""Reads both catalogs and the ledger, makes the plan, and runs its guards."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from ..core.cursors import Watermark
from ..core.dialect import Draft
from ..core.findings import Finding, Severity
from ..core.job import Job
from ..core.listing import Listing
from ..core.plan import CheckShrink, Phase, Plan
from ..core.planner import make_plan
from ..core.policies import SchemaPolicy
from ..core.schema import Column, TableName, TableSchema
from ..core.selection import Selected, not_copied, select_tables
from ..core.state import TargetState
from ..engines.base import ChecksDefinitions, ParallelSource, Source, Target
from ..engines.schemaless import Expected, SchemalessSource
from ..engines.values.convert import LOOSE_TEXT
from .ledger import Ledger
from .progress import Progress
from .watermarks import blind_spots, take_watermarks, with_origins


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    ledger: Ledger
    default_schema: str  # the source's
    readers: Sequence[Source]  # all that are in the source's snapshot
    watermarks: Mapping[TableName, Watermark] = field(default_factory=dict)

    def finding(self, *findings: Finding) -> Self:
        return replace(self, plan=replace(self.plan, findings=self.plan.findings + findings))

    def guarded(self, source: Source, target: Target, staged: Mapping[TableName, int] | None = None) -> Self:
        """With the refusals of its guards. `staged` counts the rows that were read already."""

        def incoming(guard: CheckShrink, limit: int | None) -> int:
            return source.count(guard.read, limit) if staged is None else staged[guard.scope.table.name]

        guards = [step for step in self.plan.steps if isinstance(step, CheckShrink)]
        return self.finding(*(found for guard in guards for found in _check(guard, partial(incoming, guard), target)))


def prepare(
    job: Job,
    source: Source,
    target: Target,
    progress: Progress,
    *,
    lock: bool,
    opened: Listing | None = None,
    readers: Sequence[Source] = (),
    guards: bool = True,
    planner: Callable[..., Plan] = make_plan,
) -> Prepared:
    """With `lock`, what this sees stays true until the target commits.

    `opened` is the listing of a source whose snapshot is open already. `readers` are to share the snapshot.
    """
    listing = opened or source.list_tables()
    selected, warnings = select_tables(job.spec, listing, target.naming())
    names = [item.target for item in selected]
    progress.start("Waiting for other writers")
    # The snapshot opens after the lock, so that a writer that waited can't overwrite newer rows with older ones.
    target.lock(names if lock else [], job.request)
    progress.start("Comparing schemas")
    same_database = source.is_in(target)
    watermarks = take_watermarks(job, source, selected) if lock and Phase.WRITE in job.phases else {}
    if not opened:
        source.open_snapshot(selected)
    if job.at_once > 1 and lock:
        whole = "This source can't be divided."
        if obstacle := source.share_snapshot(selected, readers) if isinstance(source, ParallelSource) else whole:
            warnings.append(f"{obstacle} One connection reads it, whatever parallelism says.")
            job, readers = job.alone(), ()
    if isinstance(source, SchemalessSource):
        source.expect(_expected(job, selected, target), job.spec.max_bad_rows)
    tables = source.describe(selected)
    warnings += source.warnings if isinstance(source, SchemalessSource) else []
    warnings += blind_spots(source, selected, watermarks)
    selected = with_origins(job, source, selected)
    state = target.inspect(names, tables, job.request)
    if same_database:
        state = _with_overlap(state, selected, source, target)
    ledger = Ledger(job, target, state, names)
    state = ledger.with_history()

    def planned(state: TargetState) -> Plan:
        pairs = list(zip(selected, tables, strict=True))
        return planner(job, pairs, state, target.dialect, warnings, not_copied(job.spec, listing))

    plan = planned(state)
    if undone := {t.name for t in plan.tables if t.done_within and not target.count(t.done_within, limit=1)}:
        receipts = {name: receipt for name, receipt in state.receipts.items() if name not in undone}
        plan = planned(replace(state, receipts=receipts, forgotten=state.forgotten - undone))
    prepared = Prepared(plan, ledger, listing.default_schema, [source, *readers], watermarks)
    if isinstance(target, ChecksDefinitions) and not plan.errors:
        obstacles = ((table.name, target.obstacle(table.target)) for table in plan.tables if table.is_new)
        prepared = prepared.finding(*(Finding(Severity.ERROR, name, why) for name, why in obstacles if why))
    return prepared.guarded(source, target) if guards else prepared


def _expected(job: Job, selected: Sequence[Selected], target: Target) -> dict[TableName, Expected]:
    """The columns of each table that stays, and those whose type the user gave."""
    state = target.inspect([item.target for item in selected], [], job.request)
    policy = job.spec.schema_policy if job.applies_policy else None
    expected = {}
    for item in selected:
        kept = None if policy is SchemaPolicy.DROP_AND_RECREATE or job.spec.write_sql else state.tables.get(item.target)
        table = kept.schema if kept else None
        if types := {name: native for name, native in item.table.types.items() if not (table and table.column(name))}:
            given = TableSchema(item.target, "", tuple(Column(name, LOOSE_TEXT) for name in types), loose=True)
            (designed,), _ = target.dialect.design([Draft(given, item.source.name, types)], state)
            table = replace(designed, columns=(table.columns if table else ()) + designed.columns)
        expected[item.target] = Expected(table, widens=policy is SchemaPolicy.EVOLVE)
    return expected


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


def _check(guard: CheckShrink, incoming: Callable[[int | None], int], target: Target) -> Iterator[Finding]:
    name = guard.scope.table.name
    if not guard.allow_empty and not incoming(1) and target.count(guard.scope, limit=1):
        problem = "The source has no rows, and this would empty the target. Check the source, or set allow_empty=True."
        yield Finding(Severity.ERROR, name, problem)
    elif guard.max_shrink is not None:
        before, after = target.count(guard.scope), incoming(None)
        if before and (before - after) / before > guard.max_shrink:
            problem = f"It would shrink from {before:,} rows to {after:,}, by more than max_shrink={guard.max_shrink}."
            yield Finding(Severity.ERROR, name, f"{problem} Check the source, or raise max_shrink.")
