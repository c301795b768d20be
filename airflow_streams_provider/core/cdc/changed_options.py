"""What follows when a running stream's options no longer shape a table as they did.

A new copy mends the table if it overwrites every value that the earlier options wrote. Where it would leave some, the
stream refuses to go on for as long as the target has them: it never discards them unasked. A lake's user has
no SQL to do that with, and asks with `full_refresh`.

Only the table's own record proves that its rows were covered. The stream's memory does not, since the table may have
been written by another stream, renamed or restored.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple

from ..findings import Finding, error
from ..mask_changes import NO_VALUES, PLAIN, treatment_change, treatment_of
from ..placements import rename_advice, renamed_in_target
from ..plan import Phase, Reshape
from ..remedies import SET_TARGET_NAME, Remedy
from ..schema import Column, TableSchema
from ..table_job import TableJob
from .definition import Definition, UnloggedChange
from .shaping import ShapedColumn, Shaping, shaped_column
from .tasks import key_of

_PUT_IT_BACK: Final = Remedy("put the option back")


class Leftover(NamedTuple):
    """Values of the earlier options that no copy would replace. The error holds if the stream's rows have any."""

    column: Column | None  # the target's; None stands for the rows themselves
    error: Finding
    goes_with_refresh: bool = False  # in a lake, if the table is named in `full_refresh`


class KeptRows(NamedTuple):
    """The stream's rows in the target."""

    table: TableSchema
    treatments: Mapping[str, str]  # by the table's own record
    have_values: Callable[[Column], bool]


@dataclass
class OptionChanges:
    # The table's record once the options are adopted. A column that a copy is to overwrite keeps its entry until then.
    treatments: dict[str, str] = field(default_factory=dict)
    leftovers: list[Leftover] = field(default_factory=list)
    unlogged: list[UnloggedChange] = field(default_factory=list)  # why the table needs a new copy
    reshaped: set[str] = field(default_factory=set)  # the source's columns that may need another type in the target


def option_changes(
    definition: Definition,
    job: TableJob,
    kept: KeptRows,
    fit: Callable[[str], str],
    *,
    is_whole_copy: bool,
    is_lake: bool = False,
) -> OptionChanges:
    """`fit` shortens a name as the target's engine does."""
    return _Comparison(definition, job, kept, fit, is_whole_copy, is_lake).run()


