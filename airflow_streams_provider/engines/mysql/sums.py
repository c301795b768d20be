"""How MySQL and MariaDB spell and hash a row, for a comparison."""

import secrets
from collections.abc import Sequence
from typing import Final

from ...core.schema import Column
from ...core.types import NUMBERS, DataType, Kind
from ..checksums import ChecksumSide
from ..sql.sums import SqlSummer

ALWAYS_CONVERTIBLE: Final = (None, "latin1", "utf8", "utf8mb3", "ucs2")  # the server turns no byte of these into "?"


class MySqlSummer(SqlSummer):
    def can_sum(self, side: ChecksumSide) -> bool:
        convertible = all(column.type.charset in ALWAYS_CONVERTIBLE for column in side.read.columns)
        return convertible and super().can_sum(side)

    def text(self, column: Column, other: DataType) -> str:
        value, of = self.syntax.selected(column), column.type
        if of.native.startswith("year"):  # it prints zero as 0000
            return f"{value} + 0"
        if of.kind is Kind.BYTES:
            return f"SHA2({value}, 256)"
        if of.scale and of.kind is not Kind.FLOAT and (of.kind is not Kind.DECIMAL or of.scale != other.scale):
            return f"TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {value}))"
        return value if of.kind in NUMBERS else f"CONVERT({value} USING utf8mb4)"

    def hashed(self, parts: Sequence[str], side: ChecksumSide) -> str:
        digits = f"CONV(LEFT(SHA2(CONCAT_WS(',', {', '.join(parts)}), 256), 14), 16, 10)"
        # A row longer than max_allowed_packet gives NULL, and must not match the other side.
        return f"IFNULL(CAST({digits} AS SIGNED), {secrets.randbits(56)})"
