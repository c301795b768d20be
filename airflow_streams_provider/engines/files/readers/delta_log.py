"""Folders of Parquet files in which a log says which files make the table. The others hold deleted or old rows."""

import json
import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import unquote

import pyarrow as pa

from ....core.errors import ConfigError, DataError
from ..storage.location import Location, reaching

DELTA_LOG: Final = "_delta_log"
# By the name of what stands beside the data.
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


def delta_tables(location: Location, root: str, paths: Collection[str]) -> dict[str, DeltaTable]:
    """Each Delta table that holds one of these, by its folder. A table with another log is refused."""
    tables = {}
    for folder in sorted(set(_possible_tables(root, paths))):
        with reaching(location.shown(folder)):
            if kind := _other_format(location.fs, folder):
                raise ConfigError(f"{location.shown(folder)} is {kind}, and its log can't be read. {_REMEDY}")
            if _exists(location.fs, f"{folder}/{DELTA_LOG}"):
                tables[folder] = _replayed(location, folder)
    return tables


def _possible_tables(root: str, paths: Collection[str]) -> Iterator[str]:
    """The folders above the files: up to the root, and beyond one that is a partition or Iceberg's data folder."""
    for folder in set(map(posixpath.dirname, paths)):
        while name := posixpath.basename(folder):
            if "=" not in name or folder == root:
                yield folder
            if len(folder) <= len(root) and "=" not in name and name != "data":
                break
            folder = posixpath.dirname(folder)


def _exists(fs: Any, path: str) -> bool:
    try:
        return bool(fs.exists(path))
    except PermissionError:  # an account that may read only the data
        return False


def _other_format(fs: Any, folder: str) -> str | None:
    metadata = f"{folder}/metadata"
    if _exists(fs, metadata) and any(".metadata.json" in path for path in fs.ls(metadata, detail=False)):
        return "an Iceberg table"
    return next((kind for name, kind in _OTHER_LOGS.items() if _exists(fs, f"{folder}/{name}")), None)


def _replayed(location: Location, folder: str) -> DeltaTable:
    """Only a log that is whole, and that asks nothing special of its reader."""
    fs, log, table = location.fs, f"{folder}/{DELTA_LOG}", location.shown(folder)
    names = map(posixpath.basename, fs.ls(log, detail=False))
    commits = sorted(name for name in names if re.fullmatch(r"\d{20}\.json", name))
    if not commits or int(commits[-1][:20]) != len(commits) - 1:
        raise ConfigError(
            f"{table} is a Delta table whose early commits are gone, and checkpoints can't be read. {_REMEDY}"
        )
    files: dict[str, Partitions] = {}
    protocol: dict[str, Any] = {}
    fields: dict[str, Any] = {}
    for commit in commits:
        try:
            for action in map(json.loads, filter(bytes.strip, fs.cat_file(f"{log}/{commit}").splitlines())):
                protocol = action.get("protocol") or protocol
                if metadata := action.get("metaData"):
                    fields = {field["name"]: field["type"] for field in json.loads(metadata["schemaString"])["fields"]}
                elif added := action.get("add"):
                    values = added.get("partitionValues") or {}
                    files[unquote(added["path"])] = {key: value or None for key, value in values.items()}
                elif removed := action.get("remove"):
                    files.pop(unquote(removed["path"]), None)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DataError(f"{table}/{DELTA_LOG}/{commit} is damaged. Check that it arrived whole.") from None
    version = protocol.get("minReaderVersion", 1)
    features = {"columnMapping"} if version == 2 else set(protocol.get("readerFeatures") or ()) - _HARMLESS_FEATURES
    if version > 3:
        features.add(f"reader version {version}")
    if any(path.startswith("/") or ":/" in path for path in files):
        features.add("files outside its folder")
    elif any("=" not in part for path in files for part in path.split("/")[:-1]):
        features.add("folders that are no partitions")
    features |= {f"the type {of}" for of in fields.values() if _arrow_type(of) is None}
    if features:
        raise ConfigError(
            f"{table} is a Delta table with {', '.join(sorted(features))}, which can't be read. {_REMEDY}"
        )
    if not fields:
        raise DataError(f"{table}/{DELTA_LOG} names no columns. Check that it arrived whole.")
    columns = {name.strip(): _arrow_type(of) for name, of in fields.items()}
    return DeltaTable(columns, {f"{folder}/{path}": partitions for path, partitions in files.items()})


def _arrow_type(declared: Any) -> pa.DataType | None:
    if not isinstance(declared, str):  # a struct, an array or a map
        return pa.json_()
    if sized := re.fullmatch(r"decimal\(([1-9]|[12]\d|3[0-8]), ?(\d\d?)\)", declared):
        return pa.decimal128(int(sized[1]), int(sized[2]))
    return _DELTA_TYPES.get(declared)
