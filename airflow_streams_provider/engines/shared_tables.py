"""What a target may need to offer, so that the CDC streams of several shards can write its tables at the same time."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from ..core.schema import TableName


@runtime_checkable
class KeepsLocks(Protocol):
    """A target whose locks outlast a transaction."""

    def unlock(self) -> None:
        """Lets other writers have the tables that `lock` took. The transaction must have ended."""


@runtime_checkable
class ShowsColumnTypes(Protocol):
    """A target in which a write goes wrong if a column's type has changed since it was inspected."""

    def column_types(self, tables: Sequence[TableName]) -> object:
        """A value that changes when a column of these tables does. It takes far less time than `inspect`."""
