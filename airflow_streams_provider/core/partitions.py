"""How `partition_by` divides a table into folders."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Final

from .column_map import ColumnMap, Role
from .errors import ConfigError, suggest
from .hidden_values import values_are_hidden
from .remedies import RENAME_COLUMN
from .schema import Column, TableSchema
from .types import MOMENTS, Kind

NOT_FOR_PARTITIONS: Final = (Kind.BYTES, Kind.JSON, Kind.FLOAT)
UNITS: Final = {"year": 4, "month": 7, "day": 10, "hour": 13}  # how many characters of an ISO time name each


@dataclass(frozen=True)
class Partition:
    """One level of folders."""

    column: Column
    unit: str | None  # None is a folder for each value
    zone: tzinfo  # in which an instant's day begins

    @property
    def key(self) -> str:
        """The folders' name. It is not the column's, since pandas refuses a folder that is named like a column."""
        return f"{self.column.name}_{self.unit or 'value'}"

    @property
    def zone_name(self) -> str:
        """Such as "Europe/Paris", "+05:30" or "UTC"."""
        name = getattr(self.zone, "key", None) or self.zone.tzname(None)
        return str(name).removeprefix("UTC") or "UTC"

    def __str__(self) -> str:
        spelled = _spelled(self.unit, self.column.name)
        return spelled if self.zone_name == "UTC" else f"{spelled} in {self.zone_name}"

    def label(self, bound: str) -> str:
        """The folder's value for a moment in canonical text."""
        return self._label(datetime.fromisoformat(bound))

    def begins_at(self, bound: str) -> bool:
        """Whether this moment is the first of its folder."""
        moment = datetime.fromisoformat(bound)
        return moment == datetime.min or self._label(moment) != self._label(moment - timedelta(microseconds=1))

    def _label(self, moment: datetime) -> str:
        assert self.unit
        return moment.replace(tzinfo=UTC).astimezone(self.zone).isoformat()[: UNITS[self.unit]]


def _unit_and_column(text: str) -> tuple[str | None, str]:
    """Read "day(ordered_at)", or a bare name, which has no unit."""
    call = re.fullmatch(r"\s*(\w+)\s*\(\s*(.+?)\s*\)\s*", text)
    return (call[1].lower(), call[2]) if call else (None, text)


def checked_partitions(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Check what can be checked of `partition_by` without a table."""
    for unit, _ in map(_unit_and_column, texts):
        if unit and unit not in UNITS:
            raise ValueError(f"has no function {unit!r}. {suggest(unit, UNITS)}")
    return texts


def in_one_spelling(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_spelled(unit, name) for unit, name in map(_unit_and_column, texts)))


def in_target_names(texts: tuple[str, ...], source: TableSchema, columns: ColumnMap) -> tuple[str, ...]:
    """A table's own `partition_by`, which names columns as the source does, or those that the stream adds."""
    levels = []
    for unit, name in map(_unit_and_column, texts):
        about = f"{source.name}: partition_by names"
        if found := source.column(name):
            column = columns.by_source.get(found.name)
            if column is None:
                raise ConfigError(f"{about} {name!r}, which is not copied. Copy it, or partition by another column.")
            if column.is_nulled or (unit and column.is_masked):
                raise ConfigError(f"{about} {name!r}, which is masked. Partition by another column.")
        else:
            column = next((added for added in columns.added if added.name == name), None)
        if column is None:
            old = [c.source.name for c in columns.with_role(Role.COPIED) if c.name == name]
            advice = f"Give the source's name for it, {old[0]!r}." if old else "Check the name."
            if not (old or values_are_hidden()):  # in a file that lacks its header, the names are values
                advice = suggest(name, source.by_name)
            raise ConfigError(f"{about} no column {name!r}. {advice}")
        levels.append(_spelled(unit, column.name))
    return tuple(dict.fromkeys(levels))


def _spelled(unit: str | None, name: str) -> str:
    return f"{unit}({name})" if unit else name


def partitions(texts: tuple[str, ...], table: TableSchema, zone: tzinfo) -> tuple[Partition, ...]:
    """The levels of folders that `partition_by` makes for a table."""
    by_key: dict[str, Partition] = {}
    for unit, name in map(_unit_and_column, texts):
        partition = _partition(table, name, unit, zone)
        by_key[partition.key] = partition
    return tuple(by_key.values())


def _partition(table: TableSchema, name: str, unit: str | None, zone: tzinfo) -> Partition:
    about = f"{table.name}: partition_by names"
    column = table.column(name)
    if column is None:
        raise ConfigError(f"{about} no column {name!r} of the target. {suggest(name, table.by_name)}")
    kind = column.type.kind
    if unit and kind not in MOMENTS:
        raise ConfigError(f"{about} the {unit} of {name!r}, which is {column.type}. Choose a date or timestamp.")
    if kind in NOT_FOR_PARTITIONS:
        raise ConfigError(f"{about} {name!r}, which is {column.type}. Choose a column with few distinct values.")
    # Local hours repeat when the clocks go back, so hours are always those of UTC.
    is_local = kind is Kind.INSTANT and unit not in (None, "hour")
    partition = Partition(column, unit, zone if is_local else UTC)
    if table.column(partition.key):
        raise ConfigError(
            f"{table.name}: its partitions by {partition} are named {partition.key!r}, and a column has the same name.",
            remedies=[RENAME_COLUMN, "partition by another column"],
        )
    return partition
