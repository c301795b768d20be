"""Gives the values that a transform left alone the spelling that they have in their file.

The function computes with numbers and dates, in which 1.1 and 1.10 are one value. A text column tells them apart.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import DataError
from ...core.schema import TableName
from ...core.types import MOMENTS, NUMBERS, Kind
from ..values.conversion_errors import ConversionError, shown
from .arrays import TEXT, table_of, type_of
from .source import typed_converter

PARSED_KINDS: Final = NUMBERS | MOMENTS | {Kind.BOOLEAN, Kind.TIME, Kind.JSON}


class Spellings:
    """Of one batch: the function's input and output, and the input's parsed columns as they were written."""

    def __init__(
        self, table: TableName, given: Any, returned: Any, output: pa.Table, written: Mapping[str, pa.Array]
    ) -> None:
        """`given` and `returned` are DataFrames, and `output` has the columns of the latter."""
        self._table, self._before, self._after, self._written = table, table_of(given, str(table)), output, written
        self._labels, self._is_in_place = returned.index, returned.index.is_(given.index)

    def restored(self, names: Collection[str]) -> pa.Table:
        """The output, with these columns as text."""
        table = self._after
        for at, name in enumerate(table.column_names):
            if name.strip() in names and (source := self._source_of(name)):
                with suppress(ConversionError):  # the load reports such a value, with its row
                    table = table.set_column(at, name, self._text(name, source))
        return table

    def _pair(self, name: str, source: str) -> tuple[pa.Array, pa.Array] | None:
        """An output column and an input column in one type. None if the function made it another kind of value."""
        new, old = self._after[name].combine_chunks(), self._before[source].combine_chunks()
        if type_of(new.type).kind is not type_of(old.type).kind:
            return None
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return new.cast(old.type), old
        return None

    def _has_only_values_of(self, name: str, source: str) -> bool:
        pair = self._pair(name, source)
        return pair is not None and _all(pc.is_in(pair[0].drop_null(), pair[1]))

    def _agrees(self, name: str, source: str, rows: pa.Array) -> bool:
        pair = self._pair(name, source)
        return pair is not None and _all(_same(pair[0], pair[1].take(rows)))

    @cached_property
    def _input_rows(self) -> pa.Array:
        """The input row that each output row came from, or NULLs if nothing shows that."""
        if self._is_in_place:
            return pa.array(np.arange(self._after.num_rows))
        shared = [name for name in self._before.column_names if name in self._after.column_names]
        kept = [name for name in shared if self._has_only_values_of(name, name)]
        candidates = []
        labels = self._labels.to_numpy()
        if labels.dtype.kind == "i" and 0 <= labels.min() <= labels.max() < self._before.num_rows:
            candidates.append(pa.array(labels))  # but the function may have numbered its rows anew
        for name in kept:
            if (pair := self._pair(name, name)) and len(pair[1].unique()) == len(pair[1]):
                candidates.append(pc.index_in(*pair))
        agreeing = (rows for rows in candidates if all(self._agrees(name, name, rows) for name in kept))
        return next(agreeing, pa.nulls(self._after.num_rows, pa.int64()))

    def _source_of(self, name: str) -> str | None:
        """The input column that it is a copy of, or else the one of its name."""
        own = [name] if name in self._written and self._pair(name, name) else []
        sources = [*own, *self._written]
        copied = (source for source in sources if self._agrees(name, source, self._input_rows))
        if own or not self._input_rows.null_count:
            return next(copied, name if own else None)
        return next((source for source in sources if self._has_only_values_of(name, source)), None)

    def _text(self, name: str, source: str) -> pa.Array:
        pair, written, rows = self._pair(name, source), self._written[source], self._input_rows
        assert pair
        new, old = pair
        if rows.null_count and self._has_only_values_of(name, source):
            rows = pc.index_in(new, old, skip_nulls=True)
            differs = pc.not_equal(written, written.take(pc.index_in(old, old)))
            doubtful = written.filter(pc.and_(differs, pc.is_in(old, new, skip_nulls=True)))
            if len(doubtful):
                raise DataError(
                    f"{self._table}, column {source!r}: {shown(doubtful[0].as_py())} and another spelling are one "
                    "value to transform, and its result does not show which row had which. "
                    f"Read the column as text, with Files(text_columns=[{source!r}])."
                )
        is_kept = pc.and_(rows.is_valid(), _same(new, old.take(rows)))
        if _all(is_kept):
            return written.take(rows)
        return pc.if_else(is_kept, written.take(rows), typed_converter(TEXT)(self._after[name].combine_chunks()))


def _same(one: pa.Array, other: pa.Array) -> pa.Array:
    both_missing = pc.and_(one.is_null(nan_is_null=True), other.is_null(nan_is_null=True))
    return pc.or_(pc.equal(one, other).fill_null(False), both_missing)


def _all(mask: pa.Array) -> bool:
    return bool(pc.all(mask, min_count=0).as_py())
