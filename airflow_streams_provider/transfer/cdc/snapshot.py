"""Copies some of a stream's tables from a snapshot, once the others are at its position."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

from ...core.cdc.alterations import Alterations
from ...core.cdc.constraints import remember
from ...core.cdc.definition import has_rewritten_key
from ...core.cdc.tasks import copy_task, for_altering, for_copy
from ...core.errors import DataError, PolicyError, StreamError
from ...core.findings import error
from ...core.plan import Copy, Plan
from ...core.planning.planner import make_plan
from ...core.policies import SchemaPolicy
from ...core.schema import TableSchema
from ...core.state import TargetState
from ...core.table_job import TableJob
from ...core.task import Task
from ...engines.base import Source
from ...engines.change_writer import StagingChangeWriter
from ...engines.changes import ChangeLog, Position
from ..execute import Execution
from ..prepare import Prepared, plan_with_ledger, with_overlap
from ..progress import Progress
from ..rejects import RejectLog
from ..report import Report
from ..rows import RowMover
from .evolution import compare
from .survey import OpenSource, Survey
from .tracker import Tracker
from .transaction import CheckpointedTransaction


@dataclass(frozen=True)
class _Copy:
    task: Task
    tables: Sequence[TableJob]
    filled: Sequence[str]  # the labels of those that get their rows


@dataclass(frozen=True)
class Snapshot:
    transaction: CheckpointedTransaction
    log: ChangeLog
    open_source: OpenSource
    progress: Progress
    tracker: Tracker

    def _copies(self, survey: Survey) -> list[_Copy]:
        new, again = self.tracker.to_copy_first, self.tracker.to_copy_again
        if self.transaction.job.task.initial_load or not new:
            return [self._copy(survey, new, again)]
        without_rows = self._copy(survey, new, [])
        copies = [replace(without_rows, task=replace(without_rows.task, structure_only=True), filled=[])]
        if again:
            copies.append(self._copy(survey, [], again))
        return copies

    def _copy(self, survey: Survey, new: Sequence[str], again: Sequence[str]) -> _Copy:
        is_first_run = self.transaction.checkpoint.position is None
        tables = [
            for_copy(survey.tables[name], is_new=name in new, is_first_run=is_first_run) for name in (*new, *again)
        ]
        replicated = survey.targets(set(self.tracker.live) - set(self.tracker.to_copy_again))
        task = copy_task(self.transaction.job.task, tables, replicated, is_first_run=is_first_run)
        return _Copy(task, self._without_late_keys(tables), filled=[*new, *again])

    def plans(self) -> list[Plan]:
        return list(map(self._plan, self._copies(self.tracker.survey)))

    def _plan(self, copy: _Copy) -> Plan:
        with self.open_source() as source, self.transaction.rolling_back():
            source.list_tables()
            prepared = self._prepare(copy, source, self.tracker.survey, is_in_snapshot=False)
        if grants := prepared.ledger.missing_grants:
            problem = f"CDC keeps its position in the ledger. Run on the target: {grants}"
            return prepared.plan.with_findings(error("ledger_unusable", None, problem))
        return prepared.plan

    def _prepare(self, copy: _Copy, source: Source, survey: Survey, *, is_in_snapshot: bool) -> Prepared:
        """The copy's own plan, between the steps that make the target's tables follow their sources.

        In the log's snapshot the copy is about to run, so its tables are locked. Else this only looks.
        """
        target, alterations = self.transaction.target, self._alterations(copy.filled, survey)
        task, tables = copy.task, copy.tables
        if alterations.tables and not target.dialect.capabilities.checks_references:
            task = for_altering(task)
        names = [table.target for table in tables]
        selected = [item for item in survey.selected if item.target in set(names)]

        self.progress.start("Waiting for other writers")
        target.lock(names if is_in_snapshot else [], task.request)
        self.progress.start("Comparing schemas")
        is_same_database = source.is_in(target)
        if not is_in_snapshot:
            source.open_snapshot(selected)
        state = target.inspect(names, [table.source for table in tables], task.request)
        if is_same_database:
            state = with_overlap(state, selected, source, target)

        def planner(state: TargetState) -> Plan:
            plan = make_plan(task, tables, alterations.applied_to(state), target.dialect)
            steps = (*alterations.before, *plan.steps, *alterations.after)
            return replace(plan, steps=steps, findings=(*alterations.findings, *plan.findings))

        prepared = plan_with_ledger(task, tables, state, target, planner)
        return replace(prepared, default_schema=survey.listing.default_schema).guarded(source, target)

    def _without_late_keys(self, tables: Sequence[TableJob]) -> list[TableJob]:
        """A new table gets no foreign key to an older one, whose columns need not be as we would design them today."""
        older = {table.source.name for table in self.tracker.survey.pick(self.tracker.followed)}

        def without(source: TableSchema) -> TableSchema:
            keys = tuple(key for key in source.foreign_keys if source.name in older or key.parent not in older)
            return replace(source, foreign_keys=keys)

        return [replace(table, source=without(table.source)) for table in tables]

    def _alterations(self, labels: Sequence[str], survey: Survey) -> Alterations:
        transaction, tracker = self.transaction, self.tracker
        alterable = set(labels) & set(tracker.to_copy_again)
        if transaction.job.spec.schema_policy is not SchemaPolicy.EVOLVE:
            alterable &= tracker.refreshed & tracker.definitions.keys()
        if not alterable:
            return Alterations()
        definitions = {name: survey.definition(name) for name in alterable} | tracker.definitions
        with transaction.rolling_back():
            transaction.target.lock([], transaction.job.request)
            captured = list(survey.tables.values())
            comparison = compare(
                transaction.job.task, captured, definitions, transaction.target, logs_generated=self.log.logs_generated
            )
        # A copy that no one asked for must not cost a table the rows that it had of its own.
        unasked = [name for name in alterable - tracker.refreshed if name in tracker.definitions]
        saved = survey.targets([name for name in unasked if not (tracker.is_whole_copy(name) or tracker.appends(name))])
        rekeyed = [name for name in alterable if has_rewritten_key(definitions[name], survey.definition(name))]
        tables = survey.targets(alterable)
        return comparison.alterations(tables, copied=tables, saved=saved, rekeyed=survey.targets(rekeyed))

    def take(self, catch_up: Callable[[Position], None]) -> list[Report]:
        """Afterwards all tables stand at one position. `catch_up` applies the log up to there."""
        transaction, tracker, survey = self.transaction, self.tracker, self.tracker.survey
        first = transaction.checkpoint.position is None
        # Unless told otherwise the log is read, for a deleted row's last values and for rows that change their keys.
        restart = set(tracker.live) <= tracker.refreshed
        try:
            self.log.publish(survey.source_names)
            with self.open_source() as source:
                source.list_tables()
                self.progress.start("Opening a snapshot, once the source's running transactions end")
                if restart:
                    tracker.copying |= set(tracker.followed)
                    tracker.commit()
                marks = self.log.marks(survey.schemas)  # first, so that what the snapshot misses shows later
                taken, position = time.time(), self.log.open_snapshot(source, survey.selected, restart=restart)
                survey = survey.as_described(source.describe(survey.selected), marks)
                if not restart:
                    catch_up(position)
                copied = [*tracker.to_copy_first, *tracker.to_copy_again]
                loads = [self._load(copy, source, survey) for copy in self._copies(survey)]
        except Exception:
            if first:  # nothing may stay on the source that no later run might come for
                with suppress(StreamError):
                    self.log.release()
                    transaction.commit(replace(transaction.checkpoint, tables=[]))
            raise
        self._record(copied, survey, [plan for plan, _ in loads])
        tracker.commit(position=position, time=taken)
        return [report for _, report in loads]

    def _record(self, copied: Sequence[str], survey: Survey, plans: Sequence[Plan]) -> None:
        tracker, again = self.tracker, set(self.tracker.to_copy_again)
        wanted = {table.name: table.wanted for plan in plans for table in plan.tables if table.wanted}
        for name in copied:
            now = survey.definition(name)
            definition = tracker.definitions.get(name, now).updated_to(now)
            constraints = {**definition.constraints, **remember(wanted[survey.tables[name].target])}
            has_rows = name in again or self.transaction.job.spec.initial_load
            tracker.definitions[name] = replace(definition, constraints=constraints, is_copied=has_rows)
        for state in (tracker.stale, tracker.copying, tracker.altered):
            state -= set(copied)

    def _load(self, copy: _Copy, source: Source, survey: Survey) -> tuple[Plan, Report]:
        transaction, before, labels = self.transaction, self.transaction.checkpoint, copy.filled
        transaction.changed.update(map(str, survey.targets(labels)))
        transaction.mark_copying(labels)  # from here on, the next run can't know whether the rows are in
        try:
            with transaction.rolling_back():
                prepared = self._prepare(copy, source, survey, is_in_snapshot=True)
                transaction.store.fence(transaction.checkpoint)
                for step in prepared.plan.steps:  # an earlier copy in this session has left its temporary tables
                    if isinstance(step, Copy) and step.temporary:
                        cast(StagingChangeWriter, transaction.target.change_writer()).forget(step.load)
                mover = RowMover(
                    prepared.task, source, transaction.target, self.progress, RejectLog(), keeps_source=True
                )
                return prepared.plan, Execution(prepared, mover).run()
        except (PolicyError, DataError) as failure:
            if isinstance(failure, PolicyError) or not transaction.target.dialect.capabilities.ddl_commits:
                # Nothing was written, so the next run must demand what this one did of the tables that are new.
                new = set(labels) - self.tracker.definitions.keys() - set(before.copying)
                transaction.commit(
                    replace(transaction.checkpoint, copying=sorted(set(transaction.checkpoint.copying) - new))
                )
            raise
