"""One run of a CDC stream: copy the tables that need it, then apply the log."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from ...core import cdc
from ...core.cdc import Captured
from ...core.errors import DataError, PolicyError, StreamError, TransientError, refusal
from ...core.plan import Finding, Plan, Severity
from ...core.schema import TableName
from ...core.selection import select_tables
from ...core.spec import WriteMode
from ...core.state import Job
from ...engines.base import Source
from ...engines.changes import ChangeLog, Position
from ..execute import Execution
from ..prepare import prepare
from ..progress import Progress
from ..report import Report, TableReport, row_counts
from .applier import Applier, MustAlter
from .checkpoint import label
from .drain import Drain, Goal, op_counts
from .hold import Hold

log = logging.getLogger(__name__)
OpenSource = Callable[[], AbstractContextManager[Source]]


class Replication:
    def __init__(self, hold: Hold, open_source: OpenSource, change_log: ChangeLog, progress: Progress) -> None:
        self._hold, self._job, self._spec, self._target = hold, hold.job, hold.job.spec, hold.target
        self._open_source, self._log, self._progress = open_source, change_log, progress
        self._counts: dict[TableName, Counter[str]] = defaultdict(Counter)
        self._drain = Drain(hold, change_log, progress, self._counts)
        self._copied: dict[str, TableReport] = {}
        self._warnings: list[str] = []
        self._survey()

    def _survey(self) -> None:
        """Read the source's catalog as it is now."""
        with self._open_source() as source:
            self._listing = source.list_tables()
            selected, warnings = select_tables(self._spec, self._listing, self._target.naming())
            source.open_snapshot(selected)
            self._captured = {
                label(item): (item, table) for item, table in zip(selected, source.describe(selected), strict=True)
            }
        self._hold.tables = [item.target for item in selected]
        self._warnings += warnings

    def _problems(self) -> list[str]:
        spec, captured, saved = self._spec, list(self._captured.values()), self._hold.checkpoint
        engine = self._target.dialect.engine
        problems = list(cdc.source_problems(spec, captured, engine, logs_generated=self._log.logs_generated))
        if (saved.slot, saved.publication) != (spec.slot, spec.publication):
            problems.append(
                "slot or publication is not what the stream began with. Put it back, or tear the stream down."
            )
        if self._job.attempt.backfill:
            problems.append("A log has no past to backfill. Keep the CDC task in a DAG that is not backfilled.")
        keys = {table.name: cdc.key_of(spec, item, table) for item, table in captured}
        return problems + self._log.problems([table for _, table in captured], keys)

    def _to_copy(self) -> tuple[list[str], list[str]]:
        """The tables that are new to the stream, and those that are copied afresh."""
        saved = self._hold.checkpoint
        marked = {*saved.copying, *(name for name in saved.stale if self._mode(name) is WriteMode.UPSERT)}
        again = [name for name, (item, _) in self._captured.items() if item.full_refresh or name in marked]
        return [name for name in self._captured if name not in self._hold.shapes and name not in again], again

    def _mode(self, name: str) -> WriteMode | None:
        return self._spec.mode_of(self._captured[name][0].table) if name in self._captured else None

    def _pick(self, names: Collection[str]) -> list[Captured]:
        return [captured for name, captured in self._captured.items() if name in names]

    def _snapshot_jobs(self, new: Sequence[str], again: Sequence[str]) -> list[Job]:
        first = self._hold.checkpoint.position is None
        if self._spec.initial_load or not new:
            return [cdc.snapshot_job(self._job, self._pick(new), self._pick(again), first=first)]
        bare = cdc.snapshot_job(self._job, self._pick(new), [], first=first)
        bare = replace(bare, spec=bare.spec.model_copy(update={"structure_only": True}))
        return [bare, *(self._snapshot_jobs([], again) if again else [])]

    def _planned(self, job: Job) -> Plan:
        with self._open_source() as source, self._hold.rolling_back():
            prepared = prepare(job, source, self._target, self._progress, lock=False)
        if grants := prepared.ledger.missing_grants:
            return _with_errors(prepared.plan, [f"CDC keeps its position in the ledger. Run on the target: {grants}"])
        return prepared.plan

    def plan(self) -> Plan:
        """Of the snapshots, if there are any to take."""
        new, again = self._to_copy()
        if new or again:
            return _with_errors(self._planned(self._snapshot_jobs(new, again)[0]), self._problems())
        with self._hold.rolling_back():
            self._target.lock([], self._job)
            return _with_errors(self._applier().rules.plan, self._problems())

    def _applier(self) -> Applier:
        return Applier(self._job, list(self._captured.values()), self._target, logs_cascades=self._log.logs_cascades)

    def run(self) -> Report:
        started, spec = time.monotonic(), self._spec
        new, again = self._to_copy()
        self._refuse(self._problems(), new, again)
        if new or again:
            self._copy(new, again)
        else:
            self._leave_out_others()
        deadline = started + (spec.max_seconds or float("inf"))
        until = min(deadline, time.monotonic() + spec.follow) if spec.follow else 0
        goal = Goal(None if spec.follow else self._log.end(), follow_until=until, deadline=deadline)
        if self._drain.run(list(self._captured.values()), goal):
            self._mend()
        return self._report()

    def _refuse(self, problems: list[str], new: Sequence[str], again: Sequence[str]) -> None:
        jobs = self._snapshot_jobs(new, again) if new or again else []
        if problems := problems + [error for job in jobs for error in self._planned(job).errors]:
            raise refusal(problems)

    def _leave_out_others(self) -> None:
        shapes = {name: shape for name, shape in self._hold.shapes.items() if name in self._captured}
        self._warnings += [
            f"{name} is no longer selected, and so no longer followed." for name in self._hold.shapes.keys() - shapes
        ]
        self._hold.commit(self._hold.checkpoint, shapes)
        self._log.publish([table.name for _, table in self._captured.values()])

    def _copy(self, new: Sequence[str], again: Sequence[str]) -> None:
        """Take a snapshot, bring the other tables to its position, and load it. All then go on from there."""
        hold, first = self._hold, self._hold.checkpoint.position is None
        jobs, copied = self._snapshot_jobs(new, again), {*new, *again}
        if not hold.is_saved:
            with hold.rolling_back():
                self._target.lock(hold.tables, self._job)
                self._target.ledger(hold.store.name).create()
                self._target.commit()
        try:
            self._leave_out_others()  # this also records the slot's name, before there is a slot to lose track of
            followed = set(hold.shapes)
            with self._open_source() as source:
                source.list_tables()
                selected = [item for item, _ in self._captured.values()]
                self._progress.start("Opening a snapshot, once the source's running transactions end")
                taken, restart = time.time(), followed <= copied
                if restart:
                    hold.commit(replace(hold.checkpoint, copying=sorted({*hold.checkpoint.copying, *followed})))
                position = self._log.open_snapshot(source, selected, restart=restart)
                tables = dict(zip(self._captured, zip(selected, source.describe(selected), strict=True), strict=True))
                marks = self._log.marks([table.name for _, table in tables.values()])
                if not restart:
                    self._catch_up(followed - set(hold.checkpoint.copying), copied, position)
                self._load(jobs, source, copied)
        except Exception:
            if first:  # nothing may stay on the source that no later run might come for
                with suppress(StreamError):
                    self._log.release()
            raise
        shapes = {name: cdc.shape_of(tables[name], marks[tables[name][1].name]) for name in copied}
        stale = [name for name in hold.checkpoint.stale if name not in copied]
        hold.commit(
            replace(hold.checkpoint, position=position, time=taken, copying=[], stale=stale), hold.shapes | shapes
        )

    def _catch_up(self, followed: set[str], copied: set[str], position: Position) -> None:
        try:
            self._drain.run(self._pick(followed), Goal(position, exact=True))
        except StreamError as error:  # what stops the stream may be the very reason for the copy
            if isinstance(error, TransientError) or not followed & copied:
                raise
            saved = self._hold.checkpoint  # once their changes are passed over, only a copy can make them right
            self._hold.commit(replace(saved, copying=sorted({*saved.copying, *(followed & copied)})))
            self._drain.run(self._pick(followed - copied), Goal(position, exact=True))

    def _load(self, jobs: Sequence[Job], source: Source, copied: set[str]) -> None:
        hold = self._hold
        for job in jobs:
            # From here on, the next run can't know whether the rows are in, and copies them again.
            before = hold.checkpoint
            loaded = (
                set() if job.spec.structure_only else copied if self._spec.initial_load else set(self._to_copy()[1])
            )
            hold.commit(replace(before, copying=sorted({*before.copying, *loaded})))
            try:
                with hold.rolling_back():
                    prepared = prepare(job, source, self._target, self._progress, lock=True, opened=self._listing)
                    hold.store.fence(hold.checkpoint)
                    report = Execution(job, prepared, source, self._target, self._progress, keeps_source=True).run()
            except (PolicyError, DataError) as error:
                if isinstance(error, PolicyError) or self._target.dialect.capabilities.transactional_ddl:
                    hold.commit(before)  # nothing was written, so the next run must demand what this one did
                raise
            self._copied |= {table["target"]: table for table in report["tables"]}
            self._warnings += report["warnings"]

    def _mend(self) -> None:
        """An ALTER, a rename or a dropped partition changes rows without logging them, so such tables are copied."""
        self._survey()
        hold, shapes = self._hold, dict(self._hold.shapes)
        marks = self._log.marks([table.name for _, table in self._captured.values()])
        stale, reshaped = [], []
        for name in (name for name in self._captured if name in shapes):
            item, table = self._captured[name]
            then, now = shapes[name], cdc.shape_of((item, table), marks[table.name])
            lost = name in hold.checkpoint.stale or not set(then["marks"]) <= set(now["marks"])
            added, retyped = cdc.drift(then, now)
            filled = bool(added) and (
                any(table.by_name[c].default for c in added) or self._log.has_values(table, added)
            )
            if lost and self._mode(name) is WriteMode.APPEND:
                raise DataError(
                    f"{table.name} was replaced or lost a partition, and append takes only "
                    "inserts. Name it in full_refresh."
                )
            if (
                (filled or retyped)
                and not lost
                and (self._mode(name) is WriteMode.APPEND or not self._spec.initial_load)
            ):
                self._warnings.append(
                    f"{item.target}: its earlier rows don't follow the ALTER of {', '.join(added + retyped)}. "
                    "To copy them, use full_refresh."
                )
            elif lost or filled or retyped:
                stale.append(name)
                continue
            if now != then:
                shapes[name] = now
                reshaped.append(table)
        for table in reshaped:
            with hold.transaction():
                try:
                    self._applier().load_for(table.name, table.columns)
                except MustAlter as needed:
                    self._target.execute(needed.step)
        if reshaped:
            hold.commit(hold.checkpoint, shapes)
        if stale:
            log.info("Copying afresh, since rows changed outside the log: %s", ", ".join(stale))
            self._refuse([], [], stale)
            self._copy([], stale)

    def _report(self) -> Report:
        saved, tables = self._hold.checkpoint, []
        assert saved.position
        for item, table in self._captured.values():
            at_home = table.name.schema == self._listing.default_schema
            plain = {
                "name": table.name.name if at_home else str(table.name),
                "target": str(item.target),
                "action": "keep",
            }
            copied = self._copied.get(str(item.target)) or plain | row_counts(Counter(), None) | {
                "already_written": False
            }
            tables.append(copied | op_counts(None) | self._counts[table.name])
        behind = self._log.end().rank > saved.position.rank
        lag = round(max(0.0, time.time() - (saved.time or 0)), 3) if behind else 0.0
        if self._spec.max_lag is not None and lag > self._spec.max_lag:
            raise StreamError(
                f"The stream ended {lag:,.1f} s behind its source, and max_lag is {self._spec.max_lag:g}. "
                "What it applied is committed. Run it more often, or raise max_seconds."
            )
        return Report(
            tables=tables,
            warnings=list(dict.fromkeys(self._warnings + self._drain.warnings)),
            seconds=0,
            position=saved.position.text,
            lag_seconds=lag,
            retained_bytes=self._log.retained(saved.position),
        )


def _with_errors(plan: Plan, errors: Sequence[str]) -> Plan:
    return replace(plan, findings=(*plan.findings, *(Finding(Severity.ERROR, None, error) for error in errors)))
