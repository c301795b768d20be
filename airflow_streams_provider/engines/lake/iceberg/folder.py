"""A table's folder, reached with the settings and credentials that the catalog gives for it."""

import io
import os
import re
from pathlib import Path
from typing import Any, Final

from pyiceberg.io.fsspec import FsspecFileIO, FsspecOutputFile
from pyiceberg.table import Table

from ....core.errors import ConfigError
from ...storage.location import hide_in_errors, secrets_in
from ...storage.store import Store, fsync_folder

_URL: Final = re.compile(r"(?:(?P<scheme>[a-zA-Z][a-zA-Z0-9]*):(?://(?P<authority>[^/]*))?)?(?P<path>.*)", re.DOTALL)
_STORE_OF_SCHEME: Final = {
    "file": "file",
    "s3": "s3",
    "s3a": "s3",
    "s3n": "s3",
    "abfs": "abfs",
    "abfss": "abfs",
    "gs": "gs",
    "gcs": "gs",
}


class StoreFileIO(FsspecFileIO):
    """Reads and writes a table's metadata with the care that a `Store` takes."""

    def get_fs(self, scheme: str, hostname: str | None = None) -> Any:
        fs = super().get_fs(scheme, hostname)
        fs.dircache.use_listings_cache = False  # another writer's new files would be missing from it
        return fs

    def new_output(self, location: str) -> FsspecOutputFile:
        if _split(location)[0] == "file":
            return _LocalOutputFile(location, self.get_fs("file"))
        return super().new_output(location)


class _LocalOutputFile(FsspecOutputFile):
    def create(self, overwrite: bool = False) -> Any:
        path = Path(_split(self.location)[2])
        path.parent.mkdir(parents=True, exist_ok=True)
        return _DurableFile(io.FileIO(path, "w" if overwrite else "x"))


class _DurableFile(io.BufferedWriter):
    """After a power failure, the catalog must not name a file that the disk has lost."""

    def close(self) -> None:
        if not self.closed:
            self.flush()
            os.fsync(self.fileno())
            fsync_folder(str(Path(self.name).parent))
        super().close()


class TableFolder:
    """Translates between the URLs in a table's metadata and the paths of its `Store`."""

    def __init__(self, table: Table, location: str | None = None) -> None:
        self.location = location or table.location().rstrip("/")
        own = table.properties
        for secret in secrets_in({name: value for name, value in table.io.properties.items() if name not in own}):
            hide_in_errors(secret)
        self._scheme, self._account, self._root = _split(self.location)
        if self._scheme not in _STORE_OF_SCHEME:
            raise ConfigError(
                f"{'.'.join(table.name())} lies on {self._scheme}://, which is not supported. Use a warehouse on one "
                f"of: {', '.join(_STORE_OF_SCHEME)}."
            )
        if not self._root.startswith("/"):
            raise ConfigError(
                f"{'.'.join(table.name())} lies at the relative path {self.location}, which no other program would "
                "find. Set the catalog's warehouse to a URL, such as file:///data/lake."
            )
        self.io = table.io if isinstance(table.io, StoreFileIO) else StoreFileIO(dict(table.io.properties))
        root = self._root if self._scheme == "file" else self._root.removeprefix("/")
        self.store = Store(self.io.get_fs(self._scheme, self._account or None), root)

    def url(self, path: str) -> str:
        return f"{self.location}/{path}"

    def path(self, url: str) -> str:
        """Relative to the folder, or else with a leading slash."""
        if url.startswith(f"{self.location}/"):
            return url[len(self.location) :].lstrip("/")
        return _split(url)[2].removeprefix(f"{self._root}/")

    def reaches(self, url: str) -> bool:
        """Whether the file is on the same store as the folder."""
        if url.startswith(f"{self.location}/"):
            return True
        scheme, account, _ = _split(url)
        return (_STORE_OF_SCHEME.get(scheme), account) == (_STORE_OF_SCHEME[self._scheme], self._account)


def _split(url: str) -> tuple[str, str, str]:
    """The scheme, the host of an Azure account, and the path from the bucket on. Iceberg escapes nothing in a URL."""
    found = _URL.fullmatch(url)
    assert found
    scheme = (found["scheme"] or "file").lower()
    bucket, _, account = (found["authority"] or "").partition("@")
    return scheme, account, (bucket if scheme == "file" else f"/{bucket}") + found["path"]
