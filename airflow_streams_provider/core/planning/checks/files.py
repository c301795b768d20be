"""What the policies come to on a target that adds and removes whole files, and can't change a row."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import Final

from ...errors import ConfigError
from ...files import Files
from ...findings import Finding, drift, error
from ...modes import KeyUse
from ...partitions import partitions
from ...plan import Load, TablePlan
from ...remedies import use_mode
from ...schema import TableSchema
from ...state import TargetState
from ...table_job import TableJob
from ...task import Task
from ...wording import first_few

_USE_DELTA: Final = 'write Delta tables into a new folder with format="delta"'


def refuse_row_work(task: Task, tables: Sequence[TableJob]) -> None:
    asked = [*task.user_sql, "ledger_schema"] if task.ledger_schema else task.user_sql
    if asked:
        raise ConfigError(f"The target is files, which run no SQL and have no schemas. Remove {' and '.join(asked)}.")
    if task.shard and task.files and task.files.is_one_file:
        raise ConfigError(f"{task.files} is one file, which shards can't share. Make the path a folder.")
    if not task.plans_rows:
        return
    for table in tables:
        if option := _what_needs_a_key(table):
            raise ConfigError(
                f"{table.target}: {option} matches rows by key, which files can't do. "
                'Write Delta tables, which can: Files(folder, format="delta"). '
                "Or use append, truncate_and_load, or replace_window with a window and partition_by."
            )


def _what_needs_a_key(table: TableJob) -> str | None:
    if table.mode.key is KeyUse.REQUIRED:
        return f"write_mode {table.mode.name}"
    if table.cursor:
        return "a cursor"
    if table.version:
        return "a version"
    return "full_refresh" if table.refreshes_all_windows else None


def check_table(task: Task, state: TargetState, table: TablePlan, wanted: TableSchema) -> Iterator[Finding]:
    files, load, found = task.files, table.load, state.tables.get(table.name)
    assert files
    if load and load.mode.needs_window:
        yield from _check_window(load, task.time_zone)
    if not found:
        return
    if found.foreign_files:
        yield _foreign_files(files, table, first_few(found.foreign_files, 3))
    starts_over = table.is_new or (load and load.empties and not task.shard)
    if found.schema.options and not starts_over:
        yield from _check_beside_old_files(files, table, found.schema.options, wanted.options)


def _foreign_files(files: Files, table: TablePlan, names: str) -> Finding:
    if files.is_one_file:
        problem = f"{names} was not written by a stream, so it is not replaced."
        return error("foreign_files", table.name, problem, "delete it", "set another path")
    problem = f"Its folder holds files that no stream wrote, which are neither compared nor deleted: {names}."
    return drift("foreign_files", table.name, problem)


def _check_beside_old_files(files: Files, table: TablePlan, old_layout: str, layout: str) -> Iterator[Finding]:
    load = table.load
    is_shared = load and load.scope.equal
    replace_them = "delete the folder" if is_shared else use_mode("truncate_and_load", "to replace them")
    remedies = "write to another path", replace_them
    if load and old_layout != layout:
        problem = f"Its files are {old_layout}, and this run writes {layout}."
        yield error("file_layout_differs", table.name, problem, *remedies)
    elif table.changes:
        problem = "Files that are written can't evolve, and readers would miss what differs among them."
        yield error("cannot_evolve", table.name, problem, *remedies, _USE_DELTA)
    elif load and files.is_one_file and load.mode.appends:
        problem = "Rows can't be added to a single file."
        yield error("single_file_append", table.name, problem, "make the path a folder", use_mode("truncate_and_load"))


def _check_window(load: Load, zone: tzinfo) -> Iterator[Finding]:
    window = load.scope.range
    if window is None:  # the write mode has refused that
        return
    assert window.start and window.end
    name = window.column.name
    levels = [level for level in partitions(load.target.partition_by, load.target, zone) if level.column.name == name]
    by_time = [level for level in levels if level.unit]
    if not by_time:
        remedy = f"set Files(..., partition_by='day({name})')"
        yield error(
            "window_not_partitioned", load.name, f"{load.mode.name} replaces whole folders.", remedy, _USE_DELTA
        )
    elif not any(level.begins_at(window.start) and level.begins_at(window.end) for level in by_time):
        yield error(
            "window_splits_partition",
            load.name,
            f"The window, {window}, covers part of a partition by {levels[-1]}, whose other rows would be lost.",
            "use a window of whole partitions",
            "a finer partition_by",
            _USE_DELTA,
        )
