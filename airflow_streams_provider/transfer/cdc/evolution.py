"""Keeps the target's tables fit for their sources: it alters them where it may, and else says what to run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Final

from ...core.cdc.alterations import Alterations, Comparison
from ...core.cdc.definition import Definition, UnloggedChange
from ...core.cdc.reshape import set_aside
from ...core.errors import DataError, PolicyError, StreamError, refusal
from ...core.plan import Phase, Read, Reshape, Step
from ...core.policies import SchemaPolicy
from ...core.schema import Column, TableName, TableSchema
from ...core.state import TargetState
from ...core.table_job import TableJob
from ...core.task import Task
from ...engines.base import ReplicaTarget
from ...engines.change_writer import is_refusal_by
from .applier import inspect
from .tracker import Tracker
from .transaction import CheckpointedTransaction

_STOPPED: Final = "The stream stands at the commit before, and goes on once you have run on the target:"


def compare(
    task: Task,
    tables: Sequence[TableJob],
    definitions: Mapping[str, Definition],
    target: ReplicaTarget,
    *,
    logs_generated: bool,
) -> Comparison:
    """The target must be in a transaction."""
    state = inspect(task, tables, target)
    # A table that the source has dropped may still refer to the others.
    retired = {definition.target for definition in definitions.values() if definition.retired}
    referring = {key.table for key in state.foreign_keys if str(key.table) in retired} - state.tables.keys()
    if referring:
        state = inspect(task, tables, target, also=sorted(referring))
    return Comparison(tables, definitions.values(), state, target.dialect, logs_generated=logs_generated)


class Evolution:
    """Tables go by their labels."""

    def __init__(
        self,
        transaction: CheckpointedTransaction,
        tracker: Tracker,
        warnings: list[str],
        ripe: Collection[str],
        *,
        logs_generated: bool,
    ) -> None:
        """The `ripe` tables are those whose log has come to the DDL, so that their columns can be set aside."""
        self._transaction, self._tracker, self._survey, self._warnings = transaction, tracker, tracker.survey, warnings
        self._policy, self._logs_generated = transaction.job.spec.schema_policy, logs_generated
        self._in_the_way: dict[TableName, tuple[TableSchema, Column]] = {}
        self._look_at_the_target()
        self._note_missing_tables()
        followed = set(tracker.followed)
        self._alterable = followed if self._policy is SchemaPolicy.EVOLVE else followed & tracker.refreshed
        self._fixed = followed - self._alterable
        self.deferred: set[str] = set()  # tables that get no copy, and whose older changes need their older columns
        self.ahead = self._plan_ahead_of_the_log(ripe)
        self._needed = self._plan_for_the_user()
        self.blocked = {self._survey.label_of_target.get(name, "") for name in self._needed.tables}

    def _look_at_the_target(self, *, notes: bool = True) -> None:
        transaction, captured = self._transaction, list(self._survey.tables.values())
        with transaction.rolling_back():
            transaction.target.lock([], transaction.job.request)
            self._comparison = compare(
                transaction.job.task,
                captured,
                self._tracker.definitions,
                transaction.target,
                logs_generated=self._logs_generated,
            )
            if notes:
                self._note_old_values(self.state)

    @property
    def state(self) -> TargetState:
        return self._comparison.state

    def _note_missing_tables(self) -> None:
        if self._policy.creates_tables:
            missing = [name for name in self._tracker.live if self._survey.tables[name].target not in self.state.tables]
            self._tracker.suspend(missing, "it is missing in the target")

    @property
    def problems(self) -> list[str]:
        errors = [str(finding) for finding in self.ahead.findings if finding.is_error]
        return [*self._comparison.uncomputable(), *errors]

    def _note_old_values(self, state: TargetState) -> None:
        """A new column is empty in the source, but the target may have had one of that name all along."""
        tracker = self._tracker
        for name in tracker.live:
            item, known = self._survey.tables[name], tracker.definitions[name]
            if item.target not in state.tables:
                continue
            table = state.tables[item.target].schema
            for new in sorted(self._survey.definition(name).columns.keys() - known.columns.keys()):
                if not ((column := table.column(new)) and self._has_values(table, column)):
                    continue
                # Until a table is stale, the stream writes no column that its definition lacks.
                is_the_users = name not in self._transaction.checkpoint.stale and column.name not in known.dropped
                if is_the_users and self._policy is SchemaPolicy.EVOLVE and not item.has_fixed_columns:
                    self._in_the_way[table.name] = table, column
                else:
                    change = UnloggedChange(f"the target has values in the new column {new!r}", frozenset({new}))
                    tracker.note(name, change)

    def make_room(self) -> bool:
        """Renames a column of the target's own whose name the source has taken. Whether there was one."""
        for table, column in self._in_the_way.values():
            self._transaction.alter([step := set_aside(table, column)])
            self._warnings.append(
                f"{table.name}: the source has a new column {column.name!r}, so the target's own column of that name "
                f"is now {step.renamed[column.name]!r}."
            )
        return bool(self._in_the_way)

    def _has_values(self, table: TableSchema, column: Column) -> bool:
        target = self._transaction.target
        where = target.dialect.is_null(table, column.name, negated=True)
        return bool(target.count(Read(table, where=where), limit=1))

    def _plan_ahead_of_the_log(self, ripe: Collection[str]) -> Alterations:
        """What loses nothing is done at once, since it also holds every row that the log has yet to bring."""
        retiring = self._policy is SchemaPolicy.EVOLVE
        planned = self._alterations(self._alterable, copied=False, retiring=retiring)
        if not planned.needs_copy:
            return planned
        self._note_needed_copies(planned)
        self.deferred = {self._survey.label_of_target[table] for table in planned.needs_copy}
        self.deferred -= {*self._tracker.to_copy_again, *ripe}
        return self._alterations(self._alterable, copied=False, retiring=retiring)

    def _plan_for_the_user(self) -> Alterations:
        if self._policy is SchemaPolicy.IGNORE:
            planned = self._comparison.missing_columns(self._survey.targets(self._fixed))
            self._note_needed_copies(planned)
            return planned
        planned = self._alterations(self._fixed, copied=True, only_needed=True)
        if self._note_needed_copies(planned):  # before anyone is told to discard values
            return self._alterations(self._fixed, copied=True, only_needed=True)
        return planned

    def _alterations(
        self, names: Collection[str], *, copied: bool, only_needed: bool = False, retiring: bool = False
    ) -> Alterations:
        """The tables that are due for a copy get it next if `copied`, and else wait for it."""
        due = self._survey.targets(self._tracker.to_copy_again)
        return self._comparison.alterations(
            self._survey.targets(names),
            copied=due if copied else (),
            waiting=() if copied else [*due, *self._survey.targets(self.deferred)],
            only_needed=only_needed,
            retiring=retiring,
        )

    def _note_needed_copies(self, planned: Alterations) -> bool:
        before = self._tracker.to_copy_again
        for table, change in planned.needs_copy.items():
            self._tracker.note(self._survey.label_of_target[table], change)
        return self._tracker.to_copy_again != before

    def run(self) -> None:
        if problems := self.problems:
            raise refusal(problems)
        for name in self._tracker.followed:
            constraints = self._comparison.constraints(self._survey.tables[name].target)
            self._tracker.definitions[name] = replace(self._tracker.definitions[name], constraints=constraints)
        if steps := (*self.ahead.before, *self.ahead.after):
            self._transaction.alter(steps)
            self._warnings += map(str, self.ahead.findings)
            self._look_at_the_target(notes=False)

    def stop(self) -> PolicyError | None:
        """The refusal of a stream whose target lacks what its source's rows now need."""
        return PolicyError(self._advice(self._needed)) if self.blocked else None

    def advice_about(self, names: Collection[str]) -> str | None:
        """For a change to these tables that the target refused: the statements that make it follow the source."""
        planned = self._alterations(self._fixed, copied=True, retiring=self._policy is not SchemaPolicy.EVOLVE)
        involved = self.linked_to(names) | set(names) if names else self._survey.tables.keys()
        unrelated = self._survey.targets(self._survey.tables.keys() - involved)
        if not planned.tables.keys() - set(unrelated):
            return None
        self._note_needed_copies(planned)
        return self._advice(planned)

    def linked_to(self, names: Collection[str]) -> set[str]:
        """The tables at the other end of a foreign key of the target."""
        labels = self._survey.label_of_target
        links = [(labels.get(key.table, ""), labels.get(key.parent, "")) for key in self._comparison.state.foreign_keys]
        return {far for pair in links for near, far in (pair, pair[::-1]) if near in names and far}

    def add_columns(self, name: str, columns: Sequence[Column]) -> None:
        """For values that the log has under a name which the source no longer has."""
        step = self._comparison.adding(self._survey.tables[name].target, columns)
        if name not in self._alterable:
            problem = f"{name}: the log has values in a column that the source has since dropped or renamed."
            raise PolicyError("\n".join([problem, _STOPPED, *self._statements([step])]))
        self._transaction.alter([step])
        definition = self._tracker.definitions[name]
        gone = {column.name for column in columns} - definition.columns.keys()
        self._tracker.definitions[name] = replace(definition, dropped=definition.dropped | gone)

    def drop_refusing_key(self, error: StreamError) -> bool:
        """A source can write past its own foreign key, as with foreign_key_checks off. Our copy of it must then go."""
        self._look_at_the_target(notes=False)  # a copy that failed may have altered it
        keys = self._comparison.copied_foreign_keys(self._survey.targets(self._alterable))
        if not (key := next((key for key in keys if is_refusal_by(key, error)), None)):
            return False
        table = self._comparison.state.tables[key.table].schema
        without = replace(table, foreign_keys=tuple(other for other in table.foreign_keys if other != key))
        self._transaction.alter([Reshape(Phase.CREATE, table, without)])
        self._warnings.append(f"{key.table}: its {key} is dropped, since the source has written rows that break it.")
        return True

    def explained(self, error: DataError, names: Collection[str]) -> DataError:
        """With the constraints of these tables that may be the cause, and are not the stream's to drop."""
        steps = self._comparison.only_in_target(self._survey.targets(names))
        hint = ["If the cause is a constraint that only the target has, this drops it:"] if steps else []
        return DataError("\n".join([self.fitted(error), *hint, *self._statements(steps)]))

    def fitted(self, error: StreamError) -> str:
        """Its message, to be quoted in another, with only the remedies that a CDC stream can follow."""
        error.keep_remedies(self._transaction.job.task.allows)
        return str(error)

    def _statements(self, steps: Sequence[Step]) -> list[str]:
        return [f"    {sql};" for step in steps for sql in self._transaction.target.dialect.statements(step)]

    def _advice(self, planned: Alterations) -> str:
        lines = [*map(str, self._comparison.differences(planned.tables)), *map(str, planned.findings)]
        lines.append(
            f"The source's definition has changed, and schema_policy={self._policy.value!r} does not alter the target. "
            + _STOPPED
        )
        lines += self._statements(planned.before)
        if planned.after and planned.tables.keys() & self._survey.targets(self._tracker.to_copy_again):
            lines.append("After the next run, which copies the rows again, this restores the rest:")
        lines += self._statements(planned.after)
        lines.append("Or let the stream do it: use schema_policy='evolve'.")
        if sources := [str(self._source_name(name)) for name in planned.tables if name in self._survey.label_of_target]:
            lines[-1] += f" To let it this once, run with full_refresh={sources}."
        return "\n".join(lines)

    def _source_name(self, target: TableName) -> TableName:
        return self._survey.tables[self._survey.label_of_target[target]].source.name
