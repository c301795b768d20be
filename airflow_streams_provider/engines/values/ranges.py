"""Which values of a column lie in a window, or in another range."""

import pyarrow as pa
import pyarrow.compute as pc

from ...core.plan import Range


def in_range(values: pa.Array, bounds: Range) -> pa.Array:
    """A mask without NULLs. The values must be typed, since text would be compared letter by letter."""
    inside = values.is_valid()
    if bounds.start is not None:
        inside = pc.and_kleene(inside, pc.greater_equal(values, pa.scalar(bounds.start).cast(values.type)))
    if bounds.end is not None:
        inside = pc.and_kleene(inside, pc.less(values, pa.scalar(bounds.end).cast(values.type)))
    return pc.or_(inside, values.is_null()) if bounds.nulls else inside
