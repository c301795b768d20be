"""One version of a Delta table, as deltalake reads it from the log."""

import base64
import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any, Final
from urllib.parse import unquote
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

from ....core.errors import ConfigError, DataError, StreamError
from ....core.hidden_values import without_covered_folders
from ....core.partitions import NOT_FOR_PARTITIONS
from ....core.schema import TableName, TableSchema
from ...storage.location import reaching
from ...values.forms import as_text
from ..catalog import OWN_FILE_PREFIX, DataFile, Layout, Statistics
from . import LOG, OWNER, definition, features, history
from .definition import arrow_type, physical_name, visible
from .features import Field
from .history import APPLICATION
from .log import Log, LogCopy
from .statistics import widened
from .types import DeltaTypes

_FROM_Z85: Final = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)


class DeltaVersion:
    def __init__(self, name: TableName, log: Log, copy: LogCopy) -> None:
        """It takes all that it needs from the copy, which need not outlast this call."""
        table = copy.open()
        metadata, protocol = table.metadata(), table.protocol()
        self.name = name
        self.log = log
        self.number = table.version()
        self.identity = str(metadata.id)
        self.version = f"{self.identity} {self.number}"
        self.properties = metadata.configuration
        self.fields: list[Field] = json.loads(table.schema().to_json())["fields"]
        self.partition_columns = metadata.partition_columns
        self.metadata = {
            "id": self.identity,
            "name": metadata.name,
            "description": metadata.description,
            "format": {"provider": "parquet", "options": metadata.format_options},
            "createdTime": metadata.created_time,
        }
        self.protocol: dict[str, Any] = {
            "minReaderVersion": protocol.min_reader_version,
            "minWriterVersion": protocol.min_writer_version,
        }
        for kind, listed in ("readerFeatures", protocol.reader_features), ("writerFeatures", protocol.writer_features):
            if listed is not None:
                self.protocol[kind] = sorted(listed)
        self.token: int | None = None
        self._actions = pa.table({"path": pa.array([], pa.string())})
        self._deleted: dict[str, pa.Array] = {}
        if not self._unreadable_features:
            self.token = table.transaction_version(APPLICATION)
            self._actions = pa.table(table.get_add_actions()).combine_chunks()
            if self.deletion_vectors and not self.unreadable:
                self._deleted = dict(self._read_deletion_vectors(table, copy))

    @cached_property
    def schema(self) -> TableSchema:
        return definition.table_schema(self.name, self.fields, self.partition_columns, self.properties)

    @cached_property
    def layout(self) -> Layout:
        columns = [
            pa.field(physical_name(field), arrow_type(field["type"]) or pa.string(), field["nullable"])
            for field in visible(self.fields)
        ]
        return Layout(self.schema, self.log.store, "", pa.schema(columns), self.log.shown, OWNER)

    def token_in_history(self) -> int | None:
        with reaching(self.log.shown):
            found = history.last_own_commit(self.log, self.number)
        return found.token if found else None

    @property
    def is_own(self) -> bool:
        """Whether we gave the table its definition."""
        return all(definition.TYPE in field["metadata"] for field in visible(self.fields))

    @property
    def needs_lake(self) -> bool:
        """Whether its Parquet files, read as they are, would not give all of it: its rows, its key and its types."""
        return self.is_own or bool(self._obstacles_to_plain_reading())

    def _obstacles_to_plain_reading(self) -> list[str]:
        found = ["deletionVectors"] if "deletionVectors" in self.protocol.get("readerFeatures", ()) else []
        if features.column_mapping(self.properties) != "none":
            found.append("columnMapping")
        if any("=" not in folder for path in self.logged_paths for folder in path.split("/")[:-1]):
            found.append("folders that are no partitions")
        return found

    def as_plain_files(self) -> tuple[dict[str, pa.DataType], dict[str, Mapping[str, str | None]]]:
        """Its columns, and the partition values of each file, by its whole path."""
        if self.unreadable:
            raise ConfigError(self.unreadable)
        if found := self._obstacles_to_plain_reading():
            raise ConfigError(
                f"{self.log.shown} is a Delta table with {', '.join(found)}, so its files can't be read one by one. "
                "Give the table's folder, with format='delta'."
            )
        fields = self.layout.arrow_schema
        columns = {field.name.strip(): pa.json_() if pa.types.is_nested(field.type) else field.type for field in fields}
        return columns, {
            self.log.store.full(file.path): {
                name: text for name, text in file.partition.items() if name in fields.names
            }
            for file in self.files
        }

    @property
    def retention(self) -> timedelta | None:
        return features.duration(self.properties.get("delta.deletedFileRetentionDuration"))

    @cached_property
    def _unreadable_features(self) -> list[str]:
        found = features.unreadable_features(self.protocol, self.properties)
        is_mapped = features.column_mapping(self.properties) != "none"
        for field in self.fields:
            if arrow_type(field["type"]) is None:
                found.append(f"the type {field['type']}" if isinstance(field["type"], str) else "an unknown type")
            elif is_mapped and "physicalName" in json.dumps(field["type"]):
                found.append(f"column mapping within the column {field['name']!r}")
        return found

    @cached_property
    def unreadable(self) -> str | None:
        found = list(self._unreadable_features)
        has_far_vectors = any(vector["storageType"] == "p" for vector in self.deletion_vectors.values())
        if has_far_vectors or any(map(_is_outside, self.logged_paths)):
            found.append("files outside its folder")
        if not found:
            return None
        return (
            f"{self.log.shown} is a Delta table with {', '.join(found)}, which can't be read. "
            "Export it as plain Parquet files with a program that knows the format."
        )

    @cached_property
    def unwritable(self) -> str | None:
        found = features.unwritable_features(self.protocol, self.properties, self.fields)
        for field, column in zip(visible(self.fields), self.schema.columns, strict=True):
            holds_no_null = isinstance(field["type"], dict) and field["type"].get("containsNull") is False
            if holds_no_null or field["type"] == "void" or DeltaTypes.is_nested(column.type):
                found.append(f"the type of the column {column.name!r}")
            elif column.name in self.partition_columns and column.type.kind in NOT_FOR_PARTITIONS:
                found.append(f"partitions by the {column.type} column {column.name!r}")
        if self.unreadable or not found:
            return self.unreadable
        return (
            f"{self.log.shown} is a Delta table with {', '.join(found)}, which can't be written. "
            "Remove that with the program that made the table, or write into another table."
        )

    @cached_property
    def logged_paths(self) -> dict[str, str]:
        """How the log spells each file's path. A later commit must spell it alike."""
        return {unquote(path): path for path in self._column("path")}

    @cached_property
    def deletion_vectors(self) -> dict[str, dict[str, Any]]:
        """Where each is stored, as the log says it, by the path of its data file."""
        described = zip(self.logged_paths, self._column("deletion_vector"), strict=True)
        return {path: _as_logged(vector) for path, vector in described if vector}

    def deleted_rows(self, file: DataFile) -> pa.Array | None:
        return self._deleted.get(file.path)

    def _read_deletion_vectors(self, table: DeltaTable, copy: LogCopy) -> Iterator[tuple[str, pa.Array]]:
        stored = {vector["pathOrInlineDv"] for vector in self.deletion_vectors.values() if vector["storageType"] == "u"}
        for name in stored:
            uuid = UUID(bytes=base64.b85decode(name[-20:].translate(_FROM_Z85)))
            copy.fetch(posixpath.join(name[:-20], f"deletion_vector_{uuid}.bin"))
        unread = set(self.deletion_vectors)
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
            for url, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
                path = unquote(url).partition(f"{copy.folder.name}/")[2]
                unread.discard(path)
                yield path, pa.array(np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False)))
        if unread:
            raise DataError(f"{self.log.shown}/{LOG} has a deletion vector that can't be read. Upgrade deltalake.")

    @cached_property
    def files(self) -> Sequence[DataFile]:
        paths = list(self.logged_paths)
        if not paths:
            return []
        is_own = [posixpath.basename(path).startswith(OWN_FILE_PREFIX) for path in paths]
        statistics = {field["name"]: self._statistics(field, pa.array(is_own)) for field in visible(self.fields)}
        by_name = {field["name"]: field for field in self.fields}
        levels = [(by_name[name], self._partition_values(by_name[name])) for name in self.partition_columns]
        files = []
        for at, (rows, size) in enumerate(zip(self._column("num_records"), self._column("size_bytes"), strict=True)):
            # Nothing makes another program keep a hidden column in step with the column that it is made from.
            partition = {
                definition.level_of(field): values[at]
                for field, values in levels
                if is_own[at] or definition.LEVEL not in field["metadata"]
            }
            known = {name: of_files[at] for name, of_files in statistics.items() if of_files}
            rows = self._count_rows(paths[at]) if rows is None else rows
            files.append(DataFile(paths[at], rows, size, partition, known))
        return files

    def _column(self, name: str) -> list[Any]:
        if name not in self._actions.column_names:
            return [None] * self._actions.num_rows
        return list(self._actions[name].to_pylist())

    def _member(self, struct: str, name: str) -> pa.Array | None:
        if struct not in self._actions.column_names:
            return None
        values = self._actions[struct].chunk(0)
        at = values.type.get_field_index(name)
        return None if at < 0 else pc.struct_field(values, [at])

    def _partition_values(self, field: Field) -> list[str | None]:
        values = self._member("partition", field["name"])
        assert values is not None
        texts = as_text(values).to_pylist()
        if field["metadata"].get(definition.LEVEL, "").startswith("year("):
            return [text and text.zfill(4) for text in texts]
        return [text or None for text in texts]

    def _statistics(self, field: Field, is_own: pa.Array) -> list[Statistics]:
        """Of one column in each file. Empty if the log has none."""
        lowest, highest, nulls = (self._member(kind, physical_name(field)) for kind in ("min", "max", "null_count"))
        if nulls is None or not isinstance(field["type"], str):
            return []
        counts = nulls.to_pylist()
        if self.deletion_vectors:  # a count may or may not include the deleted rows
            paired = zip(self.logged_paths, counts, strict=True)
            counts = [None if path in self.deletion_vectors else count for path, count in paired]
        if lowest is None or highest is None:
            return [Statistics(nulls=count) for count in counts]
        lowest, highest = widened(lowest, highest, is_own)
        return list(map(Statistics, lowest.to_pylist(), highest.to_pylist(), counts))

    def _count_rows(self, path: str) -> int:
        """For a file whose writer left no statistics."""
        store, shown = self.log.store, f"{self.log.shown}/{without_covered_folders(path)}"
        with reaching(shown):
            if not store.kind(path):
                raise StreamError(f"{shown} is missing, and its table's log lists it. Restore it.")
            with store.open(path) as file:
                return int(pq.read_metadata(file).num_rows)


def _is_outside(path: str) -> bool:
    return path.startswith("/") or ":/" in path or ".." in path.split("/")


def _as_logged(vector: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in vector.items() if value is not None}
