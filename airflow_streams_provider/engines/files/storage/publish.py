"""Moves a commit's files into their folders. Anyone may do that, again and again, and several at once."""

import json
import posixpath
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import Final

from ....core.errors import PolicyError
from .manifest import SUFFIX, Manifest, is_committed, manifest_path, read_manifest, work_files, work_path
from .store import Store

_EXPECTED: Final = "expected"


class LostFile(PolicyError):
    """A committed file is gone, which no retry can mend."""


def record_arrivals(store: Store, writer: str, manifests: Sequence[Manifest], overwritten: Collection[str]) -> None:
    """Notes what each new file's place holds now. That tells a staged file that was moved from one that was lost."""
    paths = (path for manifest in manifests for path in manifest.arriving)
    versions = {path: store.version(path) if path in overwritten else None for path in paths}
    with store.creating(work_path(writer, _EXPECTED)) as file:
        file.write(json.dumps(versions).encode())


def publish(store: Store, writer: str) -> None:
    """New files come before old ones go, so that one or the other set is whole.

    A publisher that wakes after later commits can't harm them: its staged files are gone, and the names that it
    deletes are never used again.
    """
    work = work_files(store, writer)
    pending = {at: manifest for at in work if at.endswith(SUFFIX) and (manifest := read_manifest(store, at))}
    arriving = {path: staged for manifest in pending.values() for path, staged in manifest.arriving.items()}
    versions = json.loads(store.read(work_path(writer, _EXPECTED)) or b"{}")

    for folder in set(map(posixpath.dirname, arriving)):  # a stale writer may have cleared it away
        store.make_folder(folder)
    # Files that are no longer staged come first, so that a loss is found before more is changed.
    for path in sorted(arriving, key=lambda path: arriving[path] in work):
        if store.move(arriving[path], path):
            continue
        if path in versions and store.version(path) in (None, versions[path]):
            if not is_committed(store, writer):  # another publisher has finished
                return
            raise _lost(store, writer, path)

    for at, manifest in pending.items():
        for path in manifest.retired:
            store.remove(path)
        emptied = {str(folder) for path in manifest.retired for folder in PurePosixPath(path).parents[:-2]}
        for folder in sorted(emptied, reverse=True):
            store.remove_if_empty(folder)
        store.move(at, manifest_path(manifest.entry))  # if it is gone, another publisher has moved it
    store.remove(work_path(writer, "commit"))


def _lost(store: Store, writer: str, path: str) -> LostFile:
    return LostFile(
        f"{store.full(path)} was committed, but it is neither there nor among the staged files, so no old file was "
        f"deleted. If it arrived and was fetched, delete {store.full(work_path(writer, _EXPECTED))} and run again. "
        f"Otherwise delete {store.full(work_path(writer, 'commit'))}, which gives up that write, and run again."
    )
