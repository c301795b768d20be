"""Looks for values that a mask or an exclusion should have kept out of the target. It only counts them.

Old versions and soft-deleted rows are searched too, though no comparison looks at those.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.plan import Read
from ...core.schema import Column
from ...core.types import DataType, Kind
from ...core.value_rules import ValueRules
from ...core.wording import counted
from ...engines.base import Source
from ..progress import Progress
from .normalize import NOT_A_HASH, Normalizer
from .scan import TableScan
from .scope import Scope

_TEXT: Final = DataType(Kind.TEXT, "")


def check_leaks(scope: Scope, target: Source, progress: Progress) -> list[str]:
    """A problem for each column that holds such values."""
    return [*_values_in_empty_columns(scope, target, progress), *_values_that_are_no_hashes(scope, target, progress)]


def _values_in_empty_columns(scope: Scope, target: Source, progress: Progress) -> Iterator[str]:
    if not (scope.nulled or scope.excluded):
        return
    rows = replace(scope.target, columns=())
    total = target.count(rows)

    def count_values(column: Column) -> int:
        return total - target.count(replace(rows, equal=(*rows.equal, (column, None))))

    for column in scope.nulled:
        if count := count_values(column):
            yield f"the column {column.name!r} is masked with NULL, and has a value in {counted(count, 'row')}"
    for column in scope.excluded:
        count = count_values(column)
        if count and column.default and column.default.literal is not None:  # the target gives that to new rows
            count -= _count_equal(target, replace(rows, columns=(column,)), column.default.literal, progress)
        if count:
            yield f"the column {column.name!r} is excluded, and has a value in {counted(count, 'row')}"


def _count_equal(target: Source, read: Read, literal: str, progress: Progress) -> int:
    """How many values of the read's one column equal the literal. A server can't compare every type."""
    (column,) = read.columns
    of_target = Normalizer(source=_TEXT, target=column.type, of_source=False, rules=ValueRules())
    is_hex = column.type.kind is Kind.BYTES and literal.startswith("\\x")
    (wanted,) = replace(of_target, of_source=True)(pa.array([bytes.fromhex(literal[2:]) if is_hex else literal]))
    scan = TableScan(target, read, [of_target])
    return sum(pc.equal(scan.normalize(batch)[0], wanted).true_count for batch in scan.batches(progress))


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
