"""The column types of a table format.

A value that the format has no type for is stored as a string. Its column's type is then named such as "uuid as string",
and a catalog keeps that name in the table's metadata, so that the column is read back as what it holds.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import ClassVar, Final

import pyarrow as pa

from ...core.errors import ConfigError, suggest
from ...core.types import DataType, Kind, Trait, holds, is_list, list_element, list_of
from ..values.arrow_types import type_of
from ..values.forms import MAX_DIGITS, stored_type

NON_FINITE: Final = Trait.NAN | Trait.INFINITY
_AS_STRING: Final = " as string"
_STRING: Final = DataType(Kind.TEXT, "string", traits=Trait.NUL)
_IN_BOTH_FORMATS: Final = (
    DataType(Kind.BOOLEAN, "boolean"),
    DataType(Kind.FLOAT, "float", precision=32, traits=NON_FINITE),
    DataType(Kind.FLOAT, "double", precision=64, traits=NON_FINITE),
    _STRING,
    DataType(Kind.BYTES, "binary"),
    DataType(Kind.DATE, "date"),
    DataType(Kind.DECIMAL, "decimal as string", traits=NON_FINITE),
    DataType(Kind.TIME, "time as string", scale=6),
    DataType(Kind.DURATION, "duration as string", scale=6),
    DataType(Kind.INTERVAL, "interval as string", scale=6),
    DataType(Kind.UUID, "uuid as string"),
    DataType(Kind.JSON, "json as string"),
)
_ALIASES: Final = {"text": "string", "bigint": "long", "real": "float", "numeric": "decimal", "bytes": "binary"}
_DECIMAL: Final = re.compile(r"(?:decimal|numeric)\((\d+)(?:,(\d+))?\)( as string)?")
_NESTED: Final = re.compile(r"(?:array|list|map|struct)(?:<.*>)?", re.DOTALL)
_NANOSECOND_YEARS: Final = (-(2**63) // 10**9 + 1, 2**63 // 10**9 - 1)  # in seconds since 1970


class LakeTypes:
    """It imports no library of the format. A type's `native` tells all of it, so `parse_type` gives it back."""

    engine: ClassVar[str]  # "delta" or "iceberg"
    title: ClassVar[str]  # for messages
    list_word: ClassVar[str]
    own_types: ClassVar[tuple[DataType, ...]]  # besides those that both formats have; integers from narrow to wide
    aliases: ClassVar[Mapping[str, str]]

    def __init__(self) -> None:
        self._by_name = {of.native: of for of in (*self.own_types, *_IN_BOTH_FORMATS)}

    def map_type(self, source: DataType) -> DataType:
        """The type that takes a source's column. Text has no length, so a source's column may grow."""
        if element := list_element(source):
            return self._list(_STRING if element.kind is Kind.OTHER else self.map_type(element))
        match source.kind:
            case Kind.INTEGER:
                fitting = (of for of in self.own_types if of.kind is Kind.INTEGER and holds(of, source))
                return next(fitting, None) or self._decimal(source.whole_digits, 0)
            case Kind.DECIMAL if source.precision:
                scale = max(source.scale or 0, 0)
                return self._decimal(max(source.whole_digits or 0, 0) + scale, scale)
            case Kind.BITS if source.length and Trait.PADDED in source.traits:
                return self.parse_type(f"bit({source.length})")
            case Kind.FLOAT:
                return self._by_name["float" if source.precision == 32 else "double"]
        return next((of for of in self._by_name.values() if of.kind is source.kind), _STRING)

    def _decimal(self, precision: int | None, scale: int) -> DataType:
        if precision is None:
            return self._by_name["decimal as string"]
        return self.parse_type(f"decimal({precision},{scale}){_AS_STRING if precision > MAX_DIGITS else ''}")

    def _list(self, element: DataType) -> DataType:
        return list_of(element, f"{self.list_word}<{element.native}>")

    def parse_type(self, native: str) -> DataType:
        """The type with this name, as `types=` spells it. Raises a `ConfigError` for an unknown one."""
        name = re.sub(r" ?([(,<\[]) ?| ([)>\]])", r"\1\2", " ".join(native.lower().split()))
        if listed := re.fullmatch(r"(?:array|list)<(.+)>|(.+)\[\]", name):
            element = self.parse_type(listed[1] or listed[2])
            if not (is_list(element) or self.is_nested(element)):
                return self._list(element)
            return DataType(Kind.JSON, f"{self.list_word}<{element.native}>")
        if _NESTED.fullmatch(name):
            return DataType(Kind.JSON, native.strip())
        if sized := _DECIMAL.fullmatch(name):
            return self._sized_decimal(int(sized[1]), int(sized[2] or 0), is_string=bool(sized[3]))
        if sized := re.fullmatch(r"bit\((\d+)\)(?: as string)?", name):
            return DataType(Kind.BITS, f"bit({sized[1]}){_AS_STRING}", length=int(sized[1]), traits=Trait.PADDED)
        if sized := re.fullmatch(r"fixed\[(\d+)\]", name):
            return DataType(Kind.BYTES, name, length=int(sized[1]), traits=Trait.PADDED)
        if name in ("timestamp_ns", "timestamptz_ns"):
            return DataType(Kind.INSTANT if "tz" in name else Kind.TIMESTAMP, name, _NANOSECOND_YEARS, scale=6)
        name = self.aliases.get(name) or _ALIASES.get(name, name)
        if found := self._by_name.get(name) or self._by_name.get(name + _AS_STRING):
            return found
        raise ConfigError(f"{self.title} has no type {native!r}. {suggest(name, self._by_name)}")

    def _sized_decimal(self, precision: int, scale: int, *, is_string: bool) -> DataType:
        name = f"decimal({precision},{scale})"
        if is_string:
            return DataType(Kind.DECIMAL, name + _AS_STRING, precision=precision, scale=scale, traits=Trait.NAN)
        if not (scale <= precision and 1 <= precision <= MAX_DIGITS):
            remedy = f"Use at most {MAX_DIGITS} digits, or 'decimal as string'."
            raise ConfigError(f"{self.title} has no type {name!r}. {remedy}")
        return DataType(Kind.DECIMAL, name, precision=precision, scale=scale)

    def stored_type(self, of: DataType) -> pa.DataType:
        """The Arrow type in a data file."""
        if of.element:
            return pa.list_(pa.field("element", self.stored_type(of.element)))
        if self.is_nested(of):
            raise ConfigError(f"A column of the type {of} can be read, but not written. Use 'json as string'.")
        if of.native.endswith(_AS_STRING):
            return pa.string()
        if of.native.endswith("_ns"):
            return pa.timestamp("ns", "UTC" if of.kind is Kind.INSTANT else None)
        if of.kind is Kind.BYTES and of.length:
            return pa.binary(of.length)
        return {Kind.TIME: pa.time64("us"), Kind.UUID: pa.uuid()}.get(of.kind) or stored_type(of)

    def type_of(self, stored: pa.DataType, recorded: str | None = None) -> DataType:
        """The type of a column with this Arrow type, whoever wrote it. `recorded` is the name in the table's metadata.

        That name is ignored if another program has since changed the column's type.
        """
        found = self._type_of(stored)
        if recorded:
            with suppress(ConfigError):
                if self.stored_type(named := self.parse_type(recorded)) == self.stored_type(found):
                    return named
        return found

    def _type_of(self, stored: pa.DataType) -> DataType:
        if pa.types.is_struct(stored) or pa.types.is_map(stored):
            return self.parse_type("map" if pa.types.is_map(stored) else "struct")
        if pa.types.is_nested(stored):
            return self.parse_type(f"list<{self._type_of(stored.value_type).native}>")
        if pa.types.is_fixed_size_binary(stored):
            return self.parse_type(f"fixed[{stored.byte_width}]")
        if pa.types.is_timestamp(stored) and stored.unit == "ns":
            return self.parse_type("timestamptz_ns" if stored.tz else "timestamp_ns")
        return self.map_type(type_of(stored))

    @staticmethod
    def is_nested(of: DataType) -> bool:
        """Whether it is a struct, a map, or a list of those or of lists. It is read as JSON, and is not written."""
        return of.kind is Kind.JSON and not of.native.endswith(_AS_STRING)

    @staticmethod
    def needs_record(of: DataType) -> bool:
        """Whether the format's own type does not tell what the column holds."""
        return _AS_STRING in of.native

    @staticmethod
    def compares_as_stored(of: DataType) -> bool:
        """Whether the stored values are equal, and sort, just as the values that they stand for."""
        if of.kind is Kind.DECIMAL:
            return not of.native.endswith(_AS_STRING)
        return of.kind not in (Kind.DURATION, Kind.INTERVAL, Kind.JSON, Kind.OTHER)
