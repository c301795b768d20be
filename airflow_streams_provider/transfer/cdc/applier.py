"""Where changes enter the target, be they a log's or the user's: binds their columns, and has them written."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ...core.cdc.binding import bind
from ...core.cdc.row_filter import named_columns
from ...core.cdc.table_graph import make_table_graph
from ...core.errors import refusal
from ...core.plan import Load
from ...core.schema import Column, TableName
from ...core.state import TargetState
from ...core.table_job import TableJob
from ...core.task import Task
from ...engines.base import ReplicaTarget
from ...engines.changes import ChangeLog, Changes
from ..prepare import empty_dependants
from .batch_writer import BatchWriter
from .filtered_changes import RowFilters

# Raises if a source table's changes that have these columns must not be applied.
ColumnCheck = Callable[[TableName, Sequence[Column]], None]


def inspect_target(
    task: Task, tables: Sequence[TableJob], target: ReplicaTarget, also: Sequence[TableName] = ()
) -> TargetState:
    names = [*(table.target for table in tables), *also]
    return target.inspect(names, [table.source for table in tables], task.request)


class Applier:
    """Tables and columns go by the source's names."""

    def __init__(
        self,
        task: Task,
        tables: Sequence[TableJob],
        target: ReplicaTarget,
        log: ChangeLog | None,
        *,
        state: TargetState | None = None,
        check_columns: ColumnCheck | None = None,
        validated: Collection[TableName] = (),
    ) -> None:
        """The target must be in a transaction. `state` is what `inspect_target` gave, if no table was altered since.

        A change to one of the `validated` tables is refused for its columns' types, and not only for its values.
        """
        self._task = task
        self._target = target
        self._check_columns = check_columns
        self._validated = validated
        self._tables = {table.source.name: table for table in tables}
        self._loads: dict[tuple[TableName, tuple[Column, ...]], Load] = {}
        self._state = state or inspect_target(task, tables, target)
        logs_cascades = log is None or log.logs_cascades
        self.graph = make_table_graph(task, tables, self._state, target.dialect, logs_cascades=logs_cascades)
        if empty := empty_dependants(task, self.graph.plan, self._state, target):
            self._state = replace(self._state, empty_shards=frozenset(empty))
            self.graph = make_table_graph(task, tables, self._state, target.dialect, logs_cascades=logs_cascades)
        if errors := self.graph.plan.errors:
            raise refusal(errors)
        collations = log.collations if log else None
        self.writer = BatchWriter(task, tables, target, self.graph, self._load_for, collations)
        self._filters: RowFilters | None = None
        if log and any(table.where for table in tables):
            writer = target.change_writer()
            self._filters = RowFilters(tables, log, writer, self._load_for, initial_load=task.initial_load)
            self.graph = replace(self.graph, plan=self.graph.plan.with_findings(*self._filters.warnings))

    def watched_columns(self) -> dict[TableName, set[str]]:
        """For each source table, the columns whose values before an update are needed."""
        watched = self.writer.watched_columns()
        for name, table in self._tables.items():
            watched[name] |= {column.name for column in named_columns(table.source, table.where)}
        return watched

    def within_filters(self, changes: Sequence[Changes]) -> Sequence[Changes]:
        """What the target is to see of these changes. It must be in a transaction, and have all earlier ones."""
        return self._filters.apply(changes) if self._filters else changes

    def target_has_column(self, table: TableName, column: str) -> bool:
        job = self._tables[table]
        found = self._state.tables[job.target].schema
        name = job.columns.target_name(column)
        return bool(found.column(name) or found.column(self._target.naming().fit(name)))

    def _load_for(self, table: TableName, columns: tuple[Column, ...]) -> Load:
        """How changes that were logged with these columns are written. Each set of columns is bound once."""
        if (table, columns) not in self._loads:
            if self._check_columns:
                self._check_columns(table, columns)
            # A column that the target lacks is one that the source has since dropped, or else the table's copy is due.
            kept = [column for column in columns if self.target_has_column(table, column.name)]
            kept += self._unlogged_nulls(table, columns)
            self._loads[table, columns] = bind(
                self._task,
                self._tables[table],
                kept,
                self._state,
                self._target.dialect,
                validates_types=table in self._validated,
            )
        return self._loads[table, columns]

    def _unlogged_nulls(self, table: TableName, logged: Sequence[Column]) -> list[Column]:
        """The columns that are masked with NULL, and that the log lacks, as under a publication's column list."""
        job = self._tables[table]
        names = {column.name for column in logged}
        nulled = (column.source.name for column in job.columns.columns if column.is_nulled)
        return [
            job.source.by_name[name] for name in nulled if name not in names and self.target_has_column(table, name)
        ]
