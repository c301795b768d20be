"""The part of a table that a window or a cursor reads."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import cache
from math import floor
from typing import Final
from zoneinfo import ZoneInfo, available_timezones

from .cursors import Cursor, CursorSetting
from .errors import ConfigError
from .plan import Range
from .schema import Column, TableName
from .types import MOMENTS, DataType, Kind

DEFAULT_LOOKBACK: Final = timedelta(minutes=5)


@dataclass(frozen=True)
class Window:
    """A table's window, as the user and the DAG run gave it. Only a task that reads rows needs it to be valid."""

    table: TableName
    column: Column
    start: str | date | None
    end: str | date | None
    zone: tzinfo

    def range(self) -> Range:
        table, column = self.table, self.column
        if column.type.kind not in MOMENTS:
            raise ConfigError(
                f"{table}: the window column {column.name!r} is {column.type}. Choose a date or timestamp."
            )
        start = _moment("window_start", self.start, self.zone)
        end = _moment("window_end", self.end, self.zone)
        remedy = (
            "Schedule the DAG with CronDataIntervalTimetable, since a plain cron string gives each run an interval "
            "of no width, or set window_start and window_end (--window-start and --window-end)."
        )
        if start is None or end is None:
            raise ConfigError(f"{table} is read by window, and this run has no data interval. {remedy}")
        if start >= end:
            raise ConfigError(f"{table}: the window from {start} to {end} holds no time. {remedy}")
        return Range(column, bound(start, column, self.zone), bound(end, column, self.zone))


def are_comparable(source: DataType, target: DataType) -> bool:
    """Whether a bound of the source's column, in its own spelling, takes the same rows in the target's."""
    return target.kind is source.kind or target.kind in (Kind.TIMESTAMP, Kind.INSTANT)


def _moment(option: str, value: str | date | None, zone: tzinfo) -> datetime | None:
    if value is None:
        return None
    try:
        moment = datetime.fromisoformat(value.strip() if isinstance(value, str) else value.isoformat())
    except ValueError:
        raise ConfigError(f"{option} {value!r} is no date or time. Write it as 2027-01-31T06:00:00+00:00.") from None
    if moment.tzinfo:
        return moment.astimezone(UTC)
    return max(moment.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))


def bound(moment: datetime, column: Column, zone: tzinfo) -> str:
    """The first value of the column that is not before `moment`. A date counts as its midnight."""
    local = _wall_clock(moment, UTC if column.type.kind is Kind.INSTANT else zone)
    if column.type.kind is Kind.DATE:
        is_midnight = local.time() == time()
        return str(local.date() if is_midnight else local.date() + timedelta(days=1))
    return str(local)


def _wall_clock(moment: datetime, zone: tzinfo) -> datetime:
    """Local time that never runs backwards: it stands still through the first pass of an hour that repeats."""

    def local(seconds: int) -> datetime:
        return (moment.astimezone(UTC) + timedelta(seconds=seconds)).astimezone(zone)

    now = local(0)
    first_offset = now.utcoffset() or timedelta()
    second_offset = now.replace(fold=1).utcoffset() or timedelta()
    repeated = int((first_offset - second_offset).total_seconds())
    if repeated > 0:
        now = local(bisect_left(range(repeated), 1, key=lambda seconds: local(seconds).fold)).replace(microsecond=0)
    return now.replace(tzinfo=None)


def since(table: TableName, cursor: Cursor, setting: CursorSetting) -> Range | None:
    """What a cursor reads: from a little before its start, ties included, and rows that have no value."""
    column, start, lookback = cursor.column, cursor.start, setting.lookback
    if column.type.kind in MOMENTS:
        span = timedelta(seconds=lookback) if isinstance(lookback, int) else lookback
        if start is None:
            return None
        earliest = _earlier(column, start, DEFAULT_LOOKBACK if span is None else span, setting.zone)
        return Range(column, earliest, None, column.nullable)
    if column.type.kind not in (Kind.INTEGER, Kind.DECIMAL):
        raise ConfigError(f"{table}: the cursor {column.name!r} is {column.type}. Choose a time or a whole number.")
    if isinstance(lookback, timedelta):
        raise ConfigError(f"{table}: the cursor {column.name!r} is a number, so its lookback must be one too.")
    if start is None:
        return None
    return Range(column, str(floor(Decimal(start)) - (lookback or 0)), None, column.nullable)


def _earlier(column: Column, position: str, lookback: timedelta, given_zone: tzinfo | None) -> str:
    """The lowest value that the column can have been given since `lookback` before `position`."""
    moment = datetime.fromisoformat(position)
    if moment - datetime.min < lookback + timedelta(days=2):
        return str(date.min if column.type.kind is Kind.DATE else datetime.min)
    if column.type.kind is Kind.DATE:
        return str((moment - lookback).date())
    if column.type.kind is Kind.INSTANT:
        return str(moment - lookback)
    # Local time jumps when the clocks change. Unless the zone is given, it may be that of any place.
    zones = [given_zone] if given_zone else _all_zones()
    return str(min(_wall_clock(moment.replace(tzinfo=zone).astimezone(UTC) - lookback, zone) for zone in zones))


@cache
def _all_zones() -> list[tzinfo]:
    return [UTC, *map(ZoneInfo, available_timezones())]
