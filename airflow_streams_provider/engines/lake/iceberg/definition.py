"""A table's definition, as Iceberg's schema and partition spec hold it, and our properties what they can't."""

import json
from contextlib import suppress
from itertools import count
from typing import Any, Final

import pyarrow as pa
from pydantic import BaseModel
from pyiceberg import types as ice
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata

from ....core.schema import Column, TableName, TableSchema, index_on
from ..catalog import Layout
from ..types import LakeTypes
from .fields import UnknownType, arrow_field, iceberg_field, id_of, is_flat, numbered, with_new_ids
from .partitions import levels_of, transforms_of

# Both go by field ids, so they stay right when another program renames a column.
_KEY: Final = "streams.key-field-ids"
_TYPES: Final = "streams.field-types"
_COMMENT: Final = "comment"


class Definition(BaseModel):
    """What a commit needs to give a table a new definition."""

    columns: Schema
    transforms: list[tuple[str, str]]
    properties: dict[str, str]


def described(name: TableName, metadata: TableMetadata, types: LakeTypes) -> tuple[TableSchema, pa.Schema]:
    schema = metadata.schema()
    natives = _recorded(metadata, _TYPES, dict)
    columns, arrow_fields = [], []
    for field in schema.fields:
        try:
            stored = arrow_field(field)
            obstacle = _obstacle(field, metadata)
        except UnknownType:
            stored = numbered(field.name, pa.binary(), field.field_id)
            obstacle = f"its type {field.field_type} is not supported"
        arrow_fields.append(stored)
        columns.append(
            Column(
                field.name,
                types.type_of(stored.type, natives.get(str(field.field_id))),
                nullable=not field.required,
                comment=field.doc,
                unreadable=obstacle and f"{obstacle}. Leave it out with exclude_columns.",
                number=field.field_id,
            )
        )
    key = _key(metadata)
    table = TableSchema(
        name,
        types.engine,
        tuple(columns),
        indexes=(index_on("", key, primary=True),) if key else (),
        comment=metadata.properties.get(_COMMENT) or None,
        partition_by=tuple(map(str, levels_of(metadata.spec(), schema))),
    )
    return table, pa.schema(arrow_fields)


def _obstacle(field: ice.NestedField, metadata: TableMetadata) -> str | None:
    """Why the column's values are not simply those in the files."""
    if field.initial_default is not None:
        return "its older rows have a default that their files lack"
    if is_flat(field.field_type):
        return None
    earlier = (old for schema in metadata.schemas for old in schema.fields if old.field_id == field.field_id)
    if any(old.field_type != field.field_type for old in earlier):
        return "the fields within it have changed, and older files would be misread"
    return None


def _key(metadata: TableMetadata) -> list[str]:
    """Identifier fields have no order, and none may be nullable or a float. So the key is recorded too."""
    schema = metadata.schema()
    names = {field.field_id: field.name for field in schema.fields}
    ids = _recorded(metadata, _KEY, list)
    if schema.identifier_field_ids and set(schema.identifier_field_ids) != set(ids):
        ids = schema.identifier_field_ids
    return [names[each] for each in ids] if all(each in names for each in ids) else []


def _recorded(metadata: TableMetadata, name: str, kind: type) -> Any:
    with suppress(ValueError):
        if isinstance(value := json.loads(metadata.properties.get(name, "")), kind):
            return value
    return kind()


def arrow_schema_for(table: TableSchema, types: LakeTypes, base: Layout | None, last_id: int) -> pa.Schema:
    """A column keeps its id while its name and stored type stay. No id is ever used again for another.

    A list's element is numbered right after its column, so that more columns at the end change no earlier id.
    """
    ids = count(last_id + 1)
    fields = []
    for column in table.columns:
        stored = types.stored_type(column.type)
        before = base.table.by_name.get(column.name) if base else None
        if base and before and not types.is_nested(before.type) and types.stored_type(before.type) == stored:
            fields.append(base.arrow_schema.field(column.name).with_nullable(column.nullable))
        else:
            field_id = next(ids)
            fields.append(numbered(column.name, with_new_ids(stored, ids), field_id, nullable=column.nullable))
    return pa.schema(fields)


def definition_of(layout: Layout, types: LakeTypes) -> Definition:
    table = layout.table
    pairs = list(zip(table.columns, layout.arrow_schema, strict=True))
    fields = {column.name: iceberg_field(field, column.comment) for column, field in pairs}
    key = [fields[name] for name in table.primary_key]
    key_ids = [field.field_id for field in key]
    natives = {id_of(field): column.type.native for column, field in pairs if types.needs_record(column.type)}
    properties = {_KEY: json.dumps(key_ids), _TYPES: json.dumps(natives)}
    if table.comment:
        properties[_COMMENT] = table.comment
    return Definition(
        columns=Schema(*fields.values(), identifier_field_ids=key_ids if all(map(_can_identify, key)) else []),
        transforms=transforms_of(table),
        properties=properties,
    )


def _can_identify(field: ice.NestedField) -> bool:
    of = field.field_type
    return field.required and of.is_primitive and not isinstance(of, ice.FloatType | ice.DoubleType)
