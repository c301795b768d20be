"""The last strategy: the unique indexes are dropped until the table's rows are written. That blocks readers."""

from collections.abc import Sequence

from ....core.plan import AddConstraints, Load
from .indexes import conflicting_indexes
from .merge_attempt import MergeAttempt


def drop_unique_indexes(attempt: MergeAttempt, loads: Sequence[Load]) -> bool:
    step, table = attempt.step, loads[0].target
    # An index that a foreign key refers to can't be dropped.
    referenced = [set(key.parent_columns) for key in step.enforced if key.parent == table.name]
    indexes = tuple(index for index in conflicting_indexes(loads[0]) if set(index.columns) not in referenced)
    if not step.whole or not indexes:
        return False
    if not attempt.target.drop_indexes(table, indexes):
        return False

    def rebuild() -> None:
        attempt.target.execute(AddConstraints(step.phase, table, indexes))

    attempt.finishers[table.name] = rebuild
    return True
