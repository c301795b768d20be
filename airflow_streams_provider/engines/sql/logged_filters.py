"""What the logs of all SQL sources check of a filter before they take it."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from ...core.cdc.row_filter import named_columns
from ...core.errors import StreamError, TransientError
from ..log_filters import FilteringLog, Selection
from ..values.forms import batch_of


def unusable_filters(log: FilteringLog, selections: Sequence[Selection]) -> Iterator[str]:
    """Each filter that may depend on more than the row, or that the source can't evaluate outside its table."""
    for table, _, where, _ in selections:
        if not where:
            continue
        from .filters.row_only import row_only_problem  # sqlglot is slow to import

        if problem := row_only_problem(table, where):
            yield problem
            continue
        columns = named_columns(table, where)
        try:
            log.selected_rows(table, where, columns, batch_of([pa.nulls(0, pa.string()) for _ in columns]))
        except TransientError:
            raise
        except StreamError as failure:
            yield (
                f"The source can't evaluate where={where!r} on the logged values of {table.name}. {failure.problem} "
                "Filter by other columns, or move the table to a load."
            )
