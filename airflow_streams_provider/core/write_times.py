"""The times that `loaded_at` and a history's two columns hold."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from .added_columns import time_text
from .column_map import Role
from .schema import Constant
from .table_job import TableJob


def timed(tables: Iterable[TableJob], snapshot_time: datetime) -> list[TableJob]:
    """The jobs for a write that starts now, from a snapshot of that time.

    The target's tables must be locked, so that each write has a later `loaded_at` than the one that committed before.
    """
    now = time_text(datetime.now(UTC))
    times = {Role.LOADED_AT: Constant(now), Role.VALID_FROM: Constant(time_text(snapshot_time))}

    def with_times(table: TableJob) -> TableJob:
        columns = tuple(
            replace(column, source=replace(column.source, computed=times[column.role]))
            if column.role in times
            else column
            for column in table.columns.columns
        )
        return replace(table, columns=replace(table.columns, columns=columns), time=now)

    return [with_times(table) if table.time else table for table in tables]
