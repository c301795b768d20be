"""Reads the manifests that list a snapshot's files."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Final

from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFileContent, ManifestEntry, ManifestFile, read_manifest_list
from pyiceberg.table.snapshots import Snapshot

_READERS: Final = 8
_PATH_COLUMN: Final = 2147483546  # the id of the column in which a file of position deletes names data files
Entries = dict[ManifestFile, list[ManifestEntry]]  # the live files of each manifest


def manifests_of(snapshot: Snapshot | None, io: FileIO) -> list[ManifestFile]:
    return list(read_manifest_list(io.new_input(snapshot.manifest_list))) if snapshot else []


def read_entries(
    manifests: Sequence[ManifestFile], io: FileIO, known: Mapping[ManifestFile, list[ManifestEntry]]
) -> Entries:
    """A manifest never changes, so the `known` ones are not read again."""

    def read(manifest: ManifestFile) -> list[ManifestEntry]:
        return known[manifest] if manifest in known else manifest.fetch_manifest_entry(io)

    is_remote = any(not manifest.manifest_path.startswith(("/", "file:")) for manifest in manifests)
    if not is_remote or sum(manifest not in known for manifest in manifests) <= 2 * _READERS:
        return {manifest: read(manifest) for manifest in manifests}
    with ThreadPoolExecutor(_READERS) as pool:  # each thread connects anew, which pays only for many
        return dict(zip(manifests, pool.map(read, manifests), strict=True))


def deletes_by_file(entries: Iterable[ManifestEntry]) -> dict[str, list[ManifestEntry]]:
    """For the URL of each data file that has any, the delete files that may apply to it."""
    data = []
    by_partition = defaultdict(list)
    everywhere = []
    for entry in entries:
        file = entry.data_file
        if file.content == DataFileContent.DATA:
            data.append(entry)
        elif file.content == DataFileContent.EQUALITY_DELETES and not len(file.partition):
            everywhere.append(entry)
        else:
            by_partition[file.spec_id, repr(file.partition)].append(entry)
    found = {}
    for entry in data if by_partition or everywhere else ():
        file = entry.data_file
        candidates = [*by_partition.get((file.spec_id, repr(file.partition)), ()), *everywhere]
        if applying := [deletes for deletes in candidates if _may_apply(deletes, entry)]:
            found[file.file_path] = applying
    return found


def _may_apply(deletes: ManifestEntry, data: ManifestEntry) -> bool:
    commits_later = (deletes.sequence_number or 0) - (data.sequence_number or 0)
    file = deletes.data_file
    if file.content == DataFileContent.EQUALITY_DELETES:
        return commits_later > 0
    url = data.data_file.file_path.encode()
    lowest = (file.lower_bounds or {}).get(_PATH_COLUMN, url)
    highest = (file.upper_bounds or {}).get(_PATH_COLUMN, url)
    return commits_later >= 0 and lowest <= url <= highest
