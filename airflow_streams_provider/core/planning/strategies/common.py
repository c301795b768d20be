"""The steps that more than one strategy has."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ... import plan as p
from ...plan import Phase
from ...sqltext import statements
from ..work import Work


def create_tables(work: Work) -> Iterator[p.Step]:
    """Drops, creates and alters the tables themselves."""
    if work.dropped:
        yield p.Drop(Phase.CREATE, tuple(work.dropped), tuple(work.severed_keys), work.task.cascade)
    if new := tuple(table.target for table in work.tables.values() if table.is_new):
        yield p.Create(Phase.CREATE, new)
    for name in work.dropped:
        if kept := tuple(filter(work.can_restore, work.state.tables[name].schema.attachments)):
            yield p.Restore(Phase.CREATE, name, kept)
    for table in work.tables.values():
        if table.changes:
            yield p.Alter(Phase.CREATE, work.state.tables[table.name].schema, table.changes)


def run_pre_sql(work: Work) -> Iterator[p.Step]:
    for sql in statements(work.task.pre_sql, work.dialect.engine):
        yield p.RunSql(Phase.WRITE, sql)


def advance_sequences(loads: Iterable[p.Load]) -> Iterator[p.Step]:
    if with_sequences := tuple(load for load in loads if load.advances_sequences):
        yield p.AdvanceSequences(Phase.WRITE, with_sequences)


def finish_tables(work: Work, *, in_place: bool) -> Iterator[p.Step]:
    """Gives new tables what they still lack.

    A write `in_place` has added the unique keys of its tables, and has not checked the foreign keys that come here.
    """
    unfinished = [t for t in work.tables.values() if t.built and (t.is_new or t.name in work.state.tables)]
    lacking = [work.lacking(table) for table in unfinished]
    for table, step in zip(unfinished, lacking, strict=True):
        has_unique_keys = in_place and table.load and Phase.WRITE in work.task.phases
        indexes = tuple(index for index in step.indexes if not (index.unique and has_unique_keys))
        if indexes or step.checks:
            yield replace(step, indexes=indexes, foreign_keys=())
    keys = tuple(key for step in lacking for key in step.foreign_keys)
    if keys and in_place and not work.can.checks_references_late:
        yield p.CheckReferences(Phase.FINALIZE, keys)
    for step in lacking:
        if step.foreign_keys:
            yield replace(step, indexes=(), checks=())
    # Statistics of an empty table would mislead the server's planner once it is filled.
    if filled := tuple(table.name for table in unfinished if table.load or (table.had_rows and not table.is_new)):
        yield p.Analyze(Phase.FINALIZE, filled)
