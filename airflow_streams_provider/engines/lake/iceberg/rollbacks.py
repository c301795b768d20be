"""Notices a rollback past a change of columns. Iceberg takes back only the files, and reads them by the newer schema.

A commit of ours that changes the columns and replaces all files notes its sequence number in a property, which no
rollback or expiry touches. So an older file is in the table only after a rollback, whatever was committed since.
"""

from collections.abc import Iterable
from typing import Final

from pyiceberg.manifest import ManifestEntry
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from ....core.schema import TableSchema

_COLUMNS_SINCE: Final = "streams.columns-since"  # with the table's UUID, since another table may copy its properties


def have_same_columns(one: TableSchema, other: TableSchema) -> bool:
    first, second = (
        ([(each.number, each.name, each.type.native, each.nullable) for each in table.columns], table.primary_key)
        for table in (one, other)
    )
    return first == second


def noting_new_columns(metadata: TableMetadata, snapshot: Snapshot) -> dict[str, str]:
    return {_COLUMNS_SINCE: f"{metadata.table_uuid} {snapshot.sequence_number}"}


def why_files_are_outdated(metadata: TableMetadata, data: Iterable[ManifestEntry]) -> str | None:
    uuid, _, number = metadata.properties.get(_COLUMNS_SINCE, "").partition(" ")
    since = int(number) if uuid == str(metadata.table_uuid) and number.isdecimal() else 0
    if all((entry.sequence_number or 0) >= since for entry in data):
        return None
    problem = (
        "It was rolled back to before a change of its columns. Iceberg does not roll a schema back, so its older rows "
        "may show NULL in place of their values."
    )
    found = next((each.snapshot_id for each in metadata.snapshots if each.sequence_number == since), None)
    start = f"snapshot {found}" if found else f"the snapshot with the sequence number {since}"
    return (
        f"{problem} Undo the rollback: make {start} current, or one that followed it before the rollback. "
        "Or drop the table, and let its stream copy it again from the source."
    )
