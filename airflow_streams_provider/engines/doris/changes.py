"""What CDC needs of Doris to apply a batch of changes. Each of its steps is a load that writes or deletes by key."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, Protocol

import pyarrow as pa

from ...core.errors import DataError, PolicyError
from ...core.plan import Load
from ...core.remedies import Remedy
from ...core.schema import ForeignKey, TableName
from .commit import PendingCommit


class _Target(Protocol):
    """The part of `DorisTarget` that is used here."""

    applies_changes: bool

    @property
    def pending(self) -> PendingCommit: ...

    def undo(self, *, loads: int, swaps: int) -> None: ...


class DorisChangeWriter:
    def __init__(self, target: _Target) -> None:
        self._target = target

    @contextmanager
    def begin(self, enforced: Sequence[ForeignKey]) -> Iterator[None]:
        self._target.applies_changes = True
        try:
            yield
        finally:
            self._target.applies_changes = False

    @contextmanager
    def undoing_on_error(self) -> Iterator[None]:
        """Works as a savepoint does: a `DataError` undoes the loads and swaps of the block."""
        loads = len(self._target.pending.loads)
        swaps = len(self._target.pending.swaps)
        try:
            yield
        except DataError:
            self._target.undo(loads=loads, swaps=swaps)
            raise

    def read_children(
        self, parents: Load, values: pa.RecordBatch, key: ForeignKey, child: Load, names: Sequence[str], limit: int
    ) -> NoReturn:
        _refuse_cascade(key.table)

    def unmatched_references(self, key: ForeignKey, child: Load, parent: Load | None, limit: int) -> NoReturn:
        _refuse_cascade(key.table)


def _refuse_cascade(child: TableName) -> NoReturn:
    raise PolicyError(
        f"{child}: a change may have cascaded into it, which the source's log leaves out and a load can't repeat.",
        remedies=[Remedy("run once with full_refresh=['*']", mode="cdc")],
    )
