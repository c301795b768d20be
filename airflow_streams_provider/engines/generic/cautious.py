"""An unknown database as a target. Its counts, its isolation, its foreign keys and its DDL are not relied on."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from ...core import plan as p
from ...core.errors import ConfigError, DataError
from ...core.plan import Phase
from ...core.schema import TableName
from ...core.state import TargetRequest
from ...core.types import Kind
from ..base import Counts
from ..sql.keyed import Change
from ..sql.session import BAD_ROW
from . import waves
from .characters import CharacterCheck
from .rehearsal import learn_type_change, rehearse
from .turns import Turns
from .write import GenericTarget


class CautiousTarget(GenericTarget):
    _has_merge = True

    # Before the write

    def _check_database(self, turns: Turns, request: TargetRequest) -> None:
        super()._check_database(turns, request)
        self._begin_afresh()
        self._has_merge = turns.merges("s.turn")
        self.dialect.assigns_default = turns.merges("DEFAULT")
        if request.is_verified:  # a refusal to read it must come before the write
            with closing(self.session.another()) as reader:
                reader.isolate_for_reading()
        # CDC makes its staging tables as it needs them, in the middle of a transaction.
        if request.cdc_stream and not (
            self.session.reads_committed or turns.writer_sees_commits(request.attempt.token)
        ):
            raise ConfigError(
                f"{self.session.subject}: CDC needs a target connection at the isolation level READ COMMITTED, and the "
                "SQLAlchemy dialect can't set that. Set it in the hook's get_conn(), or use a load."
            )

    def _begin_afresh(self) -> None:
        """While nothing is written yet: lets the writer see the tables that another connection has made."""
        if not self.session.reads_committed:
            self.session.run("COMMIT")

    def create_ledger(self, name: TableName) -> None:
        super().create_ledger(name)
        self._begin_afresh()

    def prepare(self, steps: Sequence[p.Step]) -> None:
        merged = [load for step in steps if isinstance(step, p.Merge) for load in step.loads if load.updates]
        if merged and not self._has_merge:
            raise ConfigError(
                f"{merged[0].name}: {merged[0].mode} needs the standard MERGE statement, which this database does not "
                "take. Use append, truncate_and_load or replace_window."
            )
        rehearse(self.session, steps)
        if not self.session.reads_committed:
            for step in steps:
                if isinstance(step, p.Copy):
                    self._create_staging_ahead(step)
            self._begin_afresh()

    def _create_staging_ahead(self, step: p.Copy) -> None:
        """The writer won't see a table that is made after its transaction has begun."""
        table = step.load.target
        if not (step.temporary or self._refers_to_itself(table.name)):
            return
        # A second one holds the rows that pass unique values on to each other.
        for number in range(2 if sum(index.unique for index in table.indexes) > 1 else 1):
            name = self.dialect.numbered_staging(table.name, number)
            self._staging.add(name)
            self._unused.add(name)
            self._aside(self.dialect.create_staging_table(name, table.columns, step.load.key))

    # The steps

    def execute(self, step: p.Step) -> Counts:
        if isinstance(step, p.Reshape):
            learn_type_change(self.session, step.before)
        elif isinstance(step, p.Empty) and not step.protected:
            waves.empty_children_first(self.session, step)
        return super().execute(step)

    def run_statements(self, step: p.Step) -> None:
        if not (isinstance(step, p.Drop | p.Create | p.Alter | p.Reshape) or step.phase is Phase.FINALIZE):
            super().run_statements(step)
            return
        # As if DDL committed by itself, since a database may not use a table before that.
        for sql in self.dialect.statements(step):
            self._commit()
            self.session.define(sql)

    @cached_property
    def _characters(self) -> CharacterCheck:
        return CharacterCheck(self.session)

    def _sender(self, step: p.Copy, batch: pa.RecordBatch) -> Callable[[], int]:
        for array, column in zip(batch.columns, step.load.columns, strict=True):
            if column.type.kind is Kind.TEXT:
                self._characters.require_kept(array, column, step.load.name)
        return super()._sender(step, batch)

    def _insert_whole(self, phase: Phase, whole: p.Load, staged: int) -> int:
        """Waves need a key, to tell the rows that are in from those that still wait."""
        key = whole.target.key
        if not (key and whole.source_names.keys() >= set(key)):
            return super()._insert_whole(phase, whole, staged)
        with self.session.about(whole.name):
            inserted = self.change_rows(p.Merge(phase, (replace(whole, key=key),), cyclic=True))[whole.name]["inserted"]
        if inserted < staged:
            raise DataError(f"{whole.name}: a row has the key ({', '.join(key)}) of another. {BAD_ROW}")
        return inserted

    def change_rows(self, step: p.Merge | p.Remove) -> Counts:
        if not step.cyclic:
            return super().change_rows(step)
        if isinstance(step, p.Merge):
            return waves.merge_parents_first(self.session, step, super().change_rows)
        return waves.remove_children_first(self.session, step, super().change_rows)

    def run_change(self, change: Change) -> Counter[str]:
        if change.counts_as != "updated":
            return super().run_change(change)
        # A driver may count only some of the rows that a MERGE changes.
        due = f"SELECT count(*) FROM {self.dialect.matched(change.load)} WHERE {self.dialect.is_due(change.load)}"
        updated = int(self.session.value(due))
        return Counter(updated=updated, inserted=super().run_change(change)["inserted"])
