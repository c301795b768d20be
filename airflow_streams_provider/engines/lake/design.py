"""Turns a source's table into a lake table, and says what can't be created."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC
from typing import Final

from ...core.dialect import Draft
from ...core.findings import Finding, error, warning
from ...core.partitions import partitions
from ...core.remedies import LEAVE_COLUMN_OUT, RENAME_COLUMN, Remedy
from ...core.schema import Column, Default, TableSchema, index_on
from ...core.state import TargetState
from ...core.types import DataType, Kind, Trait
from ..values.conversion_errors import ConversionError
from ..values.defaults import default_not_copied, translated_literal
from ..values.forms import MAX_DIGITS
from .types import LakeTypes

_LONGEST_TYPE_SHOWN: Final = 60
_NOT_IN_SPARK_NAMES: Final = frozenset(" ,;{}()\n\t=")  # unless a Delta table has column mapping
_SET_TYPE: Final = Remedy("give the column another type with types=, such as 'decimal(38,0)' or 'string'", uses="types")


def design(types: LakeTypes, drafts: Sequence[Draft], state: TargetState) -> tuple[list[TableSchema], list[Finding]]:
    """The tables as we would create them, column for column. They have a key and partitions, and no other rule."""
    tables: list[TableSchema] = []
    findings: list[Finding] = []
    for given in drafts:
        draft = given.with_enums(())  # a lake has none
        table = _table(types, draft)
        found = state.tables.get(table.name)
        if found:
            table = _with_defaults(draft, table, found.schema, findings)
        tables.append(table)
        findings += _column_names(types, table)
        findings += _types_without_counterpart(draft, table)
        findings += _unusable_columns(types, draft, table, found.schema if found else None)
    return tables, findings


def _table(types: LakeTypes, draft: Draft) -> TableSchema:
    source = draft.table
    columns = []
    for column in source.columns:
        chosen = draft.types.get(column.name)
        of = types.parse_type(chosen) if chosen else types.map_type(column.type)
        columns.append(Column(column.name, of, nullable=column.nullable and column.name not in source.key))
    indexes = (index_on("", source.key, primary=True),) if source.key else ()
    table = TableSchema(source.name, types.engine, tuple(columns), indexes, loose=source.loose)
    return replace(table, partition_by=tuple(map(str, partitions(source.partition_by, table, UTC))))


def _with_defaults(draft: Draft, table: TableSchema, found: TableSchema, findings: list[Finding]) -> TableSchema:
    """A lake stores no default. Only a column that the table lacks has one, for the rows that are there."""
    columns = dict(table.by_name)
    for source in draft.table.columns:
        name, default = source.name, source.default
        if found.column(name) or default is None or default.literal is None:
            continue
        try:
            text = translated_literal(default.literal, source.type, draft.table.engine, columns[name].type)
            columns[name] = replace(columns[name], default=Default(default.sql, literal=text))
        except ConversionError:
            findings.append(default_not_copied(table.name, name, default, target_column=name))
    return replace(table, columns=tuple(columns.values()))


def _column_names(types: LakeTypes, table: TableSchema) -> Iterator[Finding]:
    uses = Counter(column.name.casefold() for column in table.columns)
    for name in table.by_name:
        if uses[name.casefold()] > 1:
            problem = f"Column {name!r} differs from another only by case, so a lake's readers can't tell them apart."
            yield error("column_name_invalid", table.name, problem, RENAME_COLUMN, LEAVE_COLUMN_OUT, column=name)
        elif not name or "\0" in name:
            problem = f"{types.title} can't have a column named {name!r}."
            yield error("column_name_invalid", table.name, problem, RENAME_COLUMN, LEAVE_COLUMN_OUT, column=name)
        elif types.engine == "delta" and _NOT_IN_SPARK_NAMES.intersection(name):
            problem = f"The name of column {name!r} has a character that Spark and Databricks may refuse."
            snake_case = Remedy("set naming='snake_case'", {"naming": "snake_case"})
            yield warning("column_name", table.name, problem, snake_case, RENAME_COLUMN, column=name)


def _types_without_counterpart(draft: Draft, table: TableSchema) -> Iterator[Finding]:
    for source, target in zip(draft.table.columns, table.columns, strict=True):
        if source.name in draft.types:
            continue
        named = f"Column {source.name!r} ({source.type.native[:_LONGEST_TYPE_SHOWN]})"
        written = target.type.element or target.type
        if (source.type.kind is Kind.OTHER and not target.type.element) or Trait.ANY in source.type.traits:
            problem = f"{named} has no counterpart in a lake, and is written as its {written}."
            yield warning("type_as_text", table.name, problem, column=target.name)
        elif written.kind is Kind.DECIMAL and LakeTypes.needs_record(written):
            problem = f"{named} may need over {MAX_DIGITS} digits, so it is written as text."
            remedy = Remedy("to write it as a number, set types=", uses="types")
            yield warning("type_as_text", table.name, problem, remedy, column=target.name)


def _can_match(types: LakeTypes, of: DataType) -> bool:
    """A decimal that is held as a string is matched by its value: see `respell_keys`."""
    return of.kind is Kind.DECIMAL or types.compares_as_stored(of.element or of)


def _unusable_columns(
    types: LakeTypes, draft: Draft, table: TableSchema, found: TableSchema | None
) -> Iterator[Finding]:
    partitioned = {level.column.name for level in partitions(table.partition_by, table, UTC)}
    matched = table.key if draft.is_updated or draft.is_cdc else ()
    for column in table.columns:
        name = column.name
        existing = found.column(name) if found else None
        if nested := next((c.type for c in (column, existing) if c and types.is_nested(c.type)), None):
            problem = f"Column {name!r} is {nested}. Structs, maps and lists of lists can be read, but not written."
            remedy = "write to a table in which it is 'json as string'"
            yield error("column_nested", table.name, problem, remedy, LEAVE_COLUMN_OUT, column=name)
        elif name in partitioned and not types.compares_as_stored(column.type):
            problem = f"Column {name!r} is {column.type}, which can't name a partition."
            remedies = () if column.type.element else (_SET_TYPE,)
            yield error("partition_type", table.name, problem, *remedies, "partition by another column", column=name)
        elif name in matched and not _can_match(types, column.type):
            problem = f"Column {name!r} is {column.type}, whose equal values may differ in text, so it can't be a key."
            yield error("key_type", table.name, problem, _SET_TYPE, column=name)
