"""Writes the manifests of a new snapshot. pyiceberg's own writers read or rewrite all of a table's, and they retry."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Final
from uuid import uuid4

from pyiceberg import manifest
from pyiceberg.manifest import DataFileContent, ManifestContent, ManifestEntry, ManifestEntryStatus, ManifestFile
from pyiceberg.schema import Schema
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot, Summary

from ..catalog import TableCommit, file_prefix
from .definition import described
from .folder import TableFolder
from .manifests import Entries
from .partitions import levels_of, partition_of
from .statistics import metrics_of
from .table import TOKEN, IcebergTable, fields_with_text
from .types import IcebergTypes

# A commit rewrites each manifest that loses a file, so manifests are kept short. Readers open all, so few are small.
MOST_ENTRIES: Final = 250
MOST_SMALL_MANIFESTS: Final = 8


class SnapshotWriter:
    def __init__(
        self, commit: TableCommit, base: IcebergTable | None, after: TableMetadata, folder: TableFolder
    ) -> None:
        """`after` is the table's metadata with the commit's definition, and without its snapshot."""
        self._commit = commit
        self._base = base
        self._after = after
        self._folder = folder
        self._id = after.new_snapshot_id()
        self._sequence_number = after.next_sequence_number()
        provider = load_location_provider(folder.location, after.properties)
        stem = f"{file_prefix(commit.owner)}{uuid4().hex}"
        self._urls = (provider.new_metadata_location(f"{stem}-{number}.avro") for number in count())
        self.entries: Entries = {}  # of the new snapshot

    def write(self) -> Snapshot:
        base, commit = self._base, self._commit
        removed = {base.data[path].data_file for path in commit.removed} if base else set()
        added = list(self._added_files())
        by_spec: defaultdict[int, list[ManifestEntry]] = defaultdict(list)
        # Like Iceberg's REPLACE TABLE, a new definition starts afresh: old entries may not fit its columns.
        if base and not (commit.definition and len(removed) == len(base.data)):
            for entry in self._carry_over(base, removed):
                by_spec[entry.data_file.spec_id].append(entry)
        by_spec[self._after.default_spec_id] += (self._added(file) for file in added)
        for spec_id, entries in by_spec.items():
            for start in range(0, len(entries), MOST_ENTRIES):
                self._write_manifest(spec_id, entries[start : start + MOST_ENTRIES])

        parent = base.metadata.current_snapshot() if base else None
        parent_id = parent.snapshot_id if parent else None
        url = next(self._urls)
        output = self._folder.io.new_output(url)
        with manifest.write_manifest_list(2, output, self._id, parent_id, self._sequence_number, "deflate") as writer:
            writer.add_manifests(list(self.entries))
        return Snapshot(  # type: ignore[call-arg]
            snapshot_id=self._id,
            parent_snapshot_id=parent_id,
            sequence_number=self._sequence_number,
            # Readers that travel in time need the snapshots in order, whatever the workers' clocks say.
            timestamp_ms=max(time.time_ns() // 10**6, base.metadata.last_updated_ms + 1 if base else 0),
            manifest_list=url,
            summary=self._summary(added, list(removed)),
            schema_id=self._after.current_schema_id,
        )

    def _carry_over(self, base: IcebergTable, removed: set[manifest.DataFile]) -> Iterator[ManifestEntry]:
        """Keeps the base's manifests that can stay, and yields the entries of the others."""
        removed_urls = {file.file_path for file in removed}
        applying = {
            entry.data_file for url, entries in base.deletes.items() if url not in removed_urls for entry in entries
        }
        small = {
            old
            for old, entries in base.entries.items()
            if old.content == ManifestContent.DATA and 0 < len(entries) < MOST_ENTRIES // 2
        }
        small_per_spec = Counter(old.partition_spec_id for old in small)
        for old, entries in base.entries.items():
            is_merged = old in small and small_per_spec[old.partition_spec_id] >= MOST_SMALL_MANIFESTS
            if old.content == ManifestContent.DELETES:
                if any(entry.data_file in applying for entry in entries):
                    self.entries[old] = entries
            # An entry for a file that an earlier commit removed still shows that file's lowest and highest values.
            elif is_merged or old.deleted_files_count or any(entry.data_file in removed for entry in entries):
                yield from (self._carried(entry, is_removed=entry.data_file in removed) for entry in entries)
            elif entries:
                self.entries[old] = entries

    def _carried(self, entry: ManifestEntry, *, is_removed: bool) -> ManifestEntry:
        """It keeps its sequence numbers, by which other programs' deletes apply to it."""
        return ManifestEntry.from_args(
            status=ManifestEntryStatus.DELETED if is_removed else ManifestEntryStatus.EXISTING,
            snapshot_id=self._id if is_removed else entry.snapshot_id,
            sequence_number=entry.sequence_number,
            file_sequence_number=entry.file_sequence_number,
            data_file=entry.data_file,
        )

    def _added(self, file: manifest.DataFile) -> ManifestEntry:
        return ManifestEntry.from_args(
            status=ManifestEntryStatus.ADDED,
            snapshot_id=self._id,
            sequence_number=self._sequence_number,
            file_sequence_number=self._sequence_number,
            data_file=file,
        )

    def _added_files(self) -> Iterator[manifest.DataFile]:
        schema = self._after.schema()
        table, _ = described(self._commit.table, self._after, IcebergTypes())
        fields = fields_with_text(table, schema)
        levels = levels_of(self._after.spec(), schema)
        for file in self._commit.added:
            added = manifest.DataFile.from_args(
                content=DataFileContent.DATA,
                file_path=self._folder.url(file.path),
                file_format=manifest.FileFormat.PARQUET,
                partition=partition_of(file.partition, levels),
                record_count=file.rows,
                file_size_in_bytes=file.size,
                **metrics_of(file, fields, self._after.properties),  # type: ignore[arg-type]
            )
            added.spec_id = self._after.default_spec_id
            yield added

    def _write_manifest(self, spec_id: int, entries: Sequence[ManifestEntry]) -> None:
        spec = self._after.specs()[spec_id]
        output = self._folder.io.new_output(next(self._urls))
        with manifest.write_manifest(2, spec, self._schema_for(spec_id), output, self._id, "deflate") as writer:
            for entry in entries:
                writer.add_entry(entry)
        written: ManifestFile = writer.to_manifest_file()
        self.entries[written] = [entry for entry in entries if entry.status != ManifestEntryStatus.DELETED]

    def _schema_for(self, spec_id: int) -> Schema:
        """The latest schema with the columns of this spec, which may be an old one."""
        spec = self._after.specs()[spec_id]
        sources = {field.source_id for field in spec.fields}
        schemas = (self._after.schema(), *reversed(self._after.schemas))
        schema = next((each for each in schemas if sources <= each.field_ids), schemas[0])
        # A partition field that was dropped in format version 1 is NULL, so its column must seem optional.
        void = {field.source_id for field in spec.fields if str(field.transform) == "void"}
        if not void:
            return schema
        fields = (old.model_copy(update={"required": False}) if old.field_id in void else old for old in schema.fields)
        return Schema(*fields, schema_id=schema.schema_id)

    def _summary(self, added: Sequence[manifest.DataFile], removed: Sequence[manifest.DataFile]) -> Summary:
        live = [entry.data_file for entries in self.entries.values() for entry in entries]
        data, by_position, by_value = ([file for file in live if file.content == kind] for kind in DataFileContent)
        changes = {
            "added-data-files": len(added),
            "added-records": _rows(added),
            "added-files-size": _size(added),
            "deleted-data-files": len(removed),
            "deleted-records": _rows(removed),
            "removed-files-size": _size(removed),
        }
        totals = {
            "total-data-files": len(data),
            "total-delete-files": len(live) - len(data),
            "total-records": _rows(data),
            "total-files-size": _size(live),
            "total-position-deletes": _rows(by_position),
            "total-equality-deletes": _rows(by_value),
        }
        numbers = {name: number for name, number in changes.items() if number} | totals | {TOKEN: self._commit.token}
        if not removed:
            operation = Operation.APPEND
        elif not self._commit.changes_rows:
            operation = Operation.REPLACE
        else:
            operation = Operation.OVERWRITE if added else Operation.DELETE
        notes = {f"streams.{name.removeprefix('streams.')}": note for name, note in self._commit.notes.items()}
        return Summary(operation, **notes | {name: str(number) for name, number in numbers.items()})


def _rows(files: Iterable[manifest.DataFile]) -> int:
    return sum(file.record_count for file in files)


def _size(files: Iterable[manifest.DataFile]) -> int:
    return sum(file.file_size_in_bytes for file in files)
