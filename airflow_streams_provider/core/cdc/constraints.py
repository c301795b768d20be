"""Tells the target's copies of a source's constraints and indexes from those that someone made in the target."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from ..compare import index_signature
from ..names import digest
from ..schema import Check, ForeignKey, Index, TableSchema
from ..sqltext import mentioned, signature
from .definition import CopiedConstraint

Constraint = Index | Check | ForeignKey


def constraints_of(table: TableSchema) -> list[Constraint]:
    return [*table.indexes, *table.checks, *table.foreign_keys]


def with_constraints(table: TableSchema, constraints: Collection[Constraint]) -> TableSchema:
    return replace(
        table,
        indexes=tuple(found for found in constraints if isinstance(found, Index)),
        checks=tuple(found for found in constraints if isinstance(found, Check)),
        foreign_keys=tuple(found for found in constraints if isinstance(found, ForeignKey)),
    )


def restricts_rows(constraint: Constraint) -> bool:
    return not isinstance(constraint, Index) or constraint.unique or constraint.constraint


def columns_used(constraint: Constraint, table: TableSchema) -> set[str]:
    if isinstance(constraint, ForeignKey):
        return set(constraint.columns)
    if isinstance(constraint, Check):
        return mentioned(constraint.sql, table.engine, table.by_name)
    expressions = [constraint.where, *(part.expression for part in constraint.parts)]
    included = (constraint.definition or "").partition(" INCLUDE ")[2]
    return {
        *constraint.columns,
        *mentioned(" ".join(filter(None, [*expressions, included])), table.engine, table.by_name),
    }


def describe_constraints(wanted: TableSchema) -> dict[str, CopiedConstraint]:
    """What `Definition.constraints` stores of a table. `wanted` is the source's table as we would create it."""
    return {_whole_text(found): describe_copy(found, wanted) for found in constraints_of(wanted)}


def describe_copy(constraint: Constraint, table: TableSchema) -> CopiedConstraint:
    """What to recognize a copy by. A server prints a definition in its own way, so the text would not do."""
    match constraint:
        case Index():
            mark = index_signature(constraint, table)
        case Check():
            mark = signature(constraint.sql, table.engine, table.by_name)
        case ForeignKey():
            mark = str(constraint.link).casefold()
    kind = type(constraint).__name__
    name = f"{kind} {constraint.name}" if constraint.name else constraint.name
    return CopiedConstraint(name, digest(kind, _in_order(mark)))


def find_copies(remembered: Collection[CopiedConstraint], found: TableSchema) -> list[Constraint]:
    """The target's copies of these constraints. One whose name the target lacks is found by its signature."""
    described = [(constraint, describe_copy(constraint, found)) for constraint in constraints_of(found)]
    names = {known.name for known in remembered} & {copy.name for _, copy in described if copy.name}
    signatures = {known.signature for known in remembered if known.name not in names}
    return [constraint for constraint, copy in described if copy.name in names or copy.signature in signatures]


def by_name_if_found(known: CopiedConstraint, found: TableSchema) -> CopiedConstraint:
    """Once a copy is found by its name, another constraint that merely looks like it is never taken for it."""
    has_namesake = known.name and any(describe_copy(other, found).name == known.name for other in constraints_of(found))
    return known._replace(signature="") if has_namesake else known


def obsolete(remembered: Mapping[str, CopiedConstraint], wanted: TableSchema, found: TableSchema) -> list[Constraint]:
    """The target's copies of what the source once had, and has since dropped or changed."""
    current = describe_constraints(wanted)
    gone = [known for text, known in remembered.items() if text not in current]
    if not gone:
        return []
    # Two may share a signature, and then the name tells which is which.
    unchanged = {known.name for text, known in remembered.items() if text in current and known.name}
    unchanged -= {known.name for known in gone}
    return [
        constraint for constraint in find_copies(gone, found) if describe_copy(constraint, found).name not in unchanged
    ]


def _whole_text(constraint: Constraint) -> str:
    """A digest that changes with any part of the constraint's definition."""
    match constraint:
        case Index():
            parts = [(part.column, part.expression, part.prefix) for part in constraint.parts]
            return digest(parts, constraint.unique, constraint.primary, constraint.where, constraint.definition)
        case Check():
            return digest(constraint.sql)
    rules = constraint.on_delete, constraint.on_update, constraint.match_full, constraint.deferral
    return digest(constraint.columns, str(constraint.parent), constraint.parent_columns, *rules)


def _in_order(mark: object) -> object:
    """The same with each set sorted, since a set prints in another order in each process."""
    if isinstance(mark, frozenset):
        return sorted(mark)
    return [_in_order(part) for part in mark] if isinstance(mark, tuple) else mark