class _Comparison:
    def __init__(
        self,
        definition: Definition,
        job: TableJob,
        kept: KeptRows,
        fit: Callable[[str], str],
        is_whole_copy: bool,
        is_lake: bool,
    ) -> None:
        self._is_lake = is_lake
        self._definition = definition
        self._before = definition.shaping or Shaping()
        self._job = job
        self._kept = kept
        self._found = kept.table
        self._fit = fit
        keeps_old_rows = definition.stamp or job.soft_delete or job.mode.keeps_history
        self._copy_reaches_all_rows = is_whole_copy and not keeps_old_rows
        self._result = OptionChanges(self._todays_treatments())
        self._column_order = definition.target_columns, tuple(kept.table.by_name)  # at the last run, and now
        self._moves = self._moved_columns()
        self._renamed = renamed_in_target(self._moves, *self._column_order)

    def run(self) -> OptionChanges:
        if self._before.keeps_history != self._job.mode.keeps_history:
            self._follow_mode()
            return self._result
        for name, remembered, new in self._columns():
            old = self._as_recorded(remembered, new)
            if old == new:
                continue
            if name in self._job.source.by_name:
                self._follow_column(name, old, new)
            elif old.treatment == PLAIN and new.treatment != PLAIN:
                self._leave(name, old, new)  # the source has dropped it, and the target has kept its values
        return self._result

    def _columns(self) -> Iterator[tuple[str, ShapedColumn, ShapedColumn]]:
        """Each by the source's name, as the stream remembers it, and under today's options."""
        known = {*self._definition.columns, *self._definition.dropped, *self._before.columns}
        for name in sorted({*known, *self._job.source.covered}):
            if new := shaped_column(self._job, name):
                yield name, (self._before.column(name) if name in known else None) or new, new

    def _as_recorded(self, old: ShapedColumn, new: ShapedColumn) -> ShapedColumn:
        recorded = self._kept.treatments.get(self._earlier_name(old), PLAIN)
        column = self._holder(old, new)
        if column and recorded != old.treatment and self._kept.have_values(column):
            return replace(old, treatment=recorded)
        return old

    def _holder(self, old: ShapedColumn, new: ShapedColumn) -> Column | None:
        """The target's column that has the earlier values."""
        return self._in_target(new.name if self._earlier_name(old) in self._renamed else old.name)

    def _todays_treatments(self) -> dict[str, str]:
        job = self._job
        treatments = {name: was for name, was in self._kept.treatments.items() if name in self._found.by_name}
        for name in job.source.covered:
            if name not in job.columns.by_source and (column := self._in_target(job.columns.target_name(name))):
                treatments[column.name] = NO_VALUES
        for mapped in job.columns.by_source.values():
            treatments[self._name_in_target(mapped.name)] = treatment_of(mapped.source)
        return treatments

    def _moved_columns(self) -> dict[str, str]:
        """The name that each is to have in the target, by the one that it had there."""
        moves = {}
        for name, old, new in self._columns():
            old_name, new_name = self._earlier_name(old), self._name_in_target(new.name)
            had_values = name in self._job.columns.by_source and old.treatment != NO_VALUES
            if had_values and old != new and old_name != new_name:
                moves[old_name] = new_name
        return moves

    def _earlier_name(self, old: ShapedColumn) -> str:
        """As the target spelled it at the last run."""
        name, known = self._fit(old.name), self._definition.target_columns
        similar = [other for other in known if other.casefold() == name.casefold()]
        if name in known:
            return name
        return similar[0] if len(similar) == 1 else self._name_in_target(old.name)

    def _name_in_target(self, name: str) -> str:
        column = self._in_target(name)
        return column.name if column else self._fit(name)

    def _follow_mode(self) -> None:
        written = "as a history" if self._before.keeps_history else "without history"
        problem = f"Its rows were written {written}, and write_mode is now {self._job.mode.name}, whose key is another."
        remedies = [
            SET_TARGET_NAME,
            _PUT_IT_BACK,
            *([] if self._job.shard or self._is_lake else [Remedy("drop the table")]),
        ]
        self._result.leftovers.append(Leftover(None, error("write_mode_changed", self._job.target, problem, *remedies)))
        self._result.unlogged.append(UnloggedChange("its write mode has changed", invalidates_log=True))

    def _follow_column(self, name: str, old: ShapedColumn, new: ShapedColumn) -> None:
        result = self._result
        is_copied = name in self._job.columns.by_source
        is_moved = is_copied and self._in_target(old.name) is not self._in_target(new.name)
        # Earlier releases did not store the types that were chosen.
        is_retyped = self._definition.shaping is not None and old.native_type != new.native_type
        if is_moved or old.treatment != new.treatment:
            reason = f"column {name!r} has another {'name' if is_moved else 'mask'}"
            if self._is_overwritten(name, old):
                result.unlogged.append(UnloggedChange(reason, invalidates_log=True))
                overwritten = self._name_in_target(old.name)
                result.treatments[overwritten] = self._kept.treatments.get(overwritten, PLAIN)
            else:
                self._leave(name, old, new)
                result.unlogged.append(UnloggedChange(reason, frozenset({name})))
        elif is_retyped and is_copied:
            result.unlogged.append(UnloggedChange(f"column {name!r} is given another type", frozenset({name})))
        else:
            return
        result.reshaped.add(name)

    def _in_target(self, name: str) -> Column | None:
        return self._found.column(name) or self._found.column(self._fit(name))

    def _is_overwritten(self, name: str, old: ShapedColumn) -> bool:
        """Whether a new copy replaces every value that the column has in the target, and loses nothing else."""
        written = self._job.columns.find_in(self._found, self._fit).values()
        has_other_columns = len(written) < len(self._found.columns)
        if name in key_of(self._job) and has_other_columns:  # a row with a new key would lose its values in those
            return False
        return self._copy_reaches_all_rows and self._in_target(old.name) in written

    def _leave(self, name: str, old: ShapedColumn, new: ShapedColumn) -> None:
        earlier_name = self._earlier_name(old)
        is_renamed = earlier_name in self._renamed
        column = self._holder(old, new)
        if column is None or (is_renamed and old.treatment == new.treatment):
            return
        job = self._job
        rows = "this shard's rows" if job.shard else "all rows"
        mask_problem = treatment_change(column.name, old.treatment, new.treatment)
        is_expendable = bool(mask_problem or self._copy_reaches_all_rows) and not job.shard and name not in key_of(job)
        way_on: str | None = None
        if self._is_lake:
            if is_expendable:
                way_on = f"run once with full_refresh={[str(job.source.name)]} to discard that column's values"
            elif job.shard and name not in key_of(job):
                way_on = "replace this shard's rows with one load under truncate_and_load that excludes the column"
        elif mask_problem is None and earlier_name in self._moves and not job.shard:
            way_on = rename_advice(earlier_name, self._moves, *self._column_order)
        elif name in key_of(job):
            way_on = f"delete {rows} of the table"
        else:
            way_on = f"set that column to NULL in {rows}" + ("" if job.shard else " or drop it")
        problem = mask_problem or f"Column {name!r} was written to {column.name!r}, and is now to go to {new.name!r}."
        problem += " A new copy would leave those values in the table."
        code = "mask_changed" if mask_problem else "column_name_changed"
        ways = [way_on] if way_on else []
        finding = error(code, job.target, problem, *ways, SET_TARGET_NAME, _PUT_IT_BACK, column=column.name)
        self._result.leftovers.append(Leftover(column, finding, self._is_lake and is_expendable))


def as_if_followed(today: Definition, job: TableJob, found: TableSchema, fit: Callable[[str], str]) -> Definition:
    """For a table that the stream takes over. It may have covered columns that the source has since dropped."""
    written = {column.name for column in job.columns.find_in(found, fit).values()}
    others = {name for name in found.by_name.keys() - written if name not in job.source.by_name}
    return replace(today, dropped=frozenset(filter(job.mask_rules.kind_of, others)))


def discarding(table: TableSchema, names: Collection[str]) -> Reshape:
    """Drops these columns. One that the table is partitioned by stays, and becomes NULL."""
    levels = table.partition_by
    cleared = frozenset(name for name in names if any(at == name or at.endswith(f"({name})") for at in levels))
    columns = tuple(
        replace(column, nullable=True) if column.name in cleared else column
        for column in table.columns
        if column.name in cleared or column.name not in names
    )
    return Reshape(Phase.CREATE, table, replace(table, columns=columns), cleared)
