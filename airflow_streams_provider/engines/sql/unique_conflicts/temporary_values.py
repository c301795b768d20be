"""The first strategy: each row that gives up a unique value holds a temporary one until the merge overwrites it."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Final

from ....core.graph import acts_on_update
from ....core.plan import Load
from ....core.schema import Column, Index
from ....core.sqltext import mentioned
from ....core.types import NUMBERS, Kind
from ..dialect import SqlDialect
from .indexes import conflicting_indexes, indexed_columns
from .merge_attempt import MergeAttempt

# Prefixes and suffixes for a text. There are several, since a check may allow only digits, or letters of one case.
_AFFIXES: Final = ("'90817'", "'qzx'", "'QZX'")


def assign_temporary_values(attempt: MergeAttempt, loads: Sequence[Load]) -> bool:
    indexes = conflicting_indexes(loads[0])
    return sum(_free_index(attempt, loads, index, frees_deleted_parents=False) for index in indexes) > 0


def assign_temporary_values_to_parents(attempt: MergeAttempt, loads: Sequence[Load]) -> bool:
    """The same, and also in rows that are deleted later, whose children follow them by ON UPDATE CASCADE.

    Those children stay with their parent until they are written, or until its delete meets them as it would have.
    """
    table = loads[0].target
    actions = {key.on_update for key in attempt.step.enforced if key.parent == table.name and acts_on_update(key)}
    if actions != {"CASCADE"} or not attempt.later_deletes(table):
        return False
    indexes = conflicting_indexes(loads[0])
    return sum(_free_index(attempt, loads, index, frees_deleted_parents=True) for index in indexes) > 0


def _free_index(attempt: MergeAttempt, loads: Sequence[Load], index: Index, *, frees_deleted_parents: bool) -> int:
    """Try the index's columns and values until the server takes one. Returns the number of rows that changed."""
    table, keys = loads[0].target, attempt.step.enforced
    indexed = indexed_columns(table, index)
    reserved = {*loads[0].key, loads[0].version, loads[0].soft_delete}  # the merge needs these as they are
    referring = {name for key in keys if key.table == table.name for name in key.columns}
    cascading_keys = [key for key in keys if key.parent == table.name and acts_on_update(key)]
    cascading = {name for key in cascading_keys for name in key.parent_columns}

    # The columns of foreign keys come last, since a temporary value in one involves other rows.
    for column in sorted(indexed, key=lambda column: column.name in referring | cascading):
        if column.name in reserved:
            continue
        cascades = column.name in cascading
        # Only a load that updates the column replaces the temporary value by the final one.
        writing = [load for load in loads if column in attempt.dialect.updated_columns(load)]
        # Children follow a cascading column, so it is touched only in rows where the merge changes it anyway.
        changing = attempt.loads_changing(writing, [column] if cascades else indexed)
        conditions = [attempt.dialect.is_matched(load, condition) for load, condition in changing]
        if frees_deleted_parents or not cascades:
            conditions += map(attempt.dialect.is_removed, attempt.later_deletes(table))
        if not conditions:
            continue
        for value in _candidates(attempt, loads, writing, index, column, allows_null=not cascades):
            count = attempt.try_assigning(table, column, value, conditions)
            if count is not None:
                return count
    return 0


def _candidates(
    attempt: MergeAttempt,
    loads: Sequence[Load],
    writing: Sequence[Load],
    index: Index,
    column: Column,
    *,
    allows_null: bool,
) -> Iterator[str]:
    """The expressions that are worth trying for the column. A length limit or a check may refuse any of them."""
    table = loads[0].target
    if column.nullable and allows_null:
        yield "NULL"
    if column.name in mentioned(index.where or "", table.engine, table.by_name):
        for load in writing:
            yield _value_outside_index(attempt.dialect, load, index, column)
    yield from _distinct_values(attempt, loads, column)


def _value_outside_index(sql: SqlDialect, load: Load, index: Index, column: Column) -> str:
    """The column's value in some staged row that a partial index leaves out."""
    rows = f"SELECT {sql.quote(column.name)} FROM {sql.temporary_table_sql(load)} s WHERE ({index.where}) IS NOT TRUE"
    return f"({sql.limited(rows, 1)})"


def _distinct_values(attempt: MergeAttempt, loads: Sequence[Load], column: Column) -> Iterator[str]:
    """Expressions that change the column's values, and keep distinct ones distinct."""
    sql = attempt.dialect
    name = sql.quote(column.name)
    if column.type.kind in NUMBERS:
        if offset := _offset_beyond_values(attempt, loads, column):
            yield f"{name} + {offset}"
            yield f"{name} - {offset}"
        return
    if column.type.kind is Kind.TEXT and column.type.labels is None:
        yield from (sql.concatenated(affix, name) for affix in _AFFIXES)
        yield from (sql.concatenated(name, affix) for affix in _AFFIXES)
    yield from sql.temporary_values(column)


def _offset_beyond_values(attempt: MergeAttempt, loads: Sequence[Load], column: Column) -> int | None:
    """A number that exceeds the distance between any two values that the column holds or is about to hold."""
    sql = attempt.dialect
    name = sql.quote(column.name)
    tables = [
        sql.relation(loads[0].target),
        *(sql.temporary_table_sql(load) for load in loads if column in load.columns),
    ]
    rows = [attempt.session.rows(f"SELECT min({name}), max({name}) FROM {table}")[0] for table in tables]
    try:
        extremes = [Decimal(str(value)) for row in rows for value in row if value is not None]
        return int(max(extremes) - min(extremes)) + 1
    except (ArithmeticError, ValueError):  # there are no values, or some are not finite numbers
        return None
