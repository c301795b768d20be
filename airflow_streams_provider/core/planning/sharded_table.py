"""The table that several shards share. It has the target's names, and no engine has designed it yet."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Final

from ..findings import Finding, error, warning
from ..names import standard_quoted
from ..remedies import Remedy
from ..schema import Column, ForeignKey, Index, IndexPart, TableName, TableSchema, index_on
from ..sqltext import tokens
from ..table_job import TableJob
from .reshaped_keys import without_sequences

ONE_TYPE_FOR_ALL: Final = Remedy(
    "give it a type that holds the values of all shards, and name that in types for each shard's stream", uses="types"
)


def sharded(table: TableSchema, shard: tuple[str, ...]) -> TableSchema:
    """The shard's columns lead each key and each B-tree, since a value is unique only within its shard."""
    indexes = []
    for index in table.indexes:
        if _is_exclusion(index):
            continue
        indexes.append(_led_by(shard, index, table.engine) if index.unique or index.method is None else index)
    if not any(index.method is None and index.where is None for index in indexes):
        indexes.append(index_on("", shard))
    columns = tuple(map(_only_stored, without_sequences(table).columns))
    return replace(table, columns=columns, indexes=tuple(indexes))


def _only_stored(column: Column) -> Column:
    """A default or a formula would make up values for a shard whose source lacks the column."""
    has_formula = column.generated and column.generated.sql  # a rowversion has none
    if column.default or has_formula or "ON UPDATE" in column.clause:
        return replace(column, default=None, generated=None, clause="")
    return column


def _is_exclusion(index: Index) -> bool:
    return index.constraint and not index.unique


def _led_by(shard: tuple[str, ...], index: Index, engine: str) -> Index:
    """The engine's own definition stays, since only that has DEFERRABLE, NULLS NOT DISTINCT or an operator class."""
    definition = index.definition
    if definition:
        at = next(token.end for token in tokens(definition, engine) if token.text == "(")
        definition = f"{definition[:at]}{', '.join(map(standard_quoted, shard))}, {definition[at:]}"
    return replace(index, parts=(*map(IndexPart, shard), *index.parts), definition=definition)


def sharded_foreign_key(key: ForeignKey, shard: tuple[str, ...]) -> ForeignKey:
    """A row refers to a parent in its own shard."""
    return replace(
        key,
        columns=(*shard, *key.columns),
        parent_columns=(*shard, *key.parent_columns),
        on_delete="NO ACTION" if _sets_columns(key.on_delete) else key.on_delete,
        on_update="NO ACTION" if _sets_columns(key.on_update) else key.on_update,
        match_full=False,  # it would refuse a NULL reference, since the shard is never NULL
    )


def _sets_columns(action: str) -> bool:
    return action.startswith("SET ")


def left_out_for_shard(job: TableJob) -> Iterator[Finding]:
    """Warns of what the source's table has, and a shared one can't."""

    def note(problem: str, column: str | None = None) -> Finding:
        return warning("not_copied", job.target, problem, column=column)

    for index in filter(_is_exclusion, job.source.indexes):
        yield note(f"The exclusion constraint {index.name} is left out: it would compare the rows of different shards.")
    for column in job.columns.columns:
        if column.source.uses_sequence:
            problem = f"Column {column.name!r} is copied without its sequence, since each shard has its own numbers."
            yield note(problem, column.name)
    stored = (column for column in job.columns.columns if not column.source.uses_sequence)
    if filled := [column.name for column in stored if column.source != _only_stored(column.source)]:
        yield note(
            f"The defaults and formulas of {', '.join(filled)} are left out: "
            "they would make up values for a shard whose source lacks the column."
        )
    for key in job.source.foreign_keys if job.copies_foreign_keys else ():
        for event, action in (("DELETE", key.on_delete), ("UPDATE", key.on_update)):
            if _sets_columns(action):
                yield note(f"The {key} is copied without ON {event} {action}, which would reset the shard too.")
        if key.match_full and len(key.columns) > 1:
            yield note(f"The {key} is copied without MATCH FULL, which a shard's columns would break.")


def for_shared_columns(findings: Iterable[Finding]) -> Iterator[Finding]:
    """The findings about a table's columns, as they apply if shards share it."""
    for finding in findings:
        if finding.code == "column_too_narrow":  # the source's own type may change or refuse other shards' values
            others = (remedy for remedy in finding.remedies if remedy.action != "alter it")
            yield replace(finding, remedies=(ONE_TYPE_FOR_ALL, *others))
        elif finding.code != "column_default_differs":  # the source's are not copied
            yield finding


def own_values_in_shared_column(table: TableName, column: str) -> Finding:
    """It can't be renamed to make way, since another shard's source may write it."""
    return error(
        "shared_column_has_values",
        table,
        f"The source has a new column {column!r}, and this shard's rows have values in the target's own of that name.",
        "copy those values to another column and set this one to NULL in this shard's rows",
        "rename it in the target if no other shard's source has it",
        column=column,
    )
