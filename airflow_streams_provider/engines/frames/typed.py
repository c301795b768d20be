"""Rows with the Arrow types that pandas and DuckDB compute with, whichever form they travel in."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import DataError
from ...core.schema import Column, TableName
from ...core.types import MOMENTS, DataType, Kind, Trait
from ..values.conversion_errors import ConversionError, cast, convert_or_locate, shown
from ..values.convert import converter
from ..values.forms import arrow_type, as_text, as_typed, is_text
from .moments import parsed_moments


def is_wide(of: DataType) -> bool:
    """Whether it is a decimal that no one Arrow type is sure to hold. Its values stay text."""
    return of.kind is Kind.DECIMAL and not pa.types.is_decimal(arrow_type(of))


def exact(array: pa.Array, of: DataType, *, any_year: bool = False) -> pa.Array:
    """`any_year` is for DuckDB, which knows infinity and unusual years. pandas would compute wrongly with them."""
    if Trait.LOOSE in of.traits:
        array = converter(of, replace(of, length=None, traits=of.traits & ~(Trait.LOOSE | Trait.ANY)))(array)
    if of.kind is Kind.TIME:
        return cast(
            pc.binary_join_element_wise("1970-01-01 ", array, ""), pa.timestamp("us"), "is no time of day"
        ).cast(pa.time64("us"))
    reason = "is not a real date" if of.kind in MOMENTS else f"can't be computed with as {of}"
    if any_year and of.kind in MOMENTS and Trait.INFINITY in of.traits and is_text(array):
        array = convert_or_locate(array, lambda part: parsed_moments(part, arrow_type(of)), reason)
    else:
        array = convert_or_locate(array, lambda part: as_text(part) if is_wide(of) else as_typed(part, of), reason)
    return array.cast(pa.timestamp("us", "UTC")) if of.kind is Kind.INSTANT else array


def exact_batch(
    batch: pa.RecordBatch | None, columns: Sequence[Column], table: TableName, *, any_year: bool = False
) -> pa.RecordBatch:
    """None stands for no rows."""
    arrays = []
    for at, column in enumerate(columns):
        array = batch.column(at) if batch else pa.nulls(0, arrow_type(column.type))
        try:
            arrays.append(exact(array, column.type, any_year=any_year))
        except ConversionError as misfit:
            raise DataError(
                f"{table}, column {column.name!r}: {shown(array[misfit.position].as_py())} {misfit.reason}. "
                "Correct the value, or leave it out with where or columns."
            ) from None
    return pa.RecordBatch.from_arrays(arrays, [column.name for column in columns])


def decimal_digits(text: pa.Array) -> tuple[int, int]:
    """The most digits before and after the point, of numbers in plain decimal text."""
    text = pc.ascii_ltrim(text, "-")
    length, point = pc.binary_length(text), pc.find_substring(text, ".")
    whole = pc.if_else(pc.less(point, 0), length, point)
    return pc.max(whole).as_py() or 0, max((pc.max(pc.subtract(length, whole)).as_py() or 0) - 1, 0)
