"""Removes the files of ours that a table no longer needs, once the retention has passed.

A file's own age says nothing of when it stopped being needed, and a table may forget a version early. So a clean-up
marks each such file with the time at which it first saw that, and a later one removes it. The same goes for the
leftovers of a killed writer, which no version ever had.
"""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Final, TypeVar

from ...core.errors import PolicyError
from ...core.schema import TableName
from ..storage.store import PARTIAL_PREFIX, Store
from .catalog import Catalog, LakeTable, Layout
from .own_files import SUFFIX, read_value, write_value
from .table_ledger import FOLDER, expired_ledger_files, token_at

COMMITS_BETWEEN = 50
_LONGEST_INTERVAL: Final = timedelta(days=1)
_LAST_RUN: Final = "cleaned"  # apart from the marks, since each write reads it
_MARKS: Final = "unneeded"
_METADATA_FOLDERS: Final = ("metadata", "_delta_log")
T = TypeVar("T")


@dataclass(frozen=True)
class _LastRun:
    token: int = 0  # that a commit would have had at that time


@dataclass(frozen=True)
class _Marks:
    since: dict[str, datetime] = field(default_factory=dict)  # by the file's name


def is_due(layout: Layout, tokens: Sequence[int], retention: timedelta, now: datetime) -> bool:
    """`tokens` are those of the table's latest commits."""
    if not retention:
        return True
    last = _read(layout, _LAST_RUN, _LastRun).token or min(tokens, default=token_at(now))
    interval = min(retention / 4, _LONGEST_INTERVAL)
    has_many_commits = sum(token > last for token in tokens) >= COMMITS_BETWEEN
    return has_many_commits or last <= token_at(now - interval)


def clean_up(
    catalog: Catalog, name: TableName, retention: timedelta, now: datetime, check_lock: Callable[[], None]
) -> int:
    """Returns the number of files removed. The caller must hold the table's lock, so no file is about to be needed."""
    before = now - retention
    if not (table := _writable(catalog, name)):
        return 0
    layout, store = table.layout, table.layout.store
    store.confine(FOLDER)
    store.make_folder(FOLDER)
    # First, so that a clean-up that keeps failing is not tried after every write.
    write_value(store, _path(layout, _LAST_RUN), _LastRun(max(token_at(now), table.token or 0)))
    own = list(_own_files(layout))
    catalog.expire_versions(table, before)
    if not (table := _writable(catalog, name)):
        return 0
    if (table.layout.location, table.layout.owner) != (layout.location, layout.owner):  # it was replaced meanwhile
        return 0
    # By name, which is unique. A path may have several spellings, as on a disk that ignores case.
    needed = set(map(posixpath.basename, catalog.needed_files(table, before)))
    current = {posixpath.basename(file.path) for file in table.files}
    earlier = _read(layout, _MARKS, _Marks).since

    marks, due = {}, expired_ledger_files(table, before)
    for path in own:
        file = posixpath.basename(path)
        is_needed_metadata = file in needed and not file.endswith(".parquet")
        if file in current or is_needed_metadata:
            continue
        since = earlier.get(file, now)
        if since <= before and file not in needed:
            due.append(path)
        else:
            marks[file] = since

    due = _outside_inner_tables(store, due)
    check_lock()
    for path in due:
        store.remove(path)
    for folder in sorted({folder for path in due for folder in _partition_folders(path)}, reverse=True):
        store.remove_if_empty(folder)
    write_value(store, _path(layout, _MARKS), _Marks(marks))
    return len(due)


def _writable(catalog: Catalog, name: TableName) -> LakeTable | None:
    """A feature that we don't know may need files in a way that we don't see."""
    table = catalog.load(name)
    return None if table is None or table.unwritable else table


def _path(layout: Layout, name: str) -> str:
    return f"{FOLDER}/{name}.{layout.owner}{SUFFIX}"


def _read(layout: Layout, name: str, kind: type[T]) -> T:
    """A file that is missing or damaged only delays the removal."""
    with suppress(PolicyError):
        return read_value(layout.store, _path(layout, name), kind, "") or kind()
    return kind()


def _own_files(layout: Layout) -> Iterator[str]:
    """Those that are named as this table's, and lie where we put them. Other tables may have files there too."""
    for folder in (layout.data_folder, *_METADATA_FOLDERS):
        for path in layout.store.files_in(folder, enters=_is_partition):
            if posixpath.basename(path).startswith((layout.file_prefix, PARTIAL_PREFIX)):
                yield path


def _outside_inner_tables(store: Store, paths: Sequence[str]) -> list[str]:
    """A folder that is named like a partition may be a table of its own, such as a copy of this one."""
    folders = {folder for path in paths for folder in _partition_folders(path)}
    tables = {folder for folder in folders if any(store.kind(f"{folder}/{name}") for name in _METADATA_FOLDERS)}
    return [path for path in paths if tables.isdisjoint(_partition_folders(path))]


def _is_partition(folder_name: str) -> bool:
    return "=" in folder_name


def _partition_folders(path: str) -> Iterator[str]:
    """Their names show values of rows that are gone."""
    while _is_partition(posixpath.basename(path := posixpath.dirname(path))):
        yield path
