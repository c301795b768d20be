"""The steps that make a stream's target tables follow their sources' definitions.

`reshape.py` decides about each table alone. This adds the foreign keys between them, and puts the steps in order.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .. import plan as p
from ..column_map import BoundColumn, Role
from ..compare import compare_columns, too_narrow
from ..dialect import Dialect, Draft
from ..enums import is_enum
from ..findings import Finding, error, warning
from ..plan import Phase
from ..planning.checks.rights import missing_right
from ..planning.draft import make_drafts
from ..schema import Column, ForeignKey, Index, Right, TableName, TableSchema
from ..state import TargetState
from ..table_job import TableJob
from ..types import Kind
from .constraints import (
    by_name_if_found,
    constraints_of,
    describe_constraints,
    describe_copy,
    find_copies,
    obsolete,
    restricts_rows,
    with_constraints,
)
from .definition import CopiedConstraint, Definition, UnloggedChange, define_columns
from .kept_values import lost_values
from .requirements import generated_column_not_logged
from .reshape import ReshapeInput, Reshaping, archive_name, reshape
from .tasks import target_key_of


@dataclass(frozen=True)
class Alterations:
    """Tables go by their target names."""

    before: tuple[p.Step, ...] = ()  # the steps before any rows are copied
    after: tuple[p.Step, ...] = ()  # the steps after that
    tables: Mapping[TableName, TableSchema] = field(default_factory=dict)  # those that change, as they end up
    emptied: frozenset[TableName] = frozenset()
    needs_copy: Mapping[TableName, UnloggedChange] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    refusals: tuple[Finding, ...] = ()  # those of the findings that leave a table as it is, for the values in it

    @property
    def steps(self) -> tuple[p.Step, ...]:
        return (*self.before, *self.after)

    def applied_to(self, state: TargetState) -> TargetState:
        """The target as it will be after the steps."""
        tables = dict(state.tables)
        for name, schema in self.tables.items():
            if name not in tables:
                continue
            tables[name] = replace(
                tables[name], schema=schema, has_rows=tables[name].has_rows and name not in self.emptied
            )
        keys = [key for key in state.foreign_keys if key.table not in self.tables]
        keys += [key for schema in self.tables.values() for key in schema.foreign_keys]
        return replace(state, tables=tables, foreign_keys=tuple(keys))


class SchemaComparison:
    """The source's tables as we would create them, beside the target's and the stream's definitions of them."""

    def __init__(
        self,
        tables: Sequence[TableJob],
        definitions: Collection[Definition],
        state: TargetState,
        dialect: Dialect,
        *,
        logs_generated: bool,
    ) -> None:
        self.state = state
        self._dialect = dialect
        self._logs_generated = logs_generated
        self._jobs = {table.target: table for table in tables}
        drafts, _ = make_drafts(tables, dialect.capabilities)
        designs, _ = dialect.design(drafts, state)
        self.wanted = {table.name: table for table in designs}
        self.use_definitions(definitions)

    def use_definitions(self, definitions: Collection[Definition]) -> None:
        # Where a retired table and a followed one share a target, the followed one counts.
        retired_first = sorted(definitions, key=lambda definition: not definition.retired)
        by_target = {definition.target: definition for definition in retired_first}
        self._definitions = {name: by_target[str(name)] for name in self.state.tables if str(name) in by_target}

    def constraints_to_remember(self, name: TableName) -> dict[str, CopiedConstraint]:
        """The source's constraints, and earlier ones for as long as the target has them."""
        current = describe_constraints(self.wanted[name])
        if name not in self._definitions:
            return current
        found = self.state.tables[name].schema
        earlier = self._definitions[name].constraints
        gone = {text: known for text, known in earlier.items() if text not in current and find_copies([known], found)}
        return {text: by_name_if_found(known, found) for text, known in gone.items()} | current

    def steps_to_drop_target_only_constraints(self, tables: Collection[TableName]) -> list[p.Step]:
        """The steps that would drop these tables' constraints which their sources lack."""
        steps: list[p.Step] = []
        for name in sorted(self.state.tables.keys() & self.wanted.keys() & set(tables)):
            found = self.state.tables[name].schema
            shared = find_copies(describe_constraints(self.wanted[name]).values(), found)
            harmless = [other for other in constraints_of(found) if other in shared or not restricts_rows(other)]
            kept = with_constraints(found, harmless)
            if kept != found:
                steps.append(p.Reshape(Phase.CREATE, found, kept))
        return steps

    def copied_foreign_keys(self, tables: Collection[TableName]) -> Iterator[ForeignKey]:
        """The target's copies of these tables' foreign keys."""
        for name in self._definitions.keys() & tables:
            found = find_copies(self._definitions[name].constraints.values(), self.state.tables[name].schema)
            yield from (key for key in found if isinstance(key, ForeignKey))

    def uncomputable_columns(self) -> Iterator[Finding]:
        """An error for each generated column whose values neither the log gives nor the target can compute."""
        if self._logs_generated:
            return
        for name, job in self._jobs.items():
            for column, wanted in zip(job.columns.columns, self.wanted[name].columns, strict=True):
                stored = job.source.by_name[column.source.name] if column.is_hashed else column.source
                if stored.generated and not wanted.generated:
                    yield generated_column_not_logged(job, column)

    def column_errors(self, tables: Collection[TableName]) -> Iterator[Finding]:
        """What validation has against these tables' columns. The caller has its own remedies."""
        for name in self._jobs.keys() & tables:
            shard = {column.source.name for column in self._jobs[name].columns.with_role(Role.SHARD)}
            columns = [column for column in self._bound(name) if column.source.name not in shard]
            for finding in compare_columns(name, columns, loose=False):
                if finding.is_error:
                    yield replace(finding, remedies=())

    def alterations(
        self,
        tables: Collection[TableName],
        *,
        copied: Collection[TableName] = (),
        waiting: Collection[TableName] = (),
        archived: Collection[TableName] = (),
        rekeyed: Collection[TableName] = (),
        only_needed: bool = False,
        retiring: bool = False,
    ) -> Alterations:
        """What these tables need.

        - The `copied` ones get their rows next.
        - The `waiting` ones get more of the log first, so they are only loosened.
        - The rows of the `archived` ones are first saved in another table.
        - So are those of the `rekeyed` ones, whose keys may have new values, if they have values of their own.
        - With `only_needed`, whatever does not stand in the way of today's rows is left alone.
        - With `retiring`, a table that the source has dropped loses the foreign keys that it had.
        """
        known = [name for name in tables if name in self._definitions]
        reshapings = {name: self._reshape(name, is_copied=name in copied, only_needed=only_needed) for name in known}
        refusals = []
        for name in known:
            table = self.state.tables[name]
            if refusal := lost_values(reshapings[name], self._jobs[name], has_rows=table.has_rows):
                refusals.append(refusal)
                reshapings[name] = Reshaping(table.schema, dict(table.schema.by_name))
        needs_copy = {name: found.needs_copy for name, found in reshapings.items() if found.needs_copy}
        reshapings |= {name: self._only_loosened(reshapings[name]) for name in known if name in waiting}
        for name in known:
            is_at_risk = name in archived or (name in rekeyed and reshapings[name].has_own_values)
            # A copy only adds versions to a history.
            if is_at_risk and self.state.tables[name].has_rows and not self._jobs[name].mode.keeps_history:
                reshapings[name].archive = archive_name(name)
        if retiring:
            reshapings |= self._retired()
        findings = [*refusals, *self._follow_foreign_keys(reshapings)]
        return replace(self._assembled(reshapings, needs_copy, findings), refusals=tuple(refusals))

    def missing_columns(self, tables: Collection[TableName]) -> Alterations:
        """Adds the columns that these tables lack, and changes nothing else."""
        reshapings = {}
        needs_copy = {}
        for name in self._definitions.keys() & tables:
            found = self.state.tables[name].schema
            whole = self._reshape(name, is_copied=False, only_needed=True)
            loosened = self._only_loosened(whole).columns.values()
            added = {column.name: column for column in loosened if column.name not in found.by_name}
            reshapings[name] = Reshaping(found, found.by_name | added)
            if added and whole.needs_copy:
                needs_copy[name] = whole.needs_copy
        return self._assembled(reshapings, needs_copy, [])

    def step_to_add(self, name: TableName, columns: Sequence[Column]) -> p.Step:
        """Gives a table columns that its source has had, and has no longer."""
        job = self._jobs[name]
        mapped = job.columns.for_columns(columns)
        bare = tuple(
            Column(column.name, column.source.type, collation=column.source.collation, needs=column.source.needs)
            for column in mapped.with_role(Role.COPIED)
        )
        draft = Draft(
            TableSchema(name, job.source.engine, bare), job.source.name, mapped.native_types, keeps_old_rows=True
        )
        (designed,), _ = self._dialect.design([draft], self.state)
        found = self.state.tables[name].schema
        return p.Reshape(Phase.CREATE, found, replace(found, columns=found.columns + designed.columns))

    def _assembled(
        self,
        reshapings: Mapping[TableName, Reshaping],
        needs_copy: Mapping[TableName, UnloggedChange],
        findings: Sequence[Finding],
    ) -> Alterations:
        steps = {name: _steps(found, self._jobs.get(name)) for name, found in reshapings.items()}
        changed = {name: found for name, found in reshapings.items() if any(steps[name])}
        # All tables take one step before any takes the next, since a foreign key involves two of them.
        before = [step.drop_foreign_keys for step in steps.values()] + [step.prepare for step in steps.values()]
        after = [step.finish for step in steps.values()] + [step.add_foreign_keys for step in steps.values()]
        return Alterations(
            before=tuple(filter(None, before)),
            after=tuple(filter(None, after)),
            tables={name: _stages(found)[-1] for name, found in changed.items()},
            emptied=frozenset(name for name, found in changed.items() if found.empties),
            needs_copy=needs_copy,
            findings=(*findings, *(finding for found in changed.values() for finding in self._findings(found))),
        )

    def _bound(self, name: TableName) -> tuple[BoundColumn, ...]:
        return self._jobs[name].columns.bind(self.wanted[name], self.state.tables[name].schema)

    def _reshape(self, name: TableName, *, is_copied: bool, only_needed: bool) -> Reshaping:
        job = self._jobs[name]
        columns = tuple(self._with_type_of_linked_column(name, column) for column in self._bound(name))
        target_names = {column.source.name: (column.found or column.wanted).name for column in columns}
        soft_delete = None if job.mode.only_adds else job.soft_delete
        given = ReshapeInput(
            column_map=job.columns,
            columns=columns,
            wanted=self.wanted[name],
            found=self.state.tables[name].schema,
            definition=self._definitions[name],
            source_columns=define_columns(job),
            key=tuple(target_names[column] for column in target_key_of(job) if column in target_names),
            soft_delete_column=self._dialect.soft_delete_column(soft_delete) if soft_delete else None,
            logs_generated=self._logs_generated,
            is_copied=is_copied,
            is_whole=is_copied and not (soft_delete or job.mode.keeps_history),
            is_shared=bool(job.shard),
            keeps_history=job.mode.keeps_history,
            only_needed=only_needed,
        )
        return reshape(given)

    def _with_type_of_linked_column(self, table: TableName, column: BoundColumn) -> BoundColumn:
        """A foreign key can't join an enum with text, so neither of its ends changes between them unless it must."""
        found, wanted = column.found, column.wanted
        if not found or is_enum(found.type) == is_enum(wanted.type):
            return column
        if not (found.type.kind is wanted.type.kind is Kind.TEXT) or too_narrow(column):
            return column
        keys = self.state.foreign_keys
        linked = [key.columns for key in keys if key.table == table]
        linked += [key.parent_columns for key in keys if key.parent == table]
        if not any(found.name in names for names in linked):
            return column
        kept = replace(wanted, type=found.type, needs=found.needs, collation=found.collation, folding=found.folding)
        return replace(column, wanted=kept)

    def _only_loosened(self, whole: Reshaping) -> Reshaping:
        """The part of a reshaping that lets the log be applied for as long as possible, and touches no value."""
        found = whole.found
        columns = dict(found.by_name)
        for name, column in whole.columns.items():
            old = found.by_name.get(name)
            if old is None and name not in whole.renamed.values() and not column.generated:
                columns[name] = replace(column, nullable=True)
            elif old and name not in (*whole.retyped, *found.primary_key) and column.nullable:
                columns[name] = column
        gone = obsolete(self._definitions[found.name].constraints, self.wanted[found.name], found)
        dropped = [other for other in whole.dropped if other in gone and not isinstance(other, Index)]
        return Reshaping(found, columns, dropped=list(dropped))

    def _retired(self) -> dict[TableName, Reshaping]:
        """Drops the copied foreign keys of the tables that the source no longer has."""
        reshapings = {}
        for name, definition in self._definitions.items():
            if name not in self._jobs:
                found = self.state.tables[name].schema
                keys = [
                    key for key in find_copies(definition.constraints.values(), found) if isinstance(key, ForeignKey)
                ]
                reshapings[name] = Reshaping(found, dict(found.by_name), dropped=[*keys])
        return reshapings

    def _follow_foreign_keys(self, reshapings: dict[TableName, Reshaping]) -> Iterator[Finding]:
        """A foreign key must make way while a column or a key that it rests on changes, at either of its ends."""
        for key in self.state.foreign_keys:
            child, parent = reshapings.get(key.table), reshapings.get(key.parent)
            if child and key in child.dropped:
                continue
            child_changes = child and child.retyped & set(key.columns)
            parent_changes = parent and _disturbs(parent, key)
            if not (child_changes or parent_changes):
                continue
            if key.table not in self.state.tables:
                problem = f"It must be altered, and {key.table} has a {key}."
                yield error("foreign_key_in_the_way", key.parent, problem, "drop that key, and add it again afterwards")
                continue
            found = self.state.tables[key.table].schema
            child = reshapings.setdefault(key.table, Reshaping(found, dict(found.by_name)))
            child.dropped.append(key)
            has_moved_rows_out = parent and parent.empties and parent.archive  # to which some may still refer
            if not has_moved_rows_out:
                child.added_last += self._successors(key, found)

    def _successors(self, key: ForeignKey, found: TableSchema) -> list[ForeignKey]:
        """What takes the place of a key that had to make way: nothing, the source's version of it, or itself."""
        wanted = self.wanted.get(key.table, found)
        signature = describe_copy(key, found).signature
        successors = [other for other in wanted.foreign_keys if describe_copy(other, wanted).signature == signature]
        remembered = self._definitions[key.table].constraints if key.table in self._definitions else {}
        if key in obsolete(remembered, wanted, found):
            return []
        return successors[:1] or [key]

    def _findings(self, reshaping: Reshaping) -> Iterator[Finding]:
        name = reshaping.found.name
        if grant := self.state.grants.get((Right.ALTER, name)):
            yield missing_right(grant)
        if self.state.protected and reshaping.empties and not reshaping.archive:
            problem = "Following the source would empty it, and the connection has streams_protected set."
            yield error("connection_protected", name, problem, "ask the connection's owner")
        for old, aside in reshaping.renamed.items():
            note = f"Column {old!r} has a new type. Its earlier values are kept in the column {aside!r}."
            yield warning("column_set_aside", name, note, column=old)
        for constraint in reshaping.lost:
            note = f"Its own index or constraint {constraint.name!r} is dropped, since a column has a new type."
            yield warning("constraint_dropped", name, note)
        if reshaping.archive:
            note = f"It is copied again. Its earlier rows are kept in {reshaping.archive}."
            yield warning("rows_archived", name, note)


