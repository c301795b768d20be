"""Makes a source's batches fit a target's columns, or fails naming table, column and row."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from itertools import compress
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import DataError
from ...core.plan import Load
from ...core.schema import Folding
from ...core.types import MOMENTS, NUMBERS, DataType, Kind, Trait, holds
from ..schemaless import BadRow, Rejects
from . import numbers, texts, times
from .conversion_errors import cast, reject, row_name, shown
from .elements import fit_array
from .forms import batch_of, unmixed
from .sift import sifted

Converter = Callable[[pa.Array], pa.Array]

LOOSE_TEXT: Final = DataType(Kind.TEXT, "text", traits=Trait.LOOSE)
_FIT: Final[Mapping[Kind, Callable[[pa.Array, DataType, DataType], pa.Array]]] = {
    Kind.BOOLEAN: numbers.fit_boolean,
    Kind.INTEGER: numbers.fit_integer,
    Kind.DECIMAL: numbers.fit_decimal,
    Kind.FLOAT: numbers.fit_float,
    Kind.TEXT: texts.fit_text,
    Kind.BYTES: texts.fit_bytes,
    Kind.BITS: texts.fit_bits,
    Kind.UUID: texts.fit_uuid,
    Kind.JSON: texts.fit_json,
    Kind.OTHER: texts.fit_other,
    **dict.fromkeys(MOMENTS, times.fit_moment),
    **dict.fromkeys((Kind.TIME, Kind.DURATION, Kind.INTERVAL), times.fit_time),
}


def converter(source: DataType, target: DataType) -> Converter:
    """The least work that makes sure of every value: none where the declared types do."""
    lost = source.traits & ~target.traits
    alike = source.kind is target.kind or {source.kind, target.kind} == {Kind.INSTANT, Kind.TIMESTAMP}
    if source == target and Trait.LOOSE not in source.traits:
        return texts.reject_long_numbers if target.kind is Kind.JSON and Trait.DOUBLES in target.traits else _same
    picky = target.encoding or target.significant or Trait.NO_EMPTY in target.traits  # beyond what `holds` looks at
    if alike and not picky and Trait.LOOSE not in source.traits and _holds_in_utc(target, source):
        if source.kind in NUMBERS:
            return (lambda a: numbers.reject_non_finite(a, target)) if lost & (Trait.NAN | Trait.INFINITY) else _same
        if source.kind in MOMENTS and Trait.ZERO_DATES in lost:
            return lambda array: times.parse_real_dates(array, source.kind)
        if source.kind in MOMENTS:
            return times.reject_unusual_years if Trait.INFINITY in lost else _same
        if source.kind is Kind.TEXT and Trait.PADDED not in target.traits:
            return texts.reject_nul if Trait.NUL in lost else _same

    def fit(array: pa.Array) -> pa.Array:
        if Trait.ANY not in target.traits:
            array = unmixed(array)
            if pa.types.is_binary(array.type) and target.kind is not Kind.BYTES:
                array = cast(array, pa.string(), "is not UTF-8 text")
        fitted = _FIT[target.kind](array, source, target)
        return fit_array(fitted, target.element, converter) if target.element else fitted

    return fit


def _lacks_nul(source: DataType, target: DataType) -> bool:
    """Whether `nul_characters` applies: text goes into a column of text that can't hold U+0000."""
    return target.kind is Kind.TEXT and Trait.NUL not in target.traits and source.kind is Kind.TEXT


def _same(array: pa.Array) -> pa.Array:
    return array


def _holds_in_utc(target: DataType, source: DataType) -> bool:
    if source.kind is target.kind:
        return holds(target, source)
    return holds(target, DataType(target.kind, "", source.bounds, scale=source.scale))


class BatchConverter:
    """Converts the batches of one load, in order."""

    def __init__(self, load: Load, rejects: Rejects | None = None) -> None:
        self._load, self._rejects = load, rejects if rejects and rejects.limit else None
        pairs = list(zip(load.read.columns, load.columns, strict=True))
        self._converters = [converter(source.type, target.type) for source, target in pairs]
        self._nulled = [
            load.rules_for(source).nulls_zero_dates and Trait.ZERO_DATES in source.type.traits for source, _ in pairs
        ]
        # In a key, the replacement could make one row of two.
        self._cleansed = [
            load.rules_for(source).replaces_nul and _lacks_nul(source.type, target.type) and target.name not in load.key
            for source, target in pairs
        ]
        self._required = [not target.nullable or target.name in load.key for _, target in pairs]
        # A server may put a value in place of NULL, or let it into a key.
        self.is_needed = any(self._nulled + self._cleansed) or any(
            required
            and source.nullable
            and (Trait.LOOSE not in source.type.traits or target.nullable or target.autoincrement)
            for required, (source, target) in zip(self._required, pairs, strict=True)
        )
        self._trimmed = [
            target.name in load.key and Folding.PADS in target.folding and Folding.PADS not in source.folding
            for source, target in pairs
        ]
        self.is_needed |= self._rejects is not None or any(self._trimmed)
        self._rows = 0
        self.replaced = Counter[str]()

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        def report(position: int, at: int, reason: str) -> None:
            bad = self._bad_row(batch, position, at, reason)
            if self._rejects is None:
                raise DataError(
                    f"{bad.place}, column {bad.column!r} ({self._load.columns[at].type}), {bad.position}: {bad.reason}"
                )
            self._rejects.add(bad)

        given = batch.columns
        arrays = [times.zero_dates_to_null(a) if nulled else a for a, nulled in zip(given, self._nulled, strict=True)]
        self.replaced["zero_dates"] += sum(
            after.null_count - before.null_count for before, after in zip(given, arrays, strict=True)
        )
        for at in compress(range(len(arrays)), self._cleansed):
            arrays[at], count = texts.replace_nul(arrays[at])
            self.replaced["nul_characters"] += count
        arrays = sifted(arrays, [partial(self._convert, at) for at in range(len(arrays))], report)
        self._rows += batch.num_rows
        return batch_of(arrays)

    def _convert(self, at: int, array: pa.Array) -> pa.Array:
        if self._required[at] and (array.null_count or pa.types.is_union(array.type)):
            is_key = self._load.columns[at].name in self._load.key
            reject(unmixed(array).is_null(), "can't be NULL in a key" if is_key else "can't be NULL in this column")
        fitted = self._converters[at](array)
        if self._trimmed[at]:
            reject(pc.ends_with(fitted, " "), "ends in a space, which the target overlooks when it matches keys")
        return fitted

    def _bad_row(self, batch: pa.RecordBatch, position: int, at: int, reason: str) -> BadRow:
        names = [column.name for column in self._load.columns]
        values = {name: array[position].as_py() for name, array in zip(names, batch.columns, strict=True)}
        return BadRow(
            str(self._load.name),
            row_name(batch, position, names, self._load.label, self._rows),
            names[at],
            f"{shown(values[names[at]])} {reason}. "
            "Correct the value, leave the row out with where, or give the column another type (types=).",
            json.dumps(values, ensure_ascii=False, default=str),
        )
