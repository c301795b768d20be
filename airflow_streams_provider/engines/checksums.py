"""What `transfer` asks of a source whose server can hash its rows, so that equal rows never have to travel."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple, Protocol, runtime_checkable

from ..core.plan import Read
from ..core.types import DataType

BUCKETS: Final = 4093  # a prime, so that keys with a stride spread evenly


class Sum(NamedTuple):
    rows: int = 0
    hashes: int = 0


@dataclass(frozen=True)
class ChecksumSide:
    """One side of a comparison."""

    read: Read
    others: Sequence[DataType]  # of each column, on the other side
    other_engine: str
    key: Sequence[int]  # places among the columns
    seed: int  # the same on both sides


class Summer(Protocol):
    """Equal sums prove the rows equal. Unequal ones prove nothing, since two servers may spell a value differently."""

    def can_sum(self, side: ChecksumSide) -> bool: ...

    def sums(self, side: ChecksumSide) -> Mapping[int, Sum]:
        """By bucket. Rows whose keys are spelled alike share one. May run on any thread."""

    def within(self, side: ChecksumSide, buckets: Collection[int]) -> Read: ...


@runtime_checkable
class Summing(Protocol):
    def summer(self) -> Summer: ...
