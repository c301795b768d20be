"""What later tasks and tries must know, kept in the target and committed with the rows."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Final

from ..core.cursors import Cursor
from ..core.errors import PolicyError
from ..core.names import digest
from ..core.plan import Swap, TablePlan
from ..core.schema import TableName
from ..core.state import Receipt, TableHistory, TargetState
from ..core.task import Task
from ..engines.base import IdentifiesTables, LedgerKey, LedgerStore, Target

FORMAT: Final = 2  # the latest. An entry has the earliest format that holds it, so that few have this one.
RECEIPTS_KEPT: Final = 1000  # for each table
_PRUNE_EVERY: Final = 100
RECORD: Final = "table"
_INTENT: Final = "intent"
_PRUNED: Final = "pruned"  # when the latest try began whose receipt was pruned


def _subject(table: TableName) -> str:
    return digest(*table, length=32)


def decode(content: str) -> dict[str, Any]:
    entry: dict[str, Any] = json.loads(content)
    if entry["format"] > FORMAT:
        raise PolicyError(f"The ledger has format {entry['format']}, from a later release. Upgrade the provider.")
    return entry


def encode(table: TableName | str, value: Any, in_format: int = 1) -> str:
    return json.dumps({"format": in_format, "table": str(table), "value": value})


class Ledger:
    """The entries of the tables that this task has locked. Changes are kept until `save`."""

    def __init__(self, task: Task, target: Target, state: TargetState, tables: Collection[TableName]) -> None:
        self._task, self._target, self._state = task, target, state
        self._usable = not state.ledger_grants
        self._store: LedgerStore = target.ledger(state.ledger)
        self._receipt_entry = digest(task.attempt.run, None if task.follows_log else task.attempt.task, length=32)
        self._names = {_subject(table): table for table in tables}
        self._values: dict[LedgerKey, Any] = {}
        self._changed: set[LedgerKey] = set()
        self._intents: set[str] = set()
        self._due: set[TableName] = set()  # for pruning
        if state.has_ledger and self._usable:
            stored = self._store.get(self._names, (RECORD, _INTENT, _PRUNED, self._receipt_entry))
            self._values = {key: decode(content)["value"] for key, content in stored.items()}
        for subject, table in self._names.items():
            if intent := self._values.pop((subject, _INTENT), None):
                self._intents.add(subject)
                if TableName(table.schema, intent["staged"]) not in state.leftovers:  # the swap took place
                    for entry, value in intent["entries"].items():
                        self._set((subject, entry), value)

    @property
    def missing_grants(self) -> str:
        state = self._state
        if state.has_ledger or self._usable:
            return " ".join(state.ledger_grants)
        return self._target.dialect.ledger_setup(state.ledger)

    def with_history(self) -> TargetState:
        records = {table: self._record(table) for table in self._names.values()}
        found = {table: self._values.get((subject, self._receipt_entry)) for subject, table in self._names.items()}
        receipts = {table: Receipt(**value) for table, value in found.items() if value}
        forgotten = frozenset(table for table in records if table not in receipts and self._may_have_pruned(table))
        return replace(self._state, records=records, receipts=receipts, forgotten=forgotten)

    def _may_have_pruned(self, table: TableName) -> bool:
        """Whether the receipt of an earlier try of this task may be gone."""
        tried_since = self._task.attempt.tried_since
        if tried_since is None:
            return False
        pruned_until = self._pruned_until(table)
        return pruned_until is not None and tried_since <= pruned_until

    def _pruned_until(self, table: TableName) -> datetime | None:
        key = _subject(table), _PRUNED
        if key not in self._values and self._record(table).commits > RECEIPTS_KEPT + _PRUNE_EVERY:
            # 0.2.0 kept no such entry. What it pruned is older than what it left.
            starts = [datetime.fromisoformat(receipt["started"]) for receipt in self._receipts(table).values()]
            self._values[key] = min(starts, default=datetime.now(UTC)).isoformat()
        return datetime.fromisoformat(self._values[key]) if self._values.get(key) else None

    @property
    def is_unsettled(self) -> bool:
        return bool(self._intents or self._state.leftovers)

    def open(self, kept: frozenset[TableName] = frozenset()) -> None:
        """Create the ledger, and settle what earlier writers left."""
        if self._usable and not self._state.has_ledger:
            self._store.create()
        if self._intents:
            self.save()
            self._target.commit()
        self._target.discard(self._state.leftovers - kept)

    def created(self, table: TablePlan) -> None:
        parents = tuple(str(key.parent) for key in table.target.foreign_keys)
        record = TableHistory(True, parents, "", self._task.attempt.run, commits=self._record(table.name).commits)
        self._commit(table.name, self._new_epoch(replace(record, columns=tuple(table.target.by_name))), None)

    def emptied(self, table: TableName) -> None:
        self._commit(table, self._new_epoch(self._record(table)), None)

    def widened(self, table: TableName) -> bool:
        """The table gains a column, which the rows behind its cursors lack. Returns whether it had any."""
        record = self._record(table)
        if record.cursors:
            self._set((_subject(table), RECORD), vars(replace(record, cursors={})))
        return bool(record.cursors)

    def written(self, table: TablePlan, counts: Mapping[str, int], cursor: Cursor | None) -> None:
        load, attempt, stream = table.load, self._task.attempt, self._task.stream
        assert load
        record = self._new_epoch(self._record(table.name)) if load.starts_empty else self._record(table.name)
        cursors = dict(record.cursors)
        if cursor:
            cursors.pop(stream, None)
        if cursor and cursor.position is not None:
            cursors[stream] = cursor.stored()
        last_run = {
            "stream": stream,
            "source_table": table.source.name,
            "run": attempt.run,
            "task": attempt.task,
            "write_mode": str(load.mode.name),
            "range": load.read.range and str(load.read.range),
            "ended": datetime.now(UTC).isoformat(timespec="seconds"),
            **counts,
        }
        self._commit(table.name, replace(record, writes=record.writes + 1, last_run=last_run, cursors=cursors), counts)

    def finished(self, table: TablePlan) -> None:
        # A task that selects fewer tables than the one that created them can't add all foreign keys.
        record = self._record(table.name)
        if set(record.parents) <= {str(key.parent) for key in table.target.foreign_keys}:
            self._set(
                (_subject(table.name), RECORD),
                vars(replace(record, unfinished=False, parents=(), identity="", columns=())),
            )

    def save(self) -> None:
        if not self._usable:
            return
        self._identify_unfinished_tables()
        self._store.put({key: encode(self._names[key[0]], self._values[key]) for key in self._changed})
        while self._due:
            self._prune(self._due.pop())
        self._changed.clear()
        self._delete_intents()
        self._intents.clear()

    def _identify_unfinished_tables(self) -> None:
        if not isinstance(self._target, IdentifiesTables):
            return
        records = {self._names[key[0]]: self._values[key] for key in self._changed if key[1] == RECORD}
        unfinished = [table for table, record in records.items() if record["unfinished"]]
        for table, identity in self._target.identify(unfinished).items():
            records[table]["identity"] = identity

    def intend(self, swaps: Iterable[Swap]) -> None:
        """A swap commits by itself. So record what will hold after it: if the staged table is gone, it took place."""
        if not self._usable:
            return
        intents = {}
        for swap in swaps:
            subject = _subject(swap.table.name)
            keys = self._changed & {(subject, RECORD), (subject, self._receipt_entry)}
            intent = {"staged": swap.staged.name, "entries": {key[1]: self._values[key] for key in keys}}
            intents[subject, _INTENT] = encode(swap.table.name, intent)
            self._intents.add(subject)
        self._store.put(intents)

    def abandon(self, swaps: Sequence[Swap], staged: Collection[TableName]) -> None:
        """Drop these staging tables after a failure, unless the swap took place after all."""
        if not (swaps and self._intents) or self._target.exists(swaps[0].staged):
            self._delete_intents()
            self._target.commit()
            self._intents.clear()  # only now, as this may be interrupted and called again
            self._target.discard(staged)

    def _delete_intents(self) -> None:
        for subject in sorted(self._intents):
            self._store.delete(subject, [_INTENT])

    def _record(self, table: TableName) -> TableHistory:
        return TableHistory(**self._values.get((_subject(table), RECORD), {}))

    def _set(self, key: LedgerKey, value: Any) -> None:
        self._values[key] = value
        self._changed.add(key)

    def _new_epoch(self, record: TableHistory) -> TableHistory:
        return replace(record, epoch=digest(self._task.attempt.token, record.commits), writes=0, cursors={})

    def _commit(self, table: TableName, record: TableHistory, counts: Mapping[str, int] | None) -> None:
        attempt, record = self._task.attempt, replace(record, commits=record.commits + 1)
        self._set((_subject(table), RECORD), vars(record))
        if record.commits % _PRUNE_EVERY == 0 and record.commits > RECEIPTS_KEPT:
            self._due.add(table)
        if attempt.task and not self._task.follows_log:
            started = attempt.started.isoformat()
            receipt = Receipt(attempt.number, attempt.generation, started, record.epoch, record.commits, counts)
            self._set((_subject(table), self._receipt_entry), vars(receipt))

    def _receipts(self, table: TableName) -> dict[str, Any]:
        stored = self._store.get([_subject(table)], None).items()
        others = (RECORD, _INTENT, _PRUNED)
        return {entry: decode(content)["value"] for (_, entry), content in stored if entry not in others}

    def _prune(self, table: TableName) -> None:
        """Keeps the latest receipts, and all since this DAG run began, as its other tasks may yet be retried."""
        last_commit, attempt = self._record(table).commits - RECEIPTS_KEPT, self._task.attempt
        starts = {
            entry: datetime.fromisoformat(receipt["started"])
            for entry, receipt in self._receipts(table).items()
            if receipt["commit"] <= last_commit
        }
        pruned = {entry: start for entry, start in starts.items() if start < (attempt.run_started or attempt.started)}
        until = max(filter(None, [self._pruned_until(table), *pruned.values()]), default=None)
        self._store.put({(_subject(table), _PRUNED): encode(table, until and until.isoformat(), in_format=2)})
        self._store.delete(_subject(table), list(pruned))
