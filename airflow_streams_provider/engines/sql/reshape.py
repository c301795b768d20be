"""Takes a `Reshape` step apart, for each engine to spell."""

from dataclasses import dataclass, replace

from ...core import plan as p
from ...core.cdc.constraints import columns_used, constraints_of, with_constraints
from ...core.schema import Column, TableSchema


@dataclass(frozen=True)
class Difference:
    dropped: TableSchema  # with only the indexes and constraints that go
    added: TableSchema  # with only those that come
    removed: list[Column]
    renamed: dict[str, str]
    altered: list[tuple[Column, Column]]  # before and after; a renamed one under its new name
    cleared: list[tuple[Column, Column]]
    new: list[Column]

    def extension(self, step: p.Reshape) -> p.AddConstraints:
        return p.AddConstraints(step.phase, step.after, self.added.indexes, self.added.checks, self.added.foreign_keys)


def difference(step: p.Reshape) -> Difference:
    before, after, replaced = step.before, step.after, step.cleared | step.renamed.keys()
    kept = [c for c in constraints_of(before) if c in constraints_of(after) and not columns_used(c, before) & replaced]
    old = {(name := step.renamed.get(c.name, c.name)): replace(c, name=name) for c in before.columns}
    pairs = [(old[column.name], column) for column in after.columns if column.name in old]
    return Difference(
        with_constraints(before, [found for found in constraints_of(before) if found not in kept]),
        with_constraints(after, [found for found in constraints_of(after) if found not in kept]),
        [column for name, column in old.items() if name not in after.by_name],
        dict(step.renamed),
        [(then, now) for then, now in pairs if then != now and now.name not in step.cleared],
        [(then, now) for then, now in pairs if now.name in step.cleared],
        [column for column in after.columns if column.name not in old],
    )
