"""Moves one table's rows from a source to a target, and accounts for each."""

from collections import Counter
from collections.abc import Generator
from contextlib import closing

import pyarrow as pa

from ..core.errors import DataError
from ..core.plan import Copy, WriteSql
from ..engines.base import Chunk, RawRows, Source, Target
from ..engines.values.convert import Conformer
from .progress import Progress


def move_rows(step: Copy | WriteSql, source: Source, target: Target, progress: Progress) -> Counter[str]:
    load, read = step.load, step.load.read
    whole = not (read.query or read.where or read.range)
    progress.start(f"Copying {load.name}", read.table.estimated_rows if whole else None)
    conform = Conformer(load)
    raw = source.raw_format(read.columns)

    def chunks() -> Generator[Chunk]:
        for chunk in source.read_raw(read):
            progress.rows += chunk.rows
            yield chunk

    def batches() -> Generator[pa.RecordBatch]:
        for batch in source.read(read):
            progress.rows += batch.num_rows
            yield conform(batch)

    if raw is not None and isinstance(step, Copy) and raw == target.raw_format(load.columns) and not conform.is_needed:
        with closing(chunks()) as unparsed:
            taken = target.write(step, RawRows(unparsed))
    else:
        with closing(batches()) as parsed:
            taken = target.write(step, parsed)
    straight = isinstance(step, WriteSql) or not step.temporary
    # A trigger that the user let fire may send a row elsewhere.
    if taken != progress.rows and not (straight and load.target.triggers):
        raise DataError(f"{load.name}: {progress.rows:,} rows were read, and the target took {taken:,}.")
    return Counter(read=progress.rows, inserted=taken if straight else 0, zero_dates=conform.zero_dates)
