"""Divides a table's rows among folders and files, in memory that does not grow with them."""

from array import array as packed
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....core.errors import ConfigError
from ....core.names import path_name
from ....core.partitions import UNITS, Partition
from ...frames.scratch import scratch_folder
from ...values.forms import MICROSECONDS, as_text, as_typed, each, join
from ..encoders import in_groups, row_sizes

MAX_FOLDERS: Final = 100_000
NULL: Final = "NULL"
_SORTED_BYTES: Final = 16 * 2**20
Batches = Iterator[pa.RecordBatch]


def folder_name(partition: Partition, label: str) -> str:
    return f"{path_name(partition.key)}={path_name(label)}"


def folders_of(partitions: Sequence[Partition], arrays: Sequence[pa.Array]) -> pa.DictionaryArray:
    """Each row's folder, from its value for each partition."""
    first, *others = map(_level, partitions, arrays)
    if not others:
        return first
    return join(*(level.dictionary_decode() for level in (first, *others)), separator="/").dictionary_encode()


def _level(partition: Partition, values: pa.Array) -> pa.DictionaryArray:
    """Only distinct values are spelled, and only distinct labels are escaped."""
    if partition.unit:
        moments = as_typed(values, partition.column.type).cast(MICROSECONDS)
        if partition.zone_name != "UTC":
            moments = pc.local_timestamp(moments.cast(pa.timestamp("us", partition.zone_name)))
        periods = moments.to_numpy(zero_copy_only=False).astype("M8[h]" if partition.unit == "hour" else "M8[D]")
        found = pa.array(periods.view(np.int64)).dictionary_encode()
        spelled = np.datetime_as_string(found.dictionary.to_numpy().view(periods.dtype)).tolist()
        labels = pa.array([NULL if text == "NaT" else text[: UNITS[partition.unit]] for text in spelled])
    else:
        found = values.dictionary_encode(null_encoding="encode")
        labels = as_text(found.dictionary).fill_null(NULL)
    distinct = labels.dictionary_encode()
    names = each(distinct.dictionary, partial(folder_name, partition), pa.string())
    return pa.DictionaryArray.from_arrays(distinct.indices.take(found.indices), names)


def by_folder(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[str, Batches]]:
    """The rows of one folder after another. Each row's last column names its folder.

    Rows come in any order, so they wait in a local file: a file open for each folder would take too much memory.
    """
    places: dict[str, packed[int]] = defaultdict(lambda: packed("q"))
    with scratch_folder() as scratch:
        with pa.OSFile(f"{scratch}/rows", "wb") as spool:
            for group in in_groups(batches, _SORTED_BYTES):
                for folder, batch in _sorted_runs(group):
                    places[folder].append(spool.tell())
                    spool.write(batch.serialize())
                    schema = batch.schema
                if len(places) > MAX_FOLDERS:
                    raise ConfigError(f"partition_by makes over {MAX_FOLDERS:,} folders. Choose a coarser one.")
        with pa.OSFile(f"{scratch}/rows") as spool:

            def read(place: int) -> pa.RecordBatch:
                spool.seek(place)
                return pa.ipc.read_record_batch(pa.ipc.read_message(spool), schema)

            for folder in sorted(places):
                yield folder, map(read, places[folder])


def _sorted_runs(group: pa.Table) -> Iterator[tuple[str, pa.RecordBatch]]:
    (rows,) = group.unify_dictionaries().combine_chunks().to_batches()
    last = rows.num_columns - 1
    folders = rows.column(last)
    codes = folders.indices.to_numpy().astype(np.min_scalar_type(len(folders.dictionary)))  # narrow ones sort by radix
    rows = rows.remove_column(last).take(np.argsort(codes, kind="stable"))
    edges = pairwise([0, *np.cumsum(np.bincount(codes)).tolist()])
    for folder, (start, end) in zip(folders.dictionary.to_pylist(), edges, strict=True):
        yield folder, rows[start:end]


def by_file(batches: Iterable[pa.RecordBatch], max_bytes: int, max_rows: int) -> Iterator[Batches]:
    """The rows of one file after another. A row that is larger than `max_bytes` gets a file to itself."""

    def numbered() -> Iterator[tuple[int, pa.RecordBatch]]:
        file = size = rows = 0
        for batch in batches:
            ends = np.concatenate([[0], np.cumsum(row_sizes(batch))])
            start = 0
            while start < batch.num_rows:
                fitting = int(np.searchsorted(ends, ends[start] + max_bytes - size, "right")) - 1 - start
                taken = min(max(fitting, 0 if rows else 1), max_rows - rows)
                if taken:
                    yield file, batch[start : start + taken]
                    size, rows = size + int(ends[start + taken] - ends[start]), rows + taken
                    start += taken
                else:
                    file, size, rows = file + 1, 0, 0

    return (map(itemgetter(1), pieces) for _, pieces in groupby(numbered(), itemgetter(0)))
