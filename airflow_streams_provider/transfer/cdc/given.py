"""Applies a batch of changes that the user holds, through the same applier as a log's."""

from collections import Counter
from dataclasses import replace
from typing import Any

from ...core import cdc
from ...core import plan as p
from ...core.compare import lacking_indexes
from ...core.errors import ConfigError, refusal
from ...core.planner import make_plan
from ...core.schema import TableName
from ...core.selection import Listing, Relation, select_tables
from ...core.spec import Phase, SchemaPolicy
from ...core.state import Job
from ...engines.base import Target
from ...engines.records import read_changes
from ..ledger import Ledger
from ..report import Report, row_counts
from .applier import Applier
from .drain import op_counts


def apply_given(job: Job, given: Any, target: Target) -> Report:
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
    entry = {"name": name.name, "target": str(item.target), "action": "keep", "already_written": False}
    entry |= row_counts(Counter(), None) | op_counts(None)
    if changes is None:
        return Report(tables=[entry], warnings=warnings, seconds=0)

    target.lock([item.target], job)
    job = replace(cdc.as_load(job, [item.table]), follows_log=False)
    state = target.inspect([item.target], [table], job)
    ledger = Ledger(job, target, state, [item.target])
    plan = make_plan(job, [(item, table)], ledger.with_history(), target.dialect)
    (planned,) = plan.tables
    if plan.errors:
        raise refusal(plan.errors)
    if planned.done is not None:
        return Report(
            tables=[entry | dict(planned.done) | {"already_written": True}], warnings=plan.warnings, seconds=0
        )
    ledger.open()
    for step in (step for step in plan.steps if step.phase is Phase.CREATE):
        target.execute(step)
    if planned.built and (keys := lacking_indexes(planned.target, planned.built)):
        target.execute(p.Extend(Phase.CREATE, planned.target, keys))

    assert planned.load
    key = tuple(planned.load.source_names[column] for column in planned.load.key)
    item = replace(item, table=item.table.model_copy(update={"primary_key": key}))
    applier = Applier(job, [(item, table)], target, logs_cascades=True)
    applier.apply([changes])
    applier.advance_counters()
    counts = row_counts(Counter(read=len(changes.ops)), None) | {"rows_written": len(changes.ops), "rows_skipped": 0}
    ledger.written(planned, counts | op_counts(changes), None)
    ledger.save()
    target.commit()
    entry |= counts | op_counts(changes) | {"action": str(planned.action)}
    return Report(tables=[entry], warnings=plan.warnings, seconds=0)
