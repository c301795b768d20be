"""Takes rows events apart.

An event holds row images: one for each inserted or deleted row, and two for each updated row. An image's place depends
on the size of the one before, so all the events of a batch advance together, an image at a time.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...changes import UPDATE, Changes, Integers, Mask
from ...values.forms import batch_of
from ...values.gather import Bytes
from .charsets import Charsets
from .table_map import Layout
from .values import decode_column


class RowsEvent(NamedTuple):
    start: int  # of its first image
    end: int
    operation: int
    has_unlogged_cascades: bool  # foreign keys acted on these changes, and the log does not hold what they did


def decode_rows(
    view: Bytes,
    layout: Layout,
    events: Sequence[RowsEvent],
    first_order: int,
    watched: Collection[str],
    charsets: Charsets,
) -> Changes:
    """A change's order is `first_order` plus its place in the bytes. It has the old values of `watched` columns."""
    event_starts, event_ends, operations, cascades = np.array(events, np.int64).T
    images = _image_starts(view, layout, event_starts, event_ends)
    event_of_image = np.searchsorted(event_starts, images, "right") - 1
    number_in_event = np.arange(len(images)) - np.searchsorted(images, event_starts)[event_of_image]
    is_old_image = (operations[event_of_image] == UPDATE) & (number_in_event % 2 == 0)
    rows = images[~is_old_image]
    event_of_row = event_of_image[~is_old_image]
    is_update = operations[event_of_row] == UPDATE
    if is_update.sum() != is_old_image.sum():
        raise ValueError("an update lacks its new row")

    def decode(starts: Integers, places: Collection[int]) -> list[pa.Array]:
        cells, _ = _walk_fields(view, layout, starts, collect=True)
        return [decode_column(view, *cells[at], layout.fields[at], layout.columns[at], charsets) for at in places]

    old_values = {}
    if is_update.any():
        old_rows = rows.copy()
        old_rows[is_update] = images[is_old_image]
        names = {at: column.name for at, column in layout.columns.items() if column.name in watched}
        old_values = dict(zip(names.values(), decode(old_rows, names), strict=True))
    return Changes(
        layout.table,
        tuple(layout.columns.values()),
        first_order + rows,
        operations[event_of_row].astype(np.uint8),
        batch_of(decode(rows, layout.columns)),
        old_values,
        cascades=cascades[event_of_row].astype(bool),
    )


def _image_starts(view: Bytes, layout: Layout, event_starts: Integers, event_ends: Integers) -> Integers:
    """Of all images in the events, in ascending order."""
    found = []
    at, ends = event_starts, event_ends
    while len(at):
        found.append(at)
        _, at = _walk_fields(view, layout, at, collect=False)
        if (at > ends).any():
            raise ValueError("a row runs past its event")
        has_more = at < ends
        at, ends = at[has_more], ends[has_more]
    return np.sort(np.concatenate(found))


def _walk_fields(
    view: Bytes, layout: Layout, starts: Integers, *, collect: bool
) -> tuple[list[tuple[Integers, Mask]], Integers]:
    """With `collect`, where each field of the images starts, and whether it is NULL. Then where the images end.

    An image is a bitmap of its NULLs, followed by the values of the other fields.
    """
    cells = []
    at = starts + (len(layout.fields) + 7) // 8
    for number, field in enumerate(layout.fields):
        bit = 1 << number % 8
        if bit == 1:
            null_bits = view.u8[starts + number // 8]
            bits_of_any_image = np.bitwise_or.reduce(null_bits)
        size = view.little(at, field.size) + field.size if field.has_length_prefix else field.size
        if collect or bits_of_any_image & bit:
            null = (null_bits & bit) != 0
            if collect:
                cells.append((at, null))
            at = at + size * ~null
        else:
            at = at + size
    return cells, at
