"""The one applier: binds each table's logged columns to the target, and has their changes written."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ...core import plan as p
from ...core.cdc.binding import bind
from ...core.cdc.jobs import Captured
from ...core.cdc.rules import make_rules
from ...core.errors import refusal
from ...core.job import Job
from ...core.schema import Column, TableName
from ...core.state import TargetState
from ...engines.base import Target
from ...engines.changes import ChangeLog
from .batch_writer import BatchWriter

Admit = Callable[[TableName, Sequence[Column]], None]  # raises if changes with these columns must not be applied


def inspect(job: Job, captured: Sequence[Captured], target: Target, also: Sequence[TableName] = ()) -> TargetState:
    """With the rights and the dependants that a delete involves."""
    deleting = replace(job, spec=job.spec.model_copy(update={"delete_missing": True}))
    return target.inspect(
        [*(item.target for item, _ in captured), *also], [table for _, table in captured], deleting.request
    )


class Applier:
    def __init__(
        self,
        job: Job,
        captured: Sequence[Captured],
        target: Target,
        log: ChangeLog | None,
        *,
        state: TargetState | None = None,
        admit: Admit | None = None,
        validated: Collection[TableName] = (),
    ) -> None:
        """The target must be in a transaction. `state` is what `inspect` gave, if no table was altered since.

        A change to one of the `validated` source tables is refused for its columns' types, and not only for its values.
        """
        self._job, self._target, self._admit, self._validated = job, target, admit, validated
        self._captured = {table.name: (item, table) for item, table in captured}
        self.state = state or inspect(job, captured, target)
        self.rules = make_rules(job, captured, self.state, target.dialect, logs_cascades=not log or log.logs_cascades)
        if errors := self.rules.plan.errors:
            raise refusal(errors)
        self.writer = BatchWriter(job, captured, target, self.rules, self.load_for, log.collations if log else None)
        self._loads: dict[tuple[TableName, tuple[Column, ...]], p.Load] = {}

    def has_column(self, table: TableName, name: str) -> bool:
        """Whether the source table's target does."""
        found = self.state.tables[self._captured[table][0].target].schema
        return bool(found.column(name) or found.column(self._target.naming().fit(name)))

    def load_for(self, table: TableName, columns: tuple[Column, ...]) -> p.Load:
        if (table, columns) not in self._loads:
            if self._admit:
                self._admit(table, columns)
            captured, validates = self._captured[table], table in self._validated
            # A column that the target lacks is one that the source has since dropped, or else the table's copy is due.
            kept = [column for column in columns if self.has_column(table, column.name)]
            dialect = self._target.dialect
            self._loads[table, columns] = bind(self._job, captured, kept, self.state, dialect, validates=validates)
        return self._loads[table, columns]
