"""Guards against replacing a table's rows with too few."""

from dataclasses import replace

from ..plan import Action, CheckShrink, Phase, Removal, TablePlan
from ..remedies import Remedy
from .table_context import TableContext


def check_backfill(table: TableContext, plan: TablePlan) -> None:
    task, job = table.task, table.job
    if not task.attempt.backfill or job.target_varies_by_run:
        return
    replaces_table = task.drops_tables or (task.plans_rows and table.mode.empties)
    deletes_missing = plan.load is not None and plan.load.removal is Removal.MISSING
    # A delete stays within a filter or a window, but nothing says which rows a query stands for.
    deletes_anywhere = deletes_missing and job.query and not (job.where or job.window)
    reads_a_part = job.where or job.query
    if (replaces_table and reads_a_part) or deletes_anywhere:
        table.refuse(
            "backfill_replaces_table",
            "This backfill run reads part of the source and would replace the whole table with it.",
            "use Table(..., window=) with replace_window",
            Remedy("put the date in target_name", uses="target_name"),
        )


def shrink_guard(table: TableContext, plan: TablePlan) -> CheckShrink | None:
    job, load = table.job, plan.load
    if not (table.existing and table.has_own_rows) or table.task.structure_only:
        return None
    allow_empty = bool(job.allow_empty or job.window)
    if allow_empty and job.max_shrink is None:
        return None
    if plan.action is Action.RECREATE or (load and load.empties):
        scope = job.own_rows(table.existing.schema)
    elif load and load.removal in (Removal.MISSING, Removal.SCOPE):
        found = table.existing.schema
        # Only live rows count. A table that gains the soft-delete column in this run has no others.
        marker = found.column(load.valid_to.name if load.keeps_history else load.soft_delete or "")
        live = ((marker, None),) if marker else ()
        scope = replace(load.scope, table=found, equal=(*load.scope.equal, *live))
    else:
        return None
    read = load.read if load else replace(job.read(), columns=())
    return CheckShrink(Phase.VALIDATE, read, scope, allow_empty, job.max_shrink)
