"""Keeps the tables that a stream writes healthy. It follows a commit, and nothing that goes wrong here undoes that."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Final

from ...core.errors import StreamError
from ...core.schema import TableName
from ...core.state import TargetRequest
from ..storage.lease import LeaseHeld
from ..storage.location import reaching
from . import cleanup
from .catalog import Catalog, DataFile, Layout
from .compaction import small_file_groups
from .pruning import Pruner
from .transaction import LakeTransaction, TableChange

log = logging.getLogger(__name__)
DEFAULT_RETENTION: Final = timedelta(days=7)


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Outlook:
    """What a table is once the commit is in. It tells whether upkeep is due, without loading the table again."""

    layout: Layout
    files: Sequence[DataFile]
    tokens: Sequence[int]  # of our commits before this one
    retention: timedelta


class Upkeep:
    def __init__(self, catalog: Catalog, transaction: LakeTransaction, compact: Callable[[TableName], None]) -> None:
        """`compact` merges the small files of a table that the transaction has locked, and commits."""
        self.request = TargetRequest()
        self._catalog = catalog
        self._transaction = transaction
        self._compact = compact
        self._seen: set[TableName] = set()

    def outlooks(self, changes: Sequence[TableChange]) -> dict[TableName, Outlook]:
        """To be asked before the commit. A table that does not change is looked at once in a run."""
        changed = {change.name: change for change in changes}
        outlooks = {}
        for name, (base, tokens) in self._transaction.locked_tables().items():
            if base is None or (name in self._seen and name not in changed):
                continue
            self._seen.add(name)
            change = changed.get(name, TableChange(name))
            removed = set(change.removed)
            files = [*(file for file in base.files if file.path not in removed), *change.added]
            stated = (self.request.retention, base.retention, DEFAULT_RETENTION)
            retention = next(time for time in stated if time is not None)
            outlooks[name] = Outlook(change.layout or base.layout, files, tokens, retention)
        return outlooks

    def run(self, name: TableName, outlook: Outlook) -> None:
        layout = outlook.layout
        with self._apart(name, "small files were not merged"):
            if small_file_groups(layout.table, outlook.files, Pruner(self._catalog.types)):
                self._transaction.lock([name], self.request, waits=False)
                self._compact(name)
        with self._apart(name, "old files were not removed"):
            if cleanup.is_due(layout, outlook.tokens, outlook.retention, now()):
                # With no retention, the user counts on old values being gone when the run ends.
                self._transaction.lock([name], self.request, waits=not outlook.retention)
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
