"""A table's own entries of the ledger: its record, its receipts and its cursors.

Each of our commits first writes them to a new file, `_streams/TOKEN.DIGEST.json.gz`, in the table's folder. The table's
token names the file, so the entries change in the same commit as the rows. The digest is of the table's data files
after that commit. If someone rolls the table back, its data files are those of an earlier file, and that one counts.
"""

import random
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Final

from ...core.errors import PolicyError
from ...core.names import digest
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


def _path(token: int, paths: Iterable[str]) -> str:
    return f"{FOLDER}/{token}.{_files_digest(paths)}{SUFFIX}"


def write_table_ledger(store: Store, ledger: TableLedger, data_files: Iterable[str]) -> None:
    write_once(store, _path(ledger.tokens[-1], data_files), ledger)


def read_table_ledger(table: LakeTable | None) -> TableLedger:
    if table is None or table.token is None:
        return TableLedger()
    store = table.layout.store
    remedy = (
        f"Restore it. Or delete {store.full(FOLDER)}: the table's cursors and receipts are then forgotten, "
        "and CDC copies it again."
    )
    path = _path(table.token, (file.path for file in table.files))
    if found := read_value(store, path, TableLedger, remedy):
        return found
    stored = _stored_files(store)
    if not stored:
        return TableLedger()
    in_force = _in_force(table, stored)
    if in_force and (found := read_value(store, in_force, TableLedger, remedy)):
        return found
    raise PolicyError(f"{store.full(f'{FOLDER}/{table.token}')}.*{SUFFIX} is missing. {remedy}")


def _stored_files(store: Store) -> dict[str, int]:
    """The token of each file in the folder, by path."""
    tokens = {name: name.partition(".")[0] for name in store.children(FOLDER)}
    return {f"{FOLDER}/{name}": int(token) for name, token in tokens.items() if token.isdecimal()}


def _in_force(table: LakeTable, stored: Mapping[str, int]) -> str | None:
    """The latest file that was written for just the table's data files, or else that of our last commit."""
    last = table.token or 0
    ending = f".{_files_digest(file.path for file in table.files)}{SUFFIX}"
    own = [path for path, token in stored.items() if token == last and path.endswith(SUFFIX)]
    if not own:
        return None
    # A commit that was given up has left a file too, so only those count that led to the last one.
    for path in sorted(stored, key=stored.__getitem__, reverse=True):
        if path.endswith(ending) and stored[path] <= last and _led_to(table, stored[path], stored):
            return path
    return own[0]


def _led_to(table: LakeTable, token: int, stored: Mapping[str, int]) -> bool:
    """Whether the commit with this token was published. Each file lists some that were, before it."""
    paths = {its_token: path for path, its_token in stored.items() if path.endswith(SUFFIX)}
    known: Sequence[int] = [table.token or 0]
    while token < known[0] and known[0] in paths:
        found = read_value(table.layout.store, paths.pop(known[0]), TableLedger, "Restore it, or delete it.")
        known = found.tokens if found else known
    return token in known


def expired_ledger_files(table: LakeTable, before: datetime) -> list[str]:
    """The files that were replaced before this time, and so describe no version that the table can be rolled back to.

    The caller must hold the table's lock.
    """
    stored = _stored_files(table.layout.store)
    limit = min(token_at(before), table.token or 0)
    current_then = max((token for token in stored.values() if token <= limit), default=0)
    in_force = _in_force(table, stored)
    return [path for path, token in stored.items() if token < current_then and path != in_force]
