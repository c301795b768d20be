"""Finds the tables among Parquet files whose log says which files are current. The others hold deleted or old rows.

The log of a Delta table is asked for them. Other formats, such as Iceberg and Hudi, are recognized and refused.
"""

import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Final

import pyarrow as pa

from ....core.errors import ConfigError
from ...storage.location import Location, reaching

DELTA_LOG: Final = "_delta_log"
# Other table formats, by the file or folder that they keep beside the data.
_OTHER_LOGS: Final = {
    ".hoodie": "a Hudi table",
    ".hoodie_partition_metadata": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
    "snapshot/LATEST": "a Paimon table",
}
# A table's columns, and the partition values of each of its current files, by path.
LoggedTable = tuple[Mapping[str, pa.DataType], Mapping[str, Mapping[str, str | None]]]
ReadDeltaLog = Callable[[Location, str], LoggedTable]  # it is given the table's folder


def delta_folders(location: Location, root: str, paths: Collection[str]) -> Iterator[str]:
    """The folder of each Delta table that holds one of these paths. A table with another log is refused."""
    for folder in sorted(set(_possible_tables(root, paths))):
        with reaching(location.shown(folder)):
            _refuse_other_formats(location, folder)
            if _exists(location.fs, f"{folder}/{DELTA_LOG}"):
                yield folder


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


def refuse_as_target(location: Location, folder: str) -> None:
    """A table's readers would not see a file that is put into its folder, and its clean-up would delete it."""
    fs = location.fs
    for place in sorted(_possible_tables(folder, [f"{folder}/file"])):
        if _exists(fs, f"{place}/{DELTA_LOG}"):
            kind, remedy = "a Delta table", "Set format='delta' (--format delta), with the folder above it as the path"
        elif _is_iceberg(fs, place):
            kind, remedy = "an Iceberg table", "Write to it through an iceberg connection"
        elif other := next((kind for name, kind in _OTHER_LOGS.items() if _exists(fs, f"{place}/{name}")), None):
            kind, remedy = other, "Write to it with a program that knows the format"
        else:
            continue
        raise ConfigError(
            f"{location.shown(place)} is {kind}, whose readers would not see plain files. "
            f"{remedy}, or set another path."
        )


def _is_iceberg(fs: Any, folder: str) -> bool:
    metadata = f"{folder}/metadata"
    return _exists(fs, metadata) and any(".metadata.json" in path for path in fs.ls(metadata, detail=False))


def _refuse_other_formats(location: Location, folder: str) -> None:
    fs, shown = location.fs, location.shown(folder)
    if _is_iceberg(fs, folder):
        raise ConfigError(
            f"{shown} is an Iceberg table, and only its catalog knows which files are current. "
            'Read it through an iceberg connection: Database(conn_id, schema="namespace").'
        )
    for name, kind in _OTHER_LOGS.items():
        if _exists(fs, f"{folder}/{name}"):
            raise ConfigError(
                f"{shown} is {kind}, and its log can't be read. "
                "Export it as plain Parquet files with a program that knows the format."
            )
