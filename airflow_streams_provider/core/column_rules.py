"""The options that choose, rename, retype or change columns. Each is one rule, and they apply in this order."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from . import masking
from .column_map import ColumnRule, MappedColumn
from .naming import NameStyle, respelled
from .selection import Selected
from .spec import StreamSpec


def column_rules(spec: StreamSpec, item: Selected, mask_key: bytes) -> Iterator[ColumnRule]:
    """`item` spells its columns as the source does."""
    if item.columns:
        yield partial(_keep_if_listed, frozenset(item.columns))
    if patterns := (*spec.exclude_columns, *item.options.exclude_columns):
        yield partial(masking.exclude, patterns)
    if spec.mask or item.options.mask:
        yield partial(masking.mask, (item.options.mask, spec.mask), mask_key)
    if spec.naming or item.rename:
        yield partial(_rename, item.rename, spec.naming)
    if item.types:
        yield partial(_choose_type, item.types)
    if spec.zero_dates == "null":
        yield _null_zero_dates
    if spec.nul_characters == "replace":
        yield _replace_nul


def _keep_if_listed(names: Collection[str], column: MappedColumn) -> MappedColumn | None:
    return column if column.source.name in names else None


def _rename(names: Mapping[str, str], style: NameStyle | None, column: MappedColumn) -> MappedColumn:
    return replace(column, name=names.get(column.source.name) or respelled(column.name, style))


def _choose_type(types: Mapping[str, str], column: MappedColumn) -> MappedColumn:
    return replace(column, native_type=types.get(column.source.name))


def _null_zero_dates(column: MappedColumn) -> MappedColumn:
    return replace(column, values=replace(column.values, nulls_zero_dates=True))


def _replace_nul(column: MappedColumn) -> MappedColumn:
    return replace(column, values=replace(column.values, replaces_nul=True))
