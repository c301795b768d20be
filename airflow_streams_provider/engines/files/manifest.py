"""A table's manifest lists its columns and files, and holds its part of the ledger. It is stored beside the files."""

import json
import posixpath
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any, Final

from ...core.errors import PolicyError
from ...core.names import LEDGER, digest
from ...core.schema import Column
from ...core.types import is_list
from ..storage.store import Store
from ..storage.work_folder import COMMIT, WORK, is_committed, work_path
from .types import parse_type

FORMAT: Final = 2  # it adds lists. A manifest without one is written as format 1, which older workers can read.
SUFFIX: Final = ".manifest"  # not .json, which a reader's glob would take for data


def manifest_path(entry: str) -> str:
    """Where a table's published manifest is. `entry` is the table's folder or file, directly under the root."""
    return f"{LEDGER}/{entry}{SUFFIX}"


def pending_path(writer: str, entry: str) -> str:
    """Where a writer keeps a table's new manifest until it is published."""
    return work_path(writer, digest(entry) + SUFFIX)


@dataclass
class Manifest:
    """The names of its fields are the keys of the stored JSON."""

    entry: str  # the table's folder or file
    columns: list[tuple[str, str]] = field(default_factory=list)  # names and types
    encoding: dict[str, Any] = field(default_factory=dict)  # how the files are read
    layout: str = ""  # the encoding and the partitions, in words
    files: dict[str, int] = field(default_factory=dict)  # the rows of each data file that we wrote
    arriving: dict[str, str] = field(default_factory=dict)  # where each file of the last commit was staged
    retired: list[str] = field(default_factory=list)  # what the last commit deletes
    ledger: dict[str, dict[str, str]] = field(default_factory=dict)  # by subject and entry

    def typed_columns(self) -> tuple[Column, ...]:
        return tuple(Column(name, parse_type(native)) for name, native in self.columns)

    def encoded(self) -> bytes:
        has_lists = any(is_list(column.type) for column in self.typed_columns())
        return json.dumps({"format": FORMAT if has_lists else 1, **asdict(self)}, indent=1).encode()


def read_manifest(store: Store, path: str) -> Manifest | None:
    """The manifest at this path, or None if there is no file. A damaged one is refused."""
    if (data := store.read(path)) is None:
        return None
    try:
        content = json.loads(data)
        if (version := content.pop("format")) > FORMAT:
            raise PolicyError(f"{store.full(path)} has format {version}, from a later release. Upgrade the provider.")
        manifest = Manifest(**content)
        _check_paths(manifest)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise PolicyError(f"{store.full(path)} is damaged. Restore it, or delete it with the table's files.") from None
    return manifest


def _check_paths(manifest: Manifest) -> None:
    """Its paths are moved and deleted, so an edited manifest must not lead out of the table or the work folder."""
    for path in [*manifest.files, *manifest.arriving, *manifest.retired]:
        _require_within(manifest.entry, path)
    for path in manifest.arriving.values():
        _require_within(WORK, path)


def _require_within(folder: str, path: str) -> None:
    has_odd_step = any(step in ("", ".", "..") for step in path.split("/"))
    if has_odd_step or not f"{path}/".startswith(f"{folder}/"):
        raise ValueError(path)


def committed(store: Store, entry: str, work: Collection[str]) -> tuple[Manifest | None, bool]:
    """The latest committed manifest, and whether its files are still being moved. `work` lists the work folder."""
    writers = [name.removesuffix(f".{COMMIT}") for name in work if name.endswith(f".{COMMIT}")]
    for writer in writers:
        if is_committed(store, writer) and (pending := read_manifest(store, pending_path(writer, entry))):
            return pending, True
    return read_manifest(store, manifest_path(entry)), False


@dataclass(frozen=True)
class Export:
    """What a reader needs to know of a table that a stream wrote."""

    columns: tuple[Column, ...]
    paths: tuple[str, ...]
    format: str
    compression: str
    delimiter: str
    header: bool
    is_quoted: bool = True


def find_export(fs: Any, path: str) -> Export | None:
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
    still_staged = {}
    if moving:
        still_staged = {
            name: staged for name, staged in manifest.arriving.items() if posixpath.basename(staged) in work
        }
    paths = tuple(store.full(still_staged.get(name, name)) for name in manifest.files)
    return Export(manifest.typed_columns(), paths, **manifest.encoding)
