"""Which rows and columns of a table are compared, and which differences its write mode is meant to leave."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal

from ...core import ranges
from ...core.dialect import Dialect
from ...core.filters import FILTER_REMEDIES, filter_for_target
from ...core.listing import Naming
from ...core.plan import Range, Read
from ...core.remedies import with_remedies
from ...core.schema import Column, TableSchema
from ...core.state import TableHistory
from ...core.table_job import TableJob
from ...core.task import Task
from ...core.types import MOMENTS, Kind
from ...core.value_rules import ValueRules
from ...core.verification import Difference
from .spelling import Speller


@dataclass(frozen=True)
class Scope:
    source: Read
    target: Read  # with one column for each of the source's
    value_rules: tuple[ValueRules, ...]  # and one of these
    key: tuple[int, ...] = ()  # places among the columns
    version: int | None = None  # of the source's rows that share a key, only the highest counts
    allowed: frozenset[Difference] = frozenset()
    keeps_newer: bool = False  # a row of the target may have a higher version
    deleted: bool = False  # the source's keys must be absent
    rejected: int = 0  # rows that the write set aside
    follows_write: bool = False  # so the bad rows of a file have been reported already
    problems: tuple[str, ...] = ()
    unconfined: str | None = None  # why extra rows may be those of other loads

    def spellers(self, *, of_source: bool) -> list[Speller]:
        columns = zip(self.source.columns, self.target.columns, self.value_rules, strict=True)
        return [Speller(ours.type, theirs.type, of_source, rules) for ours, theirs, rules in columns]


@dataclass(frozen=True)
class Scoper:
    task: Task
    dialect: Dialect
    naming: Naming

    def scope(self, table: TableJob, target: TableSchema | None, history: TableHistory) -> Scope:
        """`target` is None if the table is missing there."""
        found = table.columns.find_in(target, self.naming.fit) if target else table.copied.by_name
        key = _key(table, target, found)
        deleted = self.task.is_verified and table.mode.only_deletes and bool(key)
        names = list(key if deleted else found)
        lacking = [] if deleted else [name for name in table.columns.by_source if name not in found]
        has_version = key and table.version in names and self.dialect.capabilities.matches_keys
        compared = [table.columns.by_source[name] for name in names]
        scope = Scope(
            replace(table.read(), columns=tuple(column.source for column in compared), range=table.window_range()),
            Read(target or table.source, tuple(found[name] for name in names)),
            tuple(column.values for column in compared),
            key=tuple(map(names.index, key)),
            version=names.index(table.version) if has_version and table.version else None,
            deleted=deleted,
            follows_write=self.task.is_verified,
            problems=tuple(f"the target has no column {name!r}" for name in lacking),
        )
        if not target:
            return scope
        if deleted:
            return self._without_soft_deleted(scope, table)
        scope = self._without_soft_deleted(self._confined(scope, table, found), table)
        if self.task.is_verified and not self.task.is_cdc:
            return self._after_write(scope, table, history)
        return scope

    def _holds_one_load(self, table: TableJob) -> bool:
        """Whether a write leaves no earlier row in the table."""
        return table.mode.leaves_no_earlier_rows or self.task.drops_tables

    def _confined(self, scope: Scope, table: TableJob, found: Mapping[str, Column]) -> Scope:
        """To the target's rows that the filter and the window stand for, as far as that can be proven.

        Where it can't, more rows are compared and never fewer, so the doubt can't end in "equal".
        """
        if self.task.is_verified and self._holds_one_load(table):
            return scope  # the write has left no other rows
        read, doubt = scope.target, None
        if window := scope.source.range:
            column = found.get(window.column.name)
            if column and ranges.are_comparable(window.column.type, column.type):
                read = replace(read, range=replace(window, column=column))
            else:
                doubt = f"the window: the target has no date or timestamp column {window.column.name!r}."
        if table.where:
            present = replace(table, columns=table.columns.only(found))
            read = replace(read, where=filter_for_target(present, read.table, self.dialect))
            if read.where is None:
                cause = f"where={table.where!r}, which the target can't evaluate as the source does."
                doubt = with_remedies(cause, filter(table.allows, FILTER_REMEDIES))
        return replace(scope, target=read, unconfined=doubt)

    def _without_soft_deleted(self, scope: Scope, table: TableJob) -> Scope:
        column, target = table.soft_delete, scope.target.table
        if not column or table.mode.only_adds:
            return scope
        if column not in target.by_name:
            return replace(scope, problems=(*scope.problems, f"the target has no column {column!r}"))
        return replace(scope, target=replace(scope.target, where=self.dialect.is_null(target, column)))

    def _after_write(self, scope: Scope, table: TableJob, history: TableHistory) -> Scope:
        """Lets differ what the write mode is meant to leave different."""
        mode = table.mode
        allowed: set[Difference] = set()
        deletes_others = mode.deletes_what_the_source_lacks and not table.refreshes_all_windows
        if not (self._holds_one_load(table) or deletes_others):
            allowed.add("extra")
        if mode.updates and not mode.inserts:
            allowed.add("missing")
        if mode.appends and table.rereads_rows and self.dialect.capabilities.matches_keys:
            allowed.add("differing")  # a row that is read again is not written again
        if table.cursor and (saved := history.cursors.get(self.task.stream)):
            allowed.add("extra")
            scope = replace(scope, source=replace(scope.source, range=_up_to(table.cursor.column, saved["position"])))
        rejected = history.last_run.get("rows_rejected", 0) if self.task.max_bad_rows else 0
        return replace(scope, allowed=frozenset(allowed), keeps_newer=scope.version is not None, rejected=rejected)


def _key(table: TableJob, target: TableSchema | None, found: Mapping[str, Column]) -> tuple[str, ...]:
    """The source's key, or else the target's, if all of its columns are compared. In the source's names."""
    if table.key and set(table.key) <= found.keys():
        return table.key
    source_names = {column.name: name for name, column in found.items()}
    if target and set(target.key) <= source_names.keys():
        return tuple(source_names[name] for name in target.key)
    return ()


def _up_to(column: Column, position: str) -> Range | None:
    """The rows that a cursor has passed. Later ones are for the next run."""
    if column.type.kind not in MOMENTS:
        return Range(column, None, str(int(Decimal(position) // 1) + 1), column.nullable)
    is_date = column.type.kind is Kind.DATE
    end = datetime.fromisoformat(position) + (timedelta(days=1) if is_date else timedelta(microseconds=1))
    return Range(column, None, str(end.date() if is_date else end), column.nullable)
