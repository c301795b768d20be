"""What follows from a table's `where` under CDC: the columns that it rests on, and the cascades that it hides.

A filtered stream owns its whole target table, or its shard. So only the source ever evaluates the filter.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..findings import Finding, warning
from ..graph import acts_on_update
from ..schema import Column, ForeignKey, TableName, TableSchema
from ..sqltext import mentioned
from ..table_job import TableJob


def named_columns(table: TableSchema, where: str | None) -> tuple[Column, ...]:
    """The columns that the filter names, whether they are copied or not."""
    names = mentioned(where, table.engine, table.by_name) if where else set()
    return tuple(column for column in table.columns if column.name in names)


def filter_columns(table: TableSchema, where: str | None) -> tuple[Column, ...]:
    """The columns that the filter names, and those that any of them is generated from."""
    found: dict[str, Column] = {}
    pending = list(named_columns(table, where))
    while pending:
        column = pending.pop()
        if column.name not in found and column.generated:
            pending += named_columns(table, column.generated.sql)
        found[column.name] = column
    return tuple(column for column in table.columns if column.name in found)


def has_unique_key(table: TableJob) -> bool:
    """Whether the key is unique among all rows of the source. A declared one may be so only within the filter."""
    return any(index.is_key and set(index.columns) <= set(table.key) for index in table.source.indexes)


def why_keys_may_be_shared(table: TableJob, *, initial_load: bool) -> str | None:
    """Why the target may hold the key of a source row that is outside the filter, for a row that must stay."""
    if not has_unique_key(table):
        return f"a row outside the filter may have the same ({', '.join(table.key)}) as a row inside it"
    return None if initial_load else "with initial_load=False, the target may have rows of its own"


class RowChange(NamedTuple):
    """A kind of change to a table's rows."""

    table: TableName
    updated: frozenset[str] | None  # None for a delete


class HiddenCascade(NamedTuple):
    """A change whose unlogged cascades can't be replayed on the target, since it lacks the rows outside a filter."""

    cause: RowChange  # an update has the columns that the foreign key refers to
    tables: frozenset[TableName]  # these need a new copy then


def hidden_cascades(tables: Sequence[TableJob], keys: Sequence[ForeignKey]) -> list[HiddenCascade]:
    """`keys` are the source's keys between the tables, whose actions its log leaves out."""
    filters = {
        table.source.name: {column.name for column in filter_columns(table.source, table.where)}
        for table in tables
        if table.where
    }
    if not filters:
        return []
    causes = [RowChange(key.parent, updated) for key in keys for updated in (None, frozenset(key.parent_columns))]
    found = []
    for cause in dict.fromkeys(causes):
        unknown = set()
        for change in _all_effects(cause, keys):
            if change.table not in filters:
                continue
            if filters[change.table] & (change.updated or set()):  # rows may enter or leave
                unknown.add(change.table)
            unknown |= {further.table for further in direct_effects(change, keys)}
        if unknown:
            found.append(HiddenCascade(cause, frozenset(unknown)))
    return found


def direct_effects(change: RowChange, keys: Sequence[ForeignKey]) -> Iterator[RowChange]:
    """What the keys' actions do to the children of the changed rows."""
    for key in keys:
        if key.parent != change.table:
            continue
        if change.updated is None and key.cascades:
            yield RowChange(key.table, None if key.on_delete == "CASCADE" else frozenset(key.columns))
        elif change.updated and change.updated.intersection(key.parent_columns) and acts_on_update(key):
            yield RowChange(key.table, frozenset(key.columns))


def _all_effects(cause: RowChange, keys: Sequence[ForeignKey]) -> set[RowChange]:
    found: set[RowChange] = set()
    pending = [cause]
    while pending:
        new = set(direct_effects(pending.pop(), keys)) - found
        found |= new
        pending += new
    return found


def hidden_cascade_warnings(tables: Sequence[TableJob], hidden: Sequence[HiddenCascade]) -> Iterator[Finding]:
    targets = {table.source.name: table.target for table in tables}
    for cascade in hidden:
        change = "a delete from" if cascade.cause.updated is None else "a key change in"
        for name in sorted(cascade.tables):
            problem = (
                f"It is copied again after {change} {cascade.cause.table}, "
                "since the log leaves out what that cascades to the rows outside a filter."
            )
            yield warning("cascade_outside_filter", targets[name], problem)
