"""Sends one change of a table's metadata to its catalog, on the condition that the table is still at its base."""

# pyiceberg's models also take their fields by name, while mypy sees only aliases such as "schema-id".
# mypy: disable-error-code="call-arg"

import gzip
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Final

from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError, TableAlreadyExistsError
from pyiceberg.table import Table, TableProperties, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER

from ....core.schema import TableName
from ..catalog import CommitConflict, Layout, TableCommit
from .definition import Definition, described
from .folder import TableFolder
from .manifests import Entries
from .partitions import spec_for
from .rollbacks import have_same_columns, noting_new_columns
from .snapshots import SnapshotWriter
from .table import FIRST_IN_FOLDER, TOKEN, IcebergTable
from .types import IcebergTypes

# Each metadata file lists all snapshots. So only the latest 100 files are kept, which costs no snapshot.
_NEW_TABLE_PROPERTIES: Final = {TableProperties.METADATA_DELETE_AFTER_COMMIT_ENABLED: "true"}


def conflict(name: TableName) -> CommitConflict:
    return CommitConflict(f"{name}: another writer committed first, so this commit was not made. Try again.")


def create(commit: TableCommit, staged: Table) -> Entries:
    """The table appears with its first snapshot. Returns that snapshot's manifests."""
    assert commit.definition
    definition = Definition.model_validate_json(commit.definition)
    schema = definition.columns
    spec = spec_for(definition.transforms, schema, None)
    properties = staged.properties | _NEW_TABLE_PROPERTIES | definition.properties
    properties[FIRST_IN_FOLDER] = str(staged.metadata.table_uuid)
    after = staged.metadata.model_copy(
        update={
            "schemas": [schema],
            "current_schema_id": schema.schema_id,
            "partition_specs": [spec],
            "default_spec_id": spec.spec_id,
            "properties": properties,
        }
    )
    writer = SnapshotWriter(commit, None, after, TableFolder(staged))
    updates: list[update.TableUpdate] = [
        update.AssignUUIDUpdate(uuid=after.table_uuid),
        update.UpgradeFormatVersionUpdate(format_version=2),
        update.AddSchemaUpdate(schema_=schema),
        update.SetCurrentSchemaUpdate(schema_id=-1),
        update.AddPartitionSpecUpdate(spec=spec),
        update.SetDefaultSpecUpdate(spec_id=-1),
        update.AddSortOrderUpdate(sort_order=UNSORTED_SORT_ORDER),
        update.SetDefaultSortOrderUpdate(sort_order_id=-1),
        update.SetLocationUpdate(location=commit.location),
        update.SetPropertiesUpdate(updates=properties),
        *_making_current(writer.write(), after, commit.token),
    ]
    _send(commit.table, staged, (update.AssertCreate(),), updates)
    return writer.entries


def change(commit: TableCommit, base: IcebergTable) -> Entries:
    """Each change adds a snapshot, even an empty one: only a moved branch makes a stale commit fail in the catalog."""
    updates = []
    after = base.metadata
    if commit.definition:
        updates = list(_redefining(Definition.model_validate_json(commit.definition), base.metadata))
        after = update.update_table_metadata(base.metadata, tuple(updates))
    writer = SnapshotWriter(commit, base, after, base.folder)
    snapshot = writer.write()
    if commit.definition and len(commit.removed) == len(base.data):
        table, _ = described(commit.table, after, IcebergTypes())
        if not have_same_columns(table, base.schema):
            updates.append(update.SetPropertiesUpdate(updates=noting_new_columns(after, snapshot)))
    _update(base, [*updates, *_making_current(snapshot, after, commit.token)])
    return writer.entries


