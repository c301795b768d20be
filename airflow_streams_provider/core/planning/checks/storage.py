"""The options that a kind of target has no use for, and what its tables can't have."""

from collections.abc import Iterator, Sequence

from ...dialect import Capabilities
from ...errors import ConfigError
from ...findings import Finding, warning
from ...table_job import TableJob
from ...task import Task
from ...wording import counted


def refuse_idle_options(task: Task, tables: Sequence[TableJob], can: Capabilities) -> None:
    if task.retention is not None and not can.keeps_versions:
        raise ConfigError(
            f"retention_days is for the old versions of Delta and Iceberg tables, and {task.target} keeps none. "
            "Remove it."
        )
    partitioned = next((table for table in tables if table.partition_by), None)
    if partitioned and not can.commits_files:
        raise ConfigError(
            f"{partitioned.target}: partition_by is for Delta tables, Iceberg tables and files, and {task.target} is "
            "a database. Remove it."
        )
    if can.keeps_versions and task.user_sql:
        raise ConfigError(
            f"The target is lake tables, which run no SQL. Remove {' and '.join(task.user_sql)}, and run such SQL in "
            "a task of its own, on an engine that reads the lake."
        )
    if can.keeps_versions and task.files and task.ledger_schema:
        raise ConfigError("The target is a folder of Delta tables, which has no schemas. Remove ledger_schema.")


def left_out(new_tables: Sequence[TableJob]) -> Iterator[Finding]:
    """One warning for all that the copies lack, on a target that only records keys."""
    lacking = {"unique constraint": 0, "foreign key": 0, "check": 0, "trigger": 0, "ON UPDATE clause": 0}
    for table in new_tables:
        source = table.source
        lacking["unique constraint"] += sum(
            (index.unique or index.is_exclusion) and set(index.columns) != set(table.key) for index in source.indexes
        )
        lacking["foreign key"] += len(source.foreign_keys) if table.copies_foreign_keys else 0
        lacking["check"] += len(source.checks)
        lacking["trigger"] += len(source.triggers)
        lacking["ON UPDATE clause"] += sum("ON UPDATE" in column.clause for column in table.copied.columns)
    if parts := [counted(number, noun) for noun, number in lacking.items() if number]:
        problem = f"This target's tables get only their columns and their key. Not copied: {', '.join(parts)}."
        yield warning("not_copied", None, problem)
