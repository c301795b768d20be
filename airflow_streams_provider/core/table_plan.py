"""Applies the schema policy and the write mode to one table."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from typing import Final

from . import ranges
from .compare import (
    Pair,
    compare_columns,
    compare_constraints,
    compare_unwritten,
    merges_keys,
    pair_columns,
)
from .cursors import Cursor, new_cursor
from .dialect import Dialect, Draft
from .errors import PolicyError
from .evolve import evolution, evolution_for_log
from .fallback import UpsertIfKeyed
from .filters import FILTER_REMEDY, filter_for_target
from .findings import Finding, Severity
from .job import Job
from .modes import WriteMode
from .plan import Action, CheckShrink, Load, Phase, Range, Read, Removal, TablePlan
from .policies import SchemaPolicy
from .schema import Column, Right, TableName, TableSchema
from .selection import Selected
from .state import TableHistory, TargetState
from .types import Kind, holds
from .value_rules import ValueRules

KEYED: Final = frozenset({WriteMode.UPSERT, WriteMode.REPLACE, WriteMode.UPDATE, WriteMode.DELETE})
ADDING: Final = frozenset({WriteMode.APPEND, WriteMode.FAIL_IF_NOT_EMPTY})


def _added_columns(plan: TablePlan) -> list[str]:
    return [after.name for before, after in plan.changes if before is None]


class TablePlanner:
    def __init__(
        self, job: Job, state: TargetState, dialect: Dialect, item: Selected, source: TableSchema, draft: Draft
    ) -> None:
        self.job, self.spec, self.state, self.dialect = job, job.spec, state, dialect
        self.item, self.options, self.source = item, item.table, source
        self.selected_source = replace(source, columns=tuple(source.by_name[c.name] for c in draft.table.columns))
        self.source_key = draft.table.key
        self.name = item.target
        self.mode = job.spec.mode_of(item.table)
        self.existing = state.tables.get(self.name)
        self.has_rows = bool(self.existing and self.existing.has_rows)
        record = state.records.get(self.name, TableHistory())
        self.record = record if self.existing and record.describes(self.existing) else TableHistory()
        self.receipt = state.receipts.get(self.name)
        self.findings: list[Finding] = []
        self._rereads = bool(self.options.cursor or (self.options.window and item.full_refresh))

    def plan(self, wanted: TableSchema, selected: Collection[TableName]) -> TablePlan:
        self._refuse_stale_attempt()
        if self.spec.write_sql:
            return self._plan_write_sql()
        self._check_identity()
        self._fall_back_to_append()
        if self.existing and not self.existing.schema.columns and not self.dialect.capabilities.changes_rows:
            self.existing = replace(self.existing, schema=wanted)  # a folder takes the columns of its first write
        action = self._action(wanted)
        if action in (Action.CREATE, Action.RECREATE) or not self.existing:
            stamped = replace(wanted, columns=(*wanted.columns, *self._stamp()))
            plan = TablePlan(self.source.name, stamped, action, built=self.dialect.bare(stamped))
        else:
            plan = self._keep(wanted, self.existing.schema, selected)
        found = self.existing.schema if self.existing else None
        plan = replace(plan, had_rows=self.has_rows, origin=self.selected_source, wanted=wanted, found=found)
        self._check_stamp(wanted, plan.target)
        pairs = pair_columns(self.selected_source, wanted, plan.target)
        if self.job.plans_rows and not self._is_retry():
            plan = replace(plan, load=self._load(plan, pairs))
        if (done := self._earlier_write(plan)) is not None:
            return replace(plan, load=None, done=done, done_within=self._rows_of(plan.load) if plan.load else None)
        self._check_emptiness(plan)
        plan = self._refuse_if_forgotten(plan)
        return replace(plan, guard=self._guard(plan))

    def _report(self, message: str, severity: Severity = Severity.ERROR) -> None:
        self.findings.append(Finding(severity, self.name, message))

    # Earlier tries

    def _refuse_stale_attempt(self) -> None:
        attempt, receipt = self.job.attempt, self.receipt
        if receipt and receipt.number > attempt.number and datetime.fromisoformat(receipt.started) > attempt.started:
            raise PolicyError(f"{self.name}: try {receipt.number} of this task has committed, so this older try stops.")

    def _is_retry(self) -> bool:
        """Whether this task committed, and has not been cleared since."""
        attempt, receipt = self.job.attempt, self.receipt
        if not receipt or not self.existing or receipt.generation != attempt.generation:
            return False
        return receipt.number <= attempt.number and (receipt.counts is not None or Phase.WRITE not in self.job.phases)

    def _earlier_write(self, plan: TablePlan) -> dict[str, int] | None:
        if not self.receipt or self.receipt.counts is None or Phase.WRITE not in self.job.phases:
            return None
        if self._is_retry():
            self._report("An earlier try of this task committed its rows, so none are written now.", Severity.WARNING)
            return dict(self.receipt.counts)
        if (
            self._could_double_rows(plan.load)
            and self.receipt.epoch == self.record.epoch
            and self.receipt.counts["rows_written"]
        ):
            self._report(
                "The rows that this task added in this run are still there, and adding them again would double "
                "them, so none are written. To reload them, delete them first, or use replace_window or upsert.",
                Severity.WARNING,
            )
            return dict(self.receipt.counts)
        return None

    def _could_double_rows(self, load: Load | None) -> bool:
        return load is not None and self.mode in ADDING and not (load.starts_empty or load.skips_present)

    def _refuse_if_forgotten(self, plan: TablePlan) -> TablePlan:
        load = plan.load
        if not (load and self._could_double_rows(load) and self.name in self.state.forgotten):
            return plan
        self._report(
            "An earlier try of this task may have appended its rows, so long ago that the ledger no longer knows. "
            "Adding them again could double them. Delete them if they are there, and start a new run; "
            "or use replace_window or upsert."
        )
        return replace(plan, done_within=self._rows_of(load))

    def _rows_of(self, load: Load) -> Read:
        """Where in the target a load's rows are, as nearly as can be said."""
        return replace(load.scope, where=self._target_filter(load.target))

    def _target_filter(self, target: TableSchema) -> str | None:
        return filter_for_target(self.spec, self.dialect, self.options.where, self.selected_source, target)

    # The schema policy

    def _check_identity(self) -> None:
        if kind := self.state.others.get(self.name):
            self._report(f"It is a {kind} in the target, not a table. Choose another target_name.")
        self._check_shortened_name()
        destructive = self.spec.schema_policy is SchemaPolicy.DROP_AND_RECREATE or self.spec.delete_missing
        destructive |= self.mode in (WriteMode.TRUNCATE_AND_LOAD, WriteMode.REPLACE_WINDOW)
        if self.name in self.state.own_sources or (destructive and self.name in self.state.read_by_source):
            self._report("The source and the target are the same table. Set another target, schema or target_name.")

    def _check_shortened_name(self) -> None:
        """Tables that other tasks copy may have the same name, once it is cut to the target's limit."""
        own, other = self.source.name.name, self.record.last_run.get("source_table")
        is_cut = not self.options.target_name and own != self.name.name and own.startswith(self.name.name)
        if is_cut and other not in (None, own) and other.startswith(self.name.name):
            self._report(
                f"It is the copy of {other!r}, and {own!r} is cut to the same name. "
                "Give one of them its own Table(..., target_name=)."
            )

    def _action(self, wanted: TableSchema) -> Action:
        policy, job, record = self.spec.schema_policy, self.job, self.record
        creates = job.applies_policy and policy not in (SchemaPolicy.VALIDATE_EXISTING, SchemaPolicy.IGNORE)
        if not self.existing:
            if not creates and not (policy is SchemaPolicy.IGNORE and not job.plans_rows):
                remedy = "use schema_policy='create_missing_only'" if job.applies_policy else "run the create phase"
                self._report(f"The table is missing in the target. Create it, or {remedy}.")
            return Action.CREATE if creates else Action.KEEP
        if not creates or self._is_retry():
            return Action.KEEP
        ours = record.created_by == job.attempt.run
        if policy is SchemaPolicy.DROP_AND_RECREATE:
            by_earlier_task = ours and not record.writes and not self.has_rows and not self.receipt
            return Action.KEEP if by_earlier_task else Action.RECREATE
        abandoned = record.unfinished and not self.has_rows
        untouched = len(record.columns) == len(self.existing.schema.columns)
        ours &= bool(self.receipt) or not record.writes or Phase.WRITE not in job.phases
        if policy is SchemaPolicy.FAIL_IF_EXISTS and not (ours or abandoned):
            self._report(
                "The table exists, and schema_policy is fail_if_exists. "
                "Use create_missing_only to keep it, or drop_and_recreate to replace it."
            )
        elif abandoned and untouched and not ours and not self.state.protected:
            # A run that failed may have been mended with other types, which the table it left can't take.
            pairs = pair_columns(self.selected_source, wanted, self.existing.schema)
            if any(f.severity is Severity.ERROR for f in compare_columns(self.name, pairs, loose=False)):
                return Action.RECREATE
        return Action.KEEP

    def _keep(self, wanted: TableSchema, found: TableSchema, selected: Collection[TableName]) -> TablePlan:
        policy = self.spec.schema_policy
        evolves = policy is SchemaPolicy.EVOLVE and self.job.applies_policy
        pairs = pair_columns(self.selected_source, wanted, found)
        changes = evolution(pairs, found, self.dialect, has_rows=self.has_rows) if evolves else ()
        if evolves and self.job.follows_log:
            changes += evolution_for_log(wanted, found, self._stamp(), self.dialect)
        if changes:
            found = replace(found, columns=tuple((found.by_name | {c.name: c for _, c in changes}).values()))
        plan = TablePlan(self.source.name, found, Action.EVOLVE if changes else Action.KEEP, changes=changes)
        if self.record.unfinished:
            finished = replace(found, indexes=wanted.indexes, checks=wanted.checks, foreign_keys=wanted.foreign_keys)
            plan = replace(plan, target=finished, built=found)
        if self.findings or (self.job.phases == {Phase.FINALIZE} and not plan.built):
            return plan
        pairs = pair_columns(self.selected_source, wanted, found)
        if self.job.plans_rows and self.mode is WriteMode.DELETE:
            key = self._key_names(pairs, plan.target)
            self.findings += compare_columns(self.name, [p for p in pairs if p.source.name in key], loose=wanted.loose)
        elif policy is SchemaPolicy.IGNORE:
            self.findings += compare_columns(self.name, [pair for pair in pairs if not pair.found], loose=True)
        else:
            self.findings += compare_columns(self.name, pairs, loose=wanted.loose, evolves=evolves)
            self.findings += compare_unwritten(self._unstamped(found), pairs, inserts=self.mode is not WriteMode.UPDATE)
            self.findings += compare_constraints(
                wanted, plan.target, selected, indexes=self.spec.indexes, foreign_keys=self.spec.foreign_keys
            )
        return plan

    def _stamp(self) -> tuple[Column, ...]:
        name = self.spec.soft_delete
        return (self.dialect.stamp_column(name),) if name and self.mode is not WriteMode.APPEND else ()

    def _unstamped(self, table: TableSchema) -> TableSchema:
        return replace(table, columns=tuple(c for c in table.columns if c.name != self.spec.soft_delete))

    def _check_stamp(self, wanted: TableSchema, target: TableSchema) -> None:
        for stamp in self._stamp():
            found = target.by_name.get(stamp.name)
            if wanted.column(stamp.name):
                self._report(f"soft_delete names {stamp.name!r}, which is a column of the source. Choose another.")
            elif not (found and found.nullable and found.type.kind in (Kind.TIMESTAMP, Kind.INSTANT)):
                self._report(f"soft_delete needs a nullable column {stamp.name!r} of type {stamp.type}. Add it.")

    # The write mode

    def _fall_back_to_append(self) -> None:
        if not isinstance(self.options, UpsertIfKeyed) or self.mode is not WriteMode.UPSERT:
            return
        kept = self.existing if self.spec.schema_policy is not SchemaPolicy.DROP_AND_RECREATE else None
        only_adds = kept and not kept.schema.key and self.dialect.capabilities.only_loads
        if self.source_key and not only_adds:
            return
        if not (kept and kept.schema.key and all(map(self.selected_source.column, kept.schema.key))):
            self.mode = WriteMode.APPEND
            self._report("It has no key, so its rows are appended. To upsert, set primary_keys.", Severity.WARNING)

    def _key_names(self, pairs: list[Pair], target: TableSchema) -> tuple[str, ...]:
        """The key, as the source names it."""
        source_names = {pair.found.name: pair.source.name for pair in pairs if pair.found}
        of_target = target.key if set(target.key) <= source_names.keys() else ()
        return self.source_key or tuple(source_names[name] for name in of_target)

    def _load(self, plan: TablePlan, pairs: list[Pair]) -> Load | None:
        mode, options, target = self.mode, self.options, plan.target
        by_source = {pair.source.name: pair for pair in pairs}
        key_pairs = [by_source[name] for name in self._key_names(pairs, target)]
        if mode is WriteMode.DELETE:
            pairs = key_pairs
        needed = [*pairs, *(by_source[name] for name in (options.window, options.version) if name in by_source)]
        found = {pair.source.name: pair.found for pair in needed if pair.found}
        if any(not pair.found for pair in needed):
            return None
        label = tuple(found[pair.source.name].name for pair in key_pairs)
        key = label if self._matches_by_key(key_pairs, label, target) else ()
        version = found[options.version].name if options.version and mode is not WriteMode.DELETE else None
        # A generated column is computed by the target, but a staged row needs it to be matched.
        pairs = [p for p in pairs if not found[p.source.name].generated or found[p.source.name].name in (*key, version)]
        written = tuple(found[pair.source.name] for pair in pairs)

        empties = not plan.is_new and (mode is WriteMode.TRUNCATE_AND_LOAD or self._outlived_drop())
        # A table that the account can't read may have rows, and the plan must ask for the rights that those take.
        fresh = plan.is_new or empties or (not self.has_rows and self.state.may(Right.SELECT, self.name))
        read = Read(self.source, tuple(pair.source for pair in pairs), options.query, options.where)
        scope, cursor = Read(target), None
        if options.window and not self.item.full_refresh:
            window = self._window(options.window)
            read = replace(read, range=window)
            if options.window in found:
                scope = replace(scope, range=replace(window, column=found[options.window]))
            self._check_window(window, scope)
        if options.cursor:
            cursor = self._cursor(plan, reset=fresh or self.item.full_refresh)
            read = replace(read, range=ranges.since(self.job, self.source.name, cursor, options.lookback))
        self._warn_of_unfilled_columns(plan)
        in_place = bool(key) and target.is_unique(key)
        removal = self._removal(in_place, scope, fresh)
        if removal in (Removal.MISSING, Removal.SCOPE):
            scope = self._filtered(scope)

        replaces = mode in (WriteMode.REPLACE, WriteMode.REPLACE_WINDOW)
        return Load(
            read,
            target,
            written,
            mode,
            scope,
            key=key,
            label=label if set(label) <= {column.name for column in written} else (),
            version=version,
            may_repeat_keys=bool(key) and not self._source_is_unique(key_pairs),
            empties=empties,
            starts_empty=fresh,
            inserts=mode not in (WriteMode.UPDATE, WriteMode.DELETE),
            updates=in_place and (replaces or mode in (WriteMode.UPSERT, WriteMode.UPDATE)),
            skips_present=in_place and (mode not in ADDING or self._rereads),
            resets=tuple(
                c for c in target.columns if replaces and not (c in written or c.generated or c.autoincrement)
            ),
            removal=removal,
            cursor=cursor,
            soft_delete=self.spec.soft_delete if key else None,
            value_rules=dict.fromkeys(
                self.source.by_name, ValueRules(self.spec.zero_dates == "null", self.spec.nul_characters == "replace")
            ),
        )

    def _outlived_drop(self) -> bool:
        """Whether rows came between this run's drop and its write, from another run or from before a Clear."""
        if self.spec.schema_policy is not SchemaPolicy.DROP_AND_RECREATE or not self.has_rows:
            return False
        own_rows = bool(self.receipt and self.receipt.epoch == self.record.epoch and self.record.writes == 1)
        return own_rows or (self.record.writes > 0 and self.record.last_run.get("run") != self.job.attempt.run)

    def _matches_by_key(self, pairs: list[Pair], key: tuple[str, ...], target: TableSchema) -> bool:
        options, mode = self.options, self.mode
        if not self.dialect.capabilities.changes_rows:
            return False
        if not (mode in KEYED or self._rereads or options.version):
            if mode is not WriteMode.REPLACE_WINDOW or not key:
                return False
        elif not key:
            needs = f"write_mode {mode}" if mode in KEYED else "A table with a cursor, a version or a full refresh"
            self._report(f"{needs} needs a key, and the table has none. Set Table(..., primary_key=[...]).")
        elif not target.is_unique(key):
            self._report(
                f"Rows are matched by ({', '.join(key)}), which is no primary or unique key of the target. "
                "Add that key, or name one that it has in Table(..., primary_key=[...])."
            )
        for pair in filter(merges_keys, pairs):
            assert pair.found
            self._report(
                f"The key column {pair.found.name!r} ({pair.found.collation or pair.found.type}) would merge keys "
                "that the source keeps apart, such as 'a', 'A' and 'a '. Give it a binary collation without padding."
            )
        return bool(key)

    def _source_is_unique(self, key: list[Pair]) -> bool:
        exact = not self.source.loose and all(p.found and holds(p.found.type, p.source.type) for p in key)
        return exact and self.source.is_unique(pair.source.name for pair in key)

    def _removal(self, in_place: bool, scope: Read, fresh: bool) -> Removal | None:
        if self.mode is WriteMode.DELETE:
            return Removal.MATCHED
        if self.mode is WriteMode.REPLACE_WINDOW and scope.range:
            indexed = any(index.parts[0].column == scope.range.column.name for index in scope.table.indexes)
            if not (fresh or indexed) and self.dialect.capabilities.changes_rows:
                slow = f"No index starts with {scope.range.column.name!r}, so each window scans the table. Add one."
                self._report(slow, Severity.WARNING)
            # With a unique key, a row that stays is replaced in place, so nothing that refers to it is disturbed.
            return Removal.MISSING if in_place else Removal.SCOPE
        whole_history = self.options.window and not scope.range
        missing = self.spec.delete_missing and self.mode is WriteMode.UPSERT and not whole_history
        return Removal.MISSING if missing else None

    def _filtered(self, scope: Read) -> Read:
        """Confine a delete to the rows that the source's filter stands for."""
        if not self.options.where:
            return scope
        where = self._target_filter(scope.table)
        if where is None:
            self._report(
                f"Rows are deleted only within where={self.options.where!r}, which the target can't evaluate exactly "
                f"as the source does. {FILTER_REMEDY}"
            )
        return replace(scope, where=where)

    def _window(self, name: str) -> Range:
        return ranges.window(self.job, self.source.name, self.source.before_transform.by_name[name])

    def _check_window(self, window: Range, scope: Read) -> None:
        """A delete within a window needs the same values in the target, and compares them as times."""
        deletes = self.mode is WriteMode.REPLACE_WINDOW or (self.spec.delete_missing and self.mode is WriteMode.UPSERT)
        if deletes and scope.range is None:
            self._report(
                f"Rows are deleted within the window of {window.column.name!r}, which is not copied. "
                "Make transform return that column as it is."
            )
        elif deletes and scope.range and not ranges.are_comparable(window.column.type, scope.range.column.type):
            self._report(
                f"Rows are deleted within the window of {window.column.name!r}, which is {window.column.type} in the "
                f"source and {scope.range.column.type} in the target. Give it a date or timestamp type there."
            )

    def _cursor(self, plan: TablePlan, *, reset: bool) -> Cursor:
        cursor = new_cursor(self.item, self.source, self.selected_source.columns, self.mode)
        stored = self.record.cursors.get(self.spec.state_name)
        if reset or not stored:
            return cursor
        reason = "the target gains a column" if _added_columns(plan) else cursor.why_not_resume(stored)
        if reason:
            self._report(f"The cursor starts over, and the whole table is read: {reason}.", Severity.WARNING)
            return cursor
        return cursor.resumed(stored)

    def _warn_of_unfilled_columns(self, plan: TablePlan) -> None:
        leaves_older_rows = self.mode is WriteMode.APPEND or (self.options.window and not self.item.full_refresh)
        if self.has_rows and leaves_older_rows and not self.job.follows_log and (added := _added_columns(plan)):
            self._report(
                f"The rows that are there already get no values in {', '.join(added)}, since this run does not write "
                "them. To fill them, run once with upsert and full_refresh.",
                Severity.WARNING,
            )

    def _check_emptiness(self, plan: TablePlan) -> None:
        if not plan.load or plan.load.starts_empty or not self.has_rows:
            return
        own_run = self.record.last_run.get("run") == self.job.attempt.run and Phase.WRITE not in self.job.phases
        if self.mode is WriteMode.FAIL_IF_NOT_EMPTY and self.job.follows_log and not own_run:
            self._report(
                "The table has rows, and a stream's first copy needs an empty one. Empty it, name it in full_refresh "
                "to make it equal to the source, or set initial_load=False to keep its rows as they are."
            )
        elif self.mode is WriteMode.FAIL_IF_NOT_EMPTY and not own_run:
            self._report(
                "The table has rows, and write_mode is fail_if_not_empty. "
                "Use upsert or append to keep them, or truncate_and_load to replace them."
            )
        elif (
            self.mode is WriteMode.APPEND and not plan.load.skips_present and any(i.unique for i in plan.target.indexes)
        ):
            self._report("The table has rows and a unique key, so a repeated key fails the append.", Severity.WARNING)

    def _guard(self, plan: TablePlan) -> CheckShrink | None:
        options, load = self.options, plan.load
        wipes = plan.action is Action.RECREATE or bool(load and load.empties)
        destructive = self.spec.schema_policy is SchemaPolicy.DROP_AND_RECREATE or (
            self.job.plans_rows and self.mode is WriteMode.TRUNCATE_AND_LOAD
        )
        own_target = options.name in self.job.attempt.templated_targets
        partial = destructive and (options.where or options.query)
        # A delete stays within a filter or a window, but nothing says which rows a query stands for.
        unbounded = load and load.removal is Removal.MISSING and options.query and not (options.where or options.window)
        if self.job.attempt.backfill and (partial or unbounded) and not own_target:
            self._report(
                "This backfill run reads part of the source and would replace the whole table with it. "
                "Use Table(..., window=) with replace_window, or put the date in target_name."
            )
        if not self.existing or not self.has_rows or self.spec.structure_only:
            return None
        if not wipes and not (load and load.removal in (Removal.MISSING, Removal.SCOPE)):
            return None
        allow_empty = self.spec.allow_empty if options.allow_empty is None else options.allow_empty
        allow_empty |= bool(options.window)
        if allow_empty and self.spec.max_shrink is None:
            return None
        read = load.read if load else Read(self.source, (), options.query, options.where)
        scope = replace(load.scope, table=self.existing.schema) if load and not wipes else Read(self.existing.schema)
        return CheckShrink(Phase.VALIDATE, read, scope, allow_empty, self.spec.max_shrink)

    def _plan_write_sql(self) -> TablePlan:
        """The user's statement may write anywhere, so no table is looked at."""
        source, options = self.selected_source, self.options
        target = TableSchema(self.name, self.dialect.engine, source.columns)
        plan = TablePlan(self.source.name, target, Action.KEEP)
        if options.cursor:
            self._report("A cursor reads rows again, which write_sql would write twice. Use a window.")
        if self.receipt and self.receipt.counts is not None and self.receipt.generation == self.job.attempt.generation:
            return replace(plan, done=self.receipt.counts)
        window = self._window(options.window) if options.window else None
        read = Read(self.source, source.columns, options.query, options.where, window)
        load = Load(read, target, source.columns, WriteMode.APPEND, Read(target), label=self.source_key)
        return replace(plan, load=load if self.job.plans_rows else None)
