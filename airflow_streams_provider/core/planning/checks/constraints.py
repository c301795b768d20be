"""What the target's own rules would do to the steps."""

from collections.abc import Iterator, Sequence

from ...findings import Finding, error, warning
from ...plan import AddConstraints, Load, Step, Unvalidated
from ...remedies import SET_FOREIGN_KEYS_OFF
from ...schema import Right
from ..work import Work
from .events import events_by_table


def check_constraints(work: Work, steps: Sequence[Step]) -> Iterator[Finding]:
    yield from _refused_changes(work, steps)
    for load in work.loads.values():
        for constraint in work.unvalidated(load):
            if effect := _effect_of_lifting(work, load, constraint):
                cause = f"The constraint {constraint.name} is NOT VALID, so the source's old rows may break it."
                yield warning("constraint_not_valid", load.name, f"{cause} {effect}")
    if work.can.checks_references_late:
        yield from _keyless_parents(work, steps)


def _refused_changes(work: Work, steps: Sequence[Step]) -> Iterator[Finding]:
    for name, events in events_by_table(steps).items():
        if name in work.tables and not work.tables[name].is_new:
            refuses = work.tables[name].target.refuses
            for reason in dict.fromkeys(refuses[event] for event in events if event in refuses):
                yield error("change_refused", name, f"The target would refuse to update or delete its rows: {reason}")


def _effect_of_lifting(work: Work, load: Load, constraint: Unvalidated) -> str | None:
    if grant := work.state.grants.get((Right.ALTER, load.name)):
        return f"Only the table's owner can write those. Drop the constraint, or run on the target: {grant}"
    if constraint.parent and constraint.parent not in work.loads:
        return f"So any row is written, even if {constraint.parent} lacks its parent. Load that table too."
    if work.task.keep_readable:
        return "If one is written, readers wait despite keep_readable. To avoid that, drop the constraint."
    return None


def _keyless_parents(work: Work, steps: Sequence[Step]) -> Iterator[Finding]:
    added = [key for step in steps if isinstance(step, AddConstraints) for key in step.foreign_keys]
    for key in added:
        if not work.tables[key.parent].target.is_unique(key.parent_columns):
            yield error(
                "parent_without_key",
                key.table,
                f"The {key} needs a unique key on ({', '.join(key.parent_columns)}), which the target's table lacks.",
                "add that key",
                SET_FOREIGN_KEYS_OFF,
            )
