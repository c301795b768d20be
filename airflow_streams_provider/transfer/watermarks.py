"""Finds how far each cursor may advance without passing a row that is not committed yet.

The order matters: first the highest value, then the open transactions, and only then the snapshot that is copied.
Whatever took a lower value is then either in that snapshot, or among the open transactions.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from typing import Final

from ..core import ranges
from ..core.cursors import Watermark
from ..core.plan import Range, Read
from ..core.schema import TableName
from ..core.selection import Selected
from ..core.spec import Query
from ..core.types import MOMENTS, Kind, Trait
from ..engines.base import ListsTransactions, Source, SqlDatabase, WrapsSource

WAIT_SECONDS = 1.0  # most transactions end within this, and one that does not makes the next run read rows again
_POLL_SECONDS: Final = 0.02
_CURSOR_KINDS: Final = (*MOMENTS, Kind.INTEGER, Kind.DECIMAL)  # the plan refuses any other
_ABOVE_ANY_CURSOR: Final = str(10**45)


def _unwrapped(source: Source) -> Source:
    return source.wrapped if isinstance(source, WrapsSource) else source


def highest(source: Source, read: Read, zone: tzinfo, start: str | None = None) -> str | None:
    """The highest value in the read's one column that a cursor can move to, or None if there is none.

    Times in the future are left out, since one such row would carry the cursor past all that changes until then.
    """
    (column,) = read.columns
    end = None
    if column.type.kind in MOMENTS:
        end = ranges.bound(datetime.now(UTC), column, zone)
    elif Trait.NAN in column.type.traits:  # which sorts above every number
        end = _ABOVE_ANY_CURSOR
    bounds = Range(column, start, end) if start or end else None
    value = source.highest(replace(read, range=bounds))
    if value is None or value.lower().endswith(("infinity", " bc")):
        return None
    return value


def take_watermarks(source: Source, selected: Sequence[Selected], zone: tzinfo) -> dict[TableName, Watermark]:
    """Each cursor's watermark by target table, if the source can list its open transactions.

    Call it before the snapshot opens.
    """
    source = _unwrapped(source)
    with_cursor = [item for item in selected if item.cursor]
    if not with_cursor or not isinstance(source, ListsTransactions):
        return {}
    source.open_snapshot(with_cursor)
    values = {}
    has_times = False
    for item, table in zip(with_cursor, source.describe(with_cursor), strict=True):
        column = table.column(item.cursor or "")
        if column and column.type.kind in _CURSOR_KINDS:
            values[item.target] = highest(source, Read(table, (column,), item.query, item.where), zone)
            has_times |= column.type.kind in MOMENTS
    # now() is the time at which a transaction began, which may be long before its first write.
    still_open = _long_transactions(source, writers_only=not has_times)
    return {name: Watermark(value, still_open) for name, value in values.items()}


def _long_transactions(source: ListsTransactions, *, writers_only: bool) -> list[str] | None:
    """The transactions that are open now, and still are after a short wait. None if the source can't list them."""
    deadline = time.monotonic() + WAIT_SECONDS
    waiting = source.open_transactions(writers_only=writers_only)
    while waiting and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        now_open = source.open_transactions(writers_only=writers_only)
        if now_open is not None:
            waiting &= now_open
    return None if waiting is None else sorted(waiting)


def with_origins(source: Source, declared: object, selected: Sequence[Selected]) -> list[Selected]:
    """Gives each table that has a cursor its origin, so that a saved position is not applied to another table's rows.

    `declared` is the stream's source, as the user gave it.
    """
    source = _unwrapped(source)

    def origin(item: Selected) -> Mapping[str, str]:
        if isinstance(source, SqlDatabase):
            return source.origin(item)
        if isinstance(declared, Query):
            inputs = (f"{place} {table.given()}" for place, table in declared.inputs.values())
            return {"": " ".join([declared.sql, *inputs])}
        return {"": str(declared)}

    return [replace(item, origin=tuple(origin(item).items())) if item.cursor else item for item in selected]


def blind_spots(source: Source, selected: Sequence[Selected], taken: Mapping[TableName, Watermark]) -> list[str]:
    """A warning, if there is a cursor and the source can't list all of its open transactions."""
    source = _unwrapped(source)
    if not any(item.cursor for item in selected) or not isinstance(source, SqlDatabase):
        return []
    if any(mark.open_transactions is None for mark in taken.values()):
        return ["The source gave no current list of its open transactions, so the next run reads these rows again."]
    if cause := source.hidden_transactions():
        risk = "A cursor misses a row that commits after a higher value was read, unless lookback covers it."
        return [f"{risk} {cause}"]
    return []
