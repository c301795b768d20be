"""Delta Lake's names for its types."""

from typing import ClassVar

from ....core.types import DataType, Kind, integer
from ..types import LakeTypes


class DeltaTypes(LakeTypes):
    engine = "delta"
    title = "Delta Lake"
    list_word = "array"
    own_types = (
        integer("byte", 8),
        integer("short", 16),
        integer("integer", 32),
        integer("long", 64),
        DataType(Kind.TIMESTAMP, "timestamp_ntz", scale=6),
        DataType(Kind.INSTANT, "timestamp", scale=6),
    )
    aliases: ClassVar = {"tinyint": "byte", "smallint": "short", "int": "integer", "timestamptz": "timestamp"}
