"""The steps that make a stream's target tables follow their sources' definitions."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .. import plan as p
from ..column_map import BoundColumn
from ..compare import compare_columns
from ..dialect import Dialect, Draft
from ..findings import Finding, error, warning
from ..plan import Phase
from ..planning.checks.rights import missing_right
from ..planning.draft import make_drafts
from ..schema import Column, ForeignKey, Index, Right, TableName, TableSchema
from ..state import TargetState
from ..table_job import TableJob
from .constraints import constraints_of, copies, copy_of, obsolete, pinned, remember, restricts_rows, with_constraints
from .definition import CopiedConstraint, Definition, UnloggedChange
from .reshape import Reshaping, Situation, archive_name, reshape
from .tasks import key_of


@dataclass(frozen=True)
class Alterations:
    """Tables go by their target names."""

    before: tuple[p.Step, ...] = ()  # the rows are written
    after: tuple[p.Step, ...] = ()
    tables: Mapping[TableName, TableSchema] = field(default_factory=dict)  # those that change, as they end up
    emptied: frozenset[TableName] = frozenset()
    needs_copy: Mapping[TableName, UnloggedChange] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()

    def applied_to(self, state: TargetState) -> TargetState:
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


class Comparison:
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
        self.state, self._dialect, self._logs_generated = state, dialect, logs_generated
        self._jobs = {table.target: table for table in tables}
        drafts, _ = make_drafts(tables)
        designs, _ = dialect.design(drafts, state)
        self.wanted = {table.name: table for table in designs}
        by_target = {definition.target: definition for definition in sorted(definitions, key=lambda d: not d.retired)}
        self._definitions = {name: by_target[str(name)] for name in state.tables if str(name) in by_target}

    def constraints(self, name: TableName) -> dict[str, CopiedConstraint]:
        """What to remember: the source's constraints, and earlier ones for as long as the target has them."""
        current = remember(self.wanted[name])
        if name not in self._definitions:
            return current
        found, earlier = self.state.tables[name].schema, self._definitions[name].constraints
        gone = {text: known for text, known in earlier.items() if text not in current and copies([known], found)}
        return {text: pinned(known, found) for text, known in gone.items()} | current

    def only_in_target(self, tables: Collection[TableName]) -> list[p.Step]:
        """The steps that would drop these tables' constraints which their sources lack."""
        steps: list[p.Step] = []
        for name in sorted(self.state.tables.keys() & self.wanted.keys() & set(tables)):
            found = self.state.tables[name].schema
            shared = copies(remember(self.wanted[name]).values(), found)
            kept = with_constraints(found, [c for c in constraints_of(found) if c in shared or not restricts_rows(c)])
            steps += [p.Reshape(Phase.CREATE, found, kept)] if kept != found else []
        return steps

    def copied_foreign_keys(self, tables: Collection[TableName]) -> Iterator[ForeignKey]:
        """The target's copies of these tables' foreign keys."""
        for name in self._definitions.keys() & tables:
            found = copies(self._definitions[name].constraints.values(), self.state.tables[name].schema)
            yield from (key for key in found if isinstance(key, ForeignKey))

    def uncomputable(self) -> Iterator[str]:
        if self._logs_generated:
            return
        for name, job in self._jobs.items():
            for column, wanted in zip(job.columns.sources, self.wanted[name].columns, strict=True):
                if column.generated and not wanted.generated:
                    yield (
                        f"{job.source.name}: the log leaves out the generated column {column.name!r}, and the target "
                        "can't compute it. Leave it out with columns."
                    )

    def differences(self, tables: Collection[TableName]) -> Iterator[Finding]:
        """What validation has against these tables' columns."""
        for name in self._jobs.keys() & tables:
            for finding in compare_columns(name, self._bound(name), loose=False):
                if finding.is_error:
                    yield replace(finding, remedies=())

    def alterations(
        self,
        tables: Collection[TableName],
        *,
        copied: Collection[TableName] = (),
        waiting: Collection[TableName] = (),
        saved: Collection[TableName] = (),
        rekeyed: Collection[TableName] = (),
        only_needed: bool = False,
        retiring: bool = False,
    ) -> Alterations:
        """For these tables. The `copied` ones get their rows next, and the `waiting` ones after more of the log.

        The rows of the `saved` ones first go into another table too. So do those of the `rekeyed` ones, whose keys may
        have new values, if they have values of their own. With `retiring`, a table that the source has dropped loses
        the foreign keys that it had.
        """
        known = [name for name in tables if name in self._definitions]
        reshapings = {name: reshape(self._situation(name, name in copied, only_needed)) for name in known}
        needs_copy = {name: found.needs_copy for name, found in reshapings.items() if found.needs_copy}
        reshapings |= {name: self._only_loosened(reshapings[name]) for name in known if name in waiting}
        for name in known:
            is_at_risk = name in saved or (name in rekeyed and reshapings[name].has_own_values)
            if is_at_risk and self.state.tables[name].has_rows:
                reshapings[name].archive = archive_name(name)
        reshapings |= self._retired() if retiring else {}
        findings = list(self._follow_foreign_keys(reshapings))
        return self._assembled(reshapings, needs_copy, findings)

    def missing_columns(self, tables: Collection[TableName]) -> Alterations:
        """Adds those that these tables lack, and changes nothing else."""
        reshapings = {}
        needs_copy = {}
        for name in self._definitions.keys() & tables:
            found, whole = self.state.tables[name].schema, reshape(self._situation(name, False, True))
            added = {n: column for n, column in self._only_loosened(whole).columns.items() if n not in found.by_name}
            reshapings[name] = Reshaping(found, found.by_name | added)
            if added and whole.needs_copy:
                needs_copy[name] = whole.needs_copy
        return self._assembled(reshapings, needs_copy, [])

    def adding(self, name: TableName, columns: Sequence[Column]) -> p.Step:
        """Gives a table columns that its source has had, and has no longer."""
        table = self._jobs[name].source
        bare = tuple(Column(c.name, c.type, collation=c.collation, needs=c.needs) for c in columns)
        draft = Draft(TableSchema(name, table.engine, bare), table.name, {})
        found, (designed,) = self.state.tables[name].schema, self._dialect.design([draft], self.state)[0]
        return p.Reshape(Phase.CREATE, found, replace(found, columns=found.columns + designed.columns))

    def _assembled(
        self,
        reshapings: Mapping[TableName, Reshaping],
        needs_copy: Mapping[TableName, UnloggedChange],
        findings: Sequence[Finding],
    ) -> Alterations:
        steps = {name: _steps(found) for name, found in reshapings.items()}
        ordered = [[step for name in steps if (step := steps[name][at])] for at in range(4)]
        changed = {name: found for name, found in reshapings.items() if any(steps[name])}
        return Alterations(
            (*ordered[0], *ordered[1]),
            (*ordered[2], *ordered[3]),
            {name: _stages(found)[-1] for name, found in changed.items()},
            frozenset(name for name, found in changed.items() if found.empties),
            needs_copy,
            (*findings, *(finding for found in changed.values() for finding in self._findings(found))),
        )

    def _bound(self, name: TableName) -> tuple[BoundColumn, ...]:
        return self._jobs[name].columns.bind(self.wanted[name], self.state.tables[name].schema)

    def _situation(self, name: TableName, is_copied: bool, only_needed: bool) -> Situation:
        job, columns = self._jobs[name], self._bound(name)
        names = {column.source.name: (column.found or column.wanted).name for column in columns}
        stamps = None if job.mode.only_adds else job.soft_delete
        return Situation(
            columns,
            self.wanted[name],
            self.state.tables[name].schema,
            self._definitions[name],
            tuple(names[column] for column in key_of(job) if column in names),
            self._dialect.stamp_column(stamps) if stamps else None,
            self._logs_generated,
            is_copied,
            is_whole=is_copied and not stamps,
            only_needed=only_needed,
        )

    def _only_loosened(self, whole: Reshaping) -> Reshaping:
        """What lets the log be applied for as long as possible, and touches no value."""
        found, columns = whole.found, dict(whole.found.by_name)
        for name, column in whole.columns.items():
            old = found.by_name.get(name)
            if old is None and name not in whole.renamed.values() and not column.generated:
                columns[name] = replace(column, nullable=True)
            elif old and name not in (*whole.retyped, *found.primary_key) and column.nullable:
                columns[name] = column
        gone = obsolete(self._definitions[found.name].constraints, self.wanted[found.name], found)
        return Reshaping(found, columns, dropped=[c for c in whole.dropped if c in gone and not isinstance(c, Index)])

    def _retired(self) -> dict[TableName, Reshaping]:
        reshapings = {}
        for name, definition in self._definitions.items():
            if name not in self._jobs:
                found = self.state.tables[name].schema
                keys = [key for key in copies(definition.constraints.values(), found) if isinstance(key, ForeignKey)]
                reshapings[name] = Reshaping(found, dict(found.by_name), dropped=[*keys])
        return reshapings

    def _follow_foreign_keys(self, reshapings: dict[TableName, Reshaping]) -> Iterator[Finding]:
        """A foreign key must make way while a column or a key that it rests on changes, at either of its ends."""
        for key in self.state.foreign_keys:
            child, parent = reshapings.get(key.table), reshapings.get(key.parent)
            if child and key in child.dropped:
                continue
            if not ((child and child.retyped & set(key.columns)) or (parent and _disturbs(parent, key))):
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
        wanted = self.wanted.get(key.table, found)
        signature = copy_of(key, found).signature
        successors = [other for other in wanted.foreign_keys if copy_of(other, wanted).signature == signature]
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
    referred = set(key.parent_columns)
    loses_index = any(
        isinstance(index, Index) and set(index.columns[: len(referred)]) == referred for index in parent.dropped
    )
    return parent.empties or loses_index or bool(parent.retyped & referred)


