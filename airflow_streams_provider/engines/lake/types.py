"""The column types of a table format."""

from typing import Protocol

import pyarrow as pa

from ...core.types import DataType


class LakeTypes(Protocol):
    """It imports no library of the format. A type's `native` tells all of it, so `parse_type` gives it back."""

    engine: str  # "delta" or "iceberg"

    def map_type(self, source: DataType) -> DataType:
        """The type that takes a source's column."""

    def parse_type(self, native: str) -> DataType:
        """The type with this name, as `types=` spells it. Raises a `ConfigError` for an unknown one."""

    def stored_type(self, of: DataType) -> pa.DataType:
        """The Arrow type in a data file."""
