"""Takes a `Reshape` step apart into the single changes that each engine spells."""

from dataclasses import dataclass, replace

from ...core import plan as p
from ...core.cdc.constraints import columns_used, constraints_of, with_constraints
from ...core.schema import Column, TableSchema


@dataclass(frozen=True)
class Difference:
    """How a table's definition changes. A pair of columns is before and after, both under the new name."""

    dropped: TableSchema  # the table with only the indexes and constraints that are dropped
    added: TableSchema  # the table with only those that are added
    removed: list[Column]
    renamed: dict[str, str]  # from the old name to the new
    altered: list[tuple[Column, Column]]  # these keep their values
    cleared: list[tuple[Column, Column]]  # their values are discarded
    new: list[Column]

    def add_constraints_step(self, step: p.Reshape) -> p.AddConstraints:
        """The step that adds the new indexes and constraints."""
        return p.AddConstraints(step.phase, step.after, self.added.indexes, self.added.checks, self.added.foreign_keys)


def difference(step: p.Reshape) -> Difference:
    """A constraint on a column that is cleared or renamed is dropped and added again."""
    before, after = step.before, step.after
    replaced_columns = step.cleared | step.renamed.keys()
    kept = [
        constraint
        for constraint in constraints_of(before)
        if constraint in constraints_of(after) and not columns_used(constraint, before) & replaced_columns
    ]
    old_by_new_name = {}
    for column in before.columns:
        name = step.renamed.get(column.name, column.name)
        old_by_new_name[name] = replace(column, name=name)
    pairs = [(old_by_new_name[column.name], column) for column in after.columns if column.name in old_by_new_name]
    return Difference(
        dropped=with_constraints(before, [found for found in constraints_of(before) if found not in kept]),
        added=with_constraints(after, [found for found in constraints_of(after) if found not in kept]),
        removed=[column for name, column in old_by_new_name.items() if name not in after.by_name],
        renamed=dict(step.renamed),
        altered=[(old, new) for old, new in pairs if old != new and new.name not in step.cleared],
        cleared=[(old, new) for old, new in pairs if new.name in step.cleared],
        new=[column for column in after.columns if column.name not in old_by_new_name],
    )
