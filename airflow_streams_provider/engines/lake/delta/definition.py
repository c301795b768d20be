"""A table's definition, between our model and the columns of a Delta log.

What Delta has no word for is kept in the columns' metadata, and the key in a property of the table.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC
from typing import Any, Final

import pyarrow as pa

from ....core.errors import ConfigError
from ....core.partitions import Partition, partitions
from ....core.schema import Column, TableName, TableSchema, index_on
from .features import Field
from .types import DeltaTypes

TYPE: Final = "streams.type"  # our name for the type, such as "uuid as string"
KEY: Final = "streams.primary_key"  # a property, with the names as a JSON list
LEVEL: Final = "streams.partition"  # of a column that only names a partition: its level, such as "day(ordered_at)"
_LEVEL_TYPES: Final = {"year": "integer", "month": "string", "day": "date", "hour": "string"}
_PLAIN_TYPES: Final = {
    "string": pa.string(),
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.null(),
}
_TYPES: Final = DeltaTypes()


def arrow_type(of: Any) -> pa.DataType | None:
    """The Arrow type for one that the log spells. None if it is or holds a type that we don't know."""
    if isinstance(of, str):
        if of.startswith("decimal("):
            return pa.decimal128(*map(int, of.removeprefix("decimal(").removesuffix(")").split(",")))
        return _PLAIN_TYPES.get(of)
    if of["type"] == "struct":
        members = {field["name"]: arrow_type(field["type"]) for field in of["fields"]}
        return None if None in members.values() else pa.struct(members)
    inner = [arrow_type(of[part]) for part in ("elementType", "keyType", "valueType") if part in of]
    if None in inner:
        return None
    return pa.list_(pa.field("element", inner[0], of["containsNull"])) if of["type"] == "array" else pa.map_(*inner)


def physical_name(field: Field) -> str:
    """The column's name in data files and statistics."""
    return str(field["metadata"].get("delta.columnMapping.physicalName", field["name"]))


def visible(fields: Sequence[Field]) -> list[Field]:
    return [field for field in fields if LEVEL not in field["metadata"]]


def level_of(field: Field) -> str:
    """The level of `partition_by` that a partition column stands for."""
    return str(field["metadata"].get(LEVEL, field["name"]))


def table_schema(
    name: TableName, fields: Sequence[Field], partition_columns: Sequence[str], properties: Mapping[str, str]
) -> TableSchema:
    by_name = {field["name"]: field for field in fields}
    key = _key(properties.get(KEY, "[]"), list(by_name))
    return TableSchema(
        name,
        _TYPES.engine,
        tuple(map(_column, visible(fields))),
        indexes=(index_on("", key, primary=True),) if key else (),
        partition_by=tuple(level_of(by_name[column]) for column in partition_columns),
    )


def _key(recorded: str, names: Sequence[str]) -> list[str]:
    """Empty if another program has since dropped one of its columns."""
    try:
        key = json.loads(recorded)
    except ValueError:
        return []
    return key if isinstance(key, list) and all(name in names for name in key) else []


def _column(field: Field) -> Column:
    of = _TYPES.type_of(arrow_type(field["type"]) or pa.string(), field["metadata"].get(TYPE))
    return Column(field["name"], of, field["nullable"])


def levels(table: TableSchema) -> tuple[Partition, ...]:
    return partitions(table.partition_by, table, UTC)


def partition_column(level: Partition) -> str:
    return level.key if level.unit else level.column.name


def fields_of(table: TableSchema, base: Sequence[Field]) -> list[Field]:
    """The columns for the log. Those of the base keep their order, and the metadata that other programs gave them."""
    earlier = {field["name"]: field for field in base}
    fields: list[Field] = []
    for column in table.columns:
        metadata = dict(earlier[column.name]["metadata"]) if column.name in earlier else {}
        if column.name not in earlier or TYPE in metadata:
            metadata[TYPE] = column.type.native
        spelled = _logged_type(table, column, _TYPES.stored_type(column.type))
        fields.append({"name": column.name, "type": spelled, "nullable": column.nullable, "metadata": metadata})
    for level in levels(table):
        if level.unit:
            hidden = {"name": level.key, "type": _LEVEL_TYPES[level.unit], "nullable": True}
            fields.append(hidden | {"metadata": {LEVEL: str(level)}})
    if len(table.partition_by) == len(fields):
        raise ConfigError(f"{table.name}: partition_by names every column, and Delta needs one more. Leave one out.")
    order = list(earlier)
    return sorted(fields, key=lambda field: order.index(field["name"]) if field["name"] in earlier else len(order))


def _logged_type(table: TableSchema, column: Column, of: pa.DataType) -> Any:
    if pa.types.is_list(of):
        return {"type": "array", "elementType": _logged_type(table, column, of.value_type), "containsNull": True}
    if pa.types.is_decimal(of):
        return f"decimal({of.precision},{of.scale})"
    if found := next((name for name, plain in _PLAIN_TYPES.items() if plain == of), None):
        return found
    raise ConfigError(f"{table.name}: Delta has no type {column.type}. Give {column.name!r} another with types=.")
