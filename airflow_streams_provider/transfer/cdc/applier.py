"""The one applier: binds each table's logged columns to the target, and has their changes written."""

from collections.abc import Callable, Collection, Sequence

from ...core import plan as p
from ...core.cdc.binding import bind
from ...core.cdc.rules import make_rules
from ...core.errors import refusal
from ...core.schema import Column, TableName
from ...core.state import TargetState
from ...core.table_job import TableJob
from ...core.task import Task
from ...engines.base import ReplicaTarget
from ...engines.changes import ChangeLog
from .batch_writer import BatchWriter

Admit = Callable[[TableName, Sequence[Column]], None]  # raises if changes with these columns must not be applied


def inspect(
    task: Task, tables: Sequence[TableJob], target: ReplicaTarget, also: Sequence[TableName] = ()
) -> TargetState:
    names = [*(table.target for table in tables), *also]
    return target.inspect(names, [table.source for table in tables], task.request)


class Applier:
    def __init__(
        self,
        task: Task,
        tables: Sequence[TableJob],
        target: ReplicaTarget,
        log: ChangeLog | None,
        *,
        state: TargetState | None = None,
        admit: Admit | None = None,
        validated: Collection[TableName] = (),
    ) -> None:
        """The target must be in a transaction. `state` is what `inspect` gave, if no table was altered since.

        A change to one of the `validated` source tables is refused for its columns' types, and not only for its values.
        """
        self._task, self._target, self._admit, self._validated = task, target, admit, validated
        self._tables = {table.source.name: table for table in tables}
        self.state = state or inspect(task, tables, target)
        self.rules = make_rules(task, tables, self.state, target.dialect, logs_cascades=not log or log.logs_cascades)
        if errors := self.rules.plan.errors:
            raise refusal(errors)
        collations = log.collations if log else None
        self.writer = BatchWriter(task, tables, target, self.rules, self.load_for, collations)
        self._loads: dict[tuple[TableName, tuple[Column, ...]], p.Load] = {}

    def has_column(self, table: TableName, name: str) -> bool:
        """Whether the source table's target does."""
        found = self.state.tables[self._tables[table].target].schema
        return bool(found.column(name) or found.column(self._target.naming().fit(name)))

    def load_for(self, table: TableName, columns: tuple[Column, ...]) -> p.Load:
        if (table, columns) not in self._loads:
            if self._admit:
                self._admit(table, columns)
            job, validates = self._tables[table], table in self._validated
            # A column that the target lacks is one that the source has since dropped, or else the table's copy is due.
            kept = [column for column in columns if self.has_column(table, column.name)]
            dialect = self._target.dialect
            self._loads[table, columns] = bind(self._task, job, kept, self.state, dialect, validates=validates)
        return self._loads[table, columns]
