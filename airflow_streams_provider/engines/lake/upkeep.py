"""Keeps the tables that a stream writes healthy. It follows a commit, and nothing that goes wrong here undoes that."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Final

from ...core.errors import StreamError
from ...core.schema import TableName
from ...core.state import TargetRequest
from ..storage.lease import LeaseHeld
from ..storage.location import reaching
from . import cleanup
from .catalog import Catalog, DataFile, Layout
from .compaction import small_file_groups
from .dead_values import files_with_dead_values, lists_removed_files
from .pruning import Pruner
from .transaction import LakeTransaction, TableChange

log = logging.getLogger(__name__)
DEFAULT_RETENTION: Final = timedelta(days=7)
Compact = Callable[[TableName, Sequence[Sequence[DataFile]]], None]


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Outlook:
    """What a table is once the commit is in. It tells whether upkeep is due, without loading the table again."""

    layout: Layout
    files: Sequence[DataFile]
    tokens: Sequence[int]  # of our commits before this one
    retention: timedelta
    is_idle: bool  # the commit does not change it


class Upkeep:
    def __init__(self, catalog: Catalog, transaction: LakeTransaction, compact: Compact) -> None:
        """`compact` writes each group of a locked table's files again, and commits."""
        self.request = TargetRequest()
        self._catalog = catalog
        self._transaction = transaction
        self._compact = compact
        self._seen: set[TableName] = set()

    def outlooks(self, changes: Sequence[TableChange]) -> dict[TableName, Outlook]:
        """To be asked before the commit. A table that does not change is looked at once in a run."""
        changed = {change.name: change for change in changes}
        outlooks = {}
        for name in self._transaction.locked_tables():
            if name in self._seen and name not in changed:
                continue
            if (base := self._transaction.table(name)) is None:
                continue
            self._seen.add(name)
            tokens = self._transaction.tokens(name)
            change = changed.get(name, TableChange(name))
            removed = set(change.removed)
            files = [*(file for file in base.files if file.path not in removed), *change.added]
            stated = (self.request.retention, base.retention, DEFAULT_RETENTION)
            retention = next(time for time in stated if time is not None)
            outlooks[name] = Outlook(change.layout or base.layout, files, tokens, retention, name not in changed)
        return outlooks

    def run(self, name: TableName, outlook: Outlook) -> None:
        layout = outlook.layout
        with self._apart(name, "small files were not merged"):
            if small_file_groups(layout.table, outlook.files, Pruner(self._catalog.types)):
                self._transaction.lock([name], self.request, waits=False)
                if table := self._transaction.table(name):
                    self._compact(name, small_file_groups(table.schema, table.files, Pruner(self._catalog.types)))
        with self._apart(name, "old files were not removed"):
            if cleanup.is_due(layout, outlook.tokens, outlook.retention, now()):
                # With no retention, the user counts on old values being gone when the run ends.
                lock = partial(self._transaction.lock, [name], self.request, waits=not outlook.retention)
                lock()
                if not outlook.retention and (files := files_with_dead_values(self._transaction.table(name))):
                    self._compact(name, [[file] for file in files])
                    lock()
                # Under a retention, a table that changes gets such a version soon enough.
                if (outlook.is_idle or not outlook.retention) and lists_removed_files(self._transaction.table(name)):
                    self._transaction.commit_same_files(name)
                    lock()
                removed = cleanup.clean_up(self._catalog, name, outlook.retention, now(), self._transaction.check_lock)
                log.info("%s: removed %s files that were no longer needed.", name, f"{removed:,}")

    @contextmanager
    def _apart(self, name: TableName, failure: str) -> Iterator[None]:
        try:
            with reaching(str(name)):
                yield
        except LeaseHeld:  # the writer that has it does the upkeep
            pass
        except StreamError as error:
            log.warning("%s: the write is committed, but %s. A later run tries again. %s", name, failure, error)
        finally:
            self._transaction.rollback()
