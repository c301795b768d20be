"""Turns a writer's commit into one commit of each table, and then moves its checkpoint into place.

Any writer may finish another's commit, several may do so at once, and one may wake long after. That is safe because a
table's commit succeeds only on the version that it was checked against, and only directly after our previous commit.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from ...core.errors import PolicyError, StreamError, TransientError
from ...core.names import digest
from ...core.schema import TableName
from ..storage.location import reaching
from ..storage.store import Store
from ..storage.work_folder import COMMIT, is_committed, work_files, work_path
from .catalog import Catalog, CommitConflict, LakeTable, TableCommit
from .ledger_folder import LedgerFolder
from .own_files import SUFFIX, read_value
from .table_ledger import TableLedger, read_table_ledger, write_table_ledger

log = logging.getLogger(__name__)
RECORD: Final = f"record{SUFFIX}"  # the suffix of a writer's work file
_TRIES: Final = 5  # while other programs keep committing first


@dataclass(frozen=True)
class Base:
    """What a commit relies on in the version that it was made for."""

    identity: str
    token: int | None
    ledger_token: int | None  # lower than `token` if the table was rolled back
    definition: str  # a digest
    files: str  # a digest

    @classmethod
    def of(cls, table: LakeTable, ledger: TableLedger) -> "Base":
        columns = [(column.name, column.type.native, column.nullable) for column in table.schema.columns]
        definition = digest(columns, table.schema.partition_by, table.layout.arrow_schema, table.layout.location)
        files = digest(*sorted(file.path for file in table.files))
        return cls(table.identity, table.token, ledger.tokens[-1] if ledger.tokens else None, definition, files)


@dataclass(frozen=True)
class PendingCommit:
    commit: TableCommit
    base: Base | None  # None creates the table
    ledger: TableLedger  # the table's entries from then on
    ignores_rows: bool  # it is right whatever rows the table has

    def obstacle(self, now: LakeTable | None) -> str | None:
        """Why it can't be the next commit of this version. It follows another program's only if provably safe."""
        if now is None or self.base is None:
            if now is None and self.base is None:
                return None
            return "another writer has created it" if now else "it was deleted"
        if now.version == self.commit.base and now.identity == self.base.identity:
            return None
        if now.identity != self.base.identity:
            return "it was replaced by another table"
        if now.token != self.base.token:
            return "another stream has written it"
        found = Base.of(now, read_table_ledger(now))
        if found.ledger_token != self.base.ledger_token:
            return "it was rolled back"
        if found.definition != self.base.definition or now.unwritable or self.commit.definition:
            return "another program has committed to it, and its definition may have changed"
        if self.ignores_rows:
            return None
        if found.files != self.base.files or any(now.deleted_rows(file) is not None for file in now.files):
            return "another program has changed its files"
        return None

    def is_in(self, now: LakeTable | None) -> bool:
        token = self.commit.token
        if now is None or now.token is None or now.token < token:
            return False
        return now.token == token or token in read_table_ledger(now).tokens


@dataclass(frozen=True)
class Record:
    """What a writer stages before it commits its lease."""

    tables: Sequence[PendingCommit]
    archives: Sequence[TableName] = ()  # the first of those, which save rows that the others give up


def missing_file(store: Store, commit: TableCommit) -> str | None:
    """Another program's clean-up takes a file that no version has yet for an orphan."""
    lost = next((file.path for file in commit.added if not store.kind(file.path)), None)
    return f"its new file {store.full(lost)} was deleted" if lost else None


class LakePublisher:
    """The `Publisher` of one lease."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._own_writer: str | None = None

    def has_table(self, store: Store, entry: str) -> bool:
        """A table's folder is no table before its first commit, so there is never one to remove."""
        return True

    def publish(self, store: Store, writer: str) -> None:
        remedy = "Delete it. The tables that it had not reached are written again by a retry of the task."
        record = read_value(store, work_path(writer, RECORD), Record, remedy) or Record(())
        for name, reason in self._finish(store, writer, record, {}).items():
            log.warning(
                "%s: the commit of an interrupted writer was given up, since %s. A retry of its task writes the table "
                "again, and a CDC stream copies it again.",
                name,
                reason,
            )

    def publish_own(
        self, store: Store, writer: str, record: Record, checked: dict[TableName, LakeTable | None]
    ) -> dict[TableName, str]:
        """`checked` has the versions that were just looked at. Returns why each table is left out, if any is."""
        self._own_writer = writer
        return self._finish(store, writer, record, checked)

    def _finish(
        self, store: Store, writer: str, record: Record, checked: dict[TableName, LakeTable | None]
    ) -> dict[TableName, str]:
        given_up: dict[TableName, str] = {}
        for pending in record.tables:
            name = pending.commit.table
            if unsaved := given_up.keys() & set(record.archives):
                given_up[name] = f"{min(unsaved)} was not"
                continue
            try:
                with reaching(str(name)):
                    reason = self._publish_table(store, writer, pending, checked)
            except StreamError as error:
                # A failure that may pass leaves the commit to the next writer. One that lasts must not block it.
                may_pass = writer == self._own_writer and not isinstance(error, PolicyError)
                if may_pass or isinstance(error, TransientError):
                    raise
                reason = f"its commit failed ({error.problem})"
            if reason:
                given_up[name] = reason
        LedgerFolder(store).publish(work_files(store, writer))
        store.remove(work_path(writer, COMMIT))
        return given_up

    def _publish_table(
        self, store: Store, writer: str, pending: PendingCommit, checked: dict[TableName, LakeTable | None]
    ) -> str | None:
        """Returns why the table does not get this commit, if so."""
        name = pending.commit.table
        now = checked.pop(name) if name in checked else self._catalog.load(name)
        for _ in range(_TRIES):
            if pending.is_in(now):
                return None
            if not is_committed(store, writer):  # another publisher has finished, and its word stands
                return None if pending.is_in(self._catalog.load(name)) else "another writer could not publish it"
            folder = now.layout.store if now else self._catalog.folder(name, pending.commit.location)
            if reason := pending.obstacle(now) or missing_file(folder, pending.commit):
                return reason
            try:
                self._commit(pending, now, folder)
                return None
            except StreamError as error:  # it may have succeeded even so, or another publisher's may have
                now = self._catalog.load(name)
                if not isinstance(error, CommitConflict) and not pending.is_in(now):
                    raise
        return None if pending.is_in(now) else "other programs kept committing first"

    def _commit(self, pending: PendingCommit, now: LakeTable | None, folder: Store) -> None:
        commit = pending.commit
        kept = {file.path for file in now.files} - set(commit.removed) if now else set()
        write_table_ledger(folder, commit.owner, pending.ledger, [*kept, *(file.path for file in commit.added)])
        self._catalog.commit(replace(commit, base=now.version if now else None))
