"""The changes that `evolve` makes to a table: none of them can lose a value."""

from collections.abc import Iterable
from dataclasses import replace

from ..column_map import BoundColumn
from ..compare import too_narrow
from ..conversions import only_widens
from ..dialect import Dialect
from ..schema import Column, TableSchema
from ..types import holds


def evolution(
    columns: Iterable[BoundColumn], found: TableSchema, dialect: Dialect, *, has_rows: bool, is_shared: bool = False
) -> tuple[tuple[Column | None, Column], ...]:
    """Each column before and after."""
    changes: list[tuple[Column | None, Column]] = []
    for column in columns:
        new, old = column.wanted, column.found
        if old is None:
            # The rows that are there have no value for it, and one that a clock or sequence made up would be wrong.
            # Other shards' sources may lack the column, so there even a constant would be made up.
            default = new.default if new.default and new.default.literal is not None and not is_shared else None
            nullable = new.nullable or is_shared or (default is None and has_rows)
            added = replace(new, default=default, nullable=nullable, autoincrement=False, generated=None, clause="")
            changes.append((None, added))
            continue
        after = replace(old, nullable=old.nullable or (new.nullable and old.name not in found.primary_key))
        widens = only_widens(old.type, new.type) if is_shared else holds(new.type, old.type)
        if widens and too_narrow(column):
            after = replace(after, type=new.type, needs=new.needs)
            if new.type.charset != old.type.charset:
                after = replace(after, collation=new.collation, folding=new.folding)
        if after != old and not old.generated and dialect.can_alter(old, after):
            changes.append((old, after))
    return tuple(changes)


def evolution_for_log(
    wanted: TableSchema, found: TableSchema, soft_delete_columns: tuple[Column, ...], dialect: Dialect
) -> tuple[tuple[Column | None, Column], ...]:
    """A column that the source lacks must take NULL; and a soft delete needs its column.

    A log and a history go on past a dropped column, and one shard may lack a column that the others have.
    """
    dropped = [column for column in found.columns if not wanted.column(column.name)]
    relaxed = [
        (old, replace(old, nullable=True)) for old in dropped if old.needs_a_value and old.name not in found.primary_key
    ]
    added = [(None, column) for column in soft_delete_columns if not found.column(column.name)]
    return (*added, *(change for change in relaxed if dialect.can_alter(*change)))
