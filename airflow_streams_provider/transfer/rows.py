"""Moves one table's rows from a source to a target, and accounts for each."""

from collections import Counter
from collections.abc import Generator
from contextlib import closing

import pyarrow as pa

from ..core.errors import DataError
from ..core.plan import Copy, WriteSql
from ..engines.base import Chunk, RawRows, Source, Target
from ..engines.intake import Adaptable
from ..engines.values.convert import Conformer
from .progress import Progress
from .rejects import RejectLog


def move_rows(
    step: Copy | WriteSql, source: Source, target: Target, progress: Progress, log: RejectLog
) -> Counter[str]:
    load, read = step.load, step.load.read
    whole = not (read.query or read.where or read.range)
    progress.start(f"Copying {load.name}", read.table.estimated_rows if whole else None)
    rejects = log.start(load.name)
    conform = Conformer(load, rejects)
    raw = source.raw_format(read.columns)

    def chunks() -> Generator[Chunk]:
        for chunk in source.read_raw(read):
            progress.rows += chunk.rows
            yield chunk

    def batches() -> Generator[pa.RecordBatch]:
        for batch in source.read_sifted(read, rejects) if isinstance(source, Adaptable) else source.read(read):
            if (fitting := conform(batch)).num_rows:
                progress.rows += fitting.num_rows
                yield fitting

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
    log.finish(load.name, progress.rows)
    inserted = taken if straight else 0
    return Counter(read=progress.rows, inserted=inserted, zero_dates=conform.zero_dates, rejected=len(rejects.rows))
