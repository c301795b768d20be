"""Moves rows from a source to a target, and accounts for each."""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..core.cursors import Watermark
from ..core.errors import DataError
from ..core.plan import Copy, FillStaging, Load, Range, WriteSql
from ..core.schema import TableName
from ..core.task import Task
from ..engines.base import Counts, RawRows, Source, Target
from ..engines.schemaless import Rejects, SchemalessSource
from ..engines.values.convert import BatchConverter
from .progress import Progress
from .rejects import RejectLog
from .watermarks import highest

Move = Copy | WriteSql
Pieces = Iterator[Any]  # batches, or chunks where rows pass unparsed


@dataclass
class RowMover:
    """Where an execution's rows come from: here, one source, a table at a time."""

    task: Task
    source: Source
    target: Target
    progress: Progress
    rejects: RejectLog
    keeps_source: bool = False
    staged: frozenset[TableName] = frozenset()  # tables that other tasks have filled, which outlive a failure

    @contextmanager
    def reading(self, steps: Sequence[Move]) -> Iterator[None]:
        """Encloses the `move` of each of these steps, in this order."""
        yield

    def watermark(self, load: Load, taken: Mapping[TableName, Watermark]) -> Watermark:
        """How far the load's cursor gets. `taken` has those that were found before the snapshot."""
        assert load.cursor
        if load.name in taken:
            return taken[load.name]
        start = load.read.range.start if load.read.range else None
        read = replace(load.read, columns=(load.cursor.column,))
        return Watermark(highest(self.source, read, self.task.time_zone, start))

    def fill_staging(self, step: FillStaging) -> Counts:
        raise NotImplementedError("only a parallel or a split load plans this step")

    def move(self, step: Move) -> Counter[str]:
        load, read = step.load, step.load.read
        whole = not (read.query or read.where or read.range or read.part)
        self.progress.start(f"Copying {load.name}", read.table.estimated_rows if whole else None)
        counts = self.write(step, self.rejects.start(load.name))
        self.rejects.finish(load.name, counts["read"])
        return counts

    def release(self) -> None:
        """After the last read, since an open snapshot holds back the source's clean-up."""
        if not self.keeps_source:
            self.source.close()

    def is_raw(self, step: Move) -> bool:
        load, form = step.load, self.source.raw_format(step.load.read.columns)
        alike = form is not None and isinstance(step, Copy) and form == self.target.raw_format(load.columns)
        return alike and not self.task.max_bad_rows and not BatchConverter(load).is_needed

    def read(self, step: Move, rejects: Rejects) -> Pieces:
        source, read = self.source, step.load.read
        if self.is_raw(step):
            return source.read_raw(read)
        return source.read_with_rejects(read, rejects) if isinstance(source, SchemalessSource) else source.read(read)

    def write(self, step: Move, rejects: Rejects) -> Counter[str]:
        load, raw, counts = step.load, self.is_raw(step), Counter[str]()
        convert = BatchConverter(load, rejects)

        def pieces() -> Generator[Any]:
            for given in self.read(step, rejects):
                piece = given if raw else convert(given)
                if load.read.table.input_columns and load.removal and load.scope.range:
                    _check_window(load, load.scope.range, piece)
                rows, size = (piece.rows, piece.size) if raw else (piece.num_rows, piece.get_total_buffer_size())
                counts.update(read=rows, bytes=size)
                self.progress.rows += rows
                if rows:
                    yield piece

        with closing(pieces()) as rows:
            taken = self.target.write(step, RawRows(rows) if raw else rows)
        straight = isinstance(step, WriteSql) or not step.temporary
        # A trigger that the user let fire may send a row elsewhere.
        if taken != counts["read"] and not (straight and load.target.triggers):
            raise DataError(f"{load.name}: {counts['read']:,} rows were read, and the target took {taken:,}.")
        counts.update(convert.replaced, rejected=len(rejects.rows))
        if straight:
            counts[step.counts_as if isinstance(step, Copy) else "inserted"] = taken
        return counts


def _check_window(load: Load, window: Range, batch: pa.RecordBatch) -> None:
    """A row that a transform moves into another window would be deleted by the run for that window."""
    values = batch.column(load.columns.index(window.column)).cast(pa.timestamp("us"))
    start, end = (pa.scalar(bound).cast(values.type) for bound in (window.start, window.end))
    if pc.and_(pc.greater_equal(values, start), pc.less(values, end)).true_count < len(values):
        raise DataError(
            f"{load.name}: transform moved a row out of the window, {window}, and another run would delete it. "
            f"Leave {window.column.name!r} as it is, and put the new value into another column."
        )
