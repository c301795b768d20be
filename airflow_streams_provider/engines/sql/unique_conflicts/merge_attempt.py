"""What the strategies share during one attempt at a merge."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Protocol

from ....core import plan as p
from ....core.errors import StreamError, TransientError
from ....core.schema import Column, Index, TableName, TableSchema
from ...base import Counts
from ..dialect import SqlDialect
from ..key_actions import KeyActions
from ..keyed import Change
from ..session import Session, TransactionEnded


class MergeTarget(Protocol):
    """The part of `SqlTarget` that the strategies use. The contracts are given there."""

    session: Session
    dialect: SqlDialect
    after_removal: dict[TableName, Callable[[], None]]

    @property
    def key_actions(self) -> KeyActions: ...

    def undoing_on_error(self) -> AbstractContextManager[None]: ...

    def execute(self, step: p.Step) -> Counts: ...

    def change_rows(self, step: p.Merge | p.Remove) -> Counts: ...

    def run_changes(self, changes: Sequence[Change], *, as_one: bool) -> Counts: ...

    def create_temporary_table(self, load: p.Load) -> None: ...

    def drop_temporary_tables(self, load: p.Load) -> None: ...

    def drop_indexes(self, table: TableSchema, indexes: Sequence[Index]) -> bool: ...


class MergeAttempt:
    """One strategy's attempt. In its SQL, `t` is the target table and `s` the staged rows."""

    def __init__(self, target: MergeTarget, step: p.Merge) -> None:
        self.target = target
        self.session = target.session
        self.dialect = target.dialect
        self.step = step
        self.counts: dict[TableName, Counter[str]] = defaultdict(Counter)
        # What a strategy leaves to be done once all of a table's rows are written and deleted.
        self.finishers: dict[TableName, Callable[[], None]] = {}

    def add_counts(self, counts: Counts) -> None:
        for name, counted in counts.items():
            self.counts[name].update(counted)

    def count_updates(self, load: p.Load, count: int) -> None:
        """Count rows that a strategy has given their final values, unless the merge will update and count them too."""
        is_updated_again = load.resets or load.old_key or load.stamps
        if not is_updated_again:
            self.counts[load.name]["updated"] += count

    def changes_any(self, load: p.Load, columns: Sequence[Column]) -> str | None:
        """The condition under which the merge changes a row in one of these columns. None if it never does."""
        updated = [column for column in self.dialect.updated_columns(load) if column in columns]
        if not load.updates or not updated:
            return None
        return f"{self.dialect.needs_update(load)} AND {self.dialect.differs(updated)}"

    def loads_changing(self, loads: Sequence[p.Load], columns: Sequence[Column]) -> list[tuple[p.Load, str]]:
        """The loads that can change one of these columns, each with its condition from `changes_any`."""
        return [(load, condition) for load in loads if (condition := self.changes_any(load, columns))]

    def final_values(self, load: p.Load) -> dict[str, str]:
        """What the merge assigns, by quoted column, except for a new key and for defaults."""
        return self.dialect.assignments(replace(load, resets=(), old_key=()))

    def later_deletes(self, table: TableSchema) -> list[p.Load]:
        """The loads by which a later step deletes rows of the table. Until then, those rows hold their values."""
        return [load for load in self.step.leaving if load.name == table.name and not load.soft_delete]

    def try_assigning(self, table: TableSchema, column: Column, value: str, conditions: Sequence[str]) -> int | None:
        """Set the column in the rows that meet each condition, and return the number of rows that changed.

        Returns None if the server refuses the value, which undoes all of these updates.
        """
        sql = self.dialect
        # The value may be the row's final one, and the merge then finds nothing left to update.
        times = next((sql.times_written(load) for load in self.step.loads if load.name == table.name), {})
        assignments = sql.assignments_in_place(table, {column.name: value, **times})
        updates = [sql.update_in_place(sql.relation(table), assignments, where, joins=True) for where in conditions]
        try:
            with self.target.undoing_on_error():
                return sum(self.session.run(sql.failing_on_conflict(update)) for update in updates)
        except (TransientError, TransactionEnded):
            raise
        except StreamError:
            return None
