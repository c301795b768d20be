"""Matches the columns that a change was logged with to the target's.

They need not be those that the source's catalog has now, so each set of logged columns gets a plan of its own.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..column_map import ColumnMap
from ..dialect import Dialect
from ..errors import PolicyError, refusal
from ..plan import Load
from ..planning.planner import plan_one_table
from ..schema import Column, TableSchema, index_on
from ..state import TargetState
from ..table_job import TableJob
from ..task import Task
from .tasks import changes_task, key_of


def bind(
    task: Task,
    table: TableJob,
    logged: Sequence[Column],
    state: TargetState,
    dialect: Dialect,
    *,
    validates_types: bool,
) -> Load:
    """How changes with these columns are written. Each value is checked, and with `validates_types` each type too."""
    found = state.tables[table.target].schema
    described = [_described(column, table, found if validates_types else None) for column in logged]
    columns = _one_for_each_target(table.columns.for_columns(described), table)
    if lacking := set(key_of(table)) - columns.by_source.keys():
        raise PolicyError(
            f"{table.source.name}: a change lacks the key column {min(lacking)!r}. Name the table in full_refresh."
        )
    has_key = table.key and set(table.key) <= columns.by_source.keys()
    indexes = (index_on("", table.key, primary=True),) if has_key else ()
    as_logged = replace(table.source, columns=tuple(described), indexes=indexes, foreign_keys=(), checks=())
    table = replace(table, source=as_logged, columns=columns, declared_key=())
    plan = plan_one_table(changes_task(task, validates_types=validates_types), table, state, dialect)
    if plan.errors:
        raise refusal(plan.errors)
    assert plan.tables[0].load
    return plan.tables[0].load


def _one_for_each_target(columns: ColumnMap, table: TableJob) -> ColumnMap:
    """A column that the source has since dropped may have the same name in the target as one that is written today."""
    written_today = table.columns.by_source
    chosen: dict[str, str] = {}
    for column in sorted(columns.columns, key=lambda column: column.source.name not in written_today):
        chosen.setdefault(column.name, column.source.name)
    return columns if len(chosen) == len(columns.columns) else columns.only(chosen.values())


def _described(logged: Column, table: TableJob, validated: TableSchema | None) -> Column:
    """The logged column, with what only the source's catalog knows. `validated` is the target's table."""
    column = replace(table.source.by_name.get(logged.name, logged), type=logged.type)
    # A log without DDL names a user's type, but not what that held at the time. Its values will tell.
    if validated and logged.needs:
        ours = validated.column(table.columns.target_name(logged.name))
        if ours and ours.needs and ours.type.kind is logged.type.kind:
            column = replace(column, type=ours.type)
    # Only the catalog knows NOT NULL, and it may be ahead of the log. So here too the values will tell.
    return replace(column, nullable=False)
