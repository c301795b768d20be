"""Tells from a file's statistics and partition whether it can hold certain rows, without opening it.

Each answer errs on the safe side. What is unknown, or can't be parsed, rules nothing out and proves nothing.
"""

import posixpath
import sys
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Final, NamedTuple
from uuid import UUID

from ...core.partitions import UNITS
from ...core.plan import Range, Read
from ...core.schema import Column
from ...core.types import MOMENTS, Kind
from .catalog import OWN_FILE_PREFIX, DataFile, Statistics
from .table_files import TableFiles
from .types import LakeTypes

_MICROSECOND: Final = timedelta(microseconds=1)
# Delta's writers cut a long text short, and some then append one of these, which is not above every character.
_CUT_MARKS: Final = "\x7f\ufffd\U0010ffff"
_FIRST_MOMENT: Final = "0001-01-01T00"


class Bounds(NamedTuple):
    """No value of the column lies outside them. None is unknown."""

    lowest: Any = None
    highest: Any = None
    may_have_nulls: bool = True
    may_have_values: bool = True

    def overlaps(self, lowest: Any, highest: Any) -> bool:
        """Whether a value may lie between these two, or be one of them."""
        is_above = self.lowest is not None and highest is not None and self.lowest > highest
        is_below = self.highest is not None and lowest is not None and self.highest < lowest
        return self.may_have_values and not (is_above or is_below)

    def overlaps_up_to(self, start: Any, end: Any) -> bool:
        """As `overlaps`, without `end` itself."""
        return self.overlaps(start, end) and (end is None or self.lowest != end)

    def may_have_any(self, ascending: Sequence[Any]) -> bool:
        at = 0 if self.lowest is None else bisect_left(ascending, self.lowest)
        return at < len(ascending) and self.overlaps(ascending[at], ascending[at])


