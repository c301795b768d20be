"""Plans one table: the schema policy, then the write mode, and then what earlier tries and the guards say to that."""

from collections.abc import Collection
from dataclasses import replace

from ..modes import APPEND, Deletes
from ..plan import Action, Load, Read, TablePlan
from ..remedies import SET_TARGET_NAME, Remedy
from ..schema import TableName, TableSchema
from . import earlier_tries
from .checks.kept_rows import check_kind_of_table, checked_with_times
from .guards import check_backfill, shrink_guard
from .moved_columns import check_moved_columns
from .schema_policy import apply_schema_policy
from .table_context import TableContext
from .write_mode import check_emptiness, plan_load


def plan_table(table: TableContext, whole: Collection[TableName]) -> TablePlan:
    """`whole` are the selected tables that get all of their source's rows."""
    earlier_tries.refuse_stale_try(table)
    if table.task.write_sql:
        return _plan_write_sql(table)
    _check_name(table)
    _fall_back_to_append(table)
    check_kind_of_table(table)
    plan = apply_schema_policy(table, whole)
    if table.task.plans_rows and not earlier_tries.is_retry(table):
        load = plan_load(table, plan)
        plan = replace(plan, load=checked_with_times(table, load) if load else None)
    if done := earlier_tries.already_written(table, plan):
        return done
    check_emptiness(table, plan)
    check_moved_columns(table, plan)
    plan = earlier_tries.refuse_if_forgotten(table, plan)
    check_backfill(table, plan)
    return replace(plan, guard=shrink_guard(table, plan))


def _check_name(table: TableContext) -> None:
    task, state = table.task, table.state
    if kind := state.others.get(table.name):
        table.refuse("not_a_table", f"It is a {kind} in the target, not a table.", SET_TARGET_NAME)
    _check_shared_name(table)
    replaces_rows = table.mode.deletes in (Deletes.EVERYTHING, Deletes.MISSING, Deletes.WINDOW)
    may_lose_rows = replaces_rows or task.drops_tables or task.follows_log
    if table.name in state.own_sources or (may_lose_rows and table.name in state.read_by_source):
        remedy = "set another target, schema or target_name"
        table.refuse("same_table", "The source and the target are the same table.", remedy)


def _check_shared_name(table: TableContext) -> None:
    """A table that another task copies may get the same name, once that is respelled or cut to the target's limit."""
    own, target_for = table.job.source.name, table.job.target_for
    other = table.history.last_run.get("source_table")
    if not target_for or other in (None, own.name) or target_for(TableName(own.schema, other)) != table.name:
        return
    if not table.job.naming and other.lower() == own.name.lower():  # the target itself ignores case
        return
    if table.job.is_gone(TableName(own.schema, other)) and not table.history.last_run.get("from_query"):
        return  # as when the source has renamed it
    how = "is cut or respelled" if table.job.naming else "is cut"
    table.refuse(
        "name_collision",
        f"It is the copy of {other!r}, and {own.name!r} {how} to the same name.",
        Remedy("give one of them its own Table(..., target_name=)", uses="target_name"),
    )


def _fall_back_to_append(table: TableContext) -> None:
    if not (table.job.appends_if_keyless and table.mode.upserts):
        return
    kept = None if table.task.drops_tables else table.existing
    target_key = kept.schema.key if kept else ()
    can_only_add = kept and not target_key and table.dialect.capabilities.only_loads
    if table.source_key and not can_only_add:
        return
    if not (target_key and all(map(table.wanted.column, target_key))):
        table.mode = APPEND
        table.warn("appended_without_key", "It has no key, so its rows are appended. To upsert, set primary_keys.")


def _plan_write_sql(table: TableContext) -> TablePlan:
    """The user's statement may write anywhere, so no table is looked at."""
    job, receipt = table.job, table.receipt
    columns = tuple(replace(column.source, name=column.name) for column in job.columns.columns)
    target = TableSchema(table.name, table.dialect.engine, columns)
    plan = TablePlan(job.source.name, target, Action.KEEP)
    if job.cursor:
        problem = "A cursor reads rows again, which write_sql would write twice."
        table.refuse("cursor_with_write_sql", problem, "use a window")
    if receipt and receipt.counts is not None and receipt.generation == table.task.attempt.generation:
        return replace(plan, done=receipt.counts)
    read = replace(job.read(), range=job.window.range() if job.window else None)
    load = Load(read, target, columns, APPEND, Read(target), label=job.columns.target_names(table.source_key))
    return replace(plan, load=load if table.task.plans_rows else None)
