"""What the policies come to on a target that adds and removes whole files, and can't change a row."""

from collections.abc import Iterator, Sequence
from typing import Final

from .errors import ConfigError
from .files import Files
from .findings import Finding, Severity
from .job import Job
from .modes import WriteMode
from .partitions import partitions
from .plan import Load, TablePlan
from .schema import TableSchema
from .selection import Selected
from .state import TargetState
from .table_plan import KEYED

NO_CDC: Final = "CDC changes rows, which files can't do. Replicate to a database, and export from there."


def refuse_row_work(job: Job, selected: Sequence[Selected]) -> None:
    spec = job.spec
    asked = [name for name in ("pre_sql", "check_sql", "write_sql", "ledger_schema") if getattr(spec, name)]
    if asked:
        raise ConfigError(f"The target is files, which run no SQL and have no schemas. Remove {' and '.join(asked)}.")
    for item in selected if job.plans_rows else ():
        options, mode = item.table, spec.mode_of(item.table)
        needs = [f"write_mode {mode}"] * (mode in KEYED) + ["a cursor"] * bool(options.cursor)
        needs += ["a version"] * bool(options.version) + ["full_refresh"] * bool(item.full_refresh and options.window)
        if needs:
            raise ConfigError(
                f"{item.target}: {needs[0]} matches rows by key, which files can't do. "
                "Use append, truncate_and_load, or replace_window with a window and Files(partition_by=)."
            )


def check_files(job: Job, state: TargetState, table: TablePlan, wanted: TableSchema) -> Iterator[Finding]:
    files, load, found = job.spec.target, table.load, state.tables.get(table.name)
    assert isinstance(files, Files)

    def error(message: str) -> Finding:
        return Finding(Severity.ERROR, table.name, message)

    if load and load.mode is WriteMode.REPLACE_WINDOW:
        yield from map(error, _window_problems(job, files, load))
    if not found:
        return
    if others := found.foreign_files:
        some = ", ".join(others[:3]) + f" and {len(others) - 3:,} more" * (len(others) > 3)
        if files.is_one_file:
            yield error(f"{some} was not written by a stream, so it is not replaced. Delete it, or set another path.")
        else:
            kept = f"Its folder holds files that no stream wrote, which are neither compared nor deleted: {some}."
            yield Finding(Severity.DRIFT, table.name, kept)
    if not found.schema.options or table.is_new or (load and load.empties):
        return
    remedy = "Write to another path, or replace them with truncate_and_load."
    if load and found.schema.options != wanted.options:
        yield error(f"Its files are {found.schema.options}, and this run writes {wanted.options}. {remedy}")
    elif table.changes:
        yield error(f"Files that are written can't evolve, and readers would miss what differs among them. {remedy}")
    elif load and files.is_one_file and load.mode is WriteMode.APPEND:
        yield error("Rows can't be added to a single file. Make the path a folder, or use truncate_and_load.")


def _window_problems(job: Job, files: Files, load: Load) -> Iterator[str]:
    window = load.scope.range
    assert window and window.start and window.end
    name = window.column.name
    levels = [p for p in partitions(files.partition_by, load.target, job.time_zone) if p.column.name == name]
    if not any(level.unit for level in levels):
        yield f"replace_window replaces whole folders. Set Files(..., partition_by='day({name})')."
    elif not any(level.unit and level.begins_at(window.start) and level.begins_at(window.end) for level in levels):
        yield (
            f"The window, {window}, covers part of a partition by {levels[-1]}, whose other rows would be lost. "
            "Use a window of whole partitions, or a finer partition_by."
        )
