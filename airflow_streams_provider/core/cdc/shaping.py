"""What a stream remembers of the options that shaped a table's rows, since those may be others at its next run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from ..column_map import ColumnRule, MappedColumn
from ..mask_changes import NO_VALUES, PLAIN, treatment_of
from ..table_job import TableJob


@dataclass(frozen=True)
class ShapedColumn:
    name: str  # in the target
    treatment: str = PLAIN  # what the target holds of its values
    native_type: str | None = None


@dataclass(frozen=True)
class Shaping:
    """Columns go by the source's names. It is stored in the ledger, so a change to its fields needs a migration."""

    # Each that a catalog has shown, also if it is gone since. Empty for as long as no option has shaped any.
    columns: Mapping[str, ShapedColumn] = field(default_factory=dict)
    source_columns: frozenset[str] = frozenset()  # all that the source had when the table last followed its catalog
    earlier_names: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by the renames in the log since then
    keeps_history: bool = False

    @property
    def has_secrets(self) -> bool:
        """Whether a column is or was masked or excluded."""
        return any(column.treatment != PLAIN for column in self.columns.values())

    def column(self, name: str) -> ShapedColumn | None:
        """How a column of this name was written. None if that is not known."""
        return self.columns.get(name) if self.columns else ShapedColumn(name)

    def under_options_of(self, job: TableJob) -> Self:
        """With today's rules for the columns that the source has. The others keep those that they had last."""
        if not (self.columns or job.columns.rules):
            return replace(self, keeps_history=job.mode.keeps_history)
        current = {name: shaped for name in job.source.by_name if (shaped := shaped_column(job, name))}
        return replace(
            self,
            columns={**self.columns, **current},
            source_columns=self.source_columns or frozenset(job.source.by_name),
            keeps_history=job.mode.keeps_history,
        )

    def updated_to(self, now: Self) -> Self:
        return replace(now, columns={**self.columns, **now.columns})

    def with_rename(self, old: str, new: str) -> Self:
        """No name is forgotten, since one statement may swap two."""
        if not self.columns:
            return self
        earlier = {name.casefold(): names for name, names in self.earlier_names.items()}
        names = {old, *earlier.get(old.casefold(), ()), *earlier.get(new.casefold(), ())}
        return replace(self, earlier_names={**self.earlier_names, new: frozenset(names)})


def shaped_column(job: TableJob, name: str) -> ShapedColumn | None:
    """What today's options make of a column of this name. None if `columns` leaves it out."""
    if mapped := job.columns.find(name):
        return ShapedColumn(mapped.name, treatment_of(mapped.source), mapped.native_type)
    return ShapedColumn(job.columns.target_name(name), NO_VALUES) if job.mask_rules.kind_of(name) else None


def with_rules_of_gone_columns(job: TableJob, shaping: Shaping) -> TableJob:
    """The log may still show a column that the source has dropped, and that no option may name any longer."""
    gone = {name: column for name, column in shaping.columns.items() if name not in job.source.by_name}
    gone |= {name: ShapedColumn(name, NO_VALUES) for name in aliases(shaping, job) - job.source.by_name.keys()}
    if not gone:
        return job
    rules: tuple[ColumnRule, ...] = (*job.columns.rules, partial(_as_before, gone))
    return replace(job, columns=replace(job.columns, rules=rules))


def _as_before(gone: Mapping[str, ShapedColumn], column: MappedColumn) -> MappedColumn | None:
    before = gone.get(column.source.name)
    if before is None:
        return column
    has_lost_its_mask = before.treatment not in (PLAIN, treatment_of(column.source))
    return None if has_lost_its_mask else replace(column, name=before.name)


def aliases(shaping: Shaping, job: TableJob) -> set[str]:
    """The names that the log has given to covered columns."""
    return {name for name, earlier in shaping.earlier_names.items() if covered_among(earlier, shaping, job)}


def covered_among(names: Collection[str], shaping: Shaping, job: TableJob) -> list[str]:
    """Those of the names that were masked or excluded, or would be today."""
    before = {name.casefold() for name, column in shaping.columns.items() if column.treatment != PLAIN}
    return sorted(name for name in names if name.casefold() in before or job.mask_rules.kind_of(name))
