"""Which snapshots a table may forget, and which files the others need."""

from datetime import UTC, datetime
from itertools import pairwise
from typing import Final

from pyiceberg.table import TableProperties
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType

from .manifests import manifests_of, read_entries
from .table import IcebergTable, token_of

MOST_SNAPSHOTS: Final = 100


def expired_snapshots(table: IcebergTable, before: datetime) -> list[int]:
    """Those that were current once, and were replaced before this time.

    Tags stay, and so do other branches with their history, and snapshots that wait to be published. So do
    our last commit and those after it, which prove that the table contains it.

    Each commit reads and writes the list of all snapshots. So ours go sooner once there are many newer ones, unless the
    table's own properties say how long to keep them.
    """
    metadata = table.metadata
    if metadata.properties.get("gc.enabled", "true").lower() != "true":  # its files may belong to another table too
        return []
    limit = before.astimezone(UTC).timestamp() * 1000
    replaced_at = {entry.snapshot_id: later.timestamp_ms for entry, later in pairwise(metadata.snapshot_log)}
    kept: set[int] = set()
    for name, ref in metadata.refs.items():
        history = list(table.ancestors(ref.snapshot_id))
        if name == MAIN_BRANCH:
            fewest = ref.min_snapshots_to_keep or metadata.properties.get(TableProperties.MIN_SNAPSHOTS_TO_KEEP, 1)
            since_ours = next((count for count, each in enumerate(history, 1) if token_of(each)), 1)
            history = history[: max(int(fewest), since_ours)]
        elif ref.snapshot_ref_type == SnapshotRefType.TAG:
            history = history[:1]
        kept.update(each.snapshot_id for each in history)
    expired = {each for each, time in replaced_at.items() if time < limit}
    if table.retention is None:
        older = list(table.ancestors(metadata.current_snapshot_id))[MOST_SNAPSHOTS:]
        expired.update(each.snapshot_id for each in older if token_of(each))
    return [
        each.snapshot_id for each in metadata.snapshots if each.snapshot_id in expired and each.snapshot_id not in kept
    ]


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
