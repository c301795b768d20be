"""Notices that `rename` or `naming` now sends a column's values to another column than this stream's last run did."""

from ..column_map import BoundColumn, Role
from ..placements import PLACEMENTS, rename_advice, renamed_in_target, stored_placement
from ..plan import TablePlan
from ..remedies import Remedy
from .table_context import TableContext


def check_moved_columns(table: TableContext, plan: TablePlan) -> None:
    """Otherwise the older rows would have their values in one column, and the newer rows in another."""
    if not (plan.load and plan.found) or plan.is_new:
        return
    copied = [column for column in plan.columns if table.job.columns.by_source[column.source.name].role is Role.COPIED]
    _warn_of_kept_case(table, copied)
    if table.task.is_cdc or plan.load.rewrites_own_rows:  # CDC notices it by its own record of each table
        return
    stored = stored_placement(table.history.last_run, table.task.stream, plan.source.name)
    earlier = _placement_under_own_names(table, plan, copied) if stored is None else stored
    written = {column.source.name: column.found.name for column in copied if column.found}
    moved = {name: earlier[name] for name in written if earlier.get(name, written[name]) != written[name]}
    moves = {old: written[name] for name, old in moved.items()}
    before, now = list((stored or {}).values()), list(plan.found.by_name)
    renamed = renamed_in_target(moves, before, now)
    can_rename = not table.dialect.capabilities.commits_files
    for name, old in moved.items():
        if old in now and old not in renamed:
            table.refuse(
                "column_moved",
                f"The rows that are there have the source's {name!r} in column {old!r}, and this run would "
                f"put it in {written[name]!r} without being sure to write all of them again.",
                *([rename_advice(old, moves, before, now)] if can_rename else []),
                *_ways_to_rewrite(table),
                "go back to the earlier name",
                column=written[name],
            )


def _placement_under_own_names(table: TableContext, plan: TablePlan, copied: list[BoundColumn]) -> dict[str, str]:
    """Where a last write by 0.2.0, which renamed nothing, put the columns that are renamed now."""
    assert plan.found
    last_run = table.history.last_run
    last_copy = last_run.get("stream"), last_run.get("source_table")
    if PLACEMENTS in last_run or last_copy != (table.task.stream, plan.source.name):
        return {}
    names = [column.source.name for column in copied if column.source.name in table.job.columns.renamed]
    return {name: found.name for name in names if (found := plan.found.column(name))}


def _warn_of_kept_case(table: TableContext, copied: list[BoundColumn]) -> None:
    """Columns are matched whatever their case, so a change of case alone moves nothing."""
    for column in copied:
        name, wanted = column.source.name, column.wanted.name
        is_respelled = name in table.job.columns.renamed and name != wanted and name.casefold() == wanted.casefold()
        if is_respelled and column.found and column.found.name == name:
            problem = f"Column {name!r} keeps its name, which differs from {wanted!r} only in case."
            table.warn("column_case_kept", problem, "rename it in the target", column=name)


def _ways_to_rewrite(table: TableContext) -> list[Remedy]:
    """None for a table that is meant to hold rows which this run does not read."""
    job, mode = table.job, table.mode
    if mode.keeps_history or job.soft_delete or job.is_partial:
        return []
    action = "use truncate_and_load"
    sets: dict[str, object] = {"write_mode": "truncate_and_load"}
    if job.cursor:
        action, sets = f"{action} without the cursor", sets | {"cursor": None, "lookback": None}
    elif mode.deletes_what_the_source_lacks:
        action, sets = f"{action} without delete_missing", sets | {"delete_missing": False}
    return [Remedy(f"{action} for one run if the source still has every row", sets)]
