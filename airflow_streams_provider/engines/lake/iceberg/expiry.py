"""Which snapshots a table may forget, and which files the others need."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import Final

from pyiceberg.table import TableProperties
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Snapshot

from .manifests import manifests_of, read_entries
from .table import TOKEN, IcebergTable

MOST_SNAPSHOTS: Final = 100


def expired_snapshots(table: IcebergTable, before: datetime) -> list[int]:
    """Those that were current once, and were replaced before this time.

    Tags stay, and so do other branches with their history, and snapshots that wait to be published.

    Each commit reads and writes the list of all snapshots. So ours go sooner once there are many newer ones, unless the
    table's own properties say how long to keep them.
    """
    metadata = table.metadata
    if metadata.properties.get("gc.enabled", "true").lower() != "true":  # its files may belong to another table too
        return []
    limit = before.astimezone(UTC).timestamp() * 1000
    replaced_at = {entry.snapshot_id: later.timestamp_ms for entry, later in pairwise(metadata.snapshot_log)}
    snapshots = {snapshot.snapshot_id: snapshot for snapshot in metadata.snapshots}
    kept = set()
    for name, ref in metadata.refs.items():
        history = list(_ancestors(ref.snapshot_id, snapshots))
        if name == MAIN_BRANCH:
            fewest = ref.min_snapshots_to_keep or metadata.properties.get(TableProperties.MIN_SNAPSHOTS_TO_KEEP, 1)
            history = history[: max(int(fewest), 1)]
        elif ref.snapshot_ref_type == SnapshotRefType.TAG:
            history = history[:1]
        kept.update(history)
    expired = {each for each, time in replaced_at.items() if time < limit}
    if table.retention is None:
        older = list(_ancestors(metadata.current_snapshot_id, snapshots))[MOST_SNAPSHOTS:]
        expired.update(each for each in older if _is_ours(snapshots[each]))
    return [each for each in snapshots if each in expired and each not in kept]


def _is_ours(snapshot: Snapshot) -> bool:
    return snapshot.summary is not None and snapshot.summary[TOKEN] is not None


def _ancestors(snapshot_id: int | None, snapshots: dict[int, Snapshot]) -> Iterator[int]:
    """The snapshot itself comes first."""
    while snapshot_id is not None and snapshot_id in snapshots:
        yield snapshot_id
        snapshot_id = snapshots[snapshot_id].parent_snapshot_id


def needed_files(table: IcebergTable) -> set[str]:
    """The data files, delete files, manifests and manifest lists of all its snapshots."""
    io = table.folder.io
    urls: set[str] = set()
    for snapshot in table.metadata.snapshots:
        urls.add(snapshot.manifest_list)
        unseen = [manifest for manifest in manifests_of(snapshot, io) if manifest.manifest_path not in urls]
        for manifest, entries in read_entries(unseen, io, table.entries).items():
            urls.add(manifest.manifest_path)
            urls.update(entry.data_file.file_path for entry in entries)
    return set(map(table.folder.path, urls))
