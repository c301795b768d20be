"""Drops the target's copies of constraints that this stream would not have created.

A shared table gets the constraints of the first shard's source. Each later shard drops those that it lacks, so it
ends up with the ones that all have, whichever ran first. A constraint that someone made in the target is never dropped.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..cdc.constraints import (
    Constraint,
    by_name_if_found,
    constraints_of,
    describe_constraints,
    find_copies,
    obsolete,
    restricts_rows,
    with_constraints,
)
from ..cdc.definition import CopiedConstraint
from ..dialect import Dialect
from ..findings import Finding, error, warning
from ..plan import Phase, Reshape, TablePlan
from ..policies import SchemaPolicy
from ..remedies import USE_EVOLVE
from ..schema import Check, ForeignKey, Index, Right, TableName, TableSchema
from ..shards import column_set
from ..state import StoredConstraints, TargetState
from ..table_job import TableJob
from ..task import Purpose, Task
from .checks.rights import missing_right
from .draft import make_drafts


@dataclass(frozen=True)
class Loosened:
    """The steps come before all others of the plan, which is made for these tables and this state."""

    tables: Sequence[TableJob]
    state: TargetState
    steps: tuple[Reshape, ...] = ()
    findings: tuple[Finding, ...] = ()


def copied_constraints(stored: StoredConstraints, table: TablePlan) -> StoredConstraints:
    """What the ledger is to know of a shared table after this plan. It forgets a constraint once that is gone."""
    known = _remembered(stored)
    if table.built and table.wanted:
        known |= describe_constraints(table.wanted)
    else:
        standing = {text: copy for text, copy in known.items() if find_copies([copy], table.target)}
        known = {text: by_name_if_found(copy, table.target) for text, copy in standing.items()}
    return {text: list(copy) for text, copy in known.items()}


def _remembered(stored: StoredConstraints) -> dict[str, CopiedConstraint]:
    return {text: CopiedConstraint(*copy) for text, copy in stored.items()}


def loosen(task: Task, tables: Sequence[TableJob], state: TargetState, dialect: Dialect) -> Loosened:
    if not (dialect.capabilities.has_constraints and task.applies_policy) or task.drops_tables or task.write_sql:
        return Loosened(tables, state)
    to_filtered = list(_keys_to_filtered_parents(tables, state)) if task.purpose is Purpose.CDC_COPY else []
    if task.policy is not SchemaPolicy.EVOLVE:
        return Loosened(tables, state, findings=tuple(map(_key_in_the_way, to_filtered)))

    dropped: list[tuple[TableName, Constraint]] = [(key.table, key) for key in to_filtered]
    if task.shard and state.tables:
        dropped += _of_other_shards(tables, state, dialect)
    dropped = list(dict.fromkeys(dropped))
    findings = tuple(_findings(task, state, dialect, dropped))
    steps: list[Reshape] = []
    for kinds in ((ForeignKey,), (Index, Check)):  # a foreign key may rest on another table's index
        for name, table in state.tables.items():
            gone = [found for owner, found in dropped if owner == name and isinstance(found, kinds)]
            if gone:
                kept = [found for found in constraints_of(table.schema) if found not in gone]
                steps.append(Reshape(Phase.CREATE, table.schema, with_constraints(table.schema, kept)))
                state = _with_table(state, steps[-1].after)
    if task.shard:
        tables = [_without_unfounded_keys(table, tables, state) for table in tables]
    return Loosened(tables, state, tuple(steps), findings)


def _with_table(state: TargetState, table: TableSchema) -> TargetState:
    tables = {**state.tables, table.name: replace(state.tables[table.name], schema=table)}
    other_keys = (key for key in state.foreign_keys if key.table != table.name)
    return replace(state, tables=tables, foreign_keys=(*other_keys, *table.foreign_keys))


def _target_columns(job: TableJob, names: Sequence[str]) -> frozenset[str]:
    """The target's columns for those of one of the source's keys."""
    return column_set((*job.shard, *map(job.columns.target_name, names)))


def _keys_to_filtered_parents(tables: Sequence[TableJob], state: TargetState) -> Iterator[ForeignKey]:
    """Under CDC, children stay when their parent leaves the filter."""
    filtered = {table.source.name: table.target for table in tables if table.where}
    for job in tables:
        if job.target in state.tables:
            keys = (key for key in job.source.foreign_keys if key.parent in filtered)
            links = {(_target_columns(job, key.columns), filtered[key.parent]) for key in keys}
            found = state.tables[job.target].schema.foreign_keys
            yield from (key for key in found if (column_set(key.columns), key.parent) in links)


def _of_other_shards(
    tables: Sequence[TableJob], state: TargetState, dialect: Dialect
) -> list[tuple[TableName, Constraint]]:
    """What another shard's source has brought, and could refuse, delete or change a row of this one."""
    designs, _ = dialect.design(make_drafts(tables, dialect.capabilities)[0], state)
    selected = {table.source.name for table in tables}
    lacked: list[tuple[TableName, Constraint]] = []
    for job, wanted in zip(tables, designs, strict=True):
        # A stream that only updates or deletes may read a few columns, which say nothing of its source's rules.
        if job.target not in state.tables or not job.mode.inserts:
            continue
        found = state.tables[job.target].schema
        # The design lacks the source's keys to the tables that this run leaves out.
        unplanned = {_target_columns(job, key.columns) for key in job.source.foreign_keys if key.parent not in selected}
        for constraint in obsolete(_remembered(state.copied_constraints.get(job.target, {})), wanted, found):
            is_unplanned = isinstance(constraint, ForeignKey) and column_set(constraint.columns) in unplanned
            if restricts_rows(constraint) and not is_unplanned:
                lacked.append((job.target, constraint))
    staying = [key for key in state.foreign_keys if (key.table, key) not in lacked]
    return [(name, found) for name, found in lacked if not _is_needed(found, state.tables[name].schema, staying)]


