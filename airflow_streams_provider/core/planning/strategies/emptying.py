"""Empties tables: by TRUNCATE where that is allowed and safe for readers, and else by DELETE."""

from collections.abc import Collection, Iterable

from ...graph import parents_first, reach
from ...plan import Empty, Phase
from ...schema import ForeignKey, Right, TableName, TableSchema
from ..work import Work


def empty_first(work: Work) -> Empty:
    """In a commit of its own."""
    return empty_step(work, Phase.TRUNCATE, _truncatable(work, work.emptied if work.can.truncates else ()))


def tables_to_truncate(work: Work, staged: Collection[TableName]) -> set[TableName]:
    """Within a write. An older snapshot finds a truncated table empty, unless its rows are then copied in frozen."""
    if not (work.can.truncates and work.can.transactional_ddl) or work.task.keep_readable:
        return set()

    def is_copied_frozen(name: TableName) -> bool:
        load = work.loads.get(name)
        return load is not None and load.empties and name not in staged and not load.target.partitioned

    return _truncatable(work, filter(is_copied_frozen, work.emptied))


def empty_step(work: Work, phase: Phase, truncated: Collection[TableName]) -> Empty:
    def schema(name: TableName) -> TableSchema:
        known = work.state.tables.get(name)
        return known.schema if known else TableSchema(name, work.dialect.engine, (), partitioned=True)

    groups = parents_first(sorted(work.emptied), work.keys)
    children_first = [name for group in reversed(groups) for name in group]
    deleted = tuple(schema(name) for name in children_first if name not in truncated)
    return Empty(
        phase,
        truncated=tuple(schema(name) for name in children_first if name in truncated),
        deleted=deleted,
        protected=_keys_of_replicas(work),
        within={table.name: work.own_rows(table) for table in deleted} if work.task.shard else {},
    )


def _truncatable(work: Work, wanted: Iterable[TableName]) -> set[TableName]:
    """A table can be truncated only together with all that refer to it."""
    if work.task.shard:
        return set()
    deleted = work.emptied - {name for name in wanted if work.state.may(Right.TRUNCATE, name)}
    deleted |= {key.parent for key in _keys_of_replicas(work)}
    return work.emptied - reach(deleted, ((key.table, key.parent) for key in work.keys))


def _keys_of_replicas(work: Work) -> tuple[ForeignKey, ...]:
    """Those by which a table that CDC keeps refers to an emptied one."""
    return tuple(key for key in work.keys if key.parent in work.emptied and key.table in work.replicated)
