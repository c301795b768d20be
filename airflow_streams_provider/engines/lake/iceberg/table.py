"""One version of an Iceberg table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import cached_property, lru_cache
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFileContent, ManifestContent, ManifestEntry
from pyiceberg.schema import Schema
from pyiceberg.table import Table, TableProperties
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.types import NestedField

from ....core.names import digest
from ....core.schema import TableName, TableSchema
from ..catalog import DataFile, Layout
from ..types import LakeTypes
from .definition import described
from .errors import reaching_catalog
from .features import data_folder, why_unreadable, why_unwritable
from .folder import TableFolder
from .manifests import Entries, deletes_by_file, manifests_of, read_entries
from .partitions import labels_of, levels_of
from .rollbacks import why_files_are_outdated
from .scalars import has_text
from .statistics import FileStatistics

TOKEN: Final = "streams.commit"  # a property of the table, and an entry in the summary of each snapshot of ours
FIRST_IN_FOLDER: Final = "streams.first-in-folder"  # a property of a table that we created: its UUID


def owner_of(catalog: str, name: TableName, location: str, uuid: str | None) -> str:
    """The `Layout.owner`. `uuid` is None for the first table in the folder, whose first files are older than its UUID.

    A table that took over a name may share the folder, and a copy that was registered shares the UUID too.
    """
    return digest(catalog, *name, location, uuid, length=12)


class IcebergTable:
    """Its manifests are read when its files are first needed."""

    def __init__(self, catalog: str, name: TableName, table: Table, types: LakeTypes, known: Entries) -> None:
        """`catalog` is its identity. `known` holds the manifests that were read last, for all versions."""
        self.table = table
        self.metadata = table.metadata
        self.folder = TableFolder(table)
        self.identity = str(self.metadata.table_uuid)
        self.version = table.metadata_location
        self.schema, arrow_schema = described(name, self.metadata, types)
        folder = self.folder
        is_first = self.metadata.properties.get(FIRST_IN_FOLDER) == self.identity
        owner = owner_of(catalog, name, folder.location, None if is_first else self.identity)
        self.layout = Layout(
            self.schema, folder.store, data_folder(self.metadata, folder), arrow_schema, folder.location, owner
        )
        self._known = known
        self._positions_in = lru_cache(maxsize=16)(self._read_positions)

    @property
    def token(self) -> int | None:
        token = self.metadata.properties.get(TOKEN, "")
        return int(token) if token.isdecimal() else None

    def token_in_history(self) -> int | None:
        return next(filter(None, map(token_of, self.ancestors(self.metadata.current_snapshot_id))), None)

    def ancestors(self, snapshot_id: int | None) -> Iterator[Snapshot]:
        """The snapshot itself comes first. They end where one has expired."""
        snapshots = {snapshot.snapshot_id: snapshot for snapshot in self.metadata.snapshots}
        while snapshot_id is not None and (snapshot := snapshots.pop(snapshot_id, None)):
            yield snapshot
            snapshot_id = snapshot.parent_snapshot_id

    @property
    def retention(self) -> timedelta | None:
        main = self.metadata.refs.get("main")
        age = (main and main.max_snapshot_age_ms) or self.metadata.properties.get(TableProperties.MAX_SNAPSHOT_AGE_MS)
        return timedelta(milliseconds=min(int(age), 10**13)) if str(age).isdigit() and age else None

    @cached_property
    def entries(self) -> Entries:
        with reaching_catalog(f"The Iceberg table {self.schema.name}"):
            io = self.folder.io
            entries = read_entries(manifests_of(self.metadata.current_snapshot(), io), io, self._known)
        self._known.clear()
        self._known.update(entries)
        return entries

    @cached_property
    def data(self) -> Mapping[str, ManifestEntry]:
        """The entry of each data file, by its path."""
        return {
            self.folder.path(entry.data_file.file_path): entry
            for entries in self.entries.values()
            for entry in entries
            if entry.data_file.content == DataFileContent.DATA
        }

    @cached_property
    def deletes(self) -> Mapping[str, list[ManifestEntry]]:
        return deletes_by_file(entry for entries in self.entries.values() for entry in entries)

    @cached_property
    def files(self) -> list[DataFile]:
        schema = self.metadata.schema()
        fields = fields_with_text(self.schema, schema)
        levels = {spec.spec_id: levels_of(spec, schema) for spec in self.metadata.partition_specs}
        files = []
        for path, entry in sorted(self.data.items(), key=lambda item: (item[1].sequence_number or 0, item[0])):
            file = entry.data_file
            labels = labels_of(file.partition, levels[file.spec_id])
            files.append(
                DataFile(path, file.record_count, file.file_size_in_bytes, labels, FileStatistics(file, fields))
            )
        return files

    @cached_property
    def unreadable(self) -> str | None:
        data = [entry.data_file for entry in self.data.values()]
        outdated = why_files_are_outdated(self.metadata, self.data.values())
        return outdated or why_unreadable(self.metadata, self.folder, data, self.deletes)

    @cached_property
    def unwritable(self) -> str | None:
        return why_unwritable(self.metadata, self.folder, self.schema) or self.unreadable

    def lists_removed_files(self) -> bool:
        return any(old.content == ManifestContent.DATA and old.deleted_files_count for old in self.entries)

    def dropped_field_ids(self) -> set[int]:
        return set(range(1, self.metadata.last_column_id + 1)) - self.metadata.schema().field_ids

    def deleted_rows(self, file: DataFile) -> pa.Array | None:
        if not self.deletes or file.path not in self.data:
            return None
        url = self.data[file.path].data_file.file_path
        with reaching_catalog(f"The Iceberg table {self.schema.name}"):
            sources = (self._positions_in(entry.data_file.file_path) for entry in self.deletes.get(url, ()))
            found = [chunk for positions in sources for chunk in positions.get(url, ())]
        return pa.array(np.unique(np.concatenate(found)), pa.int64()) if found else None

    def _read_positions(self, url: str) -> Mapping[str, list[pa.Array]]:
        """The rows that one delete file deletes, by the URL of their data file."""
        found = defaultdict(list)
        with self.folder.io.new_input(url).open() as stream:
            for batch in pq.ParquetFile(stream).iter_batches(columns=["file_path", "pos"]):
                grouped = pa.table(batch).group_by("file_path", use_threads=False).aggregate([("pos", "list")])
                for data_url, positions in zip(grouped["file_path"], grouped["pos_list"], strict=True):
                    found[data_url.as_py()].append(positions.values)
        return dict(found)


def token_of(snapshot: Snapshot) -> int | None:
    """None if it is another program's."""
    token = str(snapshot.summary[TOKEN]) if snapshot.summary is not None else ""
    return int(token) if token.isdecimal() else None


def fields_with_text(table: TableSchema, schema: Schema) -> dict[str, NestedField]:
    """The fields whose statistics we can read and write, by name."""
    return {field.name: field for field in schema.fields if has_text(table.by_name[field.name], field.field_type)}
