"""A table's own entries of the ledger: its record, its receipts and its cursors.

Each of our commits first writes them to a new file, `_streams/TOKEN.DIGEST.OWNER.json.gz`, in the table's folder. The
table's token names the file, so the entries change in the same commit as the rows. The digest is of the table's data
files after that commit. A rollback leaves the token as it is, so the file of the commit that the table provably
contains is the one that counts. If there is none, nothing counts as written.
"""

import random
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Final, NamedTuple

from ...core.errors import PolicyError
from ...core.names import digest
from ..ledger_entries import without_progress
from ..storage.store import Store
from .catalog import LakeTable
from .own_files import SUFFIX, read_value, write_once

FOLDER: Final = "_streams"  # both formats' clean-ups leave a folder alone whose name starts with an underscore
RECENT_TOKENS: Final = 100
_TOKENS_PER_MICROSECOND: Final = 1024

Entries = Mapping[str, Mapping[str, str]]  # the contents, by subject and then by entry


@dataclass(frozen=True)
class TableLedger:
    entries: Entries = field(default_factory=dict)
    streams: Mapping[str, int] = field(default_factory=dict)  # the token of each CDC stream's last change, by subject
    tokens: Sequence[int] = ()  # of the latest commits, ending with the one that wrote this


def new_token(after: Iterable[int | None]) -> int:
    """It tells the time of the commit, and is partly random, so that two racing writers don't share one."""
    now = time.time_ns() // 1000 * _TOKENS_PER_MICROSECOND
    return max([now, *filter(None, after)]) + random.SystemRandom().randrange(1, _TOKENS_PER_MICROSECOND)


def token_at(moment: datetime) -> int:
    """Below the tokens of later commits."""
    return int(moment.timestamp() * 1e6) * _TOKENS_PER_MICROSECOND


def _files_digest(paths: Iterable[str]) -> str:
    return digest(*sorted(paths))


class _File(NamedTuple):
    token: int
    data_files: str  # a digest
    owner: str

    @property
    def path(self) -> str:
        return f"{FOLDER}/{self.token}.{self.data_files}.{self.owner}{SUFFIX}"


def write_table_ledger(store: Store, owner: str, ledger: TableLedger, data_files: Iterable[str]) -> None:
    write_once(store, _File(ledger.tokens[-1], _files_digest(data_files), owner).path, ledger)


def read_table_ledger(table: LakeTable | None) -> TableLedger:
    if table is None or table.token is None:
        return TableLedger()
    store = table.layout.store
    remedy = (
        f"Restore it. Or delete {store.full(FOLDER)}: the table's cursors and receipts are then forgotten, "
        "and CDC copies it again."
    )
    latest = _File(table.token, _files_digest(file.path for file in table.files), table.layout.owner)
    if found := read_value(store, latest.path, TableLedger, remedy):
        return found
    stored = _stored_files(store)
    if not stored:
        return TableLedger()
    in_force = _in_force(table, stored)
    file = in_force or _of_commit(table, table.token, stored)
    if file and (found := read_value(store, file.path, TableLedger, remedy)):
        return found if in_force else TableLedger(without_progress(found.entries))
    raise PolicyError(f"{store.full(f'{FOLDER}/{table.token}')}.*{SUFFIX} is missing. {remedy}")


def _stored_files(store: Store) -> list[_File]:
    names = (name.removesuffix(SUFFIX).split(".") for name in store.children(FOLDER) if name.endswith(SUFFIX))
    return [_File(int(parts[0]), parts[1], parts[2]) for parts in names if len(parts) == 3 and parts[0].isdecimal()]


def _in_force(table: LakeTable, stored: Sequence[_File]) -> _File | None:
    """The latest that was written for just the table's data files, or else the one that its history leads to."""
    last, data_files = table.token or 0, _files_digest(file.path for file in table.files)
    if all(file.token != last for file in stored):
        return None
    # The names of data files are unique. That there are none proves nothing about an earlier commit.
    exact = [file for file in stored if file.data_files == data_files and file.token <= last]
    if found := [file for file in exact if table.files or file.token == last]:
        return max(found)
    return _of_commit(table, table.token_in_history(), stored)


def _of_commit(table: LakeTable, token: int | None, stored: Sequence[_File]) -> _File | None:
    found = [file for file in stored if file.token == token]
    # Tables in one folder share a token if one commit wrote them. A table that was renamed has another owner.
    own = [file for file in found if file.owner == table.layout.owner]
    return min(own or found) if own or len({file.owner for file in found}) == 1 else None


def expired_ledger_files(table: LakeTable, before: datetime) -> list[str]:
    """The files that were replaced before this time, and so describe no version that the table can be rolled back to.

    The caller must hold the table's lock.
    """
    stored = _stored_files(table.layout.store)
    own = [file for file in stored if file.owner == table.layout.owner]
    limit = min(token_at(before), table.token or 0)
    current_then = max((file.token for file in own if file.token <= limit), default=0)
    in_force = _in_force(table, stored) if own else None
    return [file.path for file in own if file.token < current_then and file != in_force]