def _disturbs(parent: Reshaping, key: ForeignKey) -> bool:
    """Whether the parent loses the rows, the index or the column types that the key rests on."""
    referred = set(key.parent_columns)
    loses_index = any(
        isinstance(index, Index) and set(index.columns[: len(referred)]) == referred for index in parent.dropped
    )
    return parent.empties or loses_index or bool(parent.retyped & referred)


def _stages(reshaping: Reshaping) -> list[TableSchema]:
    """The table as it is; without foreign keys that are in the way; ready for rows; finished; with its foreign keys."""
    found = reshaping.found
    dropped = reshaping.dropped
    dropped_keys = [key for key in dropped if isinstance(key, ForeignKey)]
    unlinked = with_constraints(found, [other for other in constraints_of(found) if other not in dropped_keys])
    kept = [other for other in constraints_of(found) if other not in dropped] + reshaping.added_first
    ready = replace(with_constraints(found, kept), columns=tuple(reshaping.columns.values()))
    final = replace(ready, columns=tuple((reshaping.columns | reshaping.final_columns).values()))
    last = list(dict.fromkeys(reshaping.added_last))
    finished = with_constraints(final, kept + [other for other in last if not isinstance(other, ForeignKey)])
    return [found, unlinked, ready, finished, with_constraints(final, kept + last)]


