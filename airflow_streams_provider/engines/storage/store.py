"""The file operations that a writer needs, made to behave alike on disks, SFTP, FTP and object stores."""

import errno
import os
import posixpath
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Final, Self
from uuid import uuid4

from fsspec import AbstractFileSystem

from ...core.errors import ConfigError, TransientError
from .object_copy import copy_on_azure, copy_on_s3

IDLE_SECONDS = 30.0  # a server may have closed a connection that was idle for this long
PARTIAL_PREFIX: Final = ".streams-"  # starts the name of a file that is about to take its real name
_CLOUD_STORES: Final = {"s3", "abfs", "gs"}  # which have buckets and conditional writes
_VERSION_FIELDS: Final = ("size", "mtime", "modify", "ino", "ETag", "LastModified", "etag", "generation")
_LIST_TRIES: Final = 10
_READ_TRIES: Final = 3
_UPLOAD_BLOCK_BYTES: Final = 16 * 2**20


class Store:
    """A folder of an fsspec file system. The paths that its methods take are relative to that folder, the root."""

    def __init__(self, fs: Any, root: str) -> None:
        self._fs = fs
        self._root = root
        self._protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
        self._is_local = "file" in self._protocols
        self._is_cloud = not self._protocols.isdisjoint(_CLOUD_STORES)
        # An object store has no rename, and a folder there is only a prefix of its files' names.
        has_own_rename = type(fs).mv is not AbstractFileSystem.mv
        self.has_folders = not fs.async_impl and has_own_rename
        self._written_at = time.monotonic()

    def reconnected(self) -> Self:
        """The same store on a connection of its own, for another thread."""
        fs = self._fs
        if fs.async_impl or self._is_local:
            return self
        options = fs.storage_options | {"skip_instance_cache": True}
        return type(self)(type(fs)(*fs.storage_args, **options), self._root)

    def within(self, folder: str) -> Self:
        """The store whose root is this folder."""
        return type(self)(self._fs, self.full(folder))

    def full(self, path: str) -> str:
        """The absolute path, as the file system spells it."""
        return posixpath.join(self._root, path) if path else self._root

    def confine(self, path: str) -> None:
        """Refuses a path that leads out of the root, for example through a symbolic link."""
        resolve = os.path.realpath if self._is_local else posixpath.normpath
        if not Path(resolve(self.full(path))).is_relative_to(resolve(self._root)):
            raise ConfigError(f"{self.full(path)} leads outside {self._root}. Remove the link, or set another path.")

    def require_bucket(self) -> None:
        """Refuses a bucket that does not exist. Its name is most likely mistyped, so it is never created."""
        if not self._is_cloud or self.kind(""):
            return
        bucket = self._root.partition("/")[0]
        try:
            self._fs.info(bucket)
        except FileNotFoundError:
            what = "container" if "abfs" in self._protocols else "bucket"
            raise ConfigError(f"There is no {what} {bucket!r}. Correct the path, or create the {what}.") from None
        except Exception:  # the account may have rights only to a prefix within the bucket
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
        """The kind of each file and folder directly in this folder, by name. A missing folder has none."""
        self._fs.invalidate_cache()
        full = self.full(folder)
        for _ in range(_LIST_TRIES):
            try:
                listed = self._fs.ls(full, detail=True)
            except FileNotFoundError:  # either the folder is missing, or a file was deleted during the listing
                if self.kind(folder) is None:
                    return {}
                continue
            inside = (entry for entry in listed if entry["name"].strip("/") != full.strip("/"))
            return {posixpath.basename(entry["name"].rstrip("/")): entry["type"] for entry in inside}
        raise TransientError(f"{full} can't be listed. Check the account's rights, or try again.")

    def files_below(self, folder: str) -> Iterator[str]:
        """The paths of all files in the folder, at any depth."""
        if not self.has_folders:
            self._fs.invalidate_cache()
            prefix = self.full(folder).strip("/")
            for path in self._fs.find(self.full(folder)):
                if not path.endswith("/"):
                    yield folder + path.lstrip("/").removeprefix(prefix)
            return
        for name, kind in self.children(folder).items():  # `find` would skip a folder that it can't read
            if kind == "directory":
                yield from self.files_below(f"{folder}/{name}")
            else:
                yield f"{folder}/{name}"

    def files_in(self, folder: str, enters: Callable[[str], bool]) -> Iterator[str]:
        """The files in the folder, and in the folders below whose names `enters` accepts. It follows no link."""
        if self._is_local and folder and Path(self.full(folder)).is_symlink():
            return
        if not self.has_folders:  # one listing, however many folders there are
            for path in self.files_below(folder):
                if all(map(enters, path.removeprefix(folder).strip("/").split("/")[:-1])):
                    yield path.lstrip("/")
            return
        for name, kind in self.children(folder).items():
            if kind != "directory":
                yield posixpath.join(folder, name)
            elif enters(name):
                yield from self.files_in(posixpath.join(folder, name), enters)

    def read(self, path: str) -> bytes | None:
        """The file's content, or None if there is no file."""
        # Another writer's file may be missing for the read, and be back when we check why the read failed.
        for _ in range(_READ_TRIES - 1):
            with suppress(Exception):
                return self._read_once(path)
        return self._read_once(path)

    def _read_once(self, path: str) -> bytes | None:
        with self._unless_missing(path):
            return bytes(self._fs.cat_file(self.full(path)))
        return None

    def open(self, path: str) -> Any:
        """A binary file to read from."""
        return self._fs.open(self.full(path), "rb")

    def read_range(self, path: str, start: int, end: int) -> bytes:
        """The file's bytes from `start` up to `end`."""
        return bytes(self._fs.cat_file(self.full(path), start=start, end=end))

    def write(self, path: str, data: bytes) -> None:
        self._fs.pipe_file(self.full(path), data)

    def write_if_absent(self, path: str, data: bytes) -> None:
        """Creates the file unless it exists. Read it afterwards to learn whose write succeeded.

        Only a store with conditional writes guarantees that just one of several simultaneous writers succeeds.
        """
        if self.kind(path):  # some servers that speak S3 ignore the condition
            return
        if not self._is_cloud:
            self.write(path, data)
            return
        try:
            self._fs.pipe_file(self.full(path), data, mode="create")
        except FileExistsError:
            return
        except Exception as error:
            if self.kind(path):
                return
            if getattr(error, "errno", None) != errno.ENOSYS:  # some S3 servers answer with NotImplemented
                raise
            self.write(path, data)

    @property
    def creates_exclusively(self) -> bool:
        return self._is_local or self._is_cloud

    def create_exclusively(self, path: str, data: bytes) -> bool:
        """Creates a whole file in one step. Returns False if another is there, however close the race."""
        try:
            if self._is_local:
                with self._beside(path, data) as partial:
                    os.link(self.full(partial), self.full(path))
                fsync_folder(posixpath.dirname(self.full(path)))
            else:
                self._fs.pipe_file(self.full(path), data, mode="create")
        except Exception:  # the client may have sent it twice, after the first answer was lost
            if (found := self.read(path)) is None:
                raise
            return found == data
        return True

    def require_exclusive_creation(self) -> None:
        """Tries it out, since some disks have no hard links, and some servers that speak S3 ignore the condition."""
        probe = f"_streams-probe-{uuid4().hex}"
        try:
            works = self.create_exclusively(probe, b"1") and not self.create_exclusively(probe, b"2")
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM):
                raise
            works = False
        finally:
            self.remove(probe)
        if not works:
            raise ConfigError(
                f"{self._root}: this store can't create a file only if it is missing, so one commit could overwrite "
                "another. Use a disk with hard links, or a server with conditional writes."
            )

    def replace(self, path: str, data: bytes) -> None:
        """Writes a file so that a reader sees either the old content or the new."""
        if not self.has_folders:
            self.write(path, data)
            return
        with self._beside(path, data) as partial:
            self.move(partial, path)

    @contextmanager
    def _beside(self, path: str, data: bytes) -> Iterator[str]:
        """A hidden file in the same folder, for as long as the block lasts."""
        partial = posixpath.join(posixpath.dirname(path), f"{PARTIAL_PREFIX}{uuid4().hex}.tmp")
        try:
            with self.creating(partial) as file:
                file.write(data)
            yield partial
        finally:
            self.remove(partial)

    @contextmanager
    def creating(self, path: str) -> Iterator[BinaryIO]:
        """A new file, which is whole and durable when the block ends."""
        if time.monotonic() - self._written_at > IDLE_SECONDS:  # for example, while rows were sorted by partition
            self._fs = self.reconnected()._fs
        with self._fs.open(self.full(path), "wb", block_size=_UPLOAD_BLOCK_BYTES) as file:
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
        """Moves a file, and atomically replaces any file at `to`. Returns False if there is no file to move."""
        with self._unless_missing(path):
            if self._is_local:  # fsspec would fall back on a copy, which readers could see half done
                Path(self.full(path)).replace(self.full(to))
                fsync_folder(posixpath.dirname(self.full(to)))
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
        """Deletes the file, if there is one."""
        with self._unless_missing(path):
            self._fs.rm_file(self.full(path))

    def make_folder(self, path: str) -> list[str]:
        """Creates the folder and its parents. Returns those that were missing, outermost first."""
        if not self.has_folders or self.kind(path):
            return []
        parent = posixpath.dirname(self.full(path))
        made = self.make_folder(parent) if parent != self.full(path) else []
        try:
            self._fs.mkdir(self.full(path), create_parents=False)
        except Exception:
            if self.kind(path) != "directory":  # else another writer was quicker
                raise
        return [*made, path]

    def sync_folder(self, path: str) -> None:
        """Makes the names of the folder's new files and folders durable."""
        if self._is_local:
            fsync_folder(self.full(path))

    def prune(self, folder: str) -> None:
        """Removes the folder and the folders below it, except those that hold a file."""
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
        """Suppresses an error if the file turns out to be missing.

        The error itself does not tell: each store has its own for a missing file, and FTP has one for everything.
        """
        try:
            yield
        except Exception:
            if self.kind(path):
                raise


def fsync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some file systems can't sync a folder
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
