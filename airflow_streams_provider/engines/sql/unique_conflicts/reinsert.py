"""The second strategy: the rows that give up a unique value are deleted, and inserted again with their new values.

It is used only where no trigger and no foreign key would act on the delete or the insert.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ....core.errors import DataError
from ....core.plan import Load, Merge, Removal, Remove
from ....core.schema import Event, ForeignKey
from .indexes import conflicting_columns
from .merge_attempt import MergeAttempt


def delete_and_reinsert(attempt: MergeAttempt, loads: Sequence[Load]) -> bool:
    target, sql, phase = attempt.target, attempt.dialect, attempt.step.phase
    table = loads[0].target
    if any(trigger.events & (Event.INSERT | Event.DELETE) for trigger in table.triggers):
        return False

    inserts = []
    for load, condition in attempt.loads_changing(loads, conflicting_columns(loads[0])):
        saved = _as_insert_of_whole_rows(load)
        count = _save_rows(attempt, load, condition, saved)
        inserts.append((load, saved, count))
    saved_loads = tuple(saved for _, saved, count in inserts if count)
    deletes = tuple(replace(saved, removal=Removal.MATCHED) for saved in saved_loads)

    keys = [key for key in attempt.step.enforced if table.name in (key.table, key.parent)]
    turns_checks_off = sql.capabilities.checks_references and not sql.capabilities.checks_references_late
    # The rows that a later step deletes can go now, unless a foreign key would object.
    early_deletes = attempt.later_deletes(table) if turns_checks_off or not keys else []
    if not saved_loads and not early_deletes:
        return False

    target.key_actions.check_updates(loads, keys)  # no child would follow a row that is inserted again
    if turns_checks_off:
        orphans_before = {key: _count_orphans(attempt, key) for key in keys}
        attempt.finishers[table.name] = partial(_refuse_new_orphans, attempt, orphans_before)
    elif _would_cascade(attempt, [key for key in keys if key.parent == table.name], deletes):
        return False

    if early_deletes:
        attempt.add_counts(target.change_rows(Remove(phase, tuple(early_deletes), cyclic=True)))
    changes = [*sql.changes(Remove(phase, deletes, cyclic=True)), *sql.changes(Merge(phase, saved_loads, cyclic=True))]
    target.run_changes(changes, as_one=True)
    for load, _, count in inserts:
        attempt.count_updates(load, count)
    return True


def _as_insert_of_whole_rows(load: Load) -> Load:
    """A load into the same table that only inserts, with every stored column, from a temporary table of its own."""
    columns = tuple(column for column in load.target.columns if column.name in load.key or not column.generated)
    return replace(
        load,
        read=replace(load.read, columns=columns),
        columns=columns,
        stage=f"{load.stage}_saved",
        may_repeat_keys=True,
        inserts=True,
        updates=False,
        skips_present=False,
        version=None,
        resets=(),
        removal=None,
        staging_table=None,
        filled_staging=None,
        exact_keys=False,
        soft_delete=None,
        stamps=False,
        old_key=(),
        left_out=(),
    )


def _save_rows(attempt: MergeAttempt, load: Load, condition: str, saved: Load) -> int:
    """Stage the matched rows for `saved` as the merge will leave them, under their present keys, and count them."""
    sql = attempt.dialect
    final_values = attempt.final_values(load)
    names = [sql.quote(column.name) for column in saved.columns]
    values = [final_values.get(name, f"t.{name}") for name in names]
    attempt.target.drop_temporary_tables(saved)
    attempt.target.create_temporary_table(saved)
    return attempt.session.run(
        f"INSERT INTO {sql.temporary_table_sql(saved)} ({', '.join(names)}) "
        f"SELECT {', '.join(values)} FROM {sql.staged_joined_to_target(load)} WHERE {condition}"
    )


def _would_cascade(attempt: MergeAttempt, keys: Sequence[ForeignKey], deletes: Sequence[Load]) -> bool:
    cascading = [key for key in keys if key.cascades]
    return any(attempt.target.key_actions.has_children(key, load) for key in cascading for load in deletes)


def _count_orphans(attempt: MergeAttempt, key: ForeignKey) -> int:
    return int(attempt.session.value(attempt.dialect.orphans_query(key, {}, "count(*)")))


def _refuse_new_orphans(attempt: MergeAttempt, orphans_before: Mapping[ForeignKey, int]) -> None:
    for key, count in orphans_before.items():
        if _count_orphans(attempt, key) > count:
            raise DataError(
                f"{key.table}: some of its rows would refer to no row of {key.parent}. Load both tables together."
            )
