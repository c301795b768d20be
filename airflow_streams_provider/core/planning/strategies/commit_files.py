"""Writes new files out of sight. The commit adds them to their tables, and takes the removed ones out.

In a lake table, a row that is updated or deleted has its file rewritten. Plain files are only added and removed whole.
"""

from collections.abc import Iterator
from dataclasses import replace

from ... import plan as p
from ...plan import Phase
from ..work import Work
from .common import create_tables
from .keyed_writes import KeyedWrites


def steps(work: Work) -> Iterator[p.Step]:
    loads = work.loads.values()
    yield from create_tables(work)
    for table in work.tables.values():
        if table.found and table.is_repartitioned:
            yield p.Reshape(Phase.CREATE, replace(table.target, partition_by=table.found.partition_by), table.target)
    if work.task.empties_first:
        yield from (p.RemoveFiles(Phase.TRUNCATE, work.own_rows(load.target)) for load in loads if load.empties)
    yield from _write(work)


def _write(work: Work) -> Iterator[p.Step]:
    loads, keyed = work.loads.values(), KeyedWrites(work)
    staged = {load.name for load in loads if work.needs_merge(load)}
    for load in loads:
        if load.name in staged:
            yield p.Copy(Phase.WRITE, load, load.temporary_table, temporary=True)
    for load in loads:
        if load.empties:
            yield p.RemoveFiles(Phase.WRITE, work.own_rows(load.target))
        elif load.removal and not work.can.matches_keys:
            yield p.RemoveFiles(Phase.WRITE, load.scope)
    if work.can.matches_keys:
        yield from keyed.early_removals(staged)
    for load in loads:
        if load.name in staged:
            yield from keyed.merges((load.name,), lambda _: ())
        else:
            yield p.Copy(Phase.WRITE, load, load.name)
