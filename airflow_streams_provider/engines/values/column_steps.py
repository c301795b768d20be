"""The steps that the values of one column go through. A new column rule is one more entry in `column_steps`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ...core.enums import is_enum
from ...core.plan import Load
from ...core.schema import Column, Folding
from ...core.types import Kind, Trait
from . import texts, times
from .conversion_errors import reject
from .forms import mixed_to_text
from .sift import Convert


@dataclass(frozen=True)
class Replacement:
    """A step that replaces some values and counts them. It can't fail, and runs once, before any `Conversion`."""

    name: str  # of its count in the table's result
    replace: Callable[[pa.Array], tuple[pa.Array, int]]


@dataclass(frozen=True)
class Conversion:
    """A step that checks or changes values, and may raise a ConversionError.

    It must treat each value by itself and keep no state, because it runs again on parts of a batch that has a bad row.
    """

    name: str
    convert: Convert
    # Whether the step can be skipped when rows pass unparsed between columns of equal types.
    is_optional: bool = False


ColumnStep = Replacement | Conversion


def column_steps(load: Load, source: Column, target: Column, fit_type: Convert) -> list[ColumnStep]:
    """The steps from a column of the source to its column in the target, in order.

    `fit_type` converts from the one's type to the other's.
    """
    rules = load.rules_for(source)
    is_key = target.name in load.key
    steps: list[ColumnStep] = []

    if rules.nulls_zero_dates and Trait.ZERO_DATES in source.type.traits:
        steps.append(Replacement("zero_dates", _replace_zero_dates))

    # In a key, the replacement could make one row out of two.
    if rules.replaces_nul and _is_text_without_nul(source, target) and not is_key:
        steps.append(Replacement("nul_characters", texts.replace_nul))

    if is_key or not target.nullable:
        reason = "can't be NULL in a key" if is_key else "can't be NULL in this column"
        is_optional = not _null_may_slip_in(source, target)
        steps.append(Conversion("reject_null", partial(_reject_null, reason=reason), is_optional=is_optional))

    steps.append(Conversion("fit_type", fit_type, is_optional=True))

    if _would_refuse_invalid_enum(source, target):
        steps.append(Conversion("reject_invalid_enum", _reject_invalid_enum))

    if is_key and Folding.PADS in target.folding and Folding.PADS not in source.folding:
        steps.append(Conversion("reject_trailing_space", _reject_trailing_space))

    return steps


def _replace_zero_dates(dates: pa.Array) -> tuple[pa.Array, int]:
    replaced = times.zero_dates_to_null(dates)
    return replaced, replaced.null_count - dates.null_count


def _is_text_without_nul(source: Column, target: Column) -> bool:
    """Whether text goes into a text column that can't hold U+0000."""
    both_are_text = source.type.kind is Kind.TEXT and target.type.kind is Kind.TEXT
    return both_are_text and Trait.NUL not in target.type.traits


def _null_may_slip_in(source: Column, target: Column) -> bool:
    """Whether we must look for NULL ourselves. A server may put a value in its place, or let it into a key."""
    if not source.nullable:
        return False
    return Trait.LOOSE not in source.type.traits or target.nullable or bool(target.autoincrement)


def _reject_null(array: pa.Array, reason: str) -> pa.Array:
    # A mixed array does not count its NULLs.
    if array.null_count or pa.types.is_union(array.type):
        reject(mixed_to_text(array).is_null(), reason)
    return array


def _would_refuse_invalid_enum(source: Column, target: Column) -> bool:
    """Outside strict mode MySQL stores '' for a value that is no label. Only its own enums take that again."""
    if not (is_enum(source.type) and is_enum(target.type)) or "" in (target.type.labels or ()):
        return False
    in_source, in_target = (column.type.native.lower().startswith("enum(") for column in (source, target))
    return in_source and not in_target


def _reject_invalid_enum(labels: pa.Array) -> pa.Array:
    reject(pc.equal(labels, ""), "is MySQL's mark of an invalid enum value, and not one of the type's labels")
    return labels


def _reject_trailing_space(keys: pa.Array) -> pa.Array:
    reject(pc.ends_with(keys, " "), "ends in a space, which the target overlooks when it matches keys")
    return keys
