"""Finds the files at a source's path, and groups them into tables."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from io import BufferedReader
from pathlib import PurePosixPath
from typing import Any, Final
from urllib.parse import unquote
from zipfile import ZipFile

import pyarrow as pa

from ....core.errors import ConfigError, StreamError
from ....core.files import FORMATS, Files, split_extensions
from ....core.hidden_values import without_covered_folders
from ...storage.location import Location, reaching
from ..manifest import Export, find_export
from .table_logs import DELTA_LOG, ReadDeltaLog, delta_folders
from .xz import XzReader

EMPTY_TABLE: Final = "empty"  # the "format" of a Delta log that represents a table with no files
_WILDCARD: Final = re.compile(r"[*?\[]")
_HIVE_NULL: Final = "__HIVE_DEFAULT_PARTITION__"


class NothingFound(StreamError):
    """A file is missing. This is not a refusal, since the file may have arrived by the next try."""


@dataclass(frozen=True)
class File:
    """One data file of a source."""

    location: Location
    path: str
    format: str
    compression: str | None
    partitions: Mapping[str, str | None]  # the values in its folders' names, such as day=2026-01-02
    export: Export | None = None  # what the stream that wrote it recorded
    logged_columns: Mapping[str, pa.DataType] | None = None  # those of its table, if a log declares them

    def __str__(self) -> str:
        return self.location.shown(self.path)

    @cached_property
    def options(self) -> Files:
        """The options to read it with."""
        if self.export and not self.export.is_quoted:
            return self.location.files.replace(quote="")
        return self.location.files

    @property
    def is_json(self) -> bool:
        return self.format in ("json", "jsonl")

    @property
    def is_export(self) -> bool:
        """Whether a program wrote it as one part of a table, so that it has no titles, totals or spacer rows."""
        return self.export is not None or PurePosixPath(self.path).name.startswith("part-")

    @property
    def keeps_blank_rows(self) -> bool:
        if self.options.keep_blank_rows is None:
            return self.is_export
        return self.options.keep_blank_rows

    @property
    def blank_rows_are_ambiguous(self) -> bool:
        """Whether nothing says if a blank row is a row of NULLs or only layout."""
        return self.options.keep_blank_rows is None and not self.is_export

    @contextmanager
    def open(self) -> Iterator[Any]:
        """A binary stream of its content, decompressed."""
        with reaching(str(self)), ExitStack() as stack:
            stream = stack.enter_context(self.location.fs.open(self.path, "rb"))
            if self.compression == "zip":
                archive = stack.enter_context(ZipFile(stream))
                members = [m for m in archive.infolist() if not m.is_dir() and not _is_hidden(m.filename)]
                if len(members) != 1:
                    raise ConfigError(f"{self} holds {len(members)} files, and a zip must hold one. Unpack it first.")
                stream = stack.enter_context(archive.open(members[0]))
            elif self.compression == "xz":
                stream = stack.enter_context(BufferedReader(XzReader(stream)))
            elif self.compression:
                stream = stack.enter_context(pa.CompressedInputStream(stream, self.compression))
            yield stream


def find_tables(
    location: Location, names: Sequence[str], warnings: list[str], read_log: ReadDeltaLog
) -> dict[str, list[File]]:
    """The files of each table, by the table's name. Appends to `warnings`.

    `names` are the tables that the user named. If the path holds one table, it gets the one name given.
    """
    fs, path = location.fs, location.path
    with reaching(location.shown(path)):
        fs.invalidate_cache()
        stem, format_by_name, _ = split_extensions(path)
        if exported := _exported_files(location, path, warnings):
            return _one_table(stem if format_by_name else _folder_name(path), exported, names)
        # On an object store, an empty object may have the name of the folder.
        if fs.isfile(path) and not location.files.path.endswith("/"):
            return _one_table(stem, [_file(location, path, "")], names)
        wildcard = None if fs.isdir(path) else _WILDCARD.search(path)

    if wildcard is None:
        files = _data_files(location, path, warnings, read_log, is_glob=False)
        return _tables_of_folder(location, files, names, warnings)
    root = path[: wildcard.start()].rpartition("/")[0]
    files = _data_files(location, root, warnings, read_log, is_glob=True)
    return _one_table(_glob_stem(path) or _folder_name(root), files.values(), names)


def _data_files(
    location: Location, root: str, warnings: list[str], read_log: ReadDeltaLog, *, is_glob: bool
) -> dict[str, File]:
    """The files to read in the location's folder or glob, by their paths relative to `root`."""
    fs, path = location.fs, location.path
    with reaching(location.shown(path)):
        listed = fs.glob(path, detail=True) if is_glob else fs.find(path, detail=True)
    paths = sorted(found for found, info in listed.items() if info["type"] != "directory")

    files = {}
    unread = []
    for found in paths:
        relative = found.removeprefix(root).lstrip("/")
        is_folder_marker = not relative  # an empty object with the folder's own name
        if is_folder_marker or _is_hidden(relative):
            continue
        if is_glob or _is_data(found, location.files.format):
            files[relative] = _file(location, found, relative)
        else:
            unread.append(without_covered_folders(relative))
    files = _apply_delta_logs(location, root, files, paths, read_log, is_glob=is_glob)

    if not files:
        remedy = f"Set format to read {unread[0]}." if unread else "Check the path, and that the file has arrived."
        raise NothingFound(f"There is no data file at {location.shown(path)}. {remedy}")
    if unread:
        warnings.append(f"{len(unread):,} of the files in {location.shown(path)} are not read, such as {unread[0]}.")
    return files


def _is_hidden(relative: str) -> bool:
    """Whether it is a file such as a manifest, one that is being written, or an office program's lock file."""
    return any(part.startswith(("_", ".", "~$")) and "=" not in part for part in relative.split("/"))


