"""Copies some of a stream's tables from a snapshot, once the others are at its position."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...core.cdc import jobs
from ...core.cdc.alterations import Alterations
from ...core.cdc.constraints import remember
from ...core.cdc.definition import has_rewritten_key
from ...core.errors import DataError, PolicyError, StreamError
from ...core.job import Job
from ...core.plan import Copy, Plan
from ...core.planner import make_plan
from ...core.policies import SchemaPolicy
from ...core.schema import ForeignKey, TableSchema
from ...core.state import TargetState
from ...engines.base import Source
from ...engines.changes import ChangeLog, Position
from ..execute import Execution
from ..prepare import Prepared, prepare
from ..progress import Progress
from ..rejects import RejectLog
from ..report import Report
from ..rows import RowMover
from .evolution import compare
from .survey import OpenSource, Survey, labelled
from .tracker import Tracker
from .transaction import CheckpointedTransaction


@dataclass(frozen=True)
class Snapshot:
    transaction: CheckpointedTransaction
    log: ChangeLog
    open_source: OpenSource
    progress: Progress
    tracker: Tracker

    def _jobs(self) -> list[tuple[Job, Sequence[str]]]:
        """Each load, with the tables whose rows it copies."""
        survey, new, again = self.tracker.survey, self.tracker.to_copy_first, self.tracker.to_copy_again
        job = replace(self.transaction.job, replicated=frozenset(survey.targets(set(self.tracker.live) - set(again))))
        job_for = partial(jobs.snapshot_job, job, first=self.transaction.checkpoint.position is None)
        if job.spec.initial_load or not new:
            return [(job_for(survey.pick(new), survey.pick(again)), [*new, *again])]
        bare = job_for(survey.pick(new), [])
        bare = replace(bare, spec=bare.spec.model_copy(update={"structure_only": True}))
        return [(bare, ()), (job_for([], survey.pick(again)), again)] if again else [(bare, ())]

    def plans(self) -> list[Plan]:
        return [self._plan(job, labels) for job, labels in self._jobs()]

    def _plan(self, job: Job, labels: Sequence[str]) -> Plan:
        with self.open_source() as source, self.transaction.rolling_back():
            prepared = self._prepare(job, labels, source, self.tracker.survey, lock=False)
        grants = prepared.ledger.missing_grants
        lacking = [f"CDC keeps its position in the ledger. Run on the target: {grants}"] if grants else []
        return jobs.with_errors(prepared.plan, lacking)

    def _prepare(self, job: Job, labels: Sequence[str], source: Source, survey: Survey, *, lock: bool) -> Prepared:
        """The load's own plan, between the steps that make the target's tables follow their sources."""
        target, alterations = self.transaction.target, self._alterations(labels, survey)
        if alterations.tables and not target.dialect.capabilities.checks_references:
            job = jobs.without_cascade(job)

        def planner(job: Job, sources: Sequence[jobs.Captured], state: TargetState, *rest: Any) -> Plan:
            plan = make_plan(job, self._without_late_keys(sources), alterations.applied_to(state), *rest)
            steps = (*alterations.before, *plan.steps, *alterations.after)
            return replace(plan, steps=steps, findings=(*alterations.findings, *plan.findings))

        opened = survey.listing if lock else None
        return prepare(job, source, target, self.progress, lock=lock, opened=opened, planner=planner)

    def _without_late_keys(self, sources: Sequence[jobs.Captured]) -> list[jobs.Captured]:
        """A new table gets no foreign key to an older one, whose columns need not be as we would design them today."""
        older = {source.name for _, source in self.tracker.survey.pick(self.tracker.followed)}

        def keys(table: TableSchema) -> tuple[ForeignKey, ...]:
            return tuple(key for key in table.foreign_keys if table.name in older or key.parent not in older)

        return [(item, replace(table, foreign_keys=keys(table))) for item, table in sources]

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
                transaction.job, captured, definitions, transaction.target, logs_generated=self.log.logs_generated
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
                survey = replace(
                    survey, tables=labelled(survey.selected, source.describe(survey.selected)), marks=marks
                )
                if not restart:
                    catch_up(position)
                copied = [*tracker.to_copy_first, *tracker.to_copy_again]
                loads = [self._load(job, labels, source, survey) for job, labels in self._jobs()]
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
            constraints = {**definition.constraints, **remember(wanted[survey.tables[name][0].target])}
            has_rows = name in again or self.transaction.job.spec.initial_load
            tracker.definitions[name] = replace(definition, constraints=constraints, is_copied=has_rows)
        for state in (tracker.stale, tracker.copying, tracker.altered):
            state -= set(copied)

    def _load(self, job: Job, labels: Sequence[str], source: Source, survey: Survey) -> tuple[Plan, Report]:
        transaction, before = self.transaction, self.transaction.checkpoint
        transaction.changed.update(map(str, survey.targets(labels)))
        transaction.mark_copying(labels)  # from here on, the next run can't know whether the rows are in
        try:
            with transaction.rolling_back():
                prepared = self._prepare(job, labels, source, survey, lock=True)
                transaction.store.fence(transaction.checkpoint)
                for step in prepared.plan.steps:  # an earlier copy in this session has left its temporary tables
                    if isinstance(step, Copy) and step.temporary:
                        transaction.target.change_writer().forget(step.load)
                mover = RowMover(job, source, transaction.target, self.progress, RejectLog(job.spec), keeps_source=True)
                return prepared.plan, Execution(job, prepared, mover).run()
        except (PolicyError, DataError) as error:
            if isinstance(error, PolicyError) or transaction.target.dialect.capabilities.transactional_ddl:
                # Nothing was written, so the next run must demand what this one did of the tables that are new.
                new = set(labels) - self.tracker.definitions.keys() - set(before.copying)
                transaction.commit(
                    replace(transaction.checkpoint, copying=sorted(set(transaction.checkpoint.copying) - new))
                )
            raise
