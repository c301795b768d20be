"""What is known of one table's files. It is kept beside them, and holds the table's part of the ledger."""

import json
import posixpath
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any, Final

from ....core.errors import PolicyError
from ....core.names import LEDGER, digest
from ....core.schema import Column
from ..types import parse_type
from .store import Store

FORMAT: Final = 1
WORK: Final = f"{LEDGER}/work"  # what writers have under way, each file named after its writer
SUFFIX: Final = ".manifest"  # not .json, which a reader's glob would take for data
COMMITTED: Final = b"1"  # in a writer's commit file
REVOKED: Final = b"revoked"  # there too, from another writer who has taken the name so that this one can't


def manifest_path(entry: str) -> str:
    """`entry` is the table's folder or file, directly under the root."""
    return f"{LEDGER}/{entry}{SUFFIX}"


def work_path(writer: str, what: str) -> str:
    return f"{WORK}/{writer}.{what}"


def work_files(store: Store, writer: str) -> set[str]:
    return {f"{WORK}/{name}" for name in store.children(WORK) if name.startswith(f"{writer}.")}


def pending_path(writer: str, entry: str) -> str:
    return work_path(writer, digest(entry) + SUFFIX)


def is_committed(store: Store, writer: str) -> bool:
    """A revocation is deleted after its claim, so a commit file that is made later has no claim, and is void."""
    return store.read(work_path(writer, "commit")) == COMMITTED and store.kind(work_path(writer, "claim")) is not None


@dataclass
class Manifest:
    entry: str
    columns: list[tuple[str, str]] = field(default_factory=list)  # names and types
    encoding: dict[str, Any] = field(default_factory=dict)  # how the files are read
    layout: str = ""  # the encoding and the partitions, in words
    files: dict[str, int] = field(default_factory=dict)  # the rows of each data file that we wrote
    arriving: dict[str, str] = field(default_factory=dict)  # where the last commit's files were staged
    retired: list[str] = field(default_factory=list)  # what the last commit deletes
    ledger: dict[str, dict[str, str]] = field(default_factory=dict)  # by subject and entry

    def typed_columns(self) -> tuple[Column, ...]:
        return tuple(Column(name, parse_type(native)) for name, native in self.columns)

    def encoded(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1).encode()


def read_manifest(store: Store, path: str) -> Manifest | None:
    if (data := store.read(path)) is None:
        return None
    try:
        content = json.loads(data)
        if (version := content.pop("format")) > FORMAT:
            raise PolicyError(f"{store.full(path)} has format {version}, from a later release. Upgrade the provider.")
        manifest = Manifest(**content)
        # These paths are moved and deleted, so an edited manifest must not lead anywhere else.
        homes = dict.fromkeys([*manifest.files, *manifest.arriving, *manifest.retired], manifest.entry)
        for name, home in (homes | dict.fromkeys(manifest.arriving.values(), WORK)).items():
            if not f"{name}/".startswith(f"{home}/") or {"", ".", ".."} & set(name.split("/")):
                raise ValueError(name)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise PolicyError(f"{store.full(path)} is damaged. Restore it, or delete it with the table's files.") from None
    return manifest


def committed(store: Store, entry: str, work: Collection[str]) -> tuple[Manifest | None, bool]:
    """The latest manifest, and whether its files are still being moved. `work` lists the work folder."""
    for writer in (name.removesuffix(".commit") for name in work if name.endswith(".commit")):
        if is_committed(store, writer) and (pending := read_manifest(store, pending_path(writer, entry))):
            return pending, True
    return read_manifest(store, manifest_path(entry)), False


@dataclass(frozen=True)
class Export:
    """A table that a stream wrote, for a reader."""

    columns: tuple[Column, ...]
    paths: tuple[str, ...]
    format: str
    compression: str
    delimiter: str
    header: bool
    is_quoted: bool = True


def exported(fs: Any, path: str) -> Export | None:
    """What was last committed to this folder or file, even if its writer died while it moved the files in."""
    root, entry = posixpath.split(path)
    store = Store(fs, root)
    try:
        if not root or store.kind(LEDGER) is None:  # a bucket has nothing beside it
            return None
    except PermissionError:  # an account that may read only the table
        return None
    work = store.children(WORK)
    manifest, moving = committed(store, entry, work)
    if not manifest or not manifest.encoding:
        return None
    staged = {name: at for name, at in manifest.arriving.items() if moving and posixpath.basename(at) in work}
    paths = tuple(store.full(staged.get(name, name)) for name in manifest.files)
    return Export(manifest.typed_columns(), paths, **manifest.encoding)
