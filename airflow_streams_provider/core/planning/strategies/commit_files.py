"""Writes new files out of sight. The commit adds them to their tables, and takes the removed ones out."""

from collections.abc import Iterator

from ... import plan as p
from ...plan import Phase
from ..work import Work
from .common import create_tables


def steps(work: Work) -> Iterator[p.Step]:
    loads = work.loads.values()
    yield from create_tables(work)
    if work.task.empties_first:
        yield from (p.RemoveFiles(Phase.TRUNCATE, work.own_rows(load.target)) for load in loads if load.empties)
    for load in loads:
        if load.empties:
            yield p.RemoveFiles(Phase.WRITE, work.own_rows(load.target))
        elif load.removal:
            yield p.RemoveFiles(Phase.WRITE, load.scope)
    for load in loads:
        yield p.Copy(Phase.WRITE, load, load.name)
