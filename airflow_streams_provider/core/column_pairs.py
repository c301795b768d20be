"""Each column of the source beside the target's, with the rules that apply to it. For plans, pages and lineage."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final, NamedTuple

from .column_map import MappedColumn, Role
from .plan import TablePlan
from .schema import Column, Constant, Hash
from .types import Trait

_ADDED: Final = {
    Role.LOADED_AT: "time of the last change",
    Role.VALID_FROM: "start of the version",
    Role.VALID_TO: "end of the version",
}


class ColumnPair(NamedTuple):
    source: Column | None  # None if the stream adds it
    target: Column | None  # None if it is excluded, or if the target lacks it
    wanted_name: str | None  # in the target; None if it is excluded
    rules: tuple[str, ...] = ()  # in words
    mask: str | None = None  # the rule among them that masks it


def column_pairs(table: TablePlan, soft_delete: str | None = None) -> Iterator[ColumnPair]:
    """In the target's order, with the excluded columns last. `soft_delete` is the stream's option."""
    bound = {column.source.name: column for column in table.columns}
    exists = table.found is not None or table.is_new
    for mapped in table.column_map.columns:
        pair = bound.get(mapped.source.name)
        target = pair.found if pair and exists else None
        name = pair.wanted.name if pair else mapped.name
        if mapped.role is Role.COPIED:
            yield ColumnPair(_stored(mapped), target, name, tuple(_rules(mapped)), _mask(mapped))
        else:
            yield ColumnPair(None, target, name, (_purpose(mapped),))
    stamp = table.target.column(soft_delete) if soft_delete and exists else None
    if stamp and not table.column_map.with_role(Role.VALID_TO):
        yield ColumnPair(None, stamp, stamp.name, ("time of the delete",))
    for column in table.column_map.excluded:
        yield ColumnPair(_without_values(column), None, None, ("excluded",))


def _stored(mapped: MappedColumn) -> Column:
    source = mapped.source
    if isinstance(source.computed, Hash):
        return _without_values(source.computed.stored)
    return _without_values(source) if mapped.is_masked else source


def _without_values(column: Column) -> Column:
    """A default, a comment and an enum's labels may all quote what a masked column holds."""
    of = column.type
    if of.labels is not None:
        of = replace(of, native="set" if Trait.SET in of.traits else "enum", labels=None)
    return Column(column.name, of, column.nullable)


def _rules(mapped: MappedColumn) -> Iterator[str]:
    if mapped.name != mapped.source.name:
        yield "renamed"
    if mask := _mask(mapped):
        yield mask
    if mapped.native_type:
        yield f"as {mapped.native_type}"


def _mask(mapped: MappedColumn) -> str | None:
    if mapped.is_hashed:
        return "masked with a hash"
    return "masked with NULL" if mapped.is_nulled else None


def _purpose(added: MappedColumn) -> str:
    if added.role is not Role.SHARD:
        return _ADDED[added.role]
    assert isinstance(added.source.computed, Constant)
    return f"shard {added.source.computed.text!r}"
