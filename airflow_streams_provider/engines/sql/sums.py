"""Sums of row hashes, computed by a server. Each engine spells a row as the same text, which no other row has."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Final

from ...core.plan import Read
from ...core.schema import Column
from ...core.types import DataType, Kind
from ..checksums import BUCKETS, ChecksumSide, Sum
from .session import Session
from .syntax import Syntax

_TEXTS: Final = frozenset({Kind.TEXT, Kind.JSON, Kind.OTHER, Kind.BITS})  # may be empty, or hold a comma
# Within each of these, one spelling is one value. The bits 10 are not the number 10.
_SPELLED_ALIKE: Final = (
    {Kind.BOOLEAN, Kind.INTEGER, Kind.DECIMAL},
    {Kind.TIMESTAMP, Kind.INSTANT},
    {Kind.TIME, Kind.DURATION, Kind.INTERVAL},
)


class SqlSummer(ABC):
    def __init__(self, session: Session, syntax: Syntax) -> None:
        self.session, self.syntax = session, syntax

    @abstractmethod
    def text(self, column: Column, other: DataType) -> str:
        """The value as text that tells it from every other, or NULL."""

    @abstractmethod
    def hashed(self, parts: Sequence[str], side: ChecksumSide) -> str:
        """An integer for the parts that are not NULL, joined by commas: the first 56 bits of their SHA-256."""

    def can_sum(self, side: ChecksumSide) -> bool:
        pairs = ({ours.type.kind, theirs.kind} for ours, theirs in zip(side.read.columns, side.others, strict=True))
        return all(
            len(kinds) == 1
            or (Kind.TEXT in kinds and Kind.BYTES not in kinds)
            or any(map(kinds.issubset, _SPELLED_ALIKE))
            for kinds in pairs
        )

    def sums(self, side: ChecksumSide) -> Mapping[int, Sum]:
        rows = self._hash_of(side, range(len(side.others)))
        query = self.syntax.select(side.read, f"{self._bucket(side)}, count(*), sum({rows})")
        with self.session.about(side.read.table.name):
            found = self.session.rows(f"{query} GROUP BY 1")
        return {int(bucket): Sum(int(count), int(hashes)) for bucket, count, hashes in found}

    def within(self, side: ChecksumSide, buckets: Collection[int]) -> Read:
        chosen = f"{self._bucket(side)} IN ({', '.join(map(str, buckets))})"
        return replace(side.read, where=" AND ".join([*self.syntax.conditions(side.read), chosen]), range=None)

    def _hash_of(self, side: ChecksumSide, places: Sequence[int]) -> str:
        parts = []
        for at in places:
            column, other = side.read.columns[at], side.others[at]
            text = self.text(column, other)
            is_text = _TEXTS & {column.type.kind, other.kind}
            parts += [f"coalesce(octet_length({text}), -1)", text] if is_text else [f"coalesce({text}, '')"]
        return self.hashed(parts, side)

    def _bucket(self, side: ChecksumSide) -> str:
        """From whole numbers if there are any, which spares a second hash."""
        columns = side.read.columns
        whole = [
            f"coalesce(abs({self.syntax.quote(columns[at].name)} % {BUCKETS}), 0)"
            for at in side.key or range(len(columns))
            if columns[at].type.kind is side.others[at].kind is Kind.INTEGER
        ]
        return f"abs(({' + '.join(whole) or self._hash_of(side, side.key or [0])}) % {BUCKETS})"
