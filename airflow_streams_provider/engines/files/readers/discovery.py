"""Which files there are, and which tables they make."""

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
from ..storage.location import Location, reaching
from ..storage.manifest import Export, find_export
from .delta_log import DELTA_LOG, delta_tables
from .xz import XzReader

EMPTY_TABLE: Final = "empty"  # the format of a log that stands in for the files of a table with no rows
_WILD: Final = re.compile(r"[*?\[]")
_NO_VALUE: Final = "__HIVE_DEFAULT_PARTITION__"


class NothingFound(StreamError):
    """Not a refusal, since the file may have arrived by the next try."""


@dataclass(frozen=True)
class File:
    location: Location
    path: str
    format: str
    compression: str | None
    partitions: Mapping[str, str | None]
    export: Export | None = None  # what the stream that wrote it recorded
    logged_columns: Mapping[str, pa.DataType] | None = None  # those of its table, if a log declares them

    def __str__(self) -> str:
        return self.location.shown(self.path)

    @cached_property
    def options(self) -> Files:
        if self.export and not self.export.is_quoted:
            return self.location.files.replace(quote="")
        return self.location.files

    @property
    def is_export(self) -> bool:
        """Whether a program wrote it as one part of a table, so that nothing in it is decoration."""
        return self.export is not None or PurePosixPath(self.path).name.startswith("part-")

    @property
    def keeps_blank_rows(self) -> bool:
        return self.is_export if self.options.keep_blank_rows is None else self.options.keep_blank_rows

    @property
    def doubts_blank_rows(self) -> bool:
        return self.options.keep_blank_rows is None and not self.is_export

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Its bytes, decompressed."""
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


def _is_hidden(relative: str) -> bool:
    """Manifests, files being written, and the lock files of office programs."""
    return any(part.startswith(("_", ".", "~$")) and "=" not in part for part in relative.split("/"))


def find_tables(location: Location, names: Sequence[str], warnings: list[str]) -> dict[str, list[File]]:
    """`names` are those that the user gave. A lone table takes the one that there is."""
    fs, path = location.fs, location.path
    with reaching(location.shown(path)):
        fs.invalidate_cache()
        if files := _exported(location, path, warnings):
            return _named(
                _folder_name(path) if not split_extensions(path)[1] else split_extensions(path)[0], files, names
            )
        # On an object store, an empty object may have the name of the folder.
        if fs.isfile(path) and not location.files.path.endswith("/"):
            return _named(split_extensions(path)[0], [_file(location, path, "")], names)
        wild = None if fs.isdir(path) else _WILD.search(path)
        root = path[: wild.start()].rpartition("/")[0] if wild else path
        listed = fs.glob(path, detail=True) if wild else fs.find(path, detail=True)
    paths = {p: p.removeprefix(root).lstrip("/") for p, info in sorted(listed.items()) if info["type"] != "directory"}
    by_name, others = {}, []
    for found, relative in paths.items():
        if not relative or _is_hidden(relative):  # the first is an object that marks the folder itself
            continue
        if wild or _is_data(split_extensions(found)[1], location.files.format):
            by_name[relative] = _file(location, found, relative)
        else:
            others.append(relative)
    by_name = _current(location, root, by_name, paths, whole=not wild)
    if not by_name:
        remedy = f"Set format to read {others[0]}." if others else "Check the path, and that the file has arrived."
        raise NothingFound(f"There is no data file at {location.shown(path)}. {remedy}")
    if others:
        warnings.append(f"{len(others):,} of the files in {location.shown(path)} are not read, such as {others[0]}.")
    if wild:
        stem = _WILD.split(PurePosixPath(path).name)[0].partition(".")[0].rstrip("_- ")
        return _named(stem or _folder_name(root), by_name.values(), names)
    return _of_folder(location, by_name, names, warnings)


def _is_data(told: str | None, format: str | None) -> bool:
    """Whether a folder's file is read, by the format that its name tells and the one that is set."""
    if format is None:
        return told is not None
    return told in (None, format) or {told, format} in ({"json", "jsonl"}, {"csv", "tsv"})


