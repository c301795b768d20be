"""Writes rows that refer to each other in waves, for a database that may check a foreign key after each row.

Parents are inserted before their children, and deleted after them. Rows that refer in a circle do without their
references for a moment, where the columns take NULL.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from ...core import plan as p
from ...core.schema import ForeignKey, TableName, TableSchema
from ...core.sqltext import mentioned
from ..base import Counts
from .ddl import GenericDialect
from .session import GenericSession


def _keys_among(dialect: GenericDialect, tables: Collection[TableName]) -> list[ForeignKey]:
    return [key for key in dialect.references if key.table in tables and key.parent in tables]


def _optional_columns(table: TableSchema, keys: Sequence[ForeignKey]) -> set[str]:
    """Those in which a NULL frees a row from one of the keys."""
    columns = (table.by_name.get(name) for key in keys if key.table == table.name for name in key.columns)
    return {column.name for column in columns if column and column.nullable and not column.default}


def _until_settled(session: GenericSession, statements: Mapping[TableName, str]) -> Counter[TableName]:
    total: Counter[TableName] = Counter()
    while changed := +Counter({table: session.run(sql) for table, sql in statements.items()}):
        total += changed
    return total


def _has_its_parent(dialect: GenericDialect, key: ForeignKey) -> str:
    pairs = [(dialect.quote(a), dialect.quote(b)) for a, b in zip(key.columns, key.parent_columns, strict=True)]
    found = " AND ".join(f"r.{parent} = s.{child}" for child, parent in pairs)
    tests = [f"s.{child} IS NULL" for child, _ in pairs]
    tests.append(f"EXISTS (SELECT 1 FROM {dialect.table(key.parent)} r WHERE {found})")
    if key.table == key.parent:  # it may be its own
        tests.append(" AND ".join(f"s.{parent} = s.{child}" for child, parent in pairs))
    return f"({' OR '.join(tests)})"


def _wave(dialect: GenericDialect, step: p.Merge, load: p.Load, keys: Sequence[ForeignKey], without: set[str]) -> str:
    """Inserts the rows that the table lacks and that have their parents, with NULL in the columns `without`."""
    columns = tuple(column for column in load.columns if column.name not in without)
    written = {column.name for column in columns}
    (insert,) = dialect.changes(replace(step, loads=(replace(load, columns=columns, updates=False),)))
    binding = [key for key in keys if key.table == load.name and written.issuperset(key.columns)]
    # The statement ends in the WHERE that skips present rows.
    return " AND ".join([insert.sql, *(_has_its_parent(dialect, key) for key in binding)])


def merge_parents_first(session: GenericSession, step: p.Merge, merge: Callable[[p.Merge], Counts]) -> Counts:
    dialect = session.dialect
    keys = _keys_among(dialect, [load.name for load in step.loads])
    waved = {x.name: replace(x, skips_present=True) for x in step.loads if keys and x.inserts and x.key}
    whole = _until_settled(session, {name: _wave(dialect, step, load, keys, set()) for name, load in waved.items()})
    # The merge then gives them their references, so it must be free to update any row that it matches.
    circling = {
        name: _wave(dialect, step, load, keys, _optional_columns(load.target, keys) - set(load.key))
        for name, load in waved.items()
        if load.updates or load.starts_empty
    }
    partly = _until_settled(session, circling)
    rest = [waved.get(load.name, load) for load in step.loads]
    merged = merge(replace(step, loads=tuple(replace(x, updates=x.updates or x.name in partly) for x in rest)))
    counts = {load.name: Counter(merged.get(load.name)) for load in step.loads}
    for name, load in waved.items():
        counts[name]["inserted"] += whole[name] + partly[name]
        counts[name]["updated"] = max(counts[name]["updated"] - partly[name], 0) if load.updates else 0
    return counts


def _delete(
    session: GenericSession, doomed: Sequence[tuple[TableSchema, str]], keys: Sequence[ForeignKey]
) -> Counter[TableName]:
    """Of each table, deletes the rows `t` that meet its condition and that no row of these tables refers to."""
    dialect, deletes = session.dialect, {}
    for table, where in doomed:
        children = (key for key in keys if key.parent == table.name)
        tests = [f"NOT EXISTS (SELECT 1 FROM {dialect.table(k.table)} c WHERE {dialect.refers(k)})" for k in children]
        deletes[table.name] = f"{dialect.delete(dialect.relation(table))} WHERE {' AND '.join([where, *tests])}"
    deleted = _until_settled(session, deletes)
    for table, where in doomed:
        # A column that the condition looks at keeps its value, or the row would no longer meet it.
        names = sorted(_optional_columns(table, keys) - mentioned(where, dialect.engine, table.by_name))
        if names:
            assignments = ", ".join(f"{dialect.quote(name)} = NULL" for name in names)
            session.run(dialect.update_own(dialect.relation(table), assignments, where))
    return deleted + _until_settled(session, deletes)


def remove_children_first(session: GenericSession, step: p.Remove, remove: Callable[[p.Remove], Counts]) -> Counts:
    dialect, loads = session.dialect, [load for load in step.loads if not load.soft_delete]
    # A cascade takes the children itself, and must find them by their references.
    keys = [key for key in _keys_among(dialect, [load.name for load in loads]) if not key.cascades]
    counts: dict[TableName, Counter[str]] = defaultdict(Counter)
    if keys and not step.still_referenced_by:
        for name, count in _delete(session, [(x.target, dialect.is_removed(x)) for x in loads], keys).items():
            counts[name]["deleted"] += count
    for name, counted in remove(step).items():
        counts[name].update(counted)
    return counts


def empty_children_first(session: GenericSession, step: p.Empty) -> None:
    names = [table.name for table in step.deleted]
    keys = _keys_among(session.dialect, names)
    if any(names.index(key.table) >= names.index(key.parent) for key in keys):
        _delete(session, [(table, "1 = 1") for table in step.deleted], keys)
