"""Compares an existing table with the one that we would create for its source."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from decimal import Decimal, InvalidOperation

from .column_map import BoundColumn
from .findings import Finding, drift, error
from .remedies import LEAVE_COLUMN_OUT, USE_EVOLVE, Remedy, use_policy
from .schema import Check, Column, Constant, Folding, ForeignKey, Hash, Index, TableName, TableSchema
from .sqltext import signature
from .types import MOMENTS, NUMBERS, Kind, holds


def too_narrow(column: BoundColumn) -> bool:
    assert column.found
    if _holds_our_time(column) and column.found.type.kind in (Kind.TIMESTAMP, Kind.INSTANT):
        return False  # the time is cut to the digits that the column has
    return not (holds(column.found.type, column.wanted.type) or holds(column.found.type, column.source.type))


def _holds_our_time(column: BoundColumn) -> bool:
    """Whether it is `loaded_at`, or one of a history's two columns."""
    return isinstance(column.source.computed, Constant) and column.source.type.kind is Kind.INSTANT


def takes_no_values(table: TableName, column: BoundColumn) -> Finding:
    name = column.wanted.name
    problem = f"Column {name!r} is generated in the target, so it takes no values."
    return error("column_generated", table, problem, LEAVE_COLUMN_OUT, column=name)


def compare_columns(table: TableName, columns: Iterable[BoundColumn], *, loose: bool) -> Iterator[Finding]:
    """With `loose`, the source's declared types are no promise, so each value is checked in place of them."""
    for column in columns:
        found, name = column.found, column.wanted.name
        if found is None:
            problem = f"Column {name!r} is missing in the target."
            yield error("column_missing", table, problem, "add it", LEAVE_COLUMN_OUT, USE_EVOLVE, column=name)
        elif found.generated:
            if not column.source.generated:
                yield takes_no_values(table, column)
        # A file's columns take the target's types.
        elif not (loose and (column.source.type, column.source.collation) == (found.type, found.collation)):
            yield from _compare_types(table, column, found, loose=loose)
            wanted = column.wanted
            if _holds_our_time(column) and found.nullable:  # as when it was added to a table that had rows
                wanted = replace(wanted, nullable=True)
            yield from _compare_attributes(table, wanted, found, loose=loose)


def _compare_types(table: TableName, column: BoundColumn, found: Column, *, loose: bool) -> Iterator[Finding]:
    wanted, name = column.wanted, column.wanted.name
    is_too_narrow = too_narrow(column) and not loose
    # DuckDB keeps a long decimal as text, which only a comment tells from other text.
    is_text_for_decimal = found.type.kind is Kind.TEXT and wanted.type.kind is Kind.DECIMAL
    if is_too_narrow and is_text_for_decimal and found.type.native == wanted.type.native:
        problem = f"Column {name!r} is plain text in the target, where the source's 1.0 and 1.00 would differ."
        mark = "have it compared as a number, with COMMENT ON COLUMN ... IS 'streams: decimal as text'"
        retype = Remedy("make it a DECIMAL, and name that type in types", uses="types")
        yield error("column_too_narrow", table, problem, mark, retype, column=name)
    elif is_too_narrow:
        native = found.type.native
        if found.type.charset and found.type.charset != wanted.type.charset:
            native += f" character set {found.type.charset}"
        check_values = Remedy(
            f"set types={{{column.source.name!r}: {native!r}}} to have each value checked", uses="types"
        )
        remedies = [USE_EVOLVE, check_values] if holds(wanted.type, found.type) else [check_values]
        problem = f"Column {name!r} is {found.type} in the target, and the source needs {wanted.type}."
        yield error("column_too_narrow", table, problem, "alter it", *remedies, column=name)
    elif not (_same_type(found, wanted) or (loose and found.type.kind is wanted.type.kind)):
        problem = f"Column {name!r} is {found.type} in the target, where the source's type maps to {wanted.type}."
        yield drift("column_type_differs", table, problem, column=name)


def _compare_attributes(table: TableName, wanted: Column, found: Column, *, loose: bool) -> Iterator[Finding]:
    name = wanted.name
    if wanted.nullable and not found.nullable and not loose:
        problem = f"Column {name!r} is NOT NULL in the target and nullable in the source."
        yield error("column_not_null", table, problem, "drop NOT NULL", USE_EVOLVE, column=name)
    elif found.nullable and not wanted.nullable:
        problem = f"Column {name!r} is nullable in the target and NOT NULL in the source."
        yield drift("column_nullable", table, problem, column=name)
    has_known_default = not wanted.generated and not (loose and _default(wanted) is None)
    if has_known_default and _default(wanted) != _default(found):
        problem = f"Column {name!r} defaults to {_shown(found)} in the target and to {_shown(wanted)} in the source."
        yield drift("column_default_differs", table, problem, column=name)
    if wanted.collation_rules != found.collation_rules and found.type.kind is wanted.type.kind is Kind.TEXT:
        ours, theirs = wanted.collation or "the default", found.collation or "the default"
        problem = f"Column {name!r} has the collation {theirs} in the target, where the source's maps to {ours}."
        yield drift("column_collation_differs", table, problem, column=name)


def _same_type(found: Column, wanted: Column) -> bool:
    """An engine without booleans keeps them in a byte."""
    return found.type == wanted.type or (wanted.type.kind is Kind.BOOLEAN and found.type.bounds == (-128, 127))


