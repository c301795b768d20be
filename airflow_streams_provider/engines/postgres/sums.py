"""How PostgreSQL spells and hashes a row, for a comparison."""

from collections.abc import Sequence
from typing import Final

from ...core.schema import Column
from ...core.types import DataType, Kind, Trait
from ..checksums import ChecksumSide
from ..sql.sums import SqlSummer

_MOST_ARGUMENTS: Final = 90  # of a function


class PostgresSummer(SqlSummer):
    def text(self, column: Column, other: DataType) -> str:
        name, of = self.syntax.quote(column.name), column.type
        match of.kind:
            case Kind.BOOLEAN:
                return f"{name}::int::text"
            case Kind.DECIMAL if of.scale is None or of.scale != other.scale:
                return f"trim_scale({name})::text"
            case Kind.FLOAT:
                return f"{name}::float8::text"
            case Kind.BYTES:
                return f"encode(sha256({name}), 'hex')"
            case Kind.INSTANT:
                return f"({name} AT TIME ZONE 'UTC')::text"
        keeps_padding = of.kind is Kind.TEXT and Trait.PADDED in of.traits and Trait.PADDED not in other.traits
        if of.kind is Kind.OTHER or keeps_padding:  # a cast would not print them as COPY does
            return f"CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END"
        return f"{name}::text"

    def hashed(self, parts: Sequence[str], side: ChecksumSide) -> str:
        row = "NULL"
        for start in range(0, len(parts), _MOST_ARGUMENTS):
            row = f"concat_ws(',', {row}, {', '.join(parts[start : start + _MOST_ARGUMENTS])})"
        if side.other_engine == self.syntax.engine:  # its own hash takes half the time
            return f'hashtextextended({row} COLLATE "C", {side.seed})'
        return f"('x' || encode(substr(sha256(convert_to({row}, 'UTF8')), 1, 7), 'hex'))::bit(56)::bigint"
