"""Applies a batch of changes that the user holds, through the same applier as a log's."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, cast

from ...core import plan as p
from ...core.cdc import jobs
from ...core.compare import lacking_indexes
from ...core.errors import ConfigError
from ...core.job import Job
from ...core.listing import Listing, Relation
from ...core.plan import Phase
from ...core.planner import make_plan
from ...core.policies import SchemaPolicy
from ...core.schema import TableName
from ...core.selection import select_tables
from ...core.state import TargetState
from ...engines.base import Source, Target
from ...engines.changes import Changes
from ...engines.records import read_changes
from ..execute import Execution
from ..ledger import Ledger
from ..prepare import Prepared
from ..progress import Progress
from ..rejects import RejectLog
from ..report import Report, row_counts
from ..rows import Move, RowMover
from .applier import Applier, inspect
from .drain import op_counts


@dataclass(kw_only=True)
class _Given(RowMover):
    """Stands in for a source: the plan's one copy applies the changes."""

    captured: jobs.Captured
    changes: Changes
    state: TargetState | None

    def move(self, step: Move) -> Counter[str]:
        (item, table), load = self.captured, step.load
        key = tuple(load.source_names[column] for column in load.key)
        item = replace(item, table=item.table.model_copy(update={"primary_key": key}))
        applier = Applier(self.job, [(item, table)], self.target, None, state=self.state)
        applier.writer.apply([self.changes])
        applier.writer.advance_sequences()
        return Counter(read=len(self.changes.ops), inserted=len(self.changes.ops))


def apply_given(job: Job, given: Any, target: Target, progress: Progress) -> Report:
    spec = job.spec
    if not spec.tables or len(spec.tables) != 1:
        raise ConfigError("changes are those of one table. Name it in tables.")
    if spec.schema_policy in (SchemaPolicy.FAIL_IF_EXISTS, SchemaPolicy.DROP_AND_RECREATE):
        raise ConfigError(
            f"changes add to a table that stays, so {spec.schema_policy} can't apply. Use create_missing_only."
        )
    name = TableName("", spec.tables[0].name)
    named = spec.tables[0].model_copy(update={"target_name": spec.tables[0].target_name or name.name})
    (item,), warnings = select_tables(
        spec.replace(tables=[named]), Listing((Relation(name),), "", None), target.naming()
    )
    table, changes = read_changes(given, name)
    counts = op_counts(changes) | {"rows_inserted": 0}  # of a snapshot, in a CDC report
    if changes is None:
        entry = {"name": name.name, "target": str(item.target), "action": "keep", "already_written": False}
        return Report(tables=[entry | row_counts(Counter(), None) | counts], warnings=warnings, seconds=0)

    target.lock([item.target], job.request)
    job = replace(jobs.as_load(job, [item.table]), follows_log=False)
    state = inspect(job, [(item, table)], target)
    ledger = Ledger(job, target, state, [item.target])
    plan = make_plan(job, [(item, table)], ledger.with_history(), target.dialect)
    (planned,) = plan.tables
    steps = [step for step in plan.steps if step.phase is Phase.CREATE]
    if planned.built and (keys := lacking_indexes(planned.target, planned.built)):
        steps.append(p.AddConstraints(Phase.CREATE, planned.target, keys))  # changes are matched by them
    mover = _Given(
        *(job, cast(Source, None), target, progress, RejectLog(job.spec)),
        keeps_source=True,
        captured=(item, table),
        changes=changes,
        state=None if steps else state,
    )
    steps += [p.Copy(Phase.WRITE, planned.load, item.target)] if planned.load else []
    report = Execution(job, Prepared(replace(plan, steps=tuple(steps)), ledger, "", ()), mover).run()
    report["tables"][0] |= counts
    return report
