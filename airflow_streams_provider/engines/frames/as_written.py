"""Gives the values that a transform left alone the spelling that they have in their file.

The function computes with numbers and dates, in which 1.1 and 1.10 are one value. A text column tells them apart.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Final, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import DataError
from ...core.schema import TableName
from ...core.types import MOMENTS, NUMBERS, Kind
from ..values.arrow_types import TEXT, type_of
from ..values.conversion_errors import ConversionError, shown_from_source
from .arrays import table_of
from .source import typed_converter

PARSED_KINDS: Final = NUMBERS | MOMENTS | {Kind.BOOLEAN, Kind.TIME, Kind.JSON}


class _Pair(NamedTuple):
    new: pa.Array  # a column of the output
    old: pa.Array  # a column of the input


class Spellings:
    """Finds, for one batch, which values of the function's output are those of its input."""

    def __init__(
        self, table: TableName, given: Any, returned: Any, output: pa.Table, written: Mapping[str, pa.Array]
    ) -> None:
        """`given` and `returned` are the function's DataFrames, and `output` is the latter as an Arrow table.

        `written` has the text that each parsed column of the input had in its file.
        """
        self._table = table
        self._input = table_of(given, str(table))
        self._output = output
        self._written = written
        self._output_labels = returned.index
        self._kept_its_rows = returned.index.is_(given.index)

    def restored(self, names: Collection[str]) -> pa.Table:
        """The output with these columns as text, in which each unchanged value is spelled as it was written."""
        table = self._output
        for at, name in enumerate(table.column_names):
            source = self._source_of(name) if name.strip() in names else None
            if source:
                with suppress(ConversionError):  # the load reports such a value, with its row
                    table = table.set_column(at, name, self._text(name, source))
        return table

    def _pair(self, name: str, source: str) -> _Pair | None:
        """An output column and an input column in one type. None if the function made it another kind of value."""
        new = self._output[name].combine_chunks()
        old = self._input[source].combine_chunks()
        if type_of(new.type).kind is not type_of(old.type).kind:
            return None
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return _Pair(new.cast(old.type), old)
        return None

    def _has_only_values_of(self, name: str, source: str) -> bool:
        pair = self._pair(name, source)
        return pair is not None and _all(pc.is_in(pair.new.drop_null(), pair.old))

    def _agrees(self, name: str, source: str, input_rows: pa.Array) -> bool:
        """Whether the output column equals the input column, if each output row came from that input row."""
        pair = self._pair(name, source)
        return pair is not None and _all(_same(pair.new, pair.old.take(input_rows)))

    @cached_property
    def _input_rows(self) -> pa.Array:
        """The input row that each output row came from, or NULLs if nothing shows that."""
        if self._kept_its_rows:
            return pa.array(np.arange(self._output.num_rows))
        shared = [name for name in self._input.column_names if name in self._output.column_names]
        unchanged = [name for name in shared if self._has_only_values_of(name, name)]
        for input_rows in self._guesses_of_input_rows(unchanged):
            if all(self._agrees(name, name, input_rows) for name in unchanged):
                return input_rows
        return pa.nulls(self._output.num_rows, pa.int64())

    def _guesses_of_input_rows(self, unchanged: Sequence[str]) -> Iterator[pa.Array]:
        """The index, although the function may have numbered its rows anew, and then each column of unique values."""
        labels = self._output_labels.to_numpy()
        if labels.dtype.kind == "i" and 0 <= labels.min() <= labels.max() < self._input.num_rows:
            yield pa.array(labels)
        for name in unchanged:
            pair = self._pair(name, name)
            if pair and len(pair.old.unique()) == len(pair.old):
                yield pc.index_in(pair.new, pair.old)

    def _source_of(self, name: str) -> str | None:
        """The input column that an output column is a copy of, or else the one that has its name and its kind."""
        if name in self._written and self._pair(name, name):
            return self._copied_from(name, [name, *self._written]) or name
        if not self._input_rows.null_count:
            return self._copied_from(name, self._written)
        return next((source for source in self._written if self._has_only_values_of(name, source)), None)

    def _copied_from(self, name: str, sources: Iterable[str]) -> str | None:
        return next((source for source in sources if self._agrees(name, source, self._input_rows)), None)

    def _text(self, name: str, source: str) -> pa.Array:
        pair = self._pair(name, source)
        assert pair
        written = self._written[source]
        rows = self._input_rows
        if rows.null_count and self._has_only_values_of(name, source):
            self._require_one_spelling(pair, source)
            rows = pc.index_in(pair.new, pair.old, skip_nulls=True)
        is_unchanged = pc.and_(rows.is_valid(), _same(pair.new, pair.old.take(rows)))
        if _all(is_unchanged):
            return written.take(rows)
        computed = typed_converter(TEXT)(self._output[name].combine_chunks())
        return pc.if_else(is_unchanged, written.take(rows), computed)

    def _require_one_spelling(self, pair: _Pair, source: str) -> None:
        """Rows can be matched by value alone only if the file spells each value of the output in one way."""
        written = self._written[source]
        first_spellings = written.take(pc.index_in(pair.old, pair.old))
        is_in_output = pc.is_in(pair.old, pair.new, skip_nulls=True)
        doubtful = written.filter(pc.and_(pc.not_equal(written, first_spellings), is_in_output))
        if len(doubtful):
            raise DataError(
                f"{self._table}, column {source!r}: {shown_from_source(doubtful[0].as_py())} and another spelling "
                "are one value to transform, and its result does not show which row had which. "
                f"Read the column as text, with Files(text_columns=[{source!r}])."
            )


def _same(one: pa.Array, other: pa.Array) -> pa.Array:
    both_missing = pc.and_(one.is_null(nan_is_null=True), other.is_null(nan_is_null=True))
    return pc.or_(pc.equal(one, other).fill_null(False), both_missing)


def _all(mask: pa.Array) -> bool:
    return bool(pc.all(mask, min_count=0).as_py())
