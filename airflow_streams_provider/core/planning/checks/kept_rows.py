"""Whether a table suits the way in which the stream keeps its old rows: as versions, or marked as deleted."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Final, Protocol, runtime_checkable

from ...added_columns import VALID_FROM, VALID_TO
from ...plan import Load
from ...remedies import SET_TARGET_NAME, Remedy, use_mode
from ...schema import Column, Index, TableSchema
from ...types import Kind
from ..table_context import TableContext

_FINE_ENOUGH: Final = timedelta(milliseconds=1)  # to tell one commit from the next


@runtime_checkable
class _ComparesValues(Protocol):
    def incomparable_columns(self, load: Load) -> list[Column]:
        """The columns in which the target may overlook a difference."""


def check_kind_of_table(table: TableContext) -> None:
    """Refuses to keep a history in a plain table, and to write plain rows into a history table."""
    keeps_history = table.mode.keeps_history
    if keeps_history and table.dialect.capabilities.only_loads:
        problem = "write_mode history closes a version with an UPDATE, and this target takes only loads."
        table.refuse("unsupported_by_target", problem, use_mode("upsert"))
        return
    is_replaced = table.task.drops_tables and table.task.applies_policy
    if not table.existing or is_replaced:
        return
    found = table.existing.schema
    if keeps_history:
        _require_history_table(table, found)
    elif table.task.plans_rows and _is_history_table(found) and not table.wanted.column(VALID_FROM):
        table.refuse(
            "history_table",
            f"It keeps the history of its rows, which write_mode {table.mode.name} would break.",
            use_mode("history"),
            SET_TARGET_NAME,
        )


def _is_history_table(found: TableSchema) -> bool:
    start = found.column(VALID_FROM)
    if not (start and start.needs_a_value and found.column(VALID_TO)):
        return False
    return any(index.is_key and start.name in index.columns for index in found.indexes)


def _require_history_table(table: TableContext, found: TableSchema) -> None:
    start, end = found.column(VALID_FROM), found.column(VALID_TO)
    if not (start and end):
        table.refuse(
            "not_a_history_table",
            f"write_mode history needs a table with {VALID_FROM} in its key and {VALID_TO}, and this one lacks them.",
            SET_TARGET_NAME,
            "drop or rename the table, so that the stream creates it",
        )
        return
    for column in (start, end):
        if column.type.kind not in (Kind.TIMESTAMP, Kind.INSTANT):
            problem = f"Column {column.name!r} is {column.type} in the target, and a history needs a timestamp."
            table.refuse("history_column_type", problem, "alter it", column=column.name)
        elif table.task.is_cdc and column.type.resolution > _FINE_ENOUGH:
            problem = f"Column {column.name!r} is {column.type}, which is too coarse to tell CDC's commits apart."
            table.refuse("history_column_type", problem, "give it microseconds", column=column.name)
    if start.type.resolution != end.type.resolution:
        problem = f"{start.name} is {start.type} and {end.name} is {end.type}, so versions could overlap."
        table.refuse("history_column_type", problem, "give both the same type", column=end.name)
    for index in _whole_table_keys(found):
        if not {start.name, end.name} & set(index.columns) and not _is_surrogate(index, found, table.wanted):
            problem = f"The unique key ({', '.join(index.columns)}) would refuse a second version of a row."
            table.refuse("history_unique_key", problem, f"add {start.name} to it", "drop it")


def _whole_table_keys(table: TableSchema) -> Iterator[Index]:
    return (index for index in table.indexes if index.is_key)


def _is_surrogate(index: Index, found: TableSchema, wanted: TableSchema) -> bool:
    """Whether the target gives each version a value of its own in one of the index's columns."""
    return any(found.by_name[name].generated or not wanted.column(name) for name in index.columns)


def checked_with_times(table: TableContext, load: Load) -> Load:
    """The load with its times cut to what its columns hold, after the checks that need its columns."""
    if load.keeps_history and isinstance(table.dialect, _ComparesValues):
        for column in table.dialect.incomparable_columns(load):
            table.refuse(
                "history_not_comparable",
                f"The target can't tell exactly whether a value of {column.name!r} ({column.type}) has changed, so "
                "unchanged rows would get new versions.",
                Remedy("leave it out with exclude_columns", uses="exclude_columns"),
                use_mode("upsert"),
                column=column.name,
            )
    if load.soft_delete and table.existing and not table.task.follows_log:
        _warn_of_unique_keys(table, load)
    if load.loaded_at and load.time:
        _check_loaded_at(table, load.target.by_name[load.loaded_at])
        load = load.at(load.time)
    return load.versions_at(load.version_time) if load.keeps_history else load


def _check_loaded_at(table: TableContext, column: Column) -> None:
    if column.type.kind in (Kind.TIMESTAMP, Kind.INSTANT) and column.type.resolution > _FINE_ENOUGH:
        problem = f"Column {column.name!r} is {column.type}, so two writes in a row may get the same time."
        table.warn("loaded_at_coarse", problem, "give it microseconds", column=column.name)


def _warn_of_unique_keys(table: TableContext, load: Load) -> None:
    for index in _whole_table_keys(load.target):
        if not set(load.key) <= set(index.columns) and load.soft_delete not in index.columns:
            table.warn(
                "soft_delete_unique_key",
                f"A soft-deleted row keeps its values, so the unique key ({', '.join(index.columns)}) will refuse "
                "a new row that has the same.",
                "make that index non-unique",
            )
    for index in load.target.indexes:
        if index.is_exclusion and str(load.soft_delete) not in (index.definition or ""):
            table.warn(
                "soft_delete_unique_key",
                f"A soft-deleted row keeps its values, so the exclusion constraint {index.name} will refuse a new "
                "row that conflicts with them.",
                "drop it",
            )
