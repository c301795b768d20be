"""The third strategy: the rows whose new values are free are updated first, which frees their old values for others.

The rows form chains, in which each waits for the next one's value, and each link takes one statement. In a cycle no
row can go first, so one of them is given a spare value.
"""

from collections.abc import Sequence
from typing import Final

from ....core.plan import Load
from ....core.schema import Column, Index
from ....core.types import NUMBERS, Kind
from ..dialect import SqlDialect
from .indexes import conflicting_columns, conflicting_indexes
from .merge_attempt import MergeAttempt

_LONGEST_CHAIN: Final = 20  # where rebuilding the indexes is left to try
_MOST_SPARE_VALUES: Final = 20  # that rows hold at one time


def update_in_chain_order(attempt: MergeAttempt, loads: Sequence[Load]) -> bool:
    if not attempt.dialect.checks_uniqueness_per_row:
        return False
    is_last_resort = not attempt.dialect.can_rebuild_unique_indexes
    waiting = attempt.loads_changing(loads, conflicting_columns(loads[0]))
    links = spare_values_held = 0
    while is_last_resort or links < _LONGEST_CHAIN:
        if sum(_update_unblocked_rows(attempt, load, condition) for load, condition in waiting):
            links += 1
            spare_values_held = 0
            continue
        if not is_last_resort or spare_values_held >= _MOST_SPARE_VALUES:
            break
        if not any(_break_cycle(attempt, load, condition, skip=spare_values_held) for load, condition in waiting):
            break
        spare_values_held += 1
    return links > 0


def _update_unblocked_rows(attempt: MergeAttempt, load: Load, condition: str) -> int:
    """Update the rows that meet the condition and whose new values no other row holds. Returns their number."""
    sql = attempt.dialect
    are_free = [_new_values_are_free(attempt, load, index) for index in conflicting_indexes(load) if index.is_key]
    where = " AND ".join([condition, *are_free])
    update = sql.update(
        sql.relation(load.target), sql.staged_rows(load), attempt.final_values(load), sql.keys_match(load), where
    )
    count = attempt.session.run(sql.failing_on_conflict(update))
    attempt.count_updates(load, count)
    return count


def _new_values_are_free(attempt: MergeAttempt, load: Load, index: Index) -> str:
    """The condition that no other row, `o`, holds the values that `t` is about to get in this index."""
    sql = attempt.dialect
    final_values = attempt.final_values(load)
    has_values = " AND ".join(
        f"o.{name} = {final_values.get(name, f't.{name}')}" for name in map(sql.quote, index.columns)
    )
    is_another_row = " OR ".join(f"o.{name} <> t.{name}" for name in map(sql.quote, load.key))
    rows = sql.relation(load.target)
    if not sql.subquery_can_read_changed_table:  # DISTINCT makes the server read a copy
        rows = f"(SELECT DISTINCT {sql.names(dict.fromkeys((*index.columns, *load.key)))} FROM {rows})"
    return f"NOT EXISTS (SELECT 1 FROM {rows} o WHERE {has_values} AND ({is_another_row}))"


def _break_cycle(attempt: MergeAttempt, load: Load, condition: str, *, skip: int) -> bool:
    """Give spare values to one waiting row, the next after `skip` others. Says whether the server took any."""
    sql = attempt.dialect
    key = sql.names(load.key, "t")
    row = (
        f"SELECT {key} FROM {sql.staged_joined_to_target(load)} WHERE {condition} ORDER BY {key} LIMIT 1 OFFSET {skip}"
    )
    if not attempt.session.rows(row):
        return False
    is_that_row = sql.is_in_rows(load.key, f"({row})")
    reserved = {*load.key, load.version}
    changeable = [column for column in sql.updated_columns(load) if column.name not in reserved]

    def assign_spare_value(column: Column) -> bool:
        values = _spare_values(sql, column)
        return any(attempt.try_assigning(load.target, column, value, [is_that_row]) for value in values)

    changed = False
    for index in conflicting_indexes(load):
        if any(assign_spare_value(column) for column in changeable if column.name in index.columns):
            changed = True
    return changed


def _spare_values(sql: SqlDialect, column: Column) -> list[str]:
    """Constants, of which only one must be free. They serve types that are too small for the first strategy."""
    of = column.type
    if of.labels is not None:
        return [sql.literal(label) for label in reversed(of.labels)]
    if of.kind is Kind.BYTES:
        return [f"x'{byte:02x}'" for byte in range(256)]
    if of.kind is Kind.TEXT:
        return [sql.literal(chr(code)) for code in range(33, 256)]
    if of.kind in NUMBERS or of.kind is Kind.BITS:
        return [str(number) for number in (*range(256), *range(-128, 0))]
    return []