def _current(
    location: Location, root: str, files: Mapping[str, File], listed: Collection[str], *, whole: bool
) -> dict[str, File]:
    """Without those that a table's log has removed or never added. `whole` says that all below the root are listed."""
    current = dict(files)
    parquet = {file.path for file in files.values() if file.format == "parquet"}
    logs = {folder for folder in map(posixpath.dirname, listed) if whole and folder.endswith(f"/{DELTA_LOG}")}
    for folder, table in delta_tables(location, root, parquet | logs).items():
        missing = [path for path in table.files if path.startswith(f"{root}/") and path not in parquet]
        if whole and missing:
            raise NothingFound(f"{location.shown(missing[0])} is missing, and its table's log lists it. Restore it.")
        for relative, file in files.items():
            if file.path in table.files:
                partitions = {**file.partitions, **table.files[file.path]}
                current[relative] = replace(file, partitions=partitions, logged_columns=table.columns)
            elif file.path.startswith(f"{folder}/"):
                current.pop(relative, None)
        if not table.files and (log := f"{folder}/{DELTA_LOG}") in logs:
            relative = log.removeprefix(root).lstrip("/")
            current[relative] = File(location, log, EMPTY_TABLE, None, {}, logged_columns=table.columns)
    return current


def _exported(location: Location, path: str, warnings: list[str]) -> list[File]:
    """The files that a stream last committed there, if one did."""
    with reaching(location.shown(path)):
        is_glob = _WILD.search(path) and not location.fs.exists(path)
        if is_glob or not (export := find_export(location.fs, path)):
            return []
        present = {found for found in location.fs.find(path) if not _is_hidden(found.removeprefix(path))}
    if foreign_files := sorted(present - set(export.paths)):
        warnings.append(
            f"{location.shown(foreign_files[0])} is no part of the export beside it. To read it, use a glob."
        )
    compression = (
        None if export.format in ("parquet", "xlsx") or export.compression in ("none", "") else export.compression
    )
    return [File(location, found, export.format, compression, {}, export) for found in export.paths]


def _of_folder(
    location: Location, files: Mapping[str, File], names: Sequence[str], warnings: list[str]
) -> dict[str, list[File]]:
    folders: dict[str, list[File]] = defaultdict(list)
    for relative, file in files.items():
        first, nested, _ = relative.partition("/")
        folders[first if nested and "=" not in first else ""].append(file)
    if "" not in folders:
        return {
            unquote(name): _exported(location, f"{location.path}/{name}", warnings) or found
            for name, found in folders.items()
        }
    if len(folders) > 1:
        raise ConfigError(
            f"{location.shown(location.path)} holds both data files and folders, such as {max(folders)}. "
            "Say which to read with a glob: *.csv for the files in it, or **/*.csv for all."
        )
    stems = {split_extensions(relative)[0]: [file] for relative, file in files.items()}
    if len(names) > 1 and len(stems) == len(files):
        return stems
    return _named(_folder_name(location.path), files.values(), names)


def _folder_name(path: str) -> str:
    return unquote(next((part for part in reversed(path.split("/")) if part and "=" not in part), "files"))


def _named(stem: str, files: Iterable[File], names: Sequence[str]) -> dict[str, list[File]]:
    files = list(files)
    if len(names) > 1:
        raise ConfigError(f"{files[0].options} is one table, and tables names {len(names)}. Give it one name.")
    return {names[0] if names and not re.search(r"[*?]", names[0]) else stem: files}


def _file(location: Location, path: str, relative: str) -> File:
    options = location.files
    _, told, compression = split_extensions(path)
    if (format := options.format or told) is None:
        known = ", ".join(dict.fromkeys(FORMATS.values()))
        raise ConfigError(f"The name of {location.shown(path)} does not tell its format. Set format to one of {known}.")
    if options.compression and format != "parquet":  # which is compressed within
        compression = None if options.compression == "none" else options.compression
    pairs = (part.partition("=") for part in relative.split("/")[:-1] if "=" in part)
    partitions = {unquote(key): None if value == _NO_VALUE else unquote(value) for key, _, value in pairs}
    return File(location, path, format, compression, partitions)
