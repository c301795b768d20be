"""Moves a commit's staged files into their folders.

Publishing is idempotent. Any writer may finish another's commit, and several may do so at the same time.
"""

import json
import posixpath
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath

from ...core.errors import PolicyError, StreamError, TransientError
from ..storage.lease import WriteLease
from ..storage.location import reaching
from ..storage.store import Store
from ..storage.work_folder import COMMIT, EXPECTED, is_committed, work_files, work_path
from .manifest import SUFFIX, Manifest, manifest_path, pending_path, read_manifest


class LostFile(PolicyError):
    """A committed file is gone, and no retry can bring it back."""


class ManifestPublisher:
    """The `Publisher` of a folder of exported tables."""

    def publish(self, store: Store, writer: str) -> None:
        _publish(store, writer)

    def has_table(self, store: Store, entry: str) -> bool:
        return store.kind(manifest_path(entry)) is not None


def commit_manifests(
    store: Store, lease: WriteLease, manifests: Sequence[Manifest], overwritten: Collection[str]
) -> None:
    """Commits the manifests together, and publishes their files. New files take the names in `overwritten`."""
    for manifest in manifests:
        # Whatever may be refused comes before the commit.
        folders = {posixpath.dirname(path) for path in manifest.arriving}
        for folder in sorted(folders):
            store.confine(folder)
            lease.make_folder(folder)
        with store.creating(pending_path(lease.writer, manifest.entry)) as file:
            file.write(manifest.encoded())
    _record_destinations(store, lease.writer, manifests, overwritten)
    lease.commit({path for manifest in manifests for path in manifest.arriving.values()})
    try:
        with reaching(store.full("")):
            _publish(store, lease.writer)
    except LostFile:
        raise
    except StreamError as error:
        raise TransientError(
            f"The rows are committed, but not all files could be moved into place ({error.problem}). "
            "A retry of the task, or the next writer, finishes that. A new run would write the rows again.",
            remedies=error.remedies,
        ) from error


def _record_destinations(
    store: Store, writer: str, manifests: Sequence[Manifest], overwritten: Collection[str]
) -> None:
    """Records the version of the file that each new file will replace, or None where it replaces none.

    If a staged file is missing later, this shows whether it was moved into place or was lost.
    """
    paths = (path for manifest in manifests for path in manifest.arriving)
    versions = {path: store.version(path) if path in overwritten else None for path in paths}
    with store.creating(work_path(writer, EXPECTED)) as file:
        file.write(json.dumps(versions).encode())


def _publish(store: Store, writer: str) -> None:
    """Finishes this writer's commit. New files arrive before old ones are deleted, so one set is always complete.

    A publisher that wakes after later commits can't harm them: its staged files are gone, and the names that it
    deletes are never used again.
    """
    work = work_files(store, writer)
    pending: dict[str, Manifest] = {}
    for path in work:
        if path.endswith(SUFFIX) and (manifest := read_manifest(store, path)):
            pending[path] = manifest

    arriving = {path: staged for manifest in pending.values() for path, staged in manifest.arriving.items()}
    if lost := _move_into_place(store, writer, arriving, work):
        if not is_committed(store, writer):  # another publisher has finished
            return
        raise _lost_file_error(store, writer, lost)

    for path, manifest in pending.items():
        _delete_retired_files(store, manifest)
        store.move(path, manifest_path(manifest.entry))  # if it is gone, another publisher has moved it
    store.remove(work_path(writer, COMMIT))


def _move_into_place(store: Store, writer: str, arriving: Mapping[str, str], work: Collection[str]) -> str | None:
    """Moves each staged file. Stops at one that is neither staged nor in place, and returns its destination."""
    old_versions = json.loads(store.read(work_path(writer, EXPECTED)) or b"{}")
    for folder in set(map(posixpath.dirname, arriving)):  # a stale writer may have removed it
        store.make_folder(folder)
    # Files that are no longer staged come first, so that a loss is found before more is changed.
    for path in sorted(arriving, key=lambda path: arriving[path] in work):
        if store.move(arriving[path], path):
            continue
        if path in old_versions and store.version(path) in (None, old_versions[path]):
            return path
    return None


def _delete_retired_files(store: Store, manifest: Manifest) -> None:
    """Deletes the files that the commit replaces, and the partition folders that this leaves empty."""
    partition_folders: set[str] = set()
    for path in manifest.retired:
        store.remove(path)
        # The last two parents are the table's folder and the root.
        partition_folders.update(map(str, PurePosixPath(path).parents[:-2]))
    for folder in sorted(partition_folders, reverse=True):
        store.remove_if_empty(folder)


def _lost_file_error(store: Store, writer: str, path: str) -> LostFile:
    return LostFile(
        f"{store.full(path)} was committed, but it is neither there nor among the staged files, so no old file was "
        f"deleted. If it arrived and was fetched, delete {store.full(work_path(writer, EXPECTED))} and run again. "
        f"Otherwise delete {store.full(work_path(writer, COMMIT))}, which gives up that write, and run again."
    )