def _stages(reshaping: Reshaping) -> list[TableSchema]:
    """The table as it is; without foreign keys that are in the way; ready for rows; finished; with its foreign keys."""
    found, dropped, last = reshaping.found, reshaping.dropped, list(dict.fromkeys(reshaping.added_last))
    unlinked = with_constraints(
        found, [c for c in constraints_of(found) if not (isinstance(c, ForeignKey) and c in dropped)]
    )
    kept = [*(c for c in constraints_of(found) if c not in dropped), *reshaping.added_first]
    ready = replace(with_constraints(found, kept), columns=tuple(reshaping.columns.values()))
    final = replace(ready, columns=tuple((reshaping.columns | reshaping.final_columns).values()))
    finished = with_constraints(final, kept + [c for c in last if not isinstance(c, ForeignKey)])
    return [found, unlinked, ready, finished, with_constraints(final, kept + last)]


def _steps(reshaping: Reshaping) -> list[p.Step | None]:
    """One from each stage to the next, or None."""
    found, unlinked, ready, finished, linked = _stages(reshaping)
    steps: list[p.Step | None] = [
        p.Reshape(phase, before, after) if before != after else None
        for phase, before, after in (
            (Phase.CREATE, found, unlinked),
            (Phase.CREATE, unlinked, ready),
            (Phase.FINALIZE, ready, finished),
            (Phase.FINALIZE, finished, linked),
        )
    ]
    if reshaping.cleared or reshaping.renamed or reshaping.empties or reshaping.archive:
        cleared, renamed = frozenset(reshaping.cleared), reshaping.renamed
        steps[1] = p.Reshape(Phase.CREATE, unlinked, ready, cleared, renamed, reshaping.empties, reshaping.archive)
    return steps
