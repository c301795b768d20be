"""Between Iceberg's fields and Arrow's, which carry the ids that Parquet files store."""

from collections.abc import Iterator
from typing import Final

import pyarrow as pa
from pyiceberg import types as ice

_FIELD_ID: Final = b"PARQUET:field_id"
_ARROW_TYPES: Final[dict[ice.IcebergType, pa.DataType]] = {
    ice.BooleanType(): pa.bool_(),
    ice.IntegerType(): pa.int32(),
    ice.LongType(): pa.int64(),
    ice.FloatType(): pa.float32(),
    ice.DoubleType(): pa.float64(),
    ice.DateType(): pa.date32(),
    ice.TimeType(): pa.time64("us"),
    ice.TimestampType(): pa.timestamp("us"),
    ice.TimestamptzType(): pa.timestamp("us", "UTC"),
    ice.TimestampNanoType(): pa.timestamp("ns"),
    ice.TimestamptzNanoType(): pa.timestamp("ns", "UTC"),
    ice.StringType(): pa.string(),
    ice.UUIDType(): pa.uuid(),
    ice.BinaryType(): pa.binary(),
}


class UnknownType(Exception):
    """A type that has no counterpart, such as geometry."""


def arrow_field(field: ice.NestedField) -> pa.Field:
    return numbered(field.name, _arrow_type(field.field_type), field.field_id, nullable=not field.required)


def numbered(name: str, of: pa.DataType, field_id: int, *, nullable: bool = True) -> pa.Field:
    return pa.field(name, of, nullable, {_FIELD_ID: str(field_id)})


def id_of(field: pa.Field) -> int:
    return int(field.metadata[_FIELD_ID])


def _arrow_type(of: ice.IcebergType) -> pa.DataType:
    match of:
        case ice.DecimalType():
            return pa.decimal128(of.precision, of.scale)
        case ice.FixedType():
            return pa.binary(len(of))
        case ice.ListType():
            return pa.list_(arrow_field(of.element_field))
        case ice.MapType():
            return pa.map_(arrow_field(of.key_field), arrow_field(of.value_field))
        case ice.StructType():
            return pa.struct(map(arrow_field, of.fields))
        case ice.PrimitiveType() if of in _ARROW_TYPES:
            return _ARROW_TYPES[of]
    raise UnknownType(str(of))


def with_new_ids(of: pa.DataType, ids: Iterator[int]) -> pa.DataType:
    if pa.types.is_list(of):
        return pa.list_(numbered("element", of.value_type, next(ids)))
    return of


def iceberg_field(field: pa.Field, comment: str | None = None) -> ice.NestedField:
    return ice.NestedField(id_of(field), field.name, _iceberg_type(field.type), not field.nullable, comment)


def _iceberg_type(of: pa.DataType) -> ice.IcebergType:
    if pa.types.is_decimal(of):
        return ice.DecimalType(of.precision, of.scale)
    if pa.types.is_fixed_size_binary(of):
        return ice.FixedType(of.byte_width)
    if pa.types.is_list(of):
        element = of.value_field
        return ice.ListType(id_of(element), _iceberg_type(element.type), not element.nullable)
    for iceberg, arrow in _ARROW_TYPES.items():
        if arrow == of:
            return iceberg
    raise UnknownType(str(of))


def is_flat(of: ice.IcebergType) -> bool:
    """Whether it is a plain type or a list of one. We write no others."""
    return (of.element_type if isinstance(of, ice.ListType) else of).is_primitive
