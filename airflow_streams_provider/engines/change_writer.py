"""What applying changes asks of a target, and of the source whose cascades it replays."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import pyarrow as pa

from ..core.errors import DataError
from ..core.plan import Load
from ..core.remedies import Remedy
from ..core.schema import Column, ForeignKey


class KeyWouldAct(DataError):
    """The action of a target's foreign key would delete or change a row that the source did not."""

    def __init__(self, message: str, key: ForeignKey, *, remedies: Iterable[Remedy | str] = ()) -> None:
        super().__init__(message, remedies=remedies)
        self.key = key


def is_refusal_by(key: ForeignKey, error: Exception) -> bool:
    """A server's own refusal names the key."""
    if isinstance(error, KeyWouldAct):
        return error.key == key
    message = str(error)
    return key.table.name in message and any(f"{quote}{key.name}{quote}" in message for quote in '"`')


class Collations(Protocol):
    def sort_keys(self, column: Column, values: Sequence[str]) -> list[str]:
        """For each value, a text that is equal for two values exactly if the source's column takes them for equal."""


class ChangeWriter(Protocol):
    """What applying changes needs beyond a load's steps."""

    def begin(self, enforced: Sequence[ForeignKey]) -> AbstractContextManager[Any]:
        """Encloses the changes of one transaction. An error about one of the keys says how to drop it."""

    def attempt(self) -> AbstractContextManager[Any]:
        """What is done inside is undone if it raises."""

    def children(
        self, parents: Load, values: pa.RecordBatch, key: ForeignKey, child: Load, names: Sequence[str], limit: int
    ) -> list[tuple[Any, ...]]:
        """These columns, as `comparable` gives them, of the live rows that refer to the values."""

    def unmatched(self, key: ForeignKey, child: Load, parent: Load | None, limit: int) -> list[tuple[Any, ...]]:
        """The values in live children. Those that are spelled just as a live row of `parent` may be left out."""


class StagingChangeWriter(ChangeWriter, Protocol):
    """That of a target with transactions, where changes are staged. A `Load` stands for its temporary table here."""

    def forget(self, load: Load) -> None:
        """Drops its temporary table, if there is one."""

    def present(self, load: Load) -> int:
        """How many of the staged keys the table has."""

    def count_live(self, load: Load) -> int:
        """How many rows a removal of the staged keys would take."""

    def can_move(self, load: Load) -> bool:
        """Whether an UPDATE can change the table's key."""

    def carry(self, moved: Load, complete: Load) -> int:
        """Stage the moved rows again, with the further values that their old keys hold. Returns how many were found."""

    def drop_carried(self, moved: Load, complete: Load) -> None:
        """Leave in `moved` only the rows that were not found."""

    def check_updates(self, loads: Sequence[Load], keys: Sequence[ForeignKey], *, as_one: bool) -> None:
        """Raise `KeyWouldAct` if an ON UPDATE action would leave a row other than the loads have it."""
