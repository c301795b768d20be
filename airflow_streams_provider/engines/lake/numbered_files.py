"""Lets DuckDB read data files wherever they lie, and no other file. It knows each only by a number.

So it needs no extension and no credentials, and it can't take a character of a path for a glob or a partition.
"""

import io
from contextvars import copy_context
from datetime import UTC, datetime
from typing import Any, Final, NamedTuple

from fsspec import AbstractFileSystem

from ...core.errors import StreamError, TransientError
from ..storage.location import reaching
from ..storage.store import Store
from .catalog import DataFile, Layout

ROOT: Final = "lake://"


class _Entry(NamedTuple):
    store: Store
    path: str
    size: int
    table: str  # for messages


class NumberedFiles(AbstractFileSystem):  # type: ignore[misc]
    protocol = "lake"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self.failure: StreamError | None = None  # of a read. DuckDB passes on only its text.
        self._context = copy_context()  # DuckDB reads on threads of its own, and messages must hide masked values
        self._entries: list[_Entry] = []
        self._numbers: dict[tuple[str, str], int] = {}

    def number(self, layout: Layout, file: DataFile) -> int:
        """The same for a file each time."""
        number = self._numbers.setdefault((layout.location, file.path), len(self._entries))
        if number == len(self._entries):
            self._entries.append(_Entry(layout.store, file.path, file.size, str(layout.table.name)))
        return number

    def read_range(self, entry: _Entry, start: int, end: int) -> bytes:
        return self._context.copy().run(self._read_range, entry, start, end)

    def _read_range(self, entry: _Entry, start: int, end: int) -> bytes:
        try:
            with reaching(f"A data file of {entry.table}"):
                try:
                    return entry.store.read_range(entry.path, start, end)
                except FileNotFoundError:
                    raise TransientError(
                        f"{entry.table}: one of its data files is missing. If another program has just cleaned the "
                        "table up, try again. Otherwise restore the file, or recreate the table."
                    ) from None
        except StreamError as error:
            self.failure = error
            raise

    def _entry(self, path: str) -> _Entry:
        name = path.removeprefix(ROOT)
        if not name.isdecimal() or int(name) >= len(self._entries):
            raise FileNotFoundError(path)
        return self._entries[int(name)]

    # What fsspec asks of a file system

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": self._entry(path).size}

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        return []

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # a data file never changes

    def _open(self, path: str, mode: str = "rb", **options: Any) -> "_Reader":
        if mode != "rb":
            raise PermissionError(path)
        return _Reader(self, self._entry(path))


class _Reader(io.RawIOBase):
    """It fetches just what is asked for, and holds neither a buffer nor a descriptor."""

    def __init__(self, files: NumberedFiles, entry: _Entry) -> None:
        self._files, self._entry, self._position = files, entry, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._entry.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._entry.size if size < 0 else min(self._entry.size, self._position + size)
        data = self._files.read_range(self._entry, self._position, end) if end > self._position else b""
        self._position += len(data)
        return data
