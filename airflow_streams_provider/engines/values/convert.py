"""Makes a source's batches fit a target's columns, or fails naming the table, the column and the row."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Final

import pyarrow as pa

from ...core.errors import DataError
from ...core.plan import Load
from ...core.remedies import FOR_A_BAD_VALUE, Remedy, use_policy, with_remedies
from ...core.types import MOMENTS, NUMBERS, DataType, Kind, Trait, holds, is_list, list_element
from ..schemaless import BadRow, Rejects
from . import json_documents, native_types, numbers, texts, times
from .column_steps import Conversion, Replacement, column_steps
from .conversion_errors import cast, row_name, shown
from .forms import batch_of, mixed_to_text
from .lists import fit_list, list_as_json
from .postgres_arrays import fit_array
from .postgres_composites import check_fields
from .sift import BadValue, Convert, convert_good_rows

LOOSE_TEXT: Final = DataType(Kind.TEXT, "text", traits=Trait.LOOSE)
_JSON_LIST: Final = DataType(Kind.JSON, "json")
# By the target's kind. Each takes the values, the source's type and the target's type.
_FIT: Final[Mapping[Kind, Callable[[pa.Array, DataType, DataType], pa.Array]]] = {
    Kind.BOOLEAN: numbers.fit_boolean,
    Kind.INTEGER: numbers.fit_integer,
    Kind.DECIMAL: numbers.fit_decimal,
    Kind.FLOAT: numbers.fit_float,
    Kind.TEXT: texts.fit_text,
    Kind.BYTES: texts.fit_bytes,
    Kind.BITS: texts.fit_bits,
    Kind.UUID: texts.fit_uuid,
    Kind.JSON: json_documents.fit_json,
    Kind.OTHER: native_types.fit_native,
    **dict.fromkeys(MOMENTS, times.fit_moment),
    **dict.fromkeys((Kind.TIME, Kind.DURATION, Kind.INTERVAL), times.fit_time),
}
_REMEDIES: Final = (*FOR_A_BAD_VALUE, Remedy("give the column another type (types=)", uses="types"))
_ALLOW_NULL: Final = use_policy("evolve", "to drop the NOT NULL")
# Only a load has a rejects file.
_REMEDIES_IN_REJECTS_FILE: Final = tuple(remedy for remedy in _REMEDIES if remedy.mode != "cdc")


def converter(source: DataType, target: DataType) -> Convert:
    """A function that fits values of one type into another exactly, or raises a ConversionError.

    It checks only what the declared types don't guarantee.
    """
    return _shortcut(source, target) or partial(_fit, source=source, target=target)


def _shortcut(source: DataType, target: DataType) -> Convert | None:
    """If the target holds every ordinary value of the source, the check for the rare others, such as NaN."""
    if Trait.LOOSE in source.traits:
        return None
    if source == target:
        rounds_numbers = target.kind is Kind.JSON and Trait.DOUBLES in target.traits
        return json_documents.reject_long_numbers if rounds_numbers else _unchanged
    if not _holds_ordinary_values(target, source):
        return None
    lost = source.traits & ~target.traits
    if source.kind in NUMBERS:
        if lost & (Trait.NAN | Trait.INFINITY):
            return partial(numbers.reject_non_finite, target=target)
        return _unchanged
    if source.kind in MOMENTS:
        if Trait.ZERO_DATES in lost:
            return partial(times.parse_real_dates, kind=source.kind)
        return times.reject_unusual_years if Trait.INFINITY in lost else _unchanged
    if source.kind is Kind.TEXT and Trait.PADDED not in target.traits:
        return texts.reject_nul if Trait.NUL in lost else _unchanged
    return None


def _holds_ordinary_values(target: DataType, source: DataType) -> bool:
    if target.encoding or target.significant or Trait.NO_EMPTY in target.traits:  # `holds` ignores these limits
        return False
    if source.kind is target.kind:
        return holds(target, source)
    if {source.kind, target.kind} == {Kind.INSTANT, Kind.TIMESTAMP}:  # an instant travels as a timestamp in UTC
        return holds(target, DataType(target.kind, "", source.bounds, scale=source.scale))
    return False


def _unchanged(array: pa.Array) -> pa.Array:
    return array


def _fit(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    """Checks every value."""
    if Trait.ANY not in target.traits:
        array = mixed_to_text(array)
        if pa.types.is_binary(array.type) and target.kind is not Kind.BYTES:
            array = cast(array, pa.string(), "is not UTF-8 text")
    if is_list(target) or (is_list(source) and list_element(target)):
        return fit_list(array, source, target, converter)
    if is_list(source):
        array, source = list_as_json(array, source), _JSON_LIST
    fitted = _FIT[target.kind](array, source, target)
    if target.members and holds(target, source):  # the source's own composite or array type, or a wider one
        return fitted
    if target.base.startswith("composite "):
        check_fields(fitted, target, converter)
    # Only the catalog knows what the elements of a user's own type are.
    element = target.members[0] if target.base == "array" else target.element
    return fit_array(fitted, element, converter) if element else fitted


class BatchConverter:
    """Takes the batches of one load, in order, through the steps of each column.

    A bad row raises a DataError, unless `rejects` has room for it. Then it is left out of the batch.
    """

    def __init__(self, load: Load, rejects: Rejects | None = None) -> None:
        self._load = load
        self._rejects = rejects if rejects and rejects.limit else None
        self._replacements: list[list[Replacement]] = []
        self._conversions: list[list[Conversion]] = []
        for source, target in zip(load.read.columns, load.columns, strict=True):
            steps = column_steps(load, source, target, converter(source.type, target.type))
            self._replacements.append([step for step in steps if isinstance(step, Replacement)])
            self._conversions.append([step for step in steps if isinstance(step, Conversion)])
        self._rows_before = 0
        self.replaced = Counter[str]()  # by the name of the step

    @property
    def is_needed(self) -> bool:
        """Whether rows must be parsed even if the source's types and the target's are equal."""
        if self._rejects is not None or any(self._replacements):
            return True
        return not all(step.is_optional for steps in self._conversions for step in steps)

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = [self._replace(steps, array) for steps, array in zip(self._replacements, batch.columns, strict=True)]
        converters = [partial(_convert, steps) for steps in self._conversions]
        arrays = convert_good_rows(arrays, converters, partial(self._report, batch))
        self._rows_before += batch.num_rows
        return batch_of(arrays)

    def _replace(self, steps: Sequence[Replacement], array: pa.Array) -> pa.Array:
        for step in steps:
            array, count = step.replace(array)
            self.replaced[step.name] += count
        return array

    def _report(self, batch: pa.RecordBatch, bad: BadValue) -> None:
        """Sets the row aside, or raises the error for it."""
        load = self._load
        names = [column.name for column in load.columns]
        column = load.columns[bad.column]
        row = row_name(batch, bad.row, names, load.label, self._rows_before)
        values = {name: array[bad.row].as_py() for name, array in zip(names, batch.columns, strict=True)}
        value = shown(values[column.name])
        # A workaround replaces the value, which can't be done in a key.
        is_key = column.name in (*load.key, *load.target.primary_key)
        workarounds = () if is_key else bad.error.remedies
        remedies: Sequence[Remedy] = (*workarounds, *_REMEDIES)
        if values[column.name] is None:  # no other type would take it
            remedies = FOR_A_BAD_VALUE if is_key else (*FOR_A_BAD_VALUE, _ALLOW_NULL)
        error = DataError(
            f"{load.name}, column {column.name!r} ({column.type}), {row}: {value} {bad.error.reason}.",
            remedies=remedies,
        )
        if self._rejects is None:
            raise error
        reason = with_remedies(f"{value} {bad.error.reason_with_note}.", _REMEDIES_IN_REJECTS_FILE)
        as_json = json.dumps(values, ensure_ascii=False, default=str)
        self._rejects.add(BadRow(str(load.name), row, column.name, reason, as_json), error, is_masked=True)


def _convert(steps: Sequence[Conversion], array: pa.Array) -> pa.Array:
    for step in steps:
        array = step.convert(array)
    return array
