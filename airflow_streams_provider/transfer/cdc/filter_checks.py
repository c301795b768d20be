"""Refuses a filter that CDC can't follow, and a log that lacks rows or columns which the stream needs."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from ...core.cdc.row_filter import named_columns, why_keys_may_be_shared
from ...core.cdc.tasks import key_of
from ...core.errors import StreamError, TransientError
from ...core.findings import Finding, error
from ...core.table_job import TableJob
from ...engines.changes import ChangeLog
from ...engines.log_filters import FilteringLog, Selection
from ...engines.values.computed import stored_columns
from ...engines.values.forms import batch_of


def selection_problems(tables: Sequence[TableJob], log: ChangeLog, *, initial_load: bool) -> Iterator[Finding]:
    assert isinstance(log, FilteringLog)
    for table in tables:
        if table.where and (problem := _filter_problem(table, table.where, log)):
            yield error("filter_not_for_cdc", table.target, problem)
    for problem in log.selection_problems([_selection(table, initial_load=initial_load) for table in tables]):
        yield error("source_not_ready", None, problem)


def _selection(table: TableJob, *, initial_load: bool) -> Selection:
    columns = (*stored_columns(table.columns.sources), *named_columns(table.source, table.where))
    shared = why_keys_may_be_shared(table, initial_load=initial_load) if table.where and key_of(table) else None
    return Selection(table.source, frozenset(column.name for column in columns), table.where, shared)


def _filter_problem(table: TableJob, where: str, log: FilteringLog) -> str | None:
    from ...engines.sql.filters.row_only import row_only_problem  # sqlglot is slow to import

    if problem := row_only_problem(table.source, where):
        return problem
    columns = named_columns(table.source, where)
    no_rows = batch_of([pa.nulls(0, pa.string()) for _ in columns])
    try:
        log.selected_rows(table.source, where, columns, no_rows)
    except TransientError:
        raise
    except StreamError as failure:
        return (
            f"The source can't evaluate where={where!r} on logged values: {failure.problem} "
            "Filter by other columns, or move the table to a load."
        )
    return None
