"""Compares an existing table with the one that we would create for its source."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from typing import Final

from .findings import Finding, Severity
from .schema import Check, Column, Default, Folding, ForeignKey, Index, TableName, TableSchema
from .sqltext import signature
from .types import MOMENTS, NUMBERS, Kind, holds

TAKES_NO_VALUES: Final = "is generated in the target, so it takes no values. Leave it out with columns."


@dataclass(frozen=True)
class Pair:
    """One column in the source, as we would create it, and as the target has it."""

    source: Column
    wanted: Column
    found: Column | None


def pair_columns(source: TableSchema, wanted: TableSchema, found: TableSchema) -> list[Pair]:
    def match(name: str) -> Column | None:
        column = found.column(name)
        # "a" must not take the target's "A" from a source that has both.
        return None if column and column.name != name and column.name in wanted.by_name else column

    return [Pair(a, b, match(b.name)) for a, b in zip(source.columns, wanted.columns, strict=True)]


def too_narrow(pair: Pair) -> bool:
    assert pair.found
    return not (holds(pair.found.type, pair.wanted.type) or holds(pair.found.type, pair.source.type))


def compare_columns(table: TableName, pairs: list[Pair], *, loose: bool, evolves: bool = False) -> Iterator[Finding]:
    """With `evolves`, what still differs is what that policy could not change."""
    for pair in pairs:
        for severity, message in _column_differences(pair, loose, evolves):
            yield Finding(severity, table, f"Column {pair.wanted.name!r} {message}")


def _column_differences(pair: Pair, loose: bool, evolves: bool) -> Iterator[tuple[Severity, str]]:
    wanted, found = pair.wanted, pair.found
    if found is None:
        yield Severity.ERROR, "is missing in the target. Add it, leave it out with columns, or use evolve."
        return
    if found.generated:
        if not pair.source.generated:
            yield Severity.ERROR, TAKES_NO_VALUES
        return
    if loose and (pair.source.type, pair.source.collation) == (found.type, found.collation):
        return  # as a file's columns are, which take the target's types
    if too_narrow(pair) and not loose:
        alter = "Alter it, use evolve" if holds(wanted.type, found.type) and not evolves else "Alter it"
        native = found.type.native
        if found.type.charset != wanted.type.charset and found.type.charset:
            native += f" character set {found.type.charset}"
        yield (
            Severity.ERROR,
            f"is {found.type} in the target, and the source needs {wanted.type}. {alter}, "
            f"or set types={{{pair.source.name!r}: {native!r}}} to have each value checked.",
        )
    elif not (_same_type(found, wanted) or (loose and found.type.kind is wanted.type.kind)):
        yield Severity.DRIFT, f"is {found.type} in the target, where the source's type maps to {wanted.type}."
    if wanted.nullable and not found.nullable and not loose:
        remedy = "Drop NOT NULL." if evolves else "Drop NOT NULL, or use evolve."
        yield Severity.ERROR, f"is NOT NULL in the target and nullable in the source. {remedy}"
    elif found.nullable and not wanted.nullable:
        yield Severity.DRIFT, "is nullable in the target and NOT NULL in the source."
    if not wanted.generated and _default(wanted) != _default(found) and not (loose and _default(wanted) is None):
        yield Severity.DRIFT, f"defaults to {_shown(found)} in the target and to {_shown(wanted)} in the source."
    if wanted.collation_rules != found.collation_rules and found.type.kind is wanted.type.kind is Kind.TEXT:
        ours, theirs = (column.collation or "the default" for column in (wanted, found))
        yield Severity.DRIFT, f"has the collation {theirs} in the target, where the source's maps to {ours}."


def _same_type(found: Column, wanted: Column) -> bool:
    """An engine without booleans keeps them in a byte."""
    return found.type == wanted.type or (wanted.type.kind is Kind.BOOLEAN and found.type.bounds == (-128, 127))


def _shown(column: Column) -> str:
    return "a counter" if column.autoincrement else column.default.sql if column.default else "nothing"


def _default(column: Column) -> object:
    default: Default | None = column.default
    if column.autoincrement or default is None:
        return "counter" if column.autoincrement else None
    if default.clock:
        return "clock"
    if default.literal is None:
        return "".join(filter(str.isalnum, default.sql.rpartition(".")[2].casefold()))
    if column.type.kind in NUMBERS | {Kind.BOOLEAN}:
        try:
            number = Decimal({"true": "1", "false": "0"}.get(default.literal.lower(), default.literal))
        except InvalidOperation:
            return default.literal
        return "NaN" if number.is_nan() else number  # NaN differs from itself
    if column.type.kind in MOMENTS | {Kind.TIME, Kind.DURATION}:
        return "".join(filter(str.isdigit, default.literal)).rstrip("0")
    return ("literal", default.literal)


def compare_unwritten(found: TableSchema, pairs: list[Pair], *, inserts: bool) -> Iterator[Finding]:
    written = {pair.found.name for pair in pairs if pair.found}
    for column in found.columns:
        if column.name in written:
            continue
        if inserts and not (column.nullable or column.default or column.autoincrement or column.generated):
            problem = "is NOT NULL with no default, and the source lacks it. Give it a default, or drop NOT NULL."
            yield Finding(Severity.ERROR, found.name, f"Column {column.name!r} {problem}")
        else:
            yield Finding(Severity.DRIFT, found.name, f"Column {column.name!r} has no source column.")


def merges_keys(pair: Pair) -> bool:
    """Whether the target would take two of the source's keys for one."""
    assert pair.found
    if pair.source.type.kind is not Kind.TEXT or not pair.found.folding:
        return False
    if Folding.LETTERS in pair.found.folding:
        # The target may store the source's definition in other words, and then has that of `wanted`.
        is_same_collation = pair.found.collation_rules == pair.source.collation_rules or (
            bool(pair.found.needs) and pair.found.collation_rules == pair.wanted.collation_rules
        )
        folds_alike = pair.found.type.base == pair.source.type.base and Folding.LETTERS in pair.source.folding
        return not (is_same_collation and folds_alike)
    return Folding.SPACES in pair.found.folding and not pair.source.folding & (Folding.SPACES | Folding.PADS)


