"""Compares one table. Sums of row hashes rule out the buckets that are equal; only the others are looked at."""

import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from ...core.plan import Read
from ...engines.base import Source
from ...engines.checksums import BUCKETS, ChecksumSide, Summing
from ...engines.schemaless import Rejects, SchemalessSource
from ..progress import Progress
from .grouping import entries, grouped
from .rows import Hashes, alongside, hashes, shortened
from .scope import Scope
from .spelling import Speller
from .tally import Tally

FEW_ROWS: Final = 50_000  # are looked at sooner than they are summed again
_OWN_BUCKETS: Final = np.uint64(2**16)
Mask = npt.NDArray[np.bool_]


@dataclass
class Side:
    reader: Source | None  # None has no rows
    read: Read
    spellers: list[Speller]
    rejects: Rejects = field(default_factory=Rejects)
    rows: int | None = None  # once they are counted

    def batches(self, progress: Progress) -> Iterator[pa.RecordBatch]:
        reader, count = self.reader, 0
        self.rejects.rows.clear()
        if isinstance(reader, SchemalessSource):
            batches = reader.read_with_rejects(self.read, self.rejects)
        else:
            batches = reader.read(self.read) if reader else iter(())
        for batch in filter(len, batches):
            count += len(batch)
            progress.rows += len(batch)
            yield batch
        self.rows = count if self.rows is None else self.rows

    def count(self) -> int:
        self.rows = self.reader.count(self.read) if self.reader else 0
        return self.rows

    def spelled(self, batch: pa.RecordBatch, *, parse_json: bool = True) -> list[pa.Array]:
        return [spell(array, parse_json=parse_json) for spell, array in zip(self.spellers, batch.columns, strict=True)]


class Comparison:
    def __init__(self, scope: Scope, source: Side, target: Side, progress: Progress, check: Callable[[], None]) -> None:
        self._scope, self._sides, self._progress, self._check = scope, (source, target), progress, check
        self._name = scope.target.table.name

    def run(self) -> Tally:
        tally, suspects = Tally(self._scope), None
        if not self._scope.deleted:  # there, rows that match are the fault
            unsettled = self._narrow_on_servers()
            if unsettled == 0:
                return tally
            if unsettled is None or unsettled > FEW_ROWS:
                suspects = self._unequal_buckets()
                if not suspects.any():
                    return tally
        self._progress.start(f"Finding the differences in {self._name}")
        found = chain.from_iterable(self._entries(side, suspects) for side in self._sides)
        for table in grouped(found, self._check):
            tally.add(table)
        return tally

    def _narrow_on_servers(self) -> int | None:
        """Leaves each side with the buckets whose sums differ, and returns how many rows those have."""
        readers = [side.reader for side in self._sides if side.reader]
        summers = [reader.summer() for reader in readers if isinstance(reader, Summing)]
        seed, reads = secrets.randbits(31), [side.read for side in self._sides]
        sides = [
            ChecksumSide(read, [column.type for column in other.columns], other.table.engine, self._scope.key, seed)
            for read, other in (reads, reversed(reads))
        ]
        if len(summers) < 2 or not all(summer.can_sum(one) for summer, one in zip(summers, sides, strict=True)):
            return None
        self._progress.start(f"Comparing {self._name} on both servers")
        with ThreadPoolExecutor(1, "streams-verify") as pool:
            coming = pool.submit(summers[1].sums, sides[1])
            try:
                sums = [summers[0].sums(sides[0]), coming.result()]
            except BaseException:
                readers[1].cancel()  # or the error would wait for its scan
                raise
        unequal = sorted({bucket for bucket, _ in sums[0].items() ^ sums[1].items()})
        for side, summer, summed, found in zip(self._sides, summers, sides, sums, strict=True):
            side.rows = sum(one.rows for one in found.values())
            if 0 < len(unequal) < BUCKETS // 2:
                side.read = summer.within(summed, unequal)
        return sum(found[bucket].rows for found in sums for bucket in unequal if bucket in found)

    def _hashes(self, values: list[pa.Array]) -> tuple[Hashes, Hashes]:
        rows = hashes(values)
        return hashes([values[at] for at in self._scope.key]) if self._scope.key else rows, rows

    def _buckets(self, side: Side, batch: pa.RecordBatch) -> tuple[Any, Hashes]:
        """With the rows' hashes. JSON is left as it is, since parsing is slow and most copies keep its text."""
        keys, rows = self._hashes(side.spelled(batch, parse_json=False))
        return keys % _OWN_BUCKETS, rows

    def _unequal_buckets(self) -> Mask:
        self._progress.start(f"Comparing {self._name}", 2 * (self._scope.source.table.estimated_rows or 0))
        sums = np.zeros((2, _OWN_BUCKETS), np.uint64)
        for side, total in zip(self._sides, sums, strict=True):
            for buckets, rows in alongside(partial(self._buckets, side), side.batches(self._progress)):
                np.add.at(total, buckets, rows)
        return np.asarray(sums[0] != sums[1])

    def _entries(self, side: Side, suspects: Mask | None) -> Iterator[pa.Table]:
        def chosen(batch: pa.RecordBatch) -> pa.Table | None:
            if suspects is not None:
                key = self._scope.key or range(len(side.spellers))
                keys = hashes([side.spellers[at](batch.column(at), parse_json=False) for at in key])
                if not len(batch := batch.filter(suspects[keys % _OWN_BUCKETS])):
                    return None
            values = [shortened(column) for column in side.spelled(batch)]
            return entries(*self._hashes(values), values, of_source=side is self._sides[0])

        return filter(None, alongside(chosen, side.batches(self._progress)))
