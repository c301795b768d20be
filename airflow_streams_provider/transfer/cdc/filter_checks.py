"""Refuses a filter that CDC can't follow, and a log that lacks rows or columns which the stream needs."""

from collections.abc import Iterator, Sequence

from ...core.cdc.row_filter import named_columns, why_keys_may_be_shared
from ...core.cdc.tasks import key_of
from ...core.findings import Finding, error
from ...core.table_job import TableJob
from ...engines.changes import ChangeLog
from ...engines.log_filters import Selection
from ...engines.values.computed import stored_columns


def selection_problems(tables: Sequence[TableJob], log: ChangeLog, *, initial_load: bool) -> Iterator[Finding]:
    for problem in log.selection_problems([_selection(table, initial_load=initial_load) for table in tables]):
        yield error("selection_not_in_log", None, problem)


def _selection(table: TableJob, *, initial_load: bool) -> Selection:
    columns = (*stored_columns(table.columns.sources), *named_columns(table.source, table.where))
    shared = why_keys_may_be_shared(table, initial_load=initial_load) if table.where and key_of(table) else None
    return Selection(table.source, frozenset(column.name for column in columns), table.where, shared)
