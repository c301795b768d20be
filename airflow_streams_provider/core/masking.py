"""The rules that keep a column's values out of the target: `exclude_columns` and `mask`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Final, Literal

from .column_map import MappedColumn
from .names import wildcard_pattern
from .schema import Column, Constant, Hash
from .types import DataType, Kind

MaskKind = Literal["hash", "null"]

_HASH_TYPE: Final = DataType(Kind.TEXT, "varchar(64)", length=64)


def matches(pattern: str, column: str) -> bool:
    """Case is ignored, so that no other spelling of a name lets its values through."""
    return bool(wildcard_pattern(pattern.casefold()).fullmatch(column.casefold()))


def exclude(patterns: Iterable[str], column: MappedColumn) -> MappedColumn | None:
    return None if any(matches(pattern, column.source.name) for pattern in patterns) else column


def mask(rules: Iterable[Mapping[str, MaskKind]], key: bytes, column: MappedColumn) -> MappedColumn:
    """The first of `rules` that covers the column counts. If it does so in both ways, the column is NULL."""
    stored = column.source
    for masks in rules:
        kinds = {kind for pattern, kind in masks.items() if matches(pattern, stored.name)}
        if "null" in kinds:
            return replace(column, source=Column(stored.name, stored.type, needs=stored.needs, computed=Constant(None)))
        if kinds:
            return replace(column, source=Column(stored.name, _HASH_TYPE, stored.nullable, computed=Hash(stored, key)))
    return column