def _is_needed(constraint: Constraint, table: TableSchema, keys: Sequence[ForeignKey]) -> bool:
    """Whether the other shards' rows are matched by it, or a foreign key rests on it."""
    if not (isinstance(constraint, Index) and constraint.is_key):
        return False
    referred = (key.parent_columns for key in keys if key.parent == table.name)
    return column_set(constraint.columns) in map(column_set, (table.key, *referred))


def _without_unfounded_keys(job: TableJob, tables: Sequence[TableJob], state: TargetState) -> TableJob:
    """A table gets no foreign key to a unique key that its shared parent lacks, since another shard's source does."""
    parents = {table.source.name: table for table in tables if table.target in state.tables}

    def is_founded(key: ForeignKey) -> bool:
        parent = parents.get(key.parent)
        if parent is None or not state.copied_constraints.get(parent.target) or state.records[parent.target].unfinished:
            return True
        unique = (index.columns for index in state.tables[parent.target].schema.indexes if index.is_key)
        return _target_columns(parent, key.parent_columns) in map(column_set, unique)

    keys = tuple(filter(is_founded, job.source.foreign_keys))
    return replace(job, source=replace(job.source, foreign_keys=keys))


def _findings(
    task: Task, state: TargetState, dialect: Dialect, dropped: Sequence[tuple[TableName, Constraint]]
) -> Iterator[Finding]:
    for name, constraint in dropped:
        problem = f"Its {_described(constraint)} is dropped, since this stream's rows need not meet it."
        yield warning("constraint_dropped", name, problem)
        if grant := state.grants.get((Right.ALTER, name)):
            yield missing_right(grant)
        if task.cascade and not dialect.capabilities.checks_references:
            problem = (
                "It must be made again without a constraint, and cascade=True would delete the rows that refer to it."
            )
            remedy = "run once without cascade=True, and in a load with structure_only=True"
            yield error("cascade_while_altering", name, problem, remedy)


def _described(constraint: Constraint) -> str:
    match constraint:
        case Index():
            return f"unique index {constraint.name or ', '.join(constraint.columns)}"
        case Check():
            return f"check {constraint.name or constraint.sql}"
    return str(constraint)


def _key_in_the_way(key: ForeignKey) -> Finding:
    problem = f"Its {key} can't hold, since children stay when their parent leaves the filter."
    return warning("foreign_key_to_filtered_table", key.table, problem, "drop that key", USE_EVOLVE)
