"""Reads a Delta table's log, which says which Parquet files are current. The others hold deleted or old rows.

Other table formats with a log, such as Iceberg and Hudi, are recognized and refused.
"""

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final
from urllib.parse import unquote

import pyarrow as pa

from ....core.errors import ConfigError, DataError
from ...storage.location import Location, reaching

DELTA_LOG: Final = "_delta_log"
# Other table formats, by the file or folder that they keep beside the data.
_OTHER_LOGS: Final = {
    ".hoodie": "a Hudi table",
    ".hoodie_partition_metadata": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
    "snapshot/LATEST": "a Paimon table",
}
_HARMLESS_FEATURES: Final = {"timestampNtz", "vacuumProtocolCheck"}
_REMEDY: Final = "Export it as plain Parquet files with a program that knows the format."
_DELTA_TYPES: Final = {
    "string": pa.string(),
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.null(),
}
Partitions = dict[str, str | None]


@dataclass(frozen=True)
class DeltaTable:
    columns: dict[str, pa.DataType]
    files: dict[str, Partitions]  # the current ones, by path


@dataclass
class _LogState:
    """What a log's commits add up to."""

    protocol: dict[str, Any] = field(default_factory=dict)
    types: dict[str, Any] = field(default_factory=dict)  # of the columns, as the log spells them
    files: dict[str, Partitions] = field(default_factory=dict)  # by their paths within the table's folder

    def apply(self, actions: Iterable[dict[str, Any]]) -> None:
        for action in actions:
            self.protocol = action.get("protocol") or self.protocol
            if metadata := action.get("metaData"):
                columns = json.loads(metadata["schemaString"])["fields"]
                self.types = {column["name"]: column["type"] for column in columns}
            elif added := action.get("add"):
                values = added.get("partitionValues") or {}
                self.files[unquote(added["path"])] = {key: value or None for key, value in values.items()}
            elif removed := action.get("remove"):
                self.files.pop(unquote(removed["path"]), None)

    def unsupported_features(self) -> set[str]:
        version = self.protocol.get("minReaderVersion", 1)
        if version == 2:
            features = {"columnMapping"}
        else:
            features = set(self.protocol.get("readerFeatures") or ()) - _HARMLESS_FEATURES
        if version > 3:
            features.add(f"reader version {version}")
        folders = (folder for path in self.files for folder in path.split("/")[:-1])
        if any(path.startswith("/") or ":/" in path for path in self.files):
            features.add("files outside its folder")
        elif any("=" not in folder for folder in folders):
            features.add("folders that are no partitions")
        return features | {f"the type {of}" for of in self.types.values() if _arrow_type(of) is None}


def delta_tables(location: Location, root: str, paths: Collection[str]) -> dict[str, DeltaTable]:
    """Each Delta table that holds one of these paths, by its folder. A table with another log is refused."""
    tables = {}
    for folder in sorted(set(_possible_tables(root, paths))):
        with reaching(location.shown(folder)):
            if kind := _other_format(location.fs, folder):
                raise ConfigError(f"{location.shown(folder)} is {kind}, and its log can't be read. {_REMEDY}")
            if _exists(location.fs, f"{folder}/{DELTA_LOG}"):
                tables[folder] = _read_log(location, folder)
    return tables


def _possible_tables(root: str, paths: Collection[str]) -> Iterator[str]:
    """The folders above the files that may be a table's.

    The search ends at the root, unless that is inside a table: a partition, or Iceberg's data folder.
    """
    for folder in set(map(posixpath.dirname, paths)):
        while name := posixpath.basename(folder):
            is_partition = "=" in name
            if not is_partition or folder == root:
                yield folder
            may_be_inside_table = is_partition or name == "data"
            if len(folder) <= len(root) and not may_be_inside_table:
                break
            folder = posixpath.dirname(folder)


def _exists(fs: Any, path: str) -> bool:
    try:
        return bool(fs.exists(path))
    except PermissionError:  # an account that may read only the data
        return False


def _other_format(fs: Any, folder: str) -> str | None:
    """What the folder is, in words, if it is a table of a format other than Delta."""
    metadata = f"{folder}/metadata"
    if _exists(fs, metadata) and any(".metadata.json" in path for path in fs.ls(metadata, detail=False)):
        return "an Iceberg table"
    return next((kind for name, kind in _OTHER_LOGS.items() if _exists(fs, f"{folder}/{name}")), None)


def _read_log(location: Location, folder: str) -> DeltaTable:
    """Replays the log. It must have all its commits, and use no feature that changes how files are read."""
    fs = location.fs
    log = f"{folder}/{DELTA_LOG}"
    table = location.shown(folder)
    names = map(posixpath.basename, fs.ls(log, detail=False))
    commits = sorted(name for name in names if re.fullmatch(r"\d{20}\.json", name))
    if not commits or int(commits[-1][:20]) != len(commits) - 1:
        raise ConfigError(
            f"{table} is a Delta table whose early commits are gone, and checkpoints can't be read. {_REMEDY}"
        )
    state = _LogState()
    for commit in commits:
        try:
            lines = fs.cat_file(f"{log}/{commit}").splitlines()
            state.apply(json.loads(line) for line in lines if line.strip())
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DataError(f"{table}/{DELTA_LOG}/{commit} is damaged. Check that it arrived whole.") from None
    if features := state.unsupported_features():
        raise ConfigError(
            f"{table} is a Delta table with {', '.join(sorted(features))}, which can't be read. {_REMEDY}"
        )
    if not state.types:
        raise DataError(f"{table}/{DELTA_LOG} names no columns. Check that it arrived whole.")
    columns = {name.strip(): _arrow_type(of) for name, of in state.types.items()}
    return DeltaTable(columns, {f"{folder}/{path}": partitions for path, partitions in state.files.items()})


def _arrow_type(declared: Any) -> pa.DataType | None:
    if not isinstance(declared, str):  # a struct, an array or a map
        return pa.json_()
    if sized := re.fullmatch(r"decimal\(([1-9]|[12]\d|3[0-8]), ?(\d\d?)\)", declared):
        return pa.decimal128(int(sized[1]), int(sized[2]))
    return _DELTA_TYPES.get(declared)
