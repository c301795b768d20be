"""Counts the differences among rows that are grouped by key, and keeps a few examples."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from ...core.types import Kind
from ...core.verification import DIFFERENCES, Difference, Example, Values
from .grouping import run_starts
from .hashing import shown
from .scope import Scope

MOST_EXAMPLES: Final = 10  # of each kind, in each table
Numbers = npt.NDArray[Any]
Row = dict[str, str | None]


class Differences:
    """The differences found so far in one table. Columns go by the source's names."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._names = [column.name for column in scope.source.columns]
        self._normalizers = scope.normalizers(of_source=True)
        self.counts: Counter[Difference] = Counter()
        self.by_column: Counter[str] = Counter()  # in how many of the differing rows each column differs
        self._examples: dict[Difference, list[Example]] = {kind: [] for kind in DIFFERENCES}

    @property
    def examples(self) -> list[Example]:
        def by_key(example: Example) -> list[tuple[int, str]]:
            """Shorter first, which puts whole numbers in their order."""
            return [(len(text or ""), text or "") for text in example["key"].values()]

        return [example for of_kind in self._examples.values() for example in sorted(of_kind, key=by_key)]

    def add(self, entries: pa.Table) -> None:
        """Counts the differences in one of the tables that `group_by_key` gives."""
        scope = self._scope
        values = [entries[str(at)].combine_chunks() for at in range(len(self._names))]
        in_source, in_target = entries["source"].to_numpy(), entries["target"].to_numpy()
        if scope.keys_must_be_absent:
            self._add_unmatched("extra", np.where(in_source > 0, in_target, 0), values)
            return

        key_starts = run_starts(entries["key"].to_numpy())
        key_sizes = np.diff(key_starts, append=len(entries))

        def per_key(operation: np.ufunc, numbers: Numbers) -> Numbers:
            """For each entry, the result of the operation over all entries of its key."""
            return np.repeat(operation.reduceat(numbers, key_starts), key_sizes)

        version_ranks = np.zeros(len(entries), np.int64)
        if scope.version is not None:  # of the source's rows that share a key, only the latest was written, and once
            version_ranks = _ranks(values[scope.version], self._normalizers[scope.version].kind)
            latest_in_source = per_key(np.maximum, np.where(in_source > 0, version_ranks, 0))
            in_source = np.where(version_ranks == latest_in_source, np.minimum(in_source, 1), 0)
        missing = np.maximum(in_source - in_target, 0)
        extra = np.maximum(in_target - in_source, 0)

        # One missing and one extra row with the same key are one row that differs. Where a key has several unmatched
        # rows on one side, nothing says which stands for which.
        is_paired = (per_key(np.add, missing) == 1) & (per_key(np.add, extra) == 1) & bool(scope.key)
        self._add_unmatched("missing", np.where(is_paired, 0, missing), values)
        self._add_unmatched("extra", np.where(is_paired, 0, extra), values)
        if "differing" in scope.allowed:
            return
        source_rows = np.flatnonzero(is_paired & (missing > 0))
        target_rows = np.flatnonzero(is_paired & (extra > 0))
        if scope.target_may_be_newer:
            is_not_newer = version_ranks[source_rows] >= version_ranks[target_rows]
            source_rows, target_rows = source_rows[is_not_newer], target_rows[is_not_newer]
        self._add_pairs([array.take(source_rows) for array in values], [array.take(target_rows) for array in values])

    def _add_unmatched(self, kind: Difference, counts: Numbers, values: Sequence[pa.Array]) -> None:
        """`counts` says for each entry how many of its rows are missing, or extra."""
        if kind in self._scope.allowed:
            return
        self.counts[kind] += int(counts.sum())
        for position in np.flatnonzero(counts)[: self._examples_wanted(kind)]:
            row = self._row(values, int(position))
            if self._scope.key:
                columns = {}  # the key names the row
            elif kind == "missing":
                columns = {name: Values(source=text, target=None) for name, text in row.items()}
            else:
                columns = {name: Values(source=None, target=text) for name, text in row.items()}
            self._examples[kind].append(Example(kind=kind, key=self._key(row), columns=columns))

    def _add_pairs(self, source: Sequence[pa.Array], target: Sequence[pa.Array]) -> None:
        """Takes the columns of the rows that differ. A row has the same position on both sides."""
        count = len(source[0])
        self.counts["differing"] += count
        differs = dict(zip(self._names, map(_is_distinct, source, target), strict=True))
        self.by_column.update({name: mask.true_count for name, mask in differs.items()})
        for position in range(min(count, self._examples_wanted("differing"))):
            source_row, target_row = self._row(source, position), self._row(target, position)
            names = [name for name, mask in differs.items() if mask[position].as_py()]
            columns = {name: Values(source=source_row[name], target=target_row[name]) for name in names}
            self._examples["differing"].append(Example(kind="differing", key=self._key(source_row), columns=columns))

    def _examples_wanted(self, kind: Difference) -> int:
        return MOST_EXAMPLES - len(self._examples[kind])

    def _row(self, values: Sequence[pa.Array], position: int) -> Row:
        columns = zip(self._names, values, self._normalizers, strict=True)
        return {name: shown(array[position].as_py(), normalizer) for name, array, normalizer in columns}

    def _key(self, row: Row) -> Row:
        return {self._names[at]: row[self._names[at]] for at in self._scope.key}


def _is_distinct(left: pa.Array, right: pa.Array) -> pa.Array:
    """SQL's IS DISTINCT FROM: NULL equals NULL, and nothing else."""
    return pc.coalesce(pc.not_equal(left, right), pc.xor(left.is_null(), right.is_null()))


def _ranks(versions: pa.Array, kind: Kind) -> Numbers:
    """Each version's rank in ascending order, from 1. NULL has rank 0. Normalized times sort correctly as bytes."""
    distinct = pc.unique(versions).drop_null().to_pylist()
    ordered = sorted(distinct, key=_numeric_order if kind is Kind.DECIMAL else bytes)
    return np.asarray(pc.index_in(versions, pa.array(ordered, pa.binary())).fill_null(-1).to_numpy() + 1)


def _numeric_order(text: bytes) -> Decimal:
    """What is not a number sorts last."""
    try:
        number = Decimal(text.decode())
    except (InvalidOperation, UnicodeError):
        return Decimal("inf")
    return Decimal("inf") if number.is_nan() else number
