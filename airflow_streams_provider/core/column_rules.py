"""The options that choose, rename, retype or change columns. Each is one rule, and they apply in this order."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from . import masking
from .column_map import ColumnRule, MappedColumn
from .enums import ENUM, is_enum
from .errors import ConfigError
from .naming import rename_column
from .schema import TableSchema
from .selection import Selected
from .spec import StreamSpec
from .type_map import TypeMap


def column_rules(spec: StreamSpec, item: Selected, mask_key: bytes, source: TableSchema) -> Iterator[ColumnRule]:
    """`item` spells its columns as the source does."""
    if item.columns:
        yield partial(_keep_if_listed, frozenset(item.columns))
    if item.mask_rules:
        yield partial(masking.apply_masks, item.mask_rules, masking.MaskKey(mask_key))
    if spec.naming or item.rename:
        yield partial(rename_column, item.rename, spec.naming, item.namer.naming.fit_column)
    if item.types or spec.type_map:
        yield partial(_choose_type, source, item.types, TypeMap(spec.type_map, source))
    if spec.zero_dates == "null":
        yield _null_zero_dates
    if spec.nul_characters == "replace":
        yield _replace_nul


def _keep_if_listed(names: Collection[str], column: MappedColumn) -> MappedColumn | None:
    return column if column.source.name in names else None


def _choose_type(table: TableSchema, types: Mapping[str, str], type_map: TypeMap, column: MappedColumn) -> MappedColumn:
    source = column.source
    chosen = types.get(source.name) or type_map.type_for(source)
    if chosen is None or chosen.lower() != ENUM:
        return replace(column, native_type=chosen)
    if is_enum(source.type):
        return replace(column, native_type=ENUM)
    in_catalog = table.by_name.get(source.name)
    if in_catalog and (source.computed or not is_enum(in_catalog.type)):
        raise ConfigError(
            f"{table.name}: column {source.name!r} is to be an enum, and its type {source.type.native} has no list of "
            "labels to make one from. Choose another type, or spell out the target's: enum('a', 'b') in MySQL, or the "
            "name of an existing type in PostgreSQL."
        )
    return column  # a log shows it with a type that it no longer has


def _null_zero_dates(column: MappedColumn) -> MappedColumn:
    return replace(column, values=replace(column.values, nulls_zero_dates=True))


def _replace_nul(column: MappedColumn) -> MappedColumn:
    return replace(column, values=replace(column.values, replaces_nul=True))
