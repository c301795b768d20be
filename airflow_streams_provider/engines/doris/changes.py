"""What applying changes comes to where each step is a load that overwrites or deletes by key."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, Protocol

import pyarrow as pa

from ...core.errors import DataError, PolicyError
from ...core.plan import Load
from ...core.schema import ForeignKey, TableName
from .commit import Work


class _PendingWork(Protocol):
    applies_changes: bool

    @property
    def work(self) -> Work: ...

    def undo(self, loads: int, swaps: int) -> None: ...


class DorisChangeWriter:
    def __init__(self, target: _PendingWork) -> None:
        self._target = target

    @contextmanager
    def begin(self, enforced: Sequence[ForeignKey]) -> Iterator[None]:
        self._target.applies_changes = True
        try:
            yield
        finally:
            self._target.applies_changes = False

    @contextmanager
    def attempt(self) -> Iterator[None]:
        loads, swaps = len(self._target.work.loads), len(self._target.work.swaps)
        try:
            yield
        except DataError:
            self._target.undo(loads, swaps)
            raise

    def children(
        self, parents: Load, values: pa.RecordBatch, key: ForeignKey, child: Load, names: Sequence[str], limit: int
    ) -> NoReturn:
        _refuse_cascade(key.table)

    def unmatched(self, key: ForeignKey, child: Load, parent: Load | None, limit: int) -> NoReturn:
        _refuse_cascade(key.table)


def _refuse_cascade(child: TableName) -> NoReturn:
    raise PolicyError(
        f"{child}: a change may have cascaded into it, which the source's log leaves out and a load can't repeat. "
        "Run once with full_refresh=['*']."
    )
