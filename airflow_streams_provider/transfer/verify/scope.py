"""Which rows and columns of a table are compared, and which differences its write mode is meant to leave."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal

from ...core import ranges
from ...core.compare import pair_columns
from ...core.dialect import Dialect
from ...core.draft import resolve_columns
from ...core.filters import FILTER_REMEDY, filter_for_target, null_filter
from ...core.job import Job
from ...core.listing import Naming
from ...core.modes import WriteMode
from ...core.plan import Range, Read
from ...core.policies import SchemaPolicy
from ...core.schema import Column, TableSchema
from ...core.selection import Selected
from ...core.spec import Table
from ...core.state import TableHistory
from ...core.types import MOMENTS, Kind
from ...core.verification import Difference
from .spelling import Speller


@dataclass(frozen=True)
class Scope:
    source: Read
    target: Read  # with one column for each of the source's
    key: tuple[int, ...] = ()  # places among the columns
    version: int | None = None  # of the source's rows that share a key, only the highest counts
    nulls_zero_dates: bool = False
    replaces_nul: bool = False
    allowed: frozenset[Difference] = frozenset()
    keeps_newer: bool = False  # a row of the target may have a higher version
    deleted: bool = False  # the source's keys must be absent
    rejected: int = 0  # rows that the write set aside
    follows_write: bool = False  # so the bad rows of a file have been reported already
    problems: tuple[str, ...] = ()
    unconfined: str | None = None  # why extra rows may be those of other loads

    def spellers(self, *, of_source: bool) -> list[Speller]:
        pairs = zip(self.source.columns, self.target.columns, strict=True)
        replacements = self.nulls_zero_dates, self.replaces_nul
        return [Speller(ours.type, theirs.type, of_source, *replacements) for ours, theirs in pairs]


@dataclass(frozen=True)
class Scoper:
    job: Job
    dialect: Dialect
    naming: Naming

    def scope(self, item: Selected, source: TableSchema, target: TableSchema | None, record: TableHistory) -> Scope:
        spec, options = self.job.spec, resolve_columns(item, source).table
        read = Read(source, tuple(source.by_name[name] for name in options.columns or source.by_name))
        read = replace(read, query=options.query, where=options.where)
        if options.window and not item.full_refresh:
            read = replace(
                read, range=ranges.window(self.job, source.name, source.before_transform.by_name[options.window])
            )
        found = self._counterparts(read, target) if target else {c.name: c for c in read.columns}
        key = options.primary_key or source.key
        if target and not (key and set(key) <= found.keys()):
            names = {column.name: name for name, column in found.items()}
            key = tuple(names[name] for name in target.key) if set(target.key) <= names.keys() else ()
        key = key if set(key) <= found.keys() else ()
        deleted = spec.verify_after and spec.mode_of(options) is WriteMode.DELETE and bool(key)
        lacking = [] if deleted else [column.name for column in read.columns if column.name not in found]
        places = {name: at for at, name in enumerate(key if deleted else found)}
        scope = Scope(
            replace(read, columns=tuple(source.by_name[name] for name in places)),
            Read(target or source, tuple(found[name] for name in places)),
            key=tuple(places[name] for name in key),
            version=places.get(options.version or "") if key and self.dialect.capabilities.changes_rows else None,
            nulls_zero_dates=spec.zero_dates == "null",
            replaces_nul=spec.nul_characters == "replace",
            deleted=deleted,
            follows_write=spec.verify_after,
            problems=tuple(f"the target has no column {name!r}" for name in lacking),
        )
        if not target:
            return scope
        scope = self._alive(scope if deleted else self._confined(scope, options, found), options)
        return self._after_write(scope, item, options, record) if spec.verify_after else scope

    def _counterparts(self, read: Read, target: TableSchema) -> dict[str, Column]:
        chosen = replace(read.table, columns=read.columns)
        named = replace(chosen, columns=tuple(replace(c, name=self.naming.fit(c.name)) for c in read.columns))
        return {pair.source.name: pair.found for pair in pair_columns(chosen, named, target) if pair.found}

    def _holds_one_load(self, options: Table) -> bool:
        """Whether a write leaves no earlier row in the table."""
        spec = self.job.spec
        fresh = spec.mode_of(options) in (WriteMode.FAIL_IF_NOT_EMPTY, WriteMode.TRUNCATE_AND_LOAD)
        return fresh or spec.schema_policy is SchemaPolicy.DROP_AND_RECREATE

    def _confined(self, scope: Scope, options: Table, found: dict[str, Column]) -> Scope:
        """To the target's rows that the filter and the window stand for, as far as that can be proven.

        Where it can't, more rows are compared and never fewer, so the doubt can't end in "equal".
        """
        if self.job.spec.verify_after and self._holds_one_load(options):
            return scope  # the write has left no other rows
        read, window, doubt = scope.target, scope.source.range, None
        column = window and found.get(window.column.name)
        if window and column and ranges.are_comparable(window.column.type, column.type):
            read = replace(read, range=replace(window, column=column))
        elif window:
            doubt = f"the window: the target has no date or timestamp column {window.column.name!r}."
        if options.where:
            copied = replace(scope.source.table, columns=scope.source.columns)
            where = filter_for_target(self.job.spec, self.dialect, options.where, copied, read.table)
            read = replace(read, where=where)
            if where is None:
                doubt = f"where={options.where!r}, which the target can't evaluate as the source does. {FILTER_REMEDY}"
        return replace(scope, target=read, unconfined=doubt)

    def _alive(self, scope: Scope, options: Table) -> Scope:
        """Without the rows that are stamped as deleted."""
        spec, table = self.job.spec, scope.target.table
        if not spec.soft_delete or spec.mode_of(options) is WriteMode.APPEND:
            return scope
        if spec.soft_delete not in table.by_name:
            return replace(scope, problems=(*scope.problems, f"the target has no column {spec.soft_delete!r}"))
        where = null_filter(self.dialect, table, spec.soft_delete)
        return replace(scope, target=replace(scope.target, where=where))

    def _after_write(self, scope: Scope, item: Selected, options: Table, record: TableHistory) -> Scope:
        spec, mode, allowed = self.job.spec, self.job.spec.mode_of(options), set(scope.allowed)
        if spec.mode == "cdc" or scope.deleted:
            return scope
        whole_history = options.window and item.full_refresh
        removes = mode is WriteMode.REPLACE_WINDOW or (mode is WriteMode.UPSERT and spec.delete_missing)
        if not (self._holds_one_load(options) or (removes and not whole_history)):
            allowed.add("extra")
        if mode is WriteMode.UPDATE:
            allowed.add("missing")
        if mode is WriteMode.APPEND and (options.cursor or whole_history) and self.dialect.capabilities.changes_rows:
            allowed.add("differing")  # a row that is read again is not written again
        if options.cursor and (saved := record.cursors.get(spec.state_name)):
            allowed.add("extra")
            covered = _up_to(scope.source.table.before_transform.by_name[options.cursor], saved["position"])
            scope = replace(scope, source=replace(scope.source, range=covered))
        rejected = record.last_run.get("rows_rejected", 0) if spec.max_bad_rows else 0
        return replace(scope, allowed=frozenset(allowed), keeps_newer=scope.version is not None, rejected=rejected)


def _up_to(column: Column, position: str) -> Range | None:
    """The rows that a cursor has passed. Later ones are for the next run."""
    if column.type.kind not in MOMENTS:
        return Range(column, None, str(int(Decimal(position) // 1) + 1), column.nullable)
    is_date = column.type.kind is Kind.DATE
    end = datetime.fromisoformat(position) + (timedelta(days=1) if is_date else timedelta(microseconds=1))
    return Range(column, None, str(end.date() if is_date else end), column.nullable)
