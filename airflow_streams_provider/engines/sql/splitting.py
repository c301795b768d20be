"""Cuts a table into key ranges, for sources that several connections can read at once."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Final, Self

from ...core.hidden_values import reading_rows
from ...core.plan import Read
from ...core.schema import Column
from ...core.table_request import TableRequest
from ...core.types import MOMENTS, Kind
from .source import SqlSource

_SPLITTABLE_KINDS: Final = MOMENTS | {Kind.INTEGER, Kind.DECIMAL, Kind.TEXT, Kind.UUID}
# A boundary is passed on as text, and in these character sets it comes back as the same value.
_ROUND_TRIP_CHARSETS: Final = (None, "ascii", "latin1", "utf8", "utf8mb3", "utf8mb4")


class ParallelSqlSource(SqlSource):
    """A SQL source that is a `ParallelSource`."""

    @abstractmethod
    def share_snapshot(self, selected: Sequence[TableRequest], others: Sequence[Self]) -> str | None:
        """Right after `open_snapshot`, give the other sources the same snapshot. If that can't be done, say why."""

    def boundaries(self, read: Read, rows: int, most: int) -> list[str]:
        """Values of the first key column that cut the read into at most `most` ranges of at least `rows` rows.

        It walks once along the key's index, so the ranges are even however the keys are spread.
        """
        table = read.table
        if most < 2 or read.query or not table.key:
            return []
        if table.key[0] in table.covered:  # a split load stores its boundaries in the target
            return []
        column = table.by_name[table.key[0]]
        of = column.type
        if of.kind not in _SPLITTABLE_KINDS or of.labels is not None or of.charset not in _ROUND_TRIP_CHARSETS:
            return []
        rows_per_range = max(rows, math.ceil((table.estimated_rows or 0) / most))
        found: list[str] = []
        while True:
            boundary = self._next_boundary(read, column, after=found[-1] if found else None, rows=rows_per_range)
            if boundary is None:
                return found
            found.append(boundary)
            if len(found) >= most:  # the estimate was too low, so each two ranges become one
                found = found[1::2]
                rows_per_range *= 2

    def _next_boundary(self, read: Read, column: Column, *, after: str | None, rows: int) -> str | None:
        """The column's value that many rows further on. None at the end of the table."""
        syntax = self.syntax
        name = syntax.quote(column.name)
        conditions = syntax.conditions(read)
        if after is not None:
            conditions.append(f"{name} > {syntax.constant(after, column.type)}")
        where = " AND ".join(conditions) or "TRUE"
        key = f"SELECT {name} FROM {syntax.relation(read.table)} WHERE {where} ORDER BY {name} LIMIT 1 OFFSET {rows}"
        with self.session.errors_about(f"{read.table.name} in the source"), reading_rows(read.table.name):
            value = self.session.value(f"SELECT {self.as_text(name)} FROM ({key}) AS one_key")
        return None if value is None else str(value)