class Pruner:
    def __init__(self, types: LakeTypes) -> None:
        self._types = types

    def can_prune_by(self, column: Column) -> bool:
        """Floats are left out, since statistics overlook NaN."""
        is_ordered = column.type.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.TEXT, Kind.UUID, *MOMENTS)
        return is_ordered and self._types.compares_as_stored(column.type)

    def value(self, text: str | None, column: Column) -> Any:
        """A canonical text as a value that Python orders as DuckDB does. None if there is no such value."""
        if text is None or not self.can_prune_by(column):
            return None
        with suppress(ValueError, ArithmeticError):
            match column.type.kind:
                case Kind.TEXT:
                    return text
                case Kind.UUID:
                    return UUID(text)
                case Kind.INTEGER:
                    return int(text)
                case Kind.DECIMAL:
                    return Decimal(text) if Decimal(text).is_finite() else None
            moment = datetime.fromisoformat(text.removesuffix("+00"))
            has_nanoseconds = len(text.removesuffix("+00").partition(".")[2]) > 6
            return None if moment.tzinfo or has_nanoseconds else moment
        return None

    def text(self, value: Any, column: Column) -> str:
        """The reverse of `value`."""
        if column.type.kind is Kind.DATE:
            return str(value.date())
        return f"{value:f}" if column.type.kind is Kind.DECIMAL else str(value)

    def bounds(self, file: DataFile, column: Column) -> Bounds:
        if column.name in file.partition:
            text = file.partition[column.name]
            value = self.value(text, column)
            return Bounds(value, value, may_have_nulls=text is None, may_have_values=text is not None)
        found = self._from_statistics(file, column)
        for unit in UNITS:
            if (level := f"{unit}({column.name})") in file.partition and self.can_prune_by(column):
                found = _within_both(found, _of_period(file.partition[level], unit))
        return found

    def _from_statistics(self, file: DataFile, column: Column) -> Bounds:
        statistics = file.statistics.get(column.name, Statistics())
        lowest, highest = self.value(statistics.lowest, column), self.value(statistics.highest, column)
        is_own = posixpath.basename(file.path).startswith(OWN_FILE_PREFIX)
        kind = column.type.kind
        if kind in (Kind.TIMESTAMP, Kind.INSTANT):  # Delta keeps only milliseconds
            highest = highest and highest.replace(microsecond=highest.microsecond // 1000 * 1000 + 999)
            if lowest and lowest.year < 1970 and not is_own:  # a writer may have rounded toward zero
                lowest = None
        elif kind is Kind.TEXT and highest is not None and not is_own:
            highest = _above_all_that_start_with(highest.rstrip(_CUT_MARKS))
        elif kind in (Kind.UUID, Kind.DECIMAL) and not is_own:
            # Java orders UUIDs as signed numbers, and some of Delta's writers take a decimal's bounds through a float.
            lowest = highest = None
        if kind in (Kind.JSON, Kind.OTHER):  # a list's count of NULLs may be that of its elements
            return Bounds()
        return Bounds(lowest, highest, statistics.nulls != 0, statistics.nulls != file.rows)

    def may_hold(self, files: Iterable[DataFile], rows: Read) -> list[DataFile]:
        """The files that may have some of the read's rows. Its `where` rules none out."""
        kept = list(files)
        for within in filter(None, (rows.range, rows.part)):
            kept = [file for file in kept if self._may_be_within(file, within)]
        for column, text in rows.equal:
            value = self.value(text, column)
            found = ((file, self.bounds(file, column)) for file in kept)
            kept = [file for file, of in found if (of.may_have_nulls if text is None else of.overlaps(value, value))]
        return kept

    def count(self, table: TableFiles, rows: Read, limit: int | None) -> int | None:
        """How many rows the read has, up to the limit. None unless the files' metadata tells."""
        known, is_complete = 0, True
        for file in self.may_hold(table.files, rows):
            if not self.holds_only(file, rows):
                is_complete = False
                continue
            known += table.live_rows(file)
            if limit is not None and known >= limit:
                return limit
        return known if is_complete else None

    def _may_be_within(self, file: DataFile, within: Range) -> bool:
        found = self.bounds(file, within.column)
        start, end = self.value(within.start, within.column), self.value(within.end, within.column)
        return (within.nulls and found.may_have_nulls) or found.overlaps_up_to(start, end)

    def holds_only(self, file: DataFile, rows: Read) -> bool:
        """Whether it is certain that each of the file's rows is one of the read's."""
        if rows.where or rows.query:
            return False
        ranges = filter(None, (rows.range, rows.part))
        return all(self._is_within(file, within) for within in ranges) and all(
            self._is_equal(file, column, text) for column, text in rows.equal
        )

    def _is_within(self, file: DataFile, within: Range) -> bool:
        found = self.bounds(file, within.column)
        start, end = self.value(within.start, within.column), self.value(within.end, within.column)
        if found.may_have_nulls and not within.nulls:
            return False
        is_from_start = within.start is None or (None not in (start, found.lowest) and found.lowest >= start)
        is_before_end = within.end is None or (None not in (end, found.highest) and found.highest < end)
        return is_from_start and is_before_end

    def _is_equal(self, file: DataFile, column: Column, text: str | None) -> bool:
        found = self.bounds(file, column)
        if text is None:
            return not found.may_have_values
        value = self.value(text, column)
        return value is not None and not found.may_have_nulls and found.lowest == value == found.highest


def _of_period(label: str | None, unit: str) -> Bounds:
    """Of a partition such as the day 2026-01-31."""
    if label is None:
        return Bounds(may_have_values=False)
    if len(label) == UNITS[unit]:
        with suppress(ValueError, OverflowError):
            start = datetime.fromisoformat(label + _FIRST_MOMENT[len(label) :])
            longest = {"year": 366 * 24, "month": 31 * 24, "day": 24, "hour": 1}[unit]
            following = (start + timedelta(hours=longest)).isoformat()[: len(label)]
            end = datetime.fromisoformat(following + _FIRST_MOMENT[len(label) :])
            return Bounds(start, end - _MICROSECOND, may_have_nulls=False)
    return Bounds()


def _within_both(one: Bounds, other: Bounds) -> Bounds:
    return Bounds(
        max((value for value in (one.lowest, other.lowest) if value is not None), default=None),
        min((value for value in (one.highest, other.highest) if value is not None), default=None),
        one.may_have_nulls and other.may_have_nulls,
        one.may_have_values and other.may_have_values,
    )


def _above_all_that_start_with(start: str) -> str | None:
    if not start or ord(start[-1]) == sys.maxunicode:
        return None
    return start[:-1] + chr(ord(start[-1]) + 1)
