"""Iceberg's hidden partitioning, as the levels of a `partition_by`."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count
from typing import Any, Final, NamedTuple

from pyiceberg import types as ice
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import parse_transform
from pyiceberg.typedef import Record

from ....core.errors import ConfigError
from ....core.partitions import UNITS
from ....core.remedies import Remedy
from ....core.schema import TableSchema
from .scalars import EPOCH, from_text, to_text

_IDENTITY: Final = "identity"
_STEPS: Final = {"day": timedelta(days=1), "hour": timedelta(hours=1)}
# pyiceberg 0.12 finds no row by a filter on a uuid partition.
_NO_IDENTITY: Final = (ice.UUIDType, ice.FloatType, ice.DoubleType, ice.BinaryType, ice.FixedType)


class Level(NamedTuple):
    """A field of a partition spec that we can compute."""

    position: int
    transform: str
    source: ice.NestedField

    def __str__(self) -> str:
        return self.source.name if self.transform == _IDENTITY else f"{self.transform}({self.source.name})"


def levels_of(spec: PartitionSpec, schema: Schema) -> list[Level]:
    """It leaves out other transforms, such as bucket, and those of a column that is nested or gone."""
    columns = {field.field_id: field for field in schema.fields}
    levels = []
    for position, field in enumerate(spec.fields):
        source = columns.get(field.source_id)
        transform = str(field.transform)
        if source and (
            transform in UNITS or (transform == _IDENTITY and not isinstance(source.field_type, _NO_IDENTITY))
        ):
            levels.append(Level(position, transform, source))
    return levels


def labels_of(partition: Record, levels: list[Level]) -> dict[str, str | None]:
    labels: dict[str, str | None] = {}
    for level in levels:
        value = partition[level.position]
        with suppress(OverflowError, ValueError):  # a year that we can't spell, so the file's partition is unknown
            labels[str(level)] = None if value is None else _label(value, level)
    return labels


def _label(value: Any, level: Level) -> str:
    if level.transform == _IDENTITY:
        return to_text(value, level.source.field_type)
    if level.transform in _STEPS:
        start = EPOCH + value * _STEPS[level.transform]
    else:
        years, months = divmod(value, 12) if level.transform == "month" else (value, 0)
        start = datetime(EPOCH.year + years, months + 1, 1)
    return str(start.isoformat()[: UNITS[level.transform]])


def partition_of(labels: Mapping[str, str | None], levels: list[Level]) -> Record:
    return Record(*(_value(labels[str(level)], level) for level in levels))


def _value(label: str | None, level: Level) -> Any:
    if label is None:
        return None
    if level.transform == _IDENTITY:
        return from_text(label, level.source.field_type)
    start = datetime.fromisoformat(label + EPOCH.isoformat()[len(label) :])
    if level.transform in _STEPS:
        return (start - EPOCH) // _STEPS[level.transform]
    years = start.year - EPOCH.year
    return years * 12 + start.month - 1 if level.transform == "month" else years


def transforms_of(table: TableSchema) -> list[tuple[str, str]]:
    """The transform and the column of each level of its `partition_by`."""
    found = []
    for level in table.partition_by:
        unit, _, rest = level.partition("(")
        found.append((_IDENTITY, level) if level in table.by_name else (unit, rest.removesuffix(")")))
    return found


def check_partitions(table: TableSchema, schema: Schema) -> None:
    """Refuses what Iceberg's libraries reject or misread."""
    types = {field.name: field.field_type for field in schema.fields}
    by_time = set()
    for transform, column in transforms_of(table):
        about = f"{table.name}: partition_by names"
        if transform == _IDENTITY:
            if isinstance(types[column], _NO_IDENTITY):
                raise ConfigError(
                    f"{about} {column!r}, and some readers miss rows in partitions of the type {types[column]}.",
                    remedies=[Remedy("give it the type 'string' with types=", uses="types"), "choose another column"],
                )
            continue
        if transform == "hour" and isinstance(types[column], ice.DateType):
            raise ConfigError(f"{about} the hour of {column!r}, which is a date. Use day({column}).")
        if column in by_time:
            raise ConfigError(
                f"{about} two units of {column!r}, and Iceberg takes one. Keep the smallest; readers skip files by "
                "the larger ones too."
            )
        by_time.add(column)


def spec_for(transforms: list[tuple[str, str]], schema: Schema, base: TableMetadata | None) -> PartitionSpec:
    """One of the table's own specs if it has a fitting one, or else the next."""
    specs = base.partition_specs if base else []
    ids = {field.name: field.field_id for field in schema.fields}
    wanted = [(ids[column], transform) for transform, column in transforms]
    for spec in sorted(specs, key=lambda spec: base is not None and spec.spec_id != base.default_spec_id):
        if [(field.source_id, str(field.transform)) for field in spec.fields] == wanted:
            return spec

    earlier = {(field.source_id, str(field.transform)): field for spec in specs for field in spec.fields}
    taken = {field.name for field in earlier.values()}
    new_ids = count(max((base and base.last_partition_id) or 0, PARTITION_FIELD_ID_START - 1) + 1)
    fields = []
    for transform, column in transforms:
        field = earlier.get((ids[column], transform))
        if field is None:
            name = next(_free_names(transform, column, taken, ids))
            taken.add(name)
            field = PartitionField(ids[column], next(new_ids), parse_transform(transform), name)
        fields.append(field)
    return PartitionSpec(*fields, spec_id=max((spec.spec_id for spec in specs), default=-1) + 1)


def _free_names(transform: str, column: str, taken: Collection[str], columns: Collection[str]) -> Iterator[str]:
    """Only an identity may be named like a column, and then like its own."""
    stem = column if transform == _IDENTITY else f"{column}_{transform}"
    for number in count(1):
        name = stem if number == 1 else f"{stem}_{number}"
        if name not in taken and (name == column or name not in columns):
            yield name
