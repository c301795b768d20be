"""How PostgreSQL computes the checksum of a row, for a verification."""

from collections.abc import Sequence
from typing import Final

from ...core.schema import Column
from ...core.types import DataType, Kind, Trait
from ..checksums import ChecksumSide
from ..sql.checksums import SqlChecksums

_MOST_ARGUMENTS: Final = 90  # a function takes at most 100


class PostgresChecksums(SqlChecksums):
    def text(self, column: Column, other: DataType) -> str:
        name = self.syntax.quote(column.name)
        data_type = column.type
        match data_type.kind:
            case Kind.BOOLEAN:
                return f"{name}::int::text"
            case Kind.DECIMAL if data_type.scale is None or data_type.scale != other.scale:
                return f"trim_scale({name})::text"
            case Kind.FLOAT:
                return f"{name}::float8::text"
            case Kind.BYTES:
                return f"encode(sha256({name}), 'hex')"
            case Kind.INSTANT:
                return f"({name} AT TIME ZONE 'UTC')::text"
        keeps_padding = (
            data_type.kind is Kind.TEXT and Trait.PADDED in data_type.traits and Trait.PADDED not in other.traits
        )
        if data_type.kind is Kind.OTHER or keeps_padding:  # a cast would not print them as COPY does
            return f"CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END"
        return f"{name}::text"

    def hashed(self, parts: Sequence[str], side: ChecksumSide) -> str:
        row = "NULL"
        for start in range(0, len(parts), _MOST_ARGUMENTS):
            row = f"concat_ws(',', {row}, {', '.join(parts[start : start + _MOST_ARGUMENTS])})"
        if side.other_engine == self.syntax.engine:  # its own hash takes half the time
            return f'hashtextextended({row} COLLATE "C", {side.seed})'
        return f"('x' || encode(substr(sha256(convert_to({row}, 'UTF8')), 1, 7), 'hex'))::bit(56)::bigint"
