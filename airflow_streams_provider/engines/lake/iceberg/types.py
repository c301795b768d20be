"""Apache Iceberg's names for its types."""

from typing import ClassVar

from ....core.types import DataType, Kind, integer
from ...values.times import BEFORE_MIDNIGHT
from ..types import LakeTypes


class IcebergTypes(LakeTypes):
    engine = "iceberg"
    title = "Iceberg"
    list_word = "list"
    own_types = (
        integer("int", 32),
        integer("long", 64),
        DataType(Kind.TIME, "time", BEFORE_MIDNIGHT, scale=6),
        DataType(Kind.TIMESTAMP, "timestamp", scale=6),
        DataType(Kind.INSTANT, "timestamptz", scale=6),
        DataType(Kind.UUID, "uuid"),
    )
    aliases: ClassVar = {"integer": "int", "timestamp_ntz": "timestamp"}