def index_mark(index: Index, table: TableSchema) -> object:
    def mark(sql: str | None) -> object:
        return sql and signature(sql, table.engine, table.by_name)

    parts = tuple(part.column.casefold() if part.column else mark(part.expression) for part in index.parts)
    return parts, index.unique, index.primary, index.method, mark(index.where)


def lacking_indexes(wanted: TableSchema, found: TableSchema) -> tuple[Index, ...]:
    present = [index_mark(index, found) for index in found.indexes]
    lacking = []
    for index in wanted.indexes:
        if (mark := index_mark(index, wanted)) in present:
            present.remove(mark)
        else:
            lacking.append(index)
    return tuple(lacking)


def lacking_checks(wanted: TableSchema, found: TableSchema) -> tuple[Check, ...]:
    present = {signature(check.sql, found.engine, found.by_name) for check in found.checks}
    return tuple(c for c in wanted.checks if signature(c.sql, wanted.engine, wanted.by_name) not in present)


def lacking_foreign_keys(wanted: TableSchema, found: TableSchema) -> tuple[ForeignKey, ...]:
    def mark(key: ForeignKey) -> object:
        return str(key.link).casefold(), key.cascades and key.on_delete

    present = {mark(key) for key in found.foreign_keys}
    return tuple(key for key in wanted.foreign_keys if mark(key) not in present)


def compare_constraints(
    wanted: TableSchema, found: TableSchema, selected: Collection[TableName], *, indexes: bool, foreign_keys: bool
) -> Iterator[Finding]:
    """The warnings about keys, indexes and checks. What the stream would not create is not held against the target."""
    if wanted.loose and not (wanted.indexes or wanted.checks):
        return
    if [name.casefold() for name in wanted.primary_key] != [name.casefold() for name in found.primary_key]:
        ours, theirs = (f"({', '.join(t.primary_key)})" if t.primary_key else "missing" for t in (wanted, found))
        yield Finding(Severity.DRIFT, found.name, f"The primary key is {theirs} in the target, {ours} in the source.")
    backing = {key.columns for key in found.foreign_keys}  # MySQL indexes a foreign key by itself
    keys = tuple(key for key in found.foreign_keys if foreign_keys and key.parent in selected)
    relevant = replace(found, foreign_keys=keys)
    for has, lacks, where in ((wanted, found, "is missing in"), (relevant, wanted, "is only in")):
        differing = [
            f"{'unique ' * index.unique}index {index.name or ', '.join(index.columns)}"
            for index in lacking_indexes(has, lacks)
            if not index.primary and (index.unique or has is wanted or (indexes and index.columns not in backing))
        ]
        differing += [f"check {check.name or check.sql}" for check in lacking_checks(has, lacks)]
        differing += map(str, lacking_foreign_keys(has, lacks))
        yield from (Finding(Severity.DRIFT, found.name, f"The {what} {where} the target.") for what in differing)
