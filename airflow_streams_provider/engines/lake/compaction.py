"""Chooses the small files that are worth merging.

Only neighbours in the order of the key are merged, so a file's range of keys stays narrow. A file is merged only with
others that together have at least as many rows, so each row is rewritten a logarithmic number of times.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, Final

from ...core.schema import Column, TableSchema
from .catalog import DataFile
from .file_writer import is_small
from .pruning import Pruner

FEWEST_FILES: Final = 8  # that are worth a commit
_MOST_FILES: Final = 128  # that are merged into one another at a time
_MOST_GROUPS: Final = 32  # in one run; a backlog is left to the next


def small_file_groups(table: TableSchema, files: Iterable[DataFile], pruner: Pruner) -> list[list[DataFile]]:
    key = [table.by_name[name] for name in table.key]
    by_partition: dict[tuple[str | None, ...], list[DataFile]] = defaultdict(list)
    for file in files:
        if file.partition.keys() == set(table.partition_by):  # else another program wrote it, or partitioned anew
            by_partition[tuple(file.partition[level] for level in table.partition_by)].append(file)
    groups: list[list[DataFile]] = []
    for within in by_partition.values():
        if sum(is_small(file.path) for file in within) < FEWEST_FILES:
            continue
        within.sort(key=lambda file: (_lowest_key(file, key, pruner), -file.rows))
        for are_small, neighbours in groupby(within, lambda file: is_small(file.path)):
            if are_small:
                groups += _balanced(list(neighbours))
    return groups[:_MOST_GROUPS]


def _lowest_key(file: DataFile, key: Sequence[Column], pruner: Pruner) -> list[tuple[Any, ...]]:
    bounds = (pruner.bounds(file, column).lowest for column in key)
    return [() if lowest is None else (lowest,) for lowest in bounds]


def _balanced(files: list[DataFile]) -> Iterator[list[DataFile]]:
    """Stretches of the files in which none has most of the rows."""
    if len(files) < FEWEST_FILES:
        return
    if len(files) > _MOST_FILES:
        for start in range(0, len(files), _MOST_FILES):
            yield from _balanced(files[start : start + _MOST_FILES])
        return
    rows = [file.rows for file in files]
    if 2 * max(rows) <= sum(rows):
        yield files
        return
    largest = rows.index(max(rows))
    yield from _balanced(files[:largest])
    yield from _balanced(files[largest + 1 :])
