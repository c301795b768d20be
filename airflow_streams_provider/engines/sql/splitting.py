"""Cuts a table into key ranges, for sources that several connections can read at once."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Final, Self

from ...core.plan import Read
from ...core.table_request import TableRequest
from ...core.types import MOMENTS, Kind
from .source import SqlSource

_ORDERED: Final = MOMENTS | {Kind.INTEGER, Kind.DECIMAL, Kind.TEXT, Kind.UUID}
_SURVIVES_AS_TEXT: Final = (None, "ascii", "latin1", "utf8", "utf8mb3", "utf8mb4")


class DivisibleSource(SqlSource):
    @abstractmethod
    def share_snapshot(self, selected: Sequence[TableRequest], others: Sequence[Self]) -> str | None: ...

    def boundaries(self, read: Read, rows: int, most: int) -> list[str]:
        """One walk along the key's index, so that the ranges are even however the keys are spread."""
        table, syntax = read.table, self.syntax
        if most < 2 or read.query or not table.key:
            return []
        name, of = syntax.quote(table.key[0]), table.by_name[table.key[0]].type
        if of.kind not in _ORDERED or of.labels is not None or of.charset not in _SURVIVES_AS_TEXT:
            return []
        step, found = max(rows, -(-(table.estimated_rows or 0) // most)), list[str]()
        while True:
            beyond = [f"{name} > {syntax.constant(last, of)}" for last in found[-1:]]
            where = " AND ".join([*syntax.conditions(read), *beyond]) or "TRUE"
            key = f"SELECT {name} FROM {syntax.relation(table)} WHERE {where} ORDER BY {name} LIMIT 1 OFFSET {step}"
            with self.session.about(f"{table.name} in the source"):
                bound = self.session.value(f"SELECT {self.as_text(name)} FROM ({key}) AS one_key")
            if bound is None:
                return found
            found.append(str(bound))
            if len(found) >= most:  # the estimate was too low
                found, step = found[1::2], step * 2
