"""The changes that `evolve` makes to a table: none of them can lose a value."""

from dataclasses import replace

from .compare import Pair, too_narrow
from .plan import Dialect
from .schema import Column, TableSchema
from .types import holds


def evolution(
    pairs: list[Pair], found: TableSchema, dialect: Dialect, *, has_rows: bool
) -> tuple[tuple[Column | None, Column], ...]:
    """Each column before and after."""
    changes: list[tuple[Column | None, Column]] = []
    for pair in pairs:
        new, old = pair.wanted, pair.found
        if old is None:
            # The rows that are there have no value for it, and one that a clock or counter made up would be wrong.
            default = new.default if new.default and new.default.literal is not None else None
            nullable = new.nullable or (default is None and has_rows)
            added = replace(new, default=default, nullable=nullable, counter=False, generated=None, clause="")
            changes.append((None, added))
            continue
        after = replace(old, nullable=old.nullable or (new.nullable and old.name not in found.primary_key))
        if too_narrow(pair) and holds(new.type, old.type):
            after = replace(after, type=new.type, needs=new.needs)
            if new.type.charset != old.type.charset:
                after = replace(after, collation=new.collation, folding=new.folding)
        if after != old and not old.generated and dialect.can_alter(old, after):
            changes.append((old, after))
    return tuple(changes)
