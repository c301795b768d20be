"""Brings together the rows of both sides that share a key, in bounded memory.

It works on tables of entries. An entry has the hash of a row's key, the hash of the row, how often the source and the
target each have that row, and then the row's values, in columns that are named by their positions.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import IO, Any, Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from ...core.errors import StreamError
from .hashing import Hashes

HELD_BYTES: Final = 8 * 2**20  # of entries in memory
_ARRAY_OVERHEAD_BYTES: Final = 1000  # beside an array's values. It matters where a batch has few rows.
_BITS_PER_LEVEL: Final = 5
_FILES_PER_LEVEL: Final = 2**_BITS_PER_LEVEL
# What this many levels can't divide is one key with very many rows. As many more divide those by the rows' hashes.
_KEY_LEVELS: Final = 7
_HASHES: Final = ("key", "row")
_COUNTS: Final = ("source", "target")
_COMPRESSED: Final = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


def to_entries(key_hashes: Hashes, row_hashes: Hashes, values: Sequence[pa.Array], *, of_source: bool) -> pa.Table:
    in_source = np.full(len(key_hashes), int(of_source), np.int64)
    in_target = 1 - in_source
    names = [*_HASHES, *_COUNTS, *map(str, range(len(values)))]
    return pa.table([key_hashes, row_hashes, in_source, in_target, *values], names)


def run_starts(*hashes: Hashes) -> npt.NDArray[np.intp]:
    """Where each run of rows begins that are equal in all of these arrays."""
    differs_from_previous = np.any([column[1:] != column[:-1] for column in hashes], axis=0)
    return np.flatnonzero(np.r_[True, differs_from_previous])


def group_by_key(tables: Iterable[pa.Table], check_cancelled: Callable[[], None], level: int = 0) -> Iterator[pa.Table]:
    """Tables with one entry for each distinct row, sorted by the key's hash. A key's entries are in one table.

    What does not fit in memory is divided among temporary files by hash, and each file is then grouped by itself.
    """
    chunks = _merged_chunks(tables)
    first_chunks = list(islice(chunks, 2))
    fits_in_memory = len(first_chunks) < 2
    if fits_in_memory or level == 2 * _KEY_LEVELS:
        yield from first_chunks
        yield from chunks
        return
    with ExitStack() as stack:
        try:
            files = [stack.enter_context(TemporaryFile()) for _ in range(_FILES_PER_LEVEL)]
            taken_first = (first_chunks.pop() for _ in range(2))  # popped, so that their memory is freed
            _divide_among(files, chain(taken_first, chunks), level, check_cancelled)
        except OSError as error:
            raise StreamError(f"The differences don't fit on disk ({error}). Set TMPDIR to a larger one.") from error
        for file in files:
            check_cancelled()
            with file:
                file.seek(0)
                stored = (pa.table(batch) for batch in pa.ipc.open_stream(file))
                yield from group_by_key(stored, check_cancelled, level + 1)


def _merged_chunks(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The entries in chunks that fit in memory. Each chunk is sorted, and has each of its rows once."""
    held: list[pa.Table] = []  # a chunk is popped as it is yielded, so that no reference to it stays here
    size = 0
    for table in filter(len, tables):
        if size > HELD_BYTES:
            held = [_merge(held)]
            size = held[0].nbytes
            if size > HELD_BYTES // 2:  # merging has not made enough room
                size = 0
                yield held.pop()
        held.append(table)
        size += table.nbytes + _ARRAY_OVERHEAD_BYTES * table.num_columns
    if held:
        held = [_merge(held)]
        yield held.pop()


def _merge(tables: Sequence[pa.Table]) -> pa.Table:
    """Sorts the entries, and makes one of those for the same row by adding their counts."""
    table = pa.concat_tables(tables)
    key_hashes, row_hashes = table["key"].to_numpy(), table["row"].to_numpy()
    order = np.lexsort((row_hashes, key_hashes))
    starts = run_starts(key_hashes[order], row_hashes[order])
    merged = table.take(order[starts])
    for name in _COUNTS:
        totals = np.add.reduceat(table[name].to_numpy()[order], starts)
        merged = merged.set_column(merged.column_names.index(name), name, pa.array(totals))
    return merged


def _divide_among(
    files: Sequence[IO[bytes]], chunks: Iterable[pa.Table], level: int, check_cancelled: Callable[[], None]
) -> None:
    """Writes each entry to the file that the level's own bits of its hash choose."""
    hash_column = "key" if level < _KEY_LEVELS else "row"
    shift = np.uint64(64 - _BITS_PER_LEVEL * (level % _KEY_LEVELS + 1))
    writers: list[Any] = []
    for chunk in chunks:
        check_cancelled()
        if not writers:
            writers = [pa.ipc.new_stream(file, chunk.schema, options=_COMPRESSED) for file in files]
        file_numbers = (chunk[hash_column].to_numpy() >> shift) & np.uint64(_FILES_PER_LEVEL - 1)
        for number, writer in enumerate(writers):
            writer.write_table(chunk.filter(file_numbers == number))
    for writer in writers:
        writer.close()