def _is_data(path: str, format_option: str | None) -> bool:
    """Whether a file in a folder is read, judging by its extension and the option `format`."""
    _, format_by_name, _ = split_extensions(path)
    if format_option is None:
        return format_by_name is not None
    if format_by_name in (None, format_option):
        return True
    return {format_by_name, format_option} in ({"json", "jsonl"}, {"csv", "tsv"})


def _apply_delta_logs(
    location: Location,
    root: str,
    files: Mapping[str, File],
    listed: Collection[str],
    read_log: ReadDeltaLog,
    *,
    is_glob: bool,
) -> dict[str, File]:
    """The files, without those that a Delta table's log has removed or never added.

    `listed` are all paths that were found. For a glob, those may be only some of a table's.
    """
    current = dict(files)
    parquet = {file.path for file in files.values() if file.format == "parquet"}
    logs: set[str] = set()
    if not is_glob:
        logs = {folder for folder in map(posixpath.dirname, listed) if folder.endswith(f"/{DELTA_LOG}")}
    for folder in delta_folders(location, root, parquet | logs):
        columns, logged = read_log(location, folder)
        missing = [path for path in logged if path.startswith(f"{root}/") and path not in parquet]
        if missing and not is_glob:
            raise NothingFound(f"{location.shown(missing[0])} is missing, and its table's log lists it. Restore it.")
        for relative, file in files.items():
            if file.path in logged:
                current[relative] = replace(file, partitions=logged[file.path], logged_columns=columns)
            elif file.path.startswith(f"{folder}/"):
                current.pop(relative, None)
        log = f"{folder}/{DELTA_LOG}"
        if not logged and log in logs:
            relative = log.removeprefix(root).lstrip("/")
            current[relative] = File(location, log, EMPTY_TABLE, None, {}, logged_columns=columns)
    return current


def _exported_files(location: Location, path: str, warnings: list[str]) -> list[File]:
    """The files that a stream last committed at this path. Empty if none did."""
    with reaching(location.shown(path)):
        is_glob = _WILDCARD.search(path) and not location.fs.exists(path)
        export = None if is_glob else find_export(location.fs, path)
        if export is None:
            return []
        present = {found for found in location.fs.find(path) if not _is_hidden(found.removeprefix(path))}
    if foreign_files := sorted(present - set(export.paths)):
        warnings.append(
            f"{location.shown(foreign_files[0])} is no part of the export beside it. To read it, use a glob."
        )
    is_compressed_within = export.format in ("parquet", "xlsx")
    compression = None if is_compressed_within or export.compression in ("none", "") else export.compression
    return [File(location, found, export.format, compression, {}, export) for found in export.paths]


def _tables_of_folder(
    location: Location, files: Mapping[str, File], names: Sequence[str], warnings: list[str]
) -> dict[str, list[File]]:
    """Each subfolder is a table. Without subfolders, the files make one table, or one each if several are named."""
    subfolders: dict[str, list[File]] = defaultdict(list)
    has_loose_files = False
    for relative, file in files.items():
        first, slash, _ = relative.partition("/")
        if slash and "=" not in first:  # a partition's folder is not a table
            subfolders[first].append(file)
        else:
            has_loose_files = True

    if not has_loose_files:
        return {
            unquote(name): _exported_files(location, f"{location.path}/{name}", warnings) or found
            for name, found in subfolders.items()
        }
    if subfolders:
        raise ConfigError(
            f"{location.shown(location.path)} holds both data files and folders, such as {max(subfolders)}. "
            "Say which to read with a glob: *.csv for the files in it, or **/*.csv for all."
        )
    by_stem = {split_extensions(relative)[0]: [file] for relative, file in files.items()}
    if len(names) > 1 and len(by_stem) == len(files):
        return by_stem
    return _one_table(_folder_name(location.path), files.values(), names)


def _folder_name(path: str) -> str:
    """The name of the innermost folder that is not a partition."""
    for part in reversed(path.split("/")):
        if part and "=" not in part:
            return unquote(part)
    return "files"


def _glob_stem(pattern: str) -> str:
    """The fixed start of the files' names: "orders" for "in/orders_*.csv"."""
    before_wildcard = _WILDCARD.split(PurePosixPath(pattern).name)[0]
    return before_wildcard.partition(".")[0].rstrip("_- ")


def _one_table(default_name: str, files: Iterable[File], names: Sequence[str]) -> dict[str, list[File]]:
    """The files as one table. It has the name that the user gave, unless there is none or that is a pattern."""
    files = list(files)
    if len(names) > 1:
        raise ConfigError(f"{files[0].options} is one table, and tables names {len(names)}. Give it one name.")
    if names and not re.search(r"[*?]", names[0]):
        return {names[0]: files}
    return {default_name: files}


def _file(location: Location, path: str, relative: str) -> File:
    """A file, with the format and the compression that the options or else its name give."""
    options = location.files
    _, format_by_name, compression = split_extensions(path)
    format = options.format or format_by_name
    if format is None:
        known = ", ".join(dict.fromkeys(FORMATS.values()))
        raise ConfigError(f"The name of {location.shown(path)} does not tell its format. Set format to one of {known}.")
    if options.compression and format != "parquet":  # for Parquet, the option means the compression within
        compression = None if options.compression == "none" else options.compression
    return File(location, path, format, compression, _partition_values(relative))


def _partition_values(relative: str) -> dict[str, str | None]:
    values = {}
    for folder in relative.split("/")[:-1]:
        key, equals, value = folder.partition("=")
        if equals:
            values[unquote(key)] = None if value == _HIVE_NULL else unquote(value)
    return values
