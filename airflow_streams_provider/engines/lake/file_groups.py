"""Chooses which files are rewritten together, so that files stay clustered by key and small ones don't pile up."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from . import file_writer
from .catalog import DataFile
from .pruning import Bounds, Pruner
from .table_files import TableFiles


def is_oversized(file: DataFile) -> bool:
    """Only another program writes such a file."""
    return file.rows > file_writer.MAX_FILE_ROWS or file.size > file_writer.MAX_FILE_BYTES


def _fullness(file: DataFile, rows: int) -> float:
    """The share of a full file that these rows of it would take. A full one is taken to compress to a quarter."""
    size = file.size * rows / max(file.rows, 1)
    return max(rows / file_writer.MAX_FILE_ROWS, size / (file_writer.MAX_FILE_BYTES / 4))


def rewritten_together(
    table: TableFiles, pruner: Pruner, rows_left: Mapping[str, int], fresh: Collection[str]
) -> Iterator[list[DataFile]]:
    """Groups that hold each file in `rows_left`, which has changed and has so many rows now. Files go by their paths.

    A small file that has changed, or that is `fresh`, is merged with the small ones next to it in its partition.
    """
    by_partition: dict[tuple[object, ...], list[DataFile]] = defaultdict(list)
    for file in table.files:
        by_partition[tuple(sorted(file.partition.items()))].append(file)
    for files in by_partition.values():
        if not any(file.path in rows_left or file.path in fresh for file in files):
            continue
        fullness = {file.path: _fullness(file, rows_left.get(file.path, file.rows)) for file in files}
        for group in _neighbours(_in_key_order(table, pruner, files), fullness):
            has_changed = any(file.path in rows_left for file in group)
            if has_changed or (len(group) > 1 and any(file.path in fresh for file in group)):
                yield group


def _in_key_order(table: TableFiles, pruner: Pruner, files: Sequence[DataFile]) -> list[tuple[DataFile, Bounds]]:
    """With the bounds of the first key column that tells them apart. Files with unknown bounds come first."""
    bounds = [Bounds()] * len(files)
    for name in table.schema.key:
        bounds = [pruner.bounds(file, table.schema.by_name[name]) for file in files]
        if len({found.lowest for found in bounds} | {found.highest for found in bounds}) > 1:
            break
    return sorted(zip(files, bounds, strict=True), key=lambda pair: () if pair[1].lowest is None else (pair[1].lowest,))


def _neighbours(files: Sequence[tuple[DataFile, Bounds]], fullness: Mapping[str, float]) -> Iterator[list[DataFile]]:
    """Each large file alone, and the small ones in groups that fill at most half a file.

    A group reaches across a large file only if one of its own files does already.
    """
    group: list[DataFile] = []
    highest: Any = None  # of the group's known bounds
    is_cut_off = False
    for file, bounds in files:
        if fullness[file.path] >= 1 / 4:
            is_cut_off = highest is not None
            yield [file]
            continue
        is_apart = is_cut_off and bounds.lowest is not None and bounds.lowest > highest
        if group and (is_apart or sum(fullness[member.path] for member in (*group, file)) > 1 / 2):
            yield group
            group, highest, is_cut_off = [], None, False
        group.append(file)
        if bounds.highest is not None and (highest is None or bounds.highest > highest):
            highest = bounds.highest
    if group:
        yield group