def _shown(column: Column) -> str:
    if column.autoincrement:
        return "an auto-increment"
    return column.default.sql if column.default else "nothing"


def _default(column: Column) -> object:
    """Equal for two defaults that mean the same, however their servers print them."""
    default = column.default
    if column.autoincrement:
        return "auto-increment"
    if default is None:
        return None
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


def compare_unwritten(
    found: TableSchema, columns: Iterable[BoundColumn], *, inserts: bool, runs_sql: bool
) -> Iterator[Finding]:
    """The findings about the target's columns that have no source."""
    written = {column.found.name for column in columns if column.found}
    for column in found.columns:
        if column.name in written:
            continue
        if inserts and column.needs_a_value:
            problem = f"Column {column.name!r} is NOT NULL with no default, and the source lacks it."
            recreate = use_policy("drop_and_recreate", "to replace the table")
            in_lake = (recreate,) if column.name in found.primary_key else (USE_EVOLVE,)
            remedies = ("give it a default", "drop NOT NULL") if runs_sql else in_lake
            yield error("column_unfilled", found.name, problem, *remedies, column=column.name)
        else:
            problem = f"Column {column.name!r} has no source column."
            yield drift("column_only_in_target", found.name, problem, column=column.name)


def merges_keys(column: BoundColumn) -> bool:
    """Whether the target would take two of the source's keys for one."""
    assert column.found
    if column.source.type.kind is not Kind.TEXT or not column.found.folding:
        return False
    if isinstance(column.source.computed, Hash):  # no collation takes two of them for one
        return False
    if Folding.LETTERS in column.found.folding:
        # The target may store the source's definition in other words, and then has that of `wanted`.
        is_same_collation = column.found.collation_rules == column.source.collation_rules or (
            bool(column.found.needs) and column.found.collation_rules == column.wanted.collation_rules
        )
        folds_alike = column.found.type.base == column.source.type.base and Folding.LETTERS in column.source.folding
        return not (is_same_collation and folds_alike)
    return Folding.SPACES in column.found.folding and not column.source.folding & (Folding.SPACES | Folding.PADS)


def index_signature(index: Index, table: TableSchema) -> object:
    """Equal for two indexes that do the same, whatever their names."""

    def mark(sql: str | None) -> object:
        return sql and signature(sql, table.engine, table.by_name)

    parts = tuple(part.column.casefold() if part.column else mark(part.expression) for part in index.parts)
    return parts, index.unique, index.primary, index.method, mark(index.where)


def lacking_indexes(wanted: TableSchema, found: TableSchema) -> tuple[Index, ...]:
    present = [index_signature(index, found) for index in found.indexes]
    lacking = []
    for index in wanted.indexes:
        if (mark := index_signature(index, wanted)) in present:
            present.remove(mark)
        else:
            lacking.append(index)
    return tuple(lacking)


def lacking_checks(wanted: TableSchema, found: TableSchema) -> tuple[Check, ...]:
    present = {signature(check.sql, found.engine, found.by_name) for check in found.checks}
    return tuple(c for c in wanted.checks if signature(c.sql, wanted.engine, wanted.by_name) not in present)


def lacking_foreign_keys(wanted: TableSchema, found: TableSchema) -> tuple[ForeignKey, ...]:
    def mark(key: ForeignKey) -> object:
        action = key.on_delete.replace('"', "")  # a server prints SET NULL ("a") without the needless quotes
        return str(key.link).casefold(), key.cascades and action

    present = {mark(key) for key in found.foreign_keys}
    return tuple(key for key in wanted.foreign_keys if mark(key) not in present)


def compare_constraints(
    wanted: TableSchema, found: TableSchema, selected: Collection[TableName], *, indexes: bool, foreign_keys: bool
) -> Iterator[Finding]:
    """The warnings about keys, indexes and checks. What the stream would not create is not held against the target."""
    if wanted.loose and not (wanted.indexes or wanted.checks):
        return
    if [name.casefold() for name in wanted.primary_key] != [name.casefold() for name in found.primary_key]:
        problem = f"The primary key is {_primary_key(found)} in the target, {_primary_key(wanted)} in the source."
        yield drift("primary_key_differs", found.name, problem)
    for what in _only_in(wanted, found, lambda index: True):
        yield drift("constraint_missing", found.name, f"The {what} is missing in the target.")

    backing = {key.columns for key in found.foreign_keys}  # MySQL indexes a foreign key by itself
    keys = tuple(key for key in found.foreign_keys if foreign_keys and key.parent in selected)

    def matters(index: Index) -> bool:
        return index.unique or (indexes and index.columns not in backing)

    for what in _only_in(replace(found, foreign_keys=keys), wanted, matters):
        yield drift("constraint_only_in_target", found.name, f"The {what} is only in the target.")


def _primary_key(table: TableSchema) -> str:
    return f"({', '.join(table.primary_key)})" if table.primary_key else "missing"


def _only_in(table: TableSchema, other: TableSchema, matters: Callable[[Index], bool]) -> Iterator[str]:
    for index in lacking_indexes(table, other):
        if not index.primary and matters(index):
            kind = "unique index" if index.unique else "index"
            yield f"{kind} {index.name or ', '.join(index.columns)}"
    for check in lacking_checks(table, other):
        yield f"check {check.name or check.sql}"
    yield from map(str, lacking_foreign_keys(table, other))