class _TableSteps(NamedTuple):
    """The step from each of a table's stages to the next, or None where they are the same."""

    drop_foreign_keys: p.Reshape | None
    prepare: p.Reshape | None
    finish: p.Reshape | None
    add_foreign_keys: p.Reshape | None


def _steps(reshaping: Reshaping, job: TableJob | None) -> _TableSteps:
    def step(phase: Phase, before: TableSchema, after: TableSchema) -> p.Reshape | None:
        return p.Reshape(phase, before, after) if before != after else None

    found, unlinked, ready, finished, linked = _stages(reshaping)
    prepare = step(Phase.CREATE, unlinked, ready)
    touches_rows = reshaping.cleared or reshaping.renamed or reshaping.empties or reshaping.archive
    if touches_rows:
        cleared = frozenset(reshaping.cleared)
        prepare = p.Reshape(
            Phase.CREATE, unlinked, ready, cleared, reshaping.renamed, reshaping.empties, reshaping.archive
        )
        if job and job.shard:
            prepare = replace(prepare, archived_rows=job.own_rows(found))
    return _TableSteps(
        drop_foreign_keys=step(Phase.CREATE, found, unlinked),
        prepare=prepare,
        finish=step(Phase.FINALIZE, ready, finished),
        add_foreign_keys=step(Phase.FINALIZE, finished, linked),
    )
