"""Takes row events apart. A row's place depends on the one before, so all events advance a row at a time together."""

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
    start: int  # of its first row
    end: int
    op: int
    checks_foreign_keys: bool


def _walk(view: Bytes, layout: Layout, starts: Integers, keep: bool) -> tuple[list[tuple[Integers, Mask]], Integers]:
    """Where each field of each row starts and whether it is NULL, and where each row ends."""
    at, cells = starts + (len(layout.fields) + 7) // 8, []
    for number, field in enumerate(layout.fields):
        if number % 8 == 0:
            bits = view.u8[starts + number // 8]
            any_null = np.bitwise_or.reduce(bits)
        size = view.little(at, field.size) + field.size if field.counted else field.size
        null = bits & 1 << number % 8 != 0 if keep or any_null >> number % 8 & 1 else None
        if keep and null is not None:
            cells.append((at, null))
        at = at + (size if null is None else size * ~null)
    return cells, at


def decode_rows(
    view: Bytes,
    layout: Layout,
    events: Sequence[RowsEvent],
    first_order: int,
    watched: Collection[str],
    charsets: Charsets,
) -> Changes:
    """A change's order is its place in the bytes."""
    event_starts, event_ends, ops, checks = np.array(events, np.int64).T
    found, at, ends = [], event_starts, event_ends
    while len(at):
        found.append(at)
        at = _walk(view, layout, at, keep=False)[1]
        if (at > ends).any():
            raise ValueError("a row runs past its event")
        at, ends = at[at < ends], ends[at < ends]
    images = np.sort(np.concatenate(found))
    event = np.searchsorted(event_starts, images, "right") - 1
    # An update has two images: before, then after.
    nth = np.arange(len(images)) - np.searchsorted(images, event_starts)[event]
    is_before = (ops[event] == UPDATE) & (nth % 2 == 0)
    starts, event = images[~is_before], event[~is_before]
    is_update = ops[event] == UPDATE
    if is_update.sum() != is_before.sum():
        raise ValueError("an update lacks its new row")

    def columns(rows: Integers, wanted: Collection[int]) -> list[pa.Array]:
        cells = _walk(view, layout, rows, keep=True)[0]
        return [decode_column(view, *cells[n], layout.fields[n], layout.columns[n], charsets) for n in wanted]

    before = {}
    if is_update.any():
        earlier = starts.copy()
        earlier[is_update] = images[is_before]
        places = {n: column.name for n, column in layout.columns.items() if column.name in watched}
        before = dict(zip(places.values(), columns(earlier, places), strict=True))
    return Changes(
        layout.table,
        tuple(layout.columns.values()),
        first_order + starts,
        ops[event].astype(np.uint8),
        batch_of(columns(starts, layout.columns)),
        before,
        cascades=checks[event].astype(bool),
    )
