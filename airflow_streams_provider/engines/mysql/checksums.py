"""How MySQL and MariaDB compute the checksum of a row, for a verification."""

import secrets
from collections.abc import Sequence

from ...core.schema import Column
from ...core.types import NUMBERS, DataType, Kind
from ..checksums import ChecksumSide
from ..sql.checksums import SqlChecksums
from .types import ALWAYS_CONVERTIBLE


class MySqlChecksums(SqlChecksums):
    def can_compute(self, side: ChecksumSide) -> bool:
        convertible = all(column.type.charset in ALWAYS_CONVERTIBLE for column in side.read.columns)
        return convertible and super().can_compute(side)

    def text(self, column: Column, other: DataType) -> str:
        value = self.syntax.selected(column)
        data_type = column.type
        if data_type.native.startswith("year"):  # it prints zero as 0000
            return f"{value} + 0"
        if data_type.kind is Kind.BYTES:
            return f"SHA2({value}, 256)"
        if _must_trim_zeros(data_type, other):
            return f"TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {value}))"
        return value if data_type.kind in NUMBERS else f"CONVERT({value} USING utf8mb4)"

    def hashed(self, parts: Sequence[str], side: ChecksumSide) -> str:
        digits = f"CONV(LEFT(SHA2(CONCAT_WS(',', {', '.join(parts)}), 256), 14), 16, 10)"
        # A row longer than max_allowed_packet gives NULL, and must not match the other side.
        return f"IFNULL(CAST({digits} AS SIGNED), {secrets.randbits(56)})"


def _must_trim_zeros(data_type: DataType, other: DataType) -> bool:
    """Whether a fraction is spelled without its trailing zeros. Two decimals of one scale keep theirs."""
    if not data_type.scale or data_type.kind is Kind.FLOAT:
        return False
    return data_type.kind is not Kind.DECIMAL or data_type.scale != other.scale
