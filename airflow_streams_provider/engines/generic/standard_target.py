"""An unknown database as a target. Its row counts, isolation, checks of foreign keys and DDL are not relied on."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Final

import pyarrow as pa

from ...core import plan as p
from ...core.errors import ConfigError, DataError
from ...core.plan import Phase
from ...core.remedies import FOR_A_BAD_ROW, Remedy
from ...core.schema import TableName, TableSchema
from ...core.state import TargetRequest
from ...core.types import Kind
from ..base import Counts
from ..sql.keyed import Change
from . import ddl_trial, reference_order
from .characters import CharacterCheck
from .lock_table import LockTable
from .session import GenericSession
from .vendor import Vendor
from .write import GenericTarget

_WITHOUT_MERGE: Final = tuple(
    Remedy(f"use {mode}", {"write_mode": mode}) for mode in ("append", "truncate_and_load", "replace_window")
)


class StandardTarget(GenericTarget):
    def __init__(self, vendor: Vendor, session: GenericSession) -> None:
        super().__init__(vendor, session)
        self._has_merge = True
        self._characters = CharacterCheck(session)

    # Before the write

    def _check_database(self, lock_table: LockTable, request: TargetRequest) -> None:
        super()._check_database(lock_table, request)
        self._renew_snapshot()
        self._has_merge = lock_table.takes_merge_that_assigns("s.turn")
        config = replace(self.dialect.config, assigns_default=lock_table.takes_merge_that_assigns("DEFAULT"))
        self._use_dialect(self.dialect.replacing(config=config))
        if request.is_verified:  # a refusal to read it must come before the write
            with closing(self.session.another()) as reader:
                reader.isolate_for_reading()
        if request.cdc_stream:
            self._require_read_committed(lock_table, request.attempt.token)

    def _require_read_committed(self, lock_table: LockTable, token: str) -> None:
        """CDC creates its staging tables as it needs them, in the middle of a transaction."""
        if not self.session.reads_committed and not lock_table.writer_sees_commits(token):
            raise ConfigError(
                f"{self.session.subject}: CDC needs a target connection at the isolation level READ COMMITTED, and the "
                "SQLAlchemy dialect can't set that. Set it in the hook's get_conn(), or use a load."
            )

    def _renew_snapshot(self) -> None:
        """Lets the writer see the tables that another connection has created. Nothing may be written yet."""
        if not self.session.reads_committed:
            self.session.run("COMMIT")

    def create_ledger(self, name: TableName) -> None:
        super().create_ledger(name)
        self._renew_snapshot()

    def prepare(self, steps: Sequence[p.Step]) -> None:
        """Refuses the run if the database does not take one of its statements."""
        for step in steps:
            if isinstance(step, p.Merge):
                self._require_merge(step)
        for step in steps:
            if isinstance(step, p.Create):
                for table in step.tables:
                    ddl_trial.require_creatable(self.session, table)
            elif isinstance(step, p.Alter):
                self._learn_type_change(step.table)
                ddl_trial.require_alterable(self.session, step)
        if not self.session.reads_committed:
            for step in steps:
                if isinstance(step, p.Copy):
                    self._create_staging_ahead(step)
            self._renew_snapshot()

    def _require_merge(self, step: p.Merge) -> None:
        for load in step.loads:
            if load.updates and not self._has_merge:
                raise ConfigError(
                    f"{load.name}: updating rows needs the standard MERGE statement, which this database lacks.",
                    remedies=_WITHOUT_MERGE,
                )

    def _learn_type_change(self, table: TableSchema) -> None:
        self._use_dialect(ddl_trial.with_working_type_change(self.session, table))

    def _create_staging_ahead(self, step: p.Copy) -> None:
        """The writer won't see a table that is created after its transaction has begun."""
        table = step.load.target
        if not (step.temporary or self._refers_to_itself(table.name)):
            return
        # A second staging table holds the rows that pass unique values on to each other.
        has_other_unique_key = sum(index.unique for index in table.indexes) > 1
        for number in range(2 if has_other_unique_key else 1):
            name = self.dialect.numbered_staging(table.name, number)
            self._staging.create_ahead(name, self.dialect.create_staging_table(name, table.columns, step.load.key))

    # The steps

    def execute(self, step: p.Step) -> Counts:
        if isinstance(step, p.Reshape):
            self._learn_type_change(step.before)
        elif isinstance(step, p.Empty) and not step.protected:
            reference_order.empty_children_first(self.session, step)
        return super().execute(step)

    def run_statements(self, step: p.Step) -> None:
        is_ddl = isinstance(step, p.Drop | p.Create | p.Alter | p.Reshape) or step.phase is Phase.FINALIZE
        if not is_ddl:
            super().run_statements(step)
            return
        # Each statement is committed by itself, since a database may not let us use a table before that.
        for sql in self.dialect.statements(step):
            self._commit_if_still_locked()
            self.session.commit_ddl(sql)

    def _encode(self, step: p.Copy, batch: pa.RecordBatch) -> Callable[[], int]:
        for array, column in zip(batch.columns, step.load.columns, strict=True):
            if column.type.kind is Kind.TEXT:
                self._characters.require_kept(array, column, step.load.name)
        return super()._encode(step, batch)

    def _insert_all_staged(self, phase: Phase, load: p.Load, staged: int) -> int:
        """Inserts parents first, if the rows have a key that tells those that are in from those that still wait."""
        key = load.target.key
        if not key or not load.source_names.keys() >= set(key):
            return super()._insert_all_staged(phase, load, staged)
        with self.session.errors_about(load.name):
            counts = self.change_rows(p.Merge(phase, (replace(load, key=key),), cyclic=True))
        inserted = counts[load.name]["inserted"]
        if inserted < staged:
            raise DataError(f"{load.name}: a row has the key ({', '.join(key)}) of another.", remedies=FOR_A_BAD_ROW)
        return inserted

    def change_rows(self, step: p.Merge | p.Remove) -> Counts:
        if not step.cyclic:
            return super().change_rows(step)
        if isinstance(step, p.Merge):
            return reference_order.merge_parents_first(self.session, step, super().change_rows)
        return reference_order.remove_children_first(self.session, step, super().change_rows)

    def run_change(self, change: Change) -> Counter[str]:
        if change.counts_as != "updated":
            return super().run_change(change)
        # A driver may count only some of the rows that a MERGE changes.
        rows = self.dialect.staged_joined_to_target(change.load)
        due = f"SELECT count(*) FROM {rows} WHERE {self.dialect.needs_update(change.load)}"
        updated = int(self.session.value(due))
        return Counter(updated=updated, inserted=super().run_change(change)["inserted"])
