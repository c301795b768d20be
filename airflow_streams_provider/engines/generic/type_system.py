"""Translates between a database's types and the neutral model. A vendor overrides what data can't express."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final

from sqlalchemy import types as sa
from sqlalchemy.engine import Dialect

from ...core.schema import Column, Folding
from ...core.types import DataType, Kind
from . import types

_TEXT_LENGTHS: Final = {Kind.UUID: 36, Kind.TIME: 15, Kind.DURATION: 24}  # where the database has no type for them


@dataclass(frozen=True, kw_only=True)
class TypeSystem:
    alchemy: Dialect
    known: Mapping[str, DataType] = field(default_factory=lambda: types.STANDARD)  # by name, without sizes
    natives: Mapping[Kind, str] = field(default_factory=dict)  # where SQLAlchemy's choice would lose something
    unbounded_decimal: str = "NUMERIC(38,12)"  # for a source that sets no limit; each value is checked
    most_digits: int = 38  # of a decimal
    longest_text: int = 4000  # of a type with a length
    longest_key: int = 255  # characters or bytes in one index
    collation: str | None = None  # of new text columns
    default_folding: Folding = Folding.NONE

    # From the database's types

    def parse_type(self, native: str, collation: str | None = None) -> DataType:
        return types.parse_type(native, self.known)

    def reflected_type(self, reflected: sa.TypeEngine[Any], native: str, collation: str | None) -> DataType:
        """The type of a column of the catalog. `reflected` is what SQLAlchemy takes it for."""
        return self.parse_type(native, collation)

    def adjust_reflected(self, column: Column) -> Column:
        """Adds what follows from a column's type and SQLAlchemy does not report."""
        return column

    def folding(self, collation: str | None) -> Folding:
        """Which differences between texts the collation ignores."""
        return self.default_folding

    def is_large(self, of: DataType) -> bool:
        """Whether no index can take it."""
        if of.kind not in (Kind.TEXT, Kind.BYTES, Kind.JSON):
            return False
        return not of.length or of.length > self.longest_key

    # To the database's types

    def kept_type(self, source: DataType) -> DataType:
        """The type of a new column whose source is a database of the same vendor."""
        return source

    def map_type(self, source: DataType) -> DataType:
        """The type of a new column whose source is any other."""
        if source.kind is Kind.DECIMAL and source.precision is None:
            return self.parse_type(self.unbounded_decimal)
        return self.parse_type(self.native_for(self._within_limits(source)))

    def _within_limits(self, source: DataType) -> DataType:
        """The source's type, or a text type if the database has nothing else that holds its values."""
        if source.kind is Kind.INTEGER:
            exceeds_bigint = source.bounds is not None and source.bounds[1] >= 2**63
            if exceeds_bigint and self.most_digits < types.UNSIGNED_BIGINT_DIGITS:
                return replace(types.TEXT, length=types.UNSIGNED_BIGINT_DIGITS)
        if source.kind is Kind.DECIMAL:
            scale = max(source.scale or 0, 0)
            digits = max(source.whole_digits or 0, 0) + scale
            return replace(source, precision=digits, scale=scale) if digits <= self.most_digits else types.TEXT
        if source.kind is Kind.TEXT and (source.labels is not None or (source.length or 0) > self.longest_text):
            return types.TEXT
        if source.kind in _TEXT_LENGTHS and source.kind not in self.natives:
            return replace(types.TEXT, length=_TEXT_LENGTHS[source.kind])
        return source

    def native_for(self, source: DataType) -> str:
        """The declaration of a type for these values, which are within the database's limits."""
        is_bounded_text = source.kind is Kind.TEXT and bool(source.length)
        if source.kind in self.natives and not is_bounded_text:
            return self.natives[source.kind].format(seconds=6 if source.scale is None else source.scale)
        chosen = types.sqlalchemy_type(source)
        if isinstance(chosen, sa.Text) and Kind.TEXT in self.natives:
            return self.natives[Kind.TEXT]
        return chosen.compile(self.alchemy)

    def bounded(self, kind: Kind, length: int) -> str:
        """The declaration of a text or binary type that an index can take."""
        chosen = sa.Unicode(length) if kind is Kind.TEXT else sa.VARBINARY(length)
        return chosen.compile(self.alchemy)

    def current_time_default(self, of: DataType) -> str:
        """The default that gives a column of this type the current date or time."""
        return "CURRENT_DATE" if of.kind is Kind.DATE else "CURRENT_TIMESTAMP"
