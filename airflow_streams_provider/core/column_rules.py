"""The options that choose, retype or change columns. Each is one rule, and they apply in this order."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from .column_map import ColumnRule, MappedColumn
from .selection import Selected
from .spec import StreamSpec


def column_rules(spec: StreamSpec, item: Selected) -> Iterator[ColumnRule]:
    """`item` spells its columns as the source does."""
    if item.columns:
        yield partial(_keep_if_listed, frozenset(item.columns))
    if item.types:
        yield partial(_choose_type, item.types)
    if spec.zero_dates == "null":
        yield _null_zero_dates
    if spec.nul_characters == "replace":
        yield _replace_nul


def _keep_if_listed(names: Collection[str], column: MappedColumn) -> MappedColumn | None:
    return column if column.source.name in names else None


def _choose_type(types: Mapping[str, str], column: MappedColumn) -> MappedColumn:
    return replace(column, native_type=types.get(column.source.name))


def _null_zero_dates(column: MappedColumn) -> MappedColumn:
    return replace(column, values=replace(column.values, nulls_zero_dates=True))


def _replace_nul(column: MappedColumn) -> MappedColumn:
    return replace(column, values=replace(column.values, replaces_nul=True))
