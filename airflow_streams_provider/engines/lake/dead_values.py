"""Finds the values that no reader sees, but that a table's current version still has in its files or its metadata."""

import posixpath
from typing import Protocol, runtime_checkable

import pyarrow.parquet as pq

from .catalog import OWN_FILE_PREFIX, DataFile, LakeTable

_FIELD_ID = b"PARQUET:field_id"


@runtime_checkable
class RemembersRemovals(Protocol):
    """A `LakeTable` whose current version may describe what an earlier commit removed."""

    def lists_removed_files(self) -> bool:
        """With their paths, partitions and bounds. Our next commit leaves them out."""

    def dropped_field_ids(self) -> set[int]: ...


def lists_removed_files(table: LakeTable | None) -> bool:
    return isinstance(table, RemembersRemovals) and not table.unwritable and table.lists_removed_files()


def files_with_dead_values(table: LakeTable | None) -> list[DataFile]:
    """Those of ours in which another program has deleted rows, or dropped a column, without writing them again."""
    if table is None or table.unwritable:
        return []
    dropped = table.dropped_field_ids() if isinstance(table, RemembersRemovals) else set()
    own = (file for file in table.files if posixpath.basename(file.path).startswith(OWN_FILE_PREFIX))
    return [
        file for file in own if table.deleted_rows(file) is not None or (dropped and dropped & _field_ids(table, file))
    ]


def _field_ids(table: LakeTable, file: DataFile) -> set[int]:
    with table.layout.store.open(file.path) as stream:
        fields = pq.ParquetFile(stream).schema_arrow
    return {int(field.metadata[_FIELD_ID]) for field in fields if _FIELD_ID in (field.metadata or ())}
