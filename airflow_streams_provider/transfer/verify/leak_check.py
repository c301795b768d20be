"""Looks for values that a mask or an exclusion should have kept out of the target. It only counts them.

Old versions and soft-deleted rows are searched too, though no comparison looks at those.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import pyarrow.compute as pc

from ...core.plan import Read
from ...core.schema import Column
from ...core.wording import counted
from ...engines.base import Source
from ..progress import Progress
from .normalize import NOT_A_HASH
from .scan import TableScan
from .scope import Scope


def check_leaks(scope: Scope, target: Source, progress: Progress) -> list[str]:
    """A problem for each column that holds such values."""
    return [*_values_in_empty_columns(scope, target), *_values_that_are_no_hashes(scope, target, progress)]


def _values_in_empty_columns(scope: Scope, target: Source) -> Iterator[str]:
    if not (scope.nulled or scope.excluded):
        return
    rows = replace(scope.target, columns=())
    total = target.count(rows)
    for column in scope.nulled:
        if filled := total - _count_equal(target, rows, column, None):
            yield f"the column {column.name!r} is masked with NULL, and has a value in {counted(filled, 'row')}"
    for column in scope.excluded:
        filled = total - _count_equal(target, rows, column, None)
        if filled and column.default and column.default.literal is not None:  # the target gave it to new rows
            filled -= _count_equal(target, rows, column, column.default.literal)
        if filled:
            yield f"the column {column.name!r} is excluded, and has a value in {counted(filled, 'row')}"


def _count_equal(target: Source, rows: Read, column: Column, text: str | None) -> int:
    return target.count(replace(rows, equal=(*rows.equal, (column, text))))


def _values_that_are_no_hashes(scope: Scope, target: Source, progress: Progress) -> Iterator[str]:
    columns = tuple(scope.target.columns[at] for at in scope.hashed)
    if not columns:
        return
    normalizers = scope.normalizers(of_source=False)
    scan = TableScan(target, replace(scope.target, columns=columns), [normalizers[at] for at in scope.hashed])
    counts: Counter[str] = Counter()
    for batch in scan.batches(progress):
        for column, values in zip(columns, scan.normalize(batch), strict=True):
            counts[column.name] += pc.equal(values, NOT_A_HASH).true_count
    for name, count in counts.items():
        if count:
            yield f"the column {name!r} is masked, and has a value that is not a hash in {counted(count, 'row')}"
