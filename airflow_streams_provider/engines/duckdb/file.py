"""Takes and releases a DuckDB file, which either one process may write, or several may read.

Within a process DuckDB opens a file once, and in one mode. So our connections share that instance: readers may join a
writer, as when the source and the target are one file, and a writer waits for other writers and for readers.
"""

import os
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Final
from uuid import uuid4

import duckdb

from ...core.errors import ConfigError, PolicyError, StreamError, TransientError
from ..frames.scratch import temporary_folder
from ..sql.duckdb.session import reason
from ..sql.session import LOCK_WAIT_SECONDS, RETRY_ADVICE

MEMORY_MB: Final = 192  # beyond which DuckDB spills to disk
_MOST_THREADS: Final = 4  # each needs its share of that memory
_POLL_SECONDS: Final = 0.1
_OWN_CONNECTION_SECONDS: Final = 5  # a connection that the user's code holds in this process is unlikely to close


@dataclass(frozen=True)
class FileAccess:
    path: str  # without symbolic links
    connect: Callable[..., Any]  # takes `read_only` and `settings`
    given: frozenset[str]  # the settings that the Airflow connection has chosen
    is_read_only: bool = False

    @property
    def identity(self) -> str:
        return f"duckdb:{self.path}"

    @property
    def limits_memory(self) -> bool:
        """Whether the limit is ours to choose."""
        return not self.given & {"memory_limit", "max_memory"}


class _Busy(Exception):
    """Someone else has the file. The message says who."""


class _OpenElsewhere(_Busy):
    """Other code in this process has opened it with other settings."""


class _Instance:
    """A file, as this process has it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._stack = ExitStack()
        self._root: Any = None
        self._is_writable = False
        self._has_writer = False
        self._users = 0

    @contextmanager
    def joined(self, access: FileAccess, *, writes: bool) -> Iterator[Any]:
        with self._lock:
            if not self._users:
                with ExitStack() as stack:
                    self._root = _open(access, stack, writes=writes)
                    self._stack = stack.pop_all()
                self._is_writable = writes
            elif writes and (self._has_writer or not self._is_writable):
                raise _Busy("another task of this process")
            self._users += 1
            self._has_writer |= writes
        try:
            with closing(self._root.cursor()) as connection:
                yield connection
        finally:
            with self._lock:
                self._users -= 1
                self._has_writer &= not writes
                if not self._users:
                    self._root = None
                    self._stack.close()


_instances: Final[dict[str, _Instance]] = {}


def take(access: FileAccess, stack: ExitStack, check_cancelled: Callable[[], None], *, writes: bool) -> Any:
    """A connection to the file, which `stack` releases. It waits for as long as those who have the file get on."""
    instance = _instances.setdefault(access.path, _Instance())
    seen, since = None, 0.0
    while True:
        check_cancelled()
        try:
            return stack.enter_context(instance.joined(access, writes=writes))
        except _Busy as busy:
            state = str(busy), _last_changes(access.path)
            if state != seen:
                seen, since = state, time.monotonic()
            limit = _OWN_CONNECTION_SECONDS if isinstance(busy, _OpenElsewhere) else LOCK_WAIT_SECONDS
            if time.monotonic() - since >= limit:
                raise TransientError(
                    f"{access.path} is held by {busy}, and has not changed for {limit:g} s. DuckDB lets no one else "
                    f"open a file that is written, and no one write a file that is open. Close it there. {RETRY_ADVICE}"
                ) from None
        time.sleep(random.uniform(0, _POLL_SECONDS))


def _last_changes(path: str) -> list[int]:
    times = []
    for name in (path, f"{path}.wal"):
        with suppress(OSError):
            times.append(Path(name).stat().st_mtime_ns)
    return times


def _open(access: FileAccess, stack: ExitStack, *, writes: bool) -> Any:
    settings: dict[str, Any] = {"python_enable_replacements": False}
    if access.limits_memory:
        settings["memory_limit"] = f"{MEMORY_MB}MB"
        if not access.given & {"threads", "worker_threads"}:
            settings["threads"] = min(os.cpu_count() or 1, _MOST_THREADS)
    if not writes and "temp_directory" not in access.given:  # several readers would share the one beside the file
        settings["temp_directory"] = stack.enter_context(temporary_folder())
    try:
        if writes and not Path(access.path).exists():
            _create(Path(access.path))
        root = stack.enter_context(closing(access.connect(read_only=not writes, settings=settings)))
        (kind,) = root.execute(
            "SELECT type FROM duckdb_databases() WHERE database_name = current_database()"
        ).fetchone()
    except duckdb.Error as error:
        raise _explained(access.path, error) from error
    if kind != "duckdb":  # where its extension is installed, DuckDB opens a SQLite file too
        raise _not_duckdb(access.path) or ConfigError(f"{access.path} is not a DuckDB database. Name another file.")
    return root


def _create(path: Path) -> None:
    """Under another name first. Of two processes that create one file, DuckDB would find it empty in one."""
    new = path.with_name(f".{uuid4().hex}.duckdb")
    try:
        duckdb.connect(new, config={"threads": 1}).close()
        with suppress(OSError):  # another has been faster, or there are no links here and DuckDB must create it
            path.hardlink_to(new)
    finally:
        with suppress(OSError):
            new.unlink()


def _explained(path: str, error: Exception) -> _Busy | StreamError:
    text = reason(error)
    if "Conflicting lock" in text or "Resource temporarily unavailable" in text:
        holder = re.search(r"PID (\d+)", text)
        return _Busy(f"the process {holder[1]}" if holder else "another process")
    if "different configuration" in text or "Unique file handle conflict" in text:
        return _OpenElsewhere("a DuckDB connection of this process")
    if not_duckdb := _not_duckdb(path):
        return not_duckdb
    if isinstance(error, duckdb.IOException):
        return PolicyError(
            f"{path} can't be opened: {text}. Check the path, and the rights on the file and its folder."
        )
    return ConfigError(f"{path} can't be opened: {text}. Check the extras of its connection.")


def _not_duckdb(path: str) -> ConfigError | None:
    """Call it only while the file is not open, since closing any handle of a file ends the process's lock on it."""
    try:
        with Path(path).open("rb") as file:
            header = file.read(16)
    except OSError:
        return None
    if header.startswith(b"SQLite format 3"):
        return ConfigError(
            f"{path} is a SQLite database, such as release 0.2.0 wrote under any name. Rename it to end in .db. "
            "To convert it, then copy it into a new .duckdb file."
        )
    if header[8:12] != b"DUCK":
        what = "is not a DuckDB database" if header else "is empty, which DuckDB does not take for a database"
        return ConfigError(f"{path} {what}. Remove it, or name another file.")
    return None
