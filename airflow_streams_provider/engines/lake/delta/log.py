"""The files of a table's `_delta_log`: which of them make up the latest version, and how one is added or removed.

deltalake never reaches the store. It works on a private copy of the last checkpoint and the commits after it. So every
request is made by the one fsspec client that also writes the data, as the same account and with the same settings.
"""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final

import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from ....core.errors import ConfigError, DataError, TransientError
from ....core.hidden_values import unless_hidden
from ...frames.scratch import temporary_folder
from ...storage.store import Store
from . import LOG

_VERSIONED: Final = re.compile(r"(\d{20})\.(.+)")
_CHECKPOINT: Final = re.compile(r"checkpoint(?:\.\d{10}\.(?P<parts>\d{10})|\.[\da-f-]{36})?\.(?:parquet|json)")
_SIDECARS: Final = f"{LOG}/_sidecars"


def commit_path(version: int) -> str:
    return f"{LOG}/{version:020}.json"


class Log:
    """The log as it was when it was listed."""

    def __init__(self, store: Store, shown: str) -> None:
        self.store = store
        self.shown = shown
        self.commits: set[int] = set()
        self.checkpoints: dict[int, list[str]] = {}  # the files of a whole one, by version
        self._versions: dict[str, int] = {}  # of each file that belongs to one, by path
        names = store.children(LOG) if store.kind(LOG) else {}
        self._has_sidecars = posixpath.basename(_SIDECARS) in names
        parts: dict[tuple[int, int], list[str]] = defaultdict(list)
        for found in filter(None, map(_VERSIONED.fullmatch, names)):
            path, version = f"{LOG}/{found[0]}", int(found[1])
            self._versions[path] = version
            if found[2] == "json":
                self.commits.add(version)
            elif checkpoint := _CHECKPOINT.fullmatch(found[2]):
                count = int(checkpoint["parts"] or 1)
                parts[version, count].append(path)
                if len(parts[version, count]) == count:
                    self.checkpoints[version] = parts[version, count]

    @property
    def latest(self) -> int | None:
        """None if there is no table."""
        return max(self.commits | self.checkpoints.keys(), default=None)

    def _segment(self) -> list[str]:
        """The files that make up the latest version."""
        if self.latest is None:
            return []
        start = max(self.checkpoints, default=-1)
        needed = range(start + 1, self.latest + 1)
        if (missing := next((version for version in needed if version not in self.commits), None)) is not None:
            what = "early commits are gone" if missing == 0 else f"commit {missing} is gone"
            raise ConfigError(f"{self.shown} is a Delta table whose {what}, with no checkpoint. Restore its {LOG}.")
        commits = [commit_path(version) for version in (start, *needed) if version in self.commits]
        return [*self.checkpoints.get(start, ()), *commits]

    @contextmanager
    def copied(self) -> Iterator["LogCopy"]:
        with temporary_folder() as folder, self._explained(folder):
            copy = LogCopy(self.store, Path(folder))
            for path in self._segment():
                copy.fetch(path)
                for sidecar in _sidecars(Path(folder, path)) if self._has_sidecars and "checkpoint" in path else ():
                    copy.fetch(f"{_SIDECARS}/{sidecar}")
            yield copy

    @contextmanager
    def _explained(self, folder: str) -> Iterator[None]:
        try:
            yield
        except DeltaError as error:  # it may quote statistics, which are values of rows
            reason = unless_hidden(str(error).splitlines()[0].replace(f"file://{folder}", self.shown))
            raise DataError(
                f"deltalake can't read {self.shown}/{LOG} ({reason}). If it is damaged, check that it arrived whole. "
                "If it has a new feature, upgrade deltalake."
            ) from None

    def actions(self, version: int, kind: str) -> list[dict[str, Any]]:
        """A commit's actions of one kind."""
        return self.actions_by_kind(version)[kind]

    def actions_by_kind(self, version: int) -> defaultdict[str, list[dict[str, Any]]]:
        """Empty if the commit is gone."""
        found = defaultdict(list)
        for line in filter(bytes.strip, (self.store.read(commit_path(version)) or b"").splitlines()):
            for kind, action in json.loads(line).items():
                if action:
                    found[kind].append(action)
        return found

    def version_at(self, moment: datetime) -> int | None:
        """The version that was current then. None if the log starts later. A commit with no time counts as later."""
        versions = sorted(self.commits)
        found = None
        while versions:
            middle = len(versions) // 2
            times = [info["timestamp"] for info in self.actions(versions[middle], "commitInfo") if "timestamp" in info]
            if times and times[0] <= milliseconds(moment):
                found, versions = versions[middle], versions[middle + 1 :]
            else:
                versions = versions[:middle]
        return found

    def add_checkpoint(self, table: DeltaTable, copy: "LogCopy", *, forget_before: datetime | None = None) -> None:
        """Stores a checkpoint of the table's version, without the files that were removed before `forget_before`."""
        table.create_checkpoint()
        path = f"{LOG}/{table.version():020}.checkpoint.parquet"
        local = copy.folder / path
        if forget_before:
            actions = pq.read_table(local)
            removed_at = pc.struct_field(actions["remove"], "deletionTimestamp")
            pq.write_table(actions.filter(pc.greater(removed_at, milliseconds(forget_before)).fill_null(True)), local)
        if self.store.create_exclusively(path, local.read_bytes()):
            hint = {"version": table.version(), "size": pq.read_metadata(local).num_rows}
            self.store.replace(f"{LOG}/_last_checkpoint", json.dumps(hint).encode())

    def remove_before(self, version: int) -> None:
        """Removes the oldest first, so that no gap is left if it is interrupted."""
        for path in sorted(path for path, its in self._versions.items() if its < version):
            self.store.confine(posixpath.dirname(path))
            self.store.remove(path)


class LogCopy:
    """A folder that deltalake takes for the table's."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._store = store
        self.folder = folder

    def fetch(self, path: str) -> None:
        content = self._store.read(path)
        if content is None:
            raise TransientError(f"{self._store.full(path)} is gone. If the table was being cleaned up, try again.")
        self.put(path, content)

    def put(self, path: str, content: bytes) -> None:
        local = (self.folder / path).resolve()
        if not local.is_relative_to(self.folder.resolve()):
            raise DataError(f"{self._store.full(LOG)} names a file outside its table. Restore the log.")
        local.parent.mkdir(parents=True, exist_ok=True)
        local.write_bytes(content)

    def open(self) -> DeltaTable:
        return DeltaTable(self.folder)


def _sidecars(checkpoint: Path) -> list[str]:
    """The names of the files in which a checkpoint of the second kind keeps its list of data files."""
    if checkpoint.suffix == ".json":
        sidecars = [json.loads(line).get("sidecar") for line in checkpoint.read_bytes().splitlines() if line.strip()]
    elif "sidecar" in pq.read_schema(checkpoint).names:
        sidecars = pq.read_table(checkpoint, columns=["sidecar"])["sidecar"].to_pylist()
    else:
        sidecars = []
    return [posixpath.basename(sidecar["path"]) for sidecar in sidecars if sidecar]


def milliseconds(moment: datetime | None = None) -> int:
    """A time as the log spells it."""
    return int((moment or datetime.now(UTC)).timestamp() * 1000)
