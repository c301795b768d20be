"""Writes rows that refer to each other in order, for a database that may check a foreign key after each row.

Parents are inserted before their children, and deleted after them. Each statement takes the rows that are ready, and is
repeated until it finds none. Rows that refer in a circle do without their references for a moment, where the columns
take NULL.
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


def merge_parents_first(session: GenericSession, step: p.Merge, merge: Callable[[p.Merge], Counts]) -> Counts:
    """Inserts the missing rows in order, and leaves the updates to `merge`."""
    dialect = session.dialect
    keys = _keys_among(dialect, [load.name for load in step.loads])
    ordered = {}
    if keys:
        ordered = {load.name: replace(load, skips_present=True) for load in step.loads if load.inserts and load.key}

    complete_inserts = {name: _insert_ready_rows(dialect, step, load, keys) for name, load in ordered.items()}
    inserted_complete = _repeat_until_done(session, complete_inserts)

    # The rows that are left refer in a circle, and go in without their references. The merge then sets those, so it
    # must be free to update any row that it matches.
    partial_inserts = {}
    for name, load in ordered.items():
        if load.updates or load.starts_empty:
            left_null = _nullable_references(load.target, keys) - set(load.key)
            partial_inserts[name] = _insert_ready_rows(dialect, step, load, keys, left_null)
    inserted_partial = _repeat_until_done(session, partial_inserts)

    loads = [ordered.get(load.name, load) for load in step.loads]
    loads = [replace(load, updates=load.updates or load.name in inserted_partial) for load in loads]
    merged = merge(replace(step, loads=tuple(loads)))

    counts = {load.name: Counter(merged.get(load.name)) for load in step.loads}
    for name, load in ordered.items():
        counts[name]["inserted"] += inserted_complete[name] + inserted_partial[name]
        # Setting the references of a new row does not count as an update.
        counts[name]["updated"] = max(counts[name]["updated"] - inserted_partial[name], 0) if load.updates else 0
    return counts


def remove_children_first(session: GenericSession, step: p.Remove, remove: Callable[[p.Remove], Counts]) -> Counts:
    """Deletes in order what it can, and leaves the rest to `remove`."""
    dialect = session.dialect
    loads = [load for load in step.loads if not load.soft_delete]
    # A cascade takes the children itself, and must find them by their references.
    keys = [key for key in _keys_among(dialect, [load.name for load in loads]) if not key.cascades]
    counts: dict[TableName, Counter[str]] = defaultdict(Counter)
    if keys and not step.still_referenced_by:
        conditions = [(load.target, dialect.is_removed(load)) for load in loads]
        for name, count in _delete_in_order(session, conditions, keys).items():
            counts[name]["deleted"] += count
    for name, counted in remove(step).items():
        counts[name].update(counted)
    return counts


def empty_children_first(session: GenericSession, step: p.Empty) -> None:
    """Does nothing if the step's own order has each child table before its parent."""
    names = [table.name for table in step.deleted]
    keys = _keys_among(session.dialect, names)
    if any(names.index(key.table) >= names.index(key.parent) for key in keys):
        scopes = [step.within.get(table.name, p.Read(table)) for table in step.deleted]
        conditions = [(rows.table, " AND ".join(session.dialect.conditions(rows)) or "1 = 1") for rows in scopes]
        _delete_in_order(session, conditions, keys)


def _keys_among(dialect: GenericDialect, tables: Collection[TableName]) -> list[ForeignKey]:
    return [key for key in dialect.foreign_keys if key.table in tables and key.parent in tables]


def _nullable_references(table: TableSchema, keys: Sequence[ForeignKey]) -> set[str]:
    """The columns in which a NULL frees a row from one of the keys, and which are NULL if they are left out."""
    referring = {name for key in keys if key.table == table.name for name in key.columns}
    return {
        column.name for column in table.columns if column.name in referring and column.nullable and not column.default
    }


def _repeat_until_done(session: GenericSession, statements: Mapping[TableName, str]) -> Counter[TableName]:
    """Runs the statements until none changes a row. Only the tables that were changed have a count."""
    total: Counter[TableName] = Counter()
    while True:
        counts = {table: session.run(sql) for table, sql in statements.items()}
        changed = {table: count for table, count in counts.items() if count > 0}
        if not changed:
            return total
        total.update(changed)


def _insert_ready_rows(
    dialect: GenericDialect, step: p.Merge, load: p.Load, keys: Sequence[ForeignKey], left_null: Collection[str] = ()
) -> str:
    """The INSERT of the rows that the table lacks and whose parents are there."""
    columns = tuple(column for column in load.columns if column.name not in left_null)
    written = {column.name for column in columns}
    (insert,) = dialect.changes(replace(step, loads=(replace(load, columns=columns, updates=False),)))
    checked_keys = [key for key in keys if key.table == load.name and written.issuperset(key.columns)]
    # The statement ends in the WHERE that skips present rows.
    return " AND ".join([insert.sql, *(_has_its_parent(dialect, key) for key in checked_keys)])


def _has_its_parent(dialect: GenericDialect, key: ForeignKey) -> str:
    """The condition that the staged row `s` satisfies the key."""
    pairs = list(zip(map(dialect.quote, key.columns), map(dialect.quote, key.parent_columns), strict=True))
    is_parent = " AND ".join(f"r.{parent} = s.{child}" for child, parent in pairs)
    tests = [f"s.{child} IS NULL" for child, _ in pairs]
    tests.append(f"EXISTS (SELECT 1 FROM {dialect.table(key.parent)} r WHERE {is_parent})")
    if key.table == key.parent:  # a row may be its own parent
        tests.append(" AND ".join(f"s.{parent} = s.{child}" for child, parent in pairs))
    return f"({' OR '.join(tests)})"


def _delete_in_order(
    session: GenericSession, conditions: Sequence[tuple[TableSchema, str]], keys: Sequence[ForeignKey]
) -> Counter[TableName]:
    """Of each table, deletes the rows `t` that meet its condition and that no row of these tables refers to."""
    dialect = session.dialect
    deletes = {}
    for table, where in conditions:
        has_no_children = [
            f"NOT EXISTS (SELECT 1 FROM {dialect.table(key.table)} c WHERE {dialect.child_refers_to_parent(key)})"
            for key in keys
            if key.parent == table.name
        ]
        deletes[table.name] = (
            f"{dialect.delete(dialect.relation(table))} WHERE {' AND '.join([where, *has_no_children])}"
        )
    deleted = _repeat_until_done(session, deletes)

    # The rows that are left refer in a circle, which NULL breaks.
    for table, where in conditions:
        # A column that the condition looks at keeps its value, or the row would no longer meet it.
        names = sorted(_nullable_references(table, keys) - mentioned(where, dialect.engine, table.by_name))
        if names:
            assignments = ", ".join(f"{dialect.quote(name)} = NULL" for name in names)
            session.run(dialect.update_in_place(dialect.relation(table), assignments, where))
    return deleted + _repeat_until_done(session, deletes)
