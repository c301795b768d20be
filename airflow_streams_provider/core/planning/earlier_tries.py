"""What the receipt of an earlier try of this task means for a table."""

from dataclasses import replace
from datetime import datetime
from typing import Final

from ..errors import PolicyError
from ..filters import filter_for_target
from ..plan import Load, Phase, Read, TablePlan
from ..remedies import use_mode
from .table_context import TableContext

_REPEATABLE_MODES: Final = (use_mode("replace_window"), use_mode("upsert"))


def refuse_stale_try(table: TableContext) -> None:
    attempt, receipt = table.task.attempt, table.receipt
    if receipt and receipt.number > attempt.number and datetime.fromisoformat(receipt.started) > attempt.started:
        raise PolicyError(f"{table.name}: try {receipt.number} of this task has committed, so this older try stops.")


def is_retry(table: TableContext) -> bool:
    """Whether this task committed, and has not been cleared since."""
    attempt, receipt = table.task.attempt, table.receipt
    if not receipt or not table.existing or receipt.generation != attempt.generation:
        return False
    did_all_its_work = receipt.counts is not None or Phase.WRITE not in table.task.phases
    return receipt.number <= attempt.number and did_all_its_work


def already_written(table: TableContext, plan: TablePlan) -> TablePlan | None:
    """The plan without its load, if the rows of an earlier try stand."""
    receipt = table.receipt
    if not receipt or receipt.counts is None or Phase.WRITE not in table.task.phases:
        return None
    if is_retry(table):
        table.warn("already_written", "An earlier try of this task committed its rows, so none are written now.")
    elif _could_double_rows(plan.load) and receipt.epoch == table.history.epoch and receipt.counts["rows_written"]:
        table.warn(
            "already_appended",
            "The rows that this task added in this run are still there, and adding them again would double "
            "them, so none are written.",
            "to reload them, delete them first",
            *_REPEATABLE_MODES,
        )
    else:
        return None
    done_within = _rows_of(table, plan.load) if plan.load else None
    return replace(plan, load=None, done=dict(receipt.counts), done_within=done_within)


def refuse_if_forgotten(table: TableContext, plan: TablePlan) -> TablePlan:
    if not (plan.load and _could_double_rows(plan.load) and table.name in table.state.forgotten):
        return plan
    table.refuse(
        "receipt_pruned",
        "An earlier try of this task may have appended its rows, and the ledger no longer knows. "
        "Adding them again could double them.",
        "delete them if they are there and start a new run",
        *_REPEATABLE_MODES,
    )
    return replace(plan, done_within=_rows_of(table, plan.load))


def _could_double_rows(load: Load | None) -> bool:
    return load is not None and load.mode.only_adds and not (load.starts_empty or load.skips_present)


def _rows_of(table: TableContext, load: Load) -> Read:
    """Where in the target a load's rows are, as nearly as can be said."""
    return replace(load.scope, where=filter_for_target(table.job, load.target, table.dialect))
