"""All that is known about one table while it is planned, and the findings so far."""

from collections.abc import Iterable
from dataclasses import replace

from ..added_columns import VALID_FROM
from ..column_map import BoundColumn, Role
from ..dialect import Dialect, Draft
from ..findings import Finding, error, warning
from ..remedies import Remedy
from ..schema import Column, TableSchema
from ..state import TableHistory, TargetState
from ..table_job import TableJob
from ..task import Purpose, Task


class TableContext:
    def __init__(
        self, task: Task, job: TableJob, draft: Draft, wanted: TableSchema, state: TargetState, dialect: Dialect
    ) -> None:
        """`wanted` is the engine's design for the draft."""
        self.task, self.job, self.wanted, self.state, self.dialect = task, job, wanted, state, dialect
        self.name = job.target
        self.mode = job.mode
        self.source_key = job.columns.source_names(self._row_key(draft.table))  # as far as the copy keeps one
        self.findings: list[Finding] = []

        self.existing = state.tables.get(self.name)
        history = state.records.get(self.name, TableHistory())
        self.history = history if self.existing and history.describes(self.existing) else TableHistory()
        self.receipt = state.receipts.get(self.name)
        self.has_rows = self.existing is not None and (self.existing.has_rows or task.purpose is Purpose.CDC_CHANGES)
        self.has_own_rows = self.has_rows and self.name not in state.empty_shards  # and not only those of other shards
        if self.existing and not dialect.capabilities.matches_keys:
            # A folder takes the columns of its first write. `checks/files.py` compares its layout with this run's.
            found = self.existing.schema if self.existing.schema.columns else wanted
            self.existing = replace(self.existing, schema=replace(found, partition_by=wanted.partition_by))

    def refuse(self, code: str, problem: str, *remedies: Remedy | str, column: str | None = None) -> None:
        self.findings.append(error(code, self.name, problem, *remedies, column=column))

    def warn(self, code: str, problem: str, *remedies: Remedy | str, column: str | None = None) -> None:
        self.findings.append(warning(code, self.name, problem, *remedies, column=column))

    def bind(self, table: TableSchema) -> tuple[BoundColumn, ...]:
        return self.job.columns.bind(self.wanted, table)

    def besides_shard(self, columns: Iterable[BoundColumn]) -> list[BoundColumn]:
        """A shard's column has one value, so it need not have the type that we would give it."""
        shard = {column.source.name for column in self.job.columns.with_role(Role.SHARD)}
        return [column for column in columns if column.source.name not in shard]

    def key_columns(self, columns: tuple[BoundColumn, ...], table: TableSchema) -> list[BoundColumn]:
        """The source's key, or else the target's if all of its columns are copied."""
        if self.source_key:
            by_source = {column.source.name: column for column in columns}
            return [by_source[name] for name in self.source_key]
        by_target = {column.found.name: column for column in columns if column.found}
        key = self._row_key(table)
        return [by_target[name] for name in key] if set(key) <= by_target.keys() else []

    def _row_key(self, table: TableSchema) -> tuple[str, ...]:
        """What identifies a row of the source. In a history table, all its versions share that."""
        return tuple(name for name in table.key if name != VALID_FROM) if self.mode.keeps_history else table.key

    def is_matchable(self, key: tuple[str, ...], table: TableSchema) -> bool:
        """Whether the table has the unique key that it takes to match rows by these columns."""
        # Where keys are only recorded, no one can add one to a table that another program has made.
        takes_any_key = not (self.dialect.capabilities.enforces_keys or table.key or self.mode.needs_window)
        if key and takes_any_key:
            return True
        return bool(key) and table.is_unique((*key, VALID_FROM) if self.mode.keeps_history else key)

    @property
    def soft_delete_columns(self) -> tuple[Column, ...]:
        """The column that marks a row as deleted, if this table needs one."""
        if not self.job.soft_delete or self.mode.appends:
            return ()
        return (self.dialect.soft_delete_column(self.job.soft_delete),)
