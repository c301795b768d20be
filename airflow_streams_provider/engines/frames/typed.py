"""Rows with the Arrow types that pandas and DuckDB compute with, whichever form they travel in."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import DataError
from ...core.remedies import FOR_A_BAD_VALUE, Remedy
from ...core.schema import Column, TableName
from ...core.types import MOMENTS, DataType, Kind, Trait
from ..values.conversion_errors import ConversionError, cast, convert_or_locate, shown_from_source
from ..values.convert import converter
from ..values.forms import MICROSECONDS, arrow_type, as_text, as_typed, is_text, join
from ..values.moments import parsed_moments


def is_wide(of: DataType) -> bool:
    """Whether it is a decimal that no single Arrow type is sure to hold. Its values stay text."""
    return of.kind is Kind.DECIMAL and not pa.types.is_decimal(arrow_type(of))


def _exact(array: pa.Array, of: DataType, *, any_year: bool) -> pa.Array:
    if Trait.LOOSE in of.traits:
        strict = replace(of, length=None, traits=of.traits & ~(Trait.LOOSE | Trait.ANY))
        array = converter(of, strict)(array)
    if of.kind is Kind.TIME:  # Arrow parses a time only as part of a timestamp
        return cast(join("1970-01-01 ", array), MICROSECONDS, "is no time of day").cast(pa.time64("us"))
    reason = "is not a real date" if of.kind in MOMENTS else f"can't be computed with as {of}"
    may_hold_unusual_years = of.kind in MOMENTS and Trait.INFINITY in of.traits and is_text(array)
    if any_year and may_hold_unusual_years:
        array = convert_or_locate(array, lambda part: parsed_moments(part, arrow_type(of)), reason)
    elif is_wide(of):
        array = convert_or_locate(array, as_text, reason)
    else:
        array = convert_or_locate(array, lambda part: as_typed(part, of), reason)
    return array.cast(pa.timestamp("us", "UTC")) if of.kind is Kind.INSTANT else array


def exact_batch(
    batch: pa.RecordBatch | None, columns: Sequence[Column], table: TableName, *, any_year: bool = False
) -> pa.RecordBatch:
    """The batch with typed columns under their names, or a DataError. None stands for a batch without rows.

    `any_year` is for DuckDB, which knows infinity and unusual years. pandas would compute wrongly with them.
    """
    arrays = []
    for at, column in enumerate(columns):
        array = batch.column(at) if batch else pa.nulls(0, arrow_type(column.type))
        try:
            arrays.append(_exact(array, column.type, any_year=any_year))
        except ConversionError as error:
            raise DataError(
                f"{table}, column {column.name!r}: {shown_from_source(array[error.position].as_py())} {error.reason}.",
                remedies=[*FOR_A_BAD_VALUE, Remedy("leave the column out with columns", uses="columns")],
            ) from None
    return pa.RecordBatch.from_arrays(arrays, [column.name for column in columns])


def decimal_digits(text: pa.Array) -> tuple[int, int]:
    """The most digits before and after the point, of numbers in plain decimal text."""
    text = pc.ascii_ltrim(text, "-")
    length = pc.binary_length(text)
    point = pc.find_substring(text, ".")
    whole = pc.if_else(pc.less(point, 0), length, point)
    most_whole = pc.max(whole).as_py() or 0
    most_with_point = pc.max(pc.subtract(length, whole)).as_py() or 0
    return most_whole, max(most_with_point - len("."), 0)
