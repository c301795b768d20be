"""What a source's log is asked when a stream takes only some of a table's rows or columns."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from ..core.schema import Column, TableSchema


class Selection(NamedTuple):
    """What a stream needs of one table's changes."""

    table: TableSchema
    columns: frozenset[str]  # whose values it copies, hashes or filters by
    where: str | None
    needs_old_values: str | None  # why the log must hold the earlier values of the filter's columns, if it must


class FilteringLog(Protocol):
    """A part of `ChangeLog`."""

    def selection_problems(self, selections: Sequence[Selection]) -> list[str]:
        """What keeps the log from giving these rows and columns, each with its remedy. Changes nothing."""

    def selected_rows(
        self, table: TableSchema, where: str, columns: Sequence[Column], values: pa.RecordBatch
    ) -> list[int]:
        """The places of those rows of `values` that `where` selects, as it would if the table held them.

        An error may quote a value, so the caller must not show it.
        """
