"""Notices that `rename` or `naming` now sends a column's values to another column than the last run did."""

from ..column_map import Role
from ..plan import Load, TablePlan
from ..remedies import Remedy, use_mode
from .table_context import TableContext


def check_moved_columns(table: TableContext, plan: TablePlan) -> None:
    """Otherwise the older rows would have their values in one column, and the newer rows in another."""
    last_run, load = table.history.last_run, plan.load
    last_copy = last_run.get("stream"), last_run.get("source_table")
    if not (load and plan.found) or last_copy != (table.task.stream, plan.source.name):
        return
    if table.task.is_cdc or _rewrites_all_rows(table, load):  # CDC notices it by its own record of each table
        return
    earlier_names = last_run.get("column_names", {})
    for column in plan.columns:
        name = column.source.name
        is_new_in_source = name not in earlier_names and name in earlier_names.values()
        if is_new_in_source or table.job.columns.by_source[name].role is not Role.COPIED:
            continue
        earlier = plan.found.column(earlier_names.get(name, name))
        if earlier is None or not column.found or earlier.name == column.found.name:
            continue
        if earlier_names.get(name, name) == column.wanted.name:  # only its spelling matches another column
            continue
        table.refuse(
            "column_moved",
            f"The rows that are there have the source's {name!r} in column {earlier.name!r}, and this run would "
            f"put it in {column.found.name!r} without writing all of them again.",
            f"rename {earlier.name!r} to {column.found.name!r} in the target",
            *_ways_to_rewrite(table),
            "go back to the earlier name",
            column=column.found.name,
        )


def _rewrites_all_rows(table: TableContext, load: Load) -> bool:
    """A run that merely upserts may be one of many deliveries. With `full_refresh`, the user says that it is not."""
    if load.starts_empty:
        return True
    if not load.updates or load.keeps_history:
        return False
    job = table.job
    return job.full_refresh or (table.mode.deletes_what_the_source_lacks and not job.is_partial)


def _ways_to_rewrite(table: TableContext) -> list[Remedy]:
    if table.mode.keeps_history:  # the source no longer has the earlier versions
        return []
    if not table.dialect.capabilities.matches_keys:
        return [use_mode("truncate_and_load", "for one run")]
    with_upsert = "" if table.mode.updates else " with upsert"
    return [Remedy(f"name the table in full_refresh for one run{with_upsert}", uses="full_refresh")]
