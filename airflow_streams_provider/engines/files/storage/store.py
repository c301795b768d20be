"""The few things that a writer asks of a store, alike on all of them. Paths are relative to its root."""

import errno
import os
import posixpath
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Final, Self

from fsspec import AbstractFileSystem

from ....core.errors import ConfigError, TransientError
from .object_copy import copy_on_azure, copy_on_s3

IDLE_SECONDS = 30.0  # after which a server may have hung up
_CLOUD_STORES: Final = {"s3", "abfs", "gs"}  # which have buckets and conditional writes
_VERSION_FIELDS: Final = ("size", "mtime", "modify", "ino", "ETag", "LastModified", "etag", "generation")


class Store:
    def __init__(self, fs: Any, root: str) -> None:
        self._fs, self._root = fs, root
        self._protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
        self._is_local = "file" in self._protocols
        # An object store has no rename, and a folder there is only the start of its files' names.
        self.has_folders = not fs.async_impl and type(fs).mv is not AbstractFileSystem.mv
        self._written_at = time.monotonic()

    def reconnected(self) -> Self:
        """The same store on a connection of its own, for another thread."""
        fs = self._fs
        if fs.async_impl or self._is_local:
            return self
        return type(self)(type(fs)(*fs.storage_args, **fs.storage_options | {"skip_instance_cache": True}), self._root)

    def full(self, path: str) -> str:
        return posixpath.join(self._root, path) if path else self._root

    def confine(self, path: str) -> None:
        """Refuse a path that leads out of the root, as one through a link may."""
        resolve = os.path.realpath if self._is_local else posixpath.normpath
        if not Path(resolve(self.full(path))).is_relative_to(resolve(self._root)):
            raise ConfigError(f"{self.full(path)} leads outside {self._root}. Remove the link, or set another path.")

    def require_bucket(self) -> None:
        """A missing bucket is most likely mistyped, so it is never made."""
        if self._protocols.isdisjoint(_CLOUD_STORES) or self.kind(""):
            return
        bucket = self._root.partition("/")[0]
        try:
            self._fs.info(bucket)
        except FileNotFoundError:
            what = "container" if "abfs" in self._protocols else "bucket"
            raise ConfigError(f"There is no {what} {bucket!r}. Correct the path, or create the {what}.") from None
        except Exception:  # an account whose rights begin below the bucket
            return

    def version(self, path: str) -> str | None:
        """Text that changes when the file is replaced, or None if there is no file."""
        info = self._info(path)
        if info is None:
            return None
        return " ".join(str(info[field]) for field in _VERSION_FIELDS if field in info)

    def kind(self, path: str) -> str | None:
        """Either "file" or "directory", or None if there is nothing."""
        if (info := self._info(path)) is None:
            return None
        return "directory" if info["type"] == "directory" else "file"

    def _info(self, path: str) -> dict[str, Any] | None:
        self._fs.invalidate_cache()
        try:
            return dict(self._fs.info(self.full(path)))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def children(self, folder: str) -> dict[str, str]:
        """The kind of each, by name."""
        self._fs.invalidate_cache()
        for _ in range(10):
            try:
                found = self._fs.ls(self.full(folder), detail=True)
            except FileNotFoundError:  # the folder, or a file that went while it was listed
                if self.kind(folder) is None:
                    return {}
            else:
                inside = (entry for entry in found if entry["name"].strip("/") != self.full(folder).strip("/"))
                return {posixpath.basename(entry["name"].rstrip("/")): entry["type"] for entry in inside}
        raise TransientError(f"{self.full(folder)} can't be listed. Check the account's rights, or try again.")

    def files_below(self, folder: str) -> Iterator[str]:
        if not self.has_folders:
            self._fs.invalidate_cache()
            start = self.full(folder).strip("/")
            found = (path.lstrip("/") for path in self._fs.find(self.full(folder)))
            yield from (folder + path.removeprefix(start) for path in found if not path.endswith("/"))
            return
        for name, kind in self.children(folder).items():  # `find` would skip a folder that it can't read
            yield from self.files_below(f"{folder}/{name}") if kind == "directory" else [f"{folder}/{name}"]

    def read(self, path: str) -> bytes | None:
        for tries_left in (2, 1, 0):  # a claim may be gone for the read, and back for the look at why that failed
            try:
                with self._unless_missing(path):
                    return bytes(self._fs.cat_file(self.full(path)))
                break
            except Exception:
                if not tries_left:
                    raise
        return None

    def write(self, path: str, data: bytes) -> None:
        self._fs.pipe_file(self.full(path), data)

    def write_if_absent(self, path: str, data: bytes) -> None:
        """Of several writers one wins, where the store has conditional writes. Read the file to learn which."""
        if self.kind(path):  # some servers that speak S3 ignore the condition
            return
        if self._protocols.isdisjoint(_CLOUD_STORES):
            self.write(path, data)
            return
        try:
            self._fs.pipe_file(self.full(path), data, mode="create")
        except FileExistsError:
            return
        except Exception as error:
            if self.kind(path):
                return
            if getattr(error, "errno", None) != errno.ENOSYS:  # others answer the condition with NotImplemented
                raise
            self.write(path, data)

    @contextmanager
    def creating(self, path: str) -> Iterator[BinaryIO]:
        """A new file, which is whole and durable when the block ends."""
        if time.monotonic() - self._written_at > IDLE_SECONDS:  # as while partitioned rows were gathered
            self._fs = self.reconnected()._fs
        with self._fs.open(self.full(path), "wb", block_size=16 * 2**20) as file:
            if hasattr(file, "set_pipelined"):  # else SFTP waits for an answer after every 32 kB
                file.set_pipelined(True)
            yield file
            file.flush()
            size = file.tell()
            if self._is_local:
                os.fsync(file.fileno())
        self._written_at = time.monotonic()
        self._fs.invalidate_cache()
        if (stored := self._fs.size(self.full(path))) != size:
            raise TransientError(f"{self.full(path)}: {size:,} bytes were sent, {stored:,} stored. Is the disk full?")

    def move(self, path: str, to: str) -> bool:
        """Puts a whole file in the place of another at one stroke. False if it is not there to move."""
        with self._unless_missing(path):
            if self._is_local:  # fsspec would fall back on a copy, which readers could see half done
                Path(self.full(path)).replace(self.full(to))
                _sync(posixpath.dirname(self.full(to)))
            elif self.has_folders:
                self._fs.mv(self.full(path), self.full(to))
            else:
                self._copy(self.full(path), self.full(to))
                self.remove(path)
            return True
        return False

    def _copy(self, source: str, destination: str) -> None:
        if "s3" in self._protocols:
            copy_on_s3(self._fs, source, destination)
        elif "abfs" in self._protocols:
            copy_on_azure(self._fs, source, destination)
        else:
            self._fs.cp_file(source, destination)

    def remove(self, path: str) -> None:
        with self._unless_missing(path):
            self._fs.rm_file(self.full(path))

    def make_folder(self, path: str) -> list[str]:
        """Returns the folders that were missing, outermost first."""
        if not self.has_folders or self.kind(path):
            return []
        above = posixpath.dirname(self.full(path))
        made = self.make_folder(above) if above != self.full(path) else []
        try:
            self._fs.mkdir(self.full(path), create_parents=False)
        except Exception:
            if self.kind(path) != "directory":  # else another writer was quicker
                raise
        return [*made, path]

    def prune(self, folder: str) -> None:
        """Removes it and the folders below it, where they hold no file."""
        for name, kind in self.children(folder).items():
            if kind == "directory":
                self.prune(f"{folder}/{name}")
        self.remove_if_empty(folder)

    def remove_if_empty(self, folder: str) -> None:
        if self.has_folders:
            with suppress(Exception):
                self._fs.rmdir(self.full(folder))

    @contextmanager
    def _unless_missing(self, path: str) -> Iterator[None]:
        """Each store has its own error for a missing file, and FTP has one error for everything."""
        try:
            yield
        except Exception:
            if self.kind(path):
                raise


def _sync(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every file system can
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
