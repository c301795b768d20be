"""Moves `loaded_at` in the rows that the target's own ON UPDATE actions are about to change.

The write of such a row's own table would find it up to date, and leave it alone.
"""

from collections.abc import Iterator

from ...core.graph import acts_on_update
from ...core.plan import Merge
from ...core.schema import ForeignKey
from .dialect import SqlDialect


def stamp_cascaded_rows(sql: SqlDialect, step: Merge) -> Iterator[str]:
    """The statements to run before the step."""
    keys = [key for key in step.keys_of_timed if acts_on_update(key)]

    def stamp(key: ForeignKey, parents: str, time: str, path: tuple[ForeignKey, ...]) -> Iterator[str]:
        """`parents` is what follows FROM to give the rows `t` whose referenced values change."""
        child = step.keys_of_timed[key].at(time)
        # DISTINCT lets MySQL read the table that it changes.
        referenced = f"(SELECT DISTINCT {sql.names(key.parent_columns, 't')} FROM {parents})"
        follows = sql.is_in_rows(key.columns, referenced, columns=key.parent_columns)
        table = sql.written_table(child)
        assignments = sql.assignments_in_place(child.target, sql.times_written(child))
        yield sql.update_in_place(table, assignments, follows, joins=True)
        for further in keys:
            if further.parent == key.table and set(further.parent_columns) & set(key.columns) and further not in path:
                yield from stamp(further, f"{table} t WHERE {follows}", time, (*path, further))

    for load in step.loads:
        if not (load.updates and load.time) or load.starts_empty:
            continue
        for key in (key for key in keys if key.parent == load.name):
            if columns := [column for column in sql.updated_columns(load) if column.name in key.parent_columns]:
                changed = (
                    f"{sql.staged_joined_to_target(load)} WHERE {sql.needs_update(load)} AND {sql.differs(columns)}"
                )
                yield from stamp(key, changed, load.time, (key,))