def _redefining(definition: Definition, base: TableMetadata) -> Iterator[update.TableUpdate]:
    schema = next((old for old in (base.schema(), *base.schemas) if old == definition.columns), None)
    if schema is None:
        schema = definition.columns.model_copy(update={"schema_id": max(old.schema_id for old in base.schemas) + 1})
        yield update.AddSchemaUpdate(schema_=schema)
    yield update.SetCurrentSchemaUpdate(schema_id=schema.schema_id)

    spec = spec_for(definition.transforms, schema, base)
    if spec.spec_id not in base.specs():
        yield update.AddPartitionSpecUpdate(spec=spec)
    yield update.SetDefaultSpecUpdate(spec_id=spec.spec_id)

    if any(field.source_id not in schema.field_ids for field in base.sort_order().fields):
        if base.sort_order_by_id(UNSORTED_SORT_ORDER.order_id) is None:
            yield update.AddSortOrderUpdate(sort_order=UNSORTED_SORT_ORDER)
        yield update.SetDefaultSortOrderUpdate(sort_order_id=UNSORTED_SORT_ORDER.order_id)
    yield update.SetPropertiesUpdate(updates=definition.properties)


def _making_current(snapshot: Snapshot, metadata: TableMetadata, token: int) -> Iterator[update.TableUpdate]:
    main = metadata.refs.get(MAIN_BRANCH)
    yield update.AddSnapshotUpdate(snapshot=snapshot)
    yield update.SetSnapshotRefUpdate(
        ref_name=MAIN_BRANCH,
        type=SnapshotRefType.BRANCH,
        snapshot_id=snapshot.snapshot_id,
        max_ref_age_ms=main.max_ref_age_ms if main else None,
        max_snapshot_age_ms=main.max_snapshot_age_ms if main else None,
        min_snapshots_to_keep=main.min_snapshots_to_keep if main else None,
    )
    yield update.SetPropertiesUpdate(updates={TOKEN: str(token)})


def remove_snapshots(base: IcebergTable, snapshot_ids: list[int]) -> None:
    is_rest = not isinstance(base.table.catalog, MetastoreCatalog)
    groups = [[each] for each in snapshot_ids] if is_rest else [snapshot_ids]  # older servers take one in each update
    _update(base, [update.RemoveSnapshotsUpdate(snapshot_ids=group) for group in groups])


def _update(base: IcebergTable, updates: Sequence[update.TableUpdate]) -> None:
    metadata = base.metadata
    branches = {MAIN_BRANCH: metadata.current_snapshot_id} | {
        name: ref.snapshot_id for name, ref in metadata.refs.items()
    }
    requirements: list[update.TableRequirement] = [
        update.AssertTableUUID(uuid=metadata.table_uuid),
        *(update.AssertRefSnapshotId(ref=name, snapshot_id=at) for name, at in branches.items()),
        update.AssertCurrentSchemaId(current_schema_id=metadata.current_schema_id),
        update.AssertLastAssignedFieldId(last_assigned_field_id=metadata.last_column_id),
        update.AssertDefaultSpecId(default_spec_id=metadata.default_spec_id),
        update.AssertLastAssignedPartitionId(last_assigned_partition_id=metadata.last_partition_id),
    ]
    committed = _send(base.schema.name, base.table, requirements, updates)
    _delete_old_metadata(base, committed)


def _send(
    name: TableName,
    table: Table,
    requirements: Sequence[update.TableRequirement],
    updates: Sequence[update.TableUpdate],
) -> TableMetadata:
    """It goes straight to the catalog, since pyiceberg's transactions retry as often as a table's properties say."""
    try:
        return table.catalog.commit_table(table, tuple(requirements), tuple(updates)).metadata
    except (CommitFailedException, TableAlreadyExistsError, NoSuchTableError):
        raise conflict(name) from None


def _delete_old_metadata(base: IcebergTable, committed: TableMetadata) -> None:
    """The metadata files that have left the table's log, if its properties ask for that."""
    if committed.properties.get(TableProperties.METADATA_DELETE_AFTER_COMMIT_ENABLED, "").lower() != "true":
        return
    logged = {entry.metadata_file for entry in committed.metadata_log}
    for entry in base.metadata.metadata_log:
        if entry.metadata_file not in logged:
            with suppress(Exception):  # the commit stands, and a REST catalog deletes them itself
                _delete_if_own(base.layout, base.folder.path(entry.metadata_file))


def _delete_if_own(layout: Layout, path: str) -> None:
    """The log of a registered copy starts with the original's files. Those name no manifest list of the copy's."""
    content = layout.store.read(path) or b""
    if layout.file_prefix.encode() in (gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content):
        layout.store.remove(path)
