"""Writes changes in order, inside the target's open transaction."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Final, cast

import numpy as np

from ...core import plan as p
from ...core.cdc.rules import Rules
from ...core.cdc.tasks import key_of
from ...core.dialect import Storage
from ...core.errors import CopyNeeded, DataError
from ...core.graph import reach
from ...core.plan import Phase
from ...core.schema import Column, TableName, TableSchema
from ...core.table_job import TableJob
from ...core.task import Task
from ...engines.base import ReplicaTarget
from ...engines.change_writer import Collations, KeyWouldAct, StagingChangeWriter
from ...engines.changes import INSERT, Changes, Integers, TableEvent, between
from .bulk_run_writer import BulkRunWriter
from .keyed import Keyed, make_keyed, only_grows
from .repeated_keys import first_arrivals, is_enforced
from .replay import Replay, TooWide
from .run_writer import RunWriter

_LONG_BYTES: Final = 32 * 2**20  # of changes; no more of one transaction are held back to be applied together
_DEEPEST: Final = 15  # InnoDB cascades no further

LoadFor = Callable[[TableName, tuple[Column, ...]], p.Load]  # from a source table and its logged columns


class BatchWriter:
    def __init__(
        self,
        task: Task,
        tables: Sequence[TableJob],
        target: ReplicaTarget,
        rules: Rules,
        load_for: LoadFor,
        collations: Collations | None,
    ) -> None:
        self._task, self._target, self.rules = task, target, rules
        self._load_for, self._collations = load_for, collations
        self._tables = {table.source.name: table for table in tables}
        self._writer = target.change_writer()
        self._runs: RunWriter | BulkRunWriter
        if target.dialect.capabilities.storage is Storage.BULK_LOADS:
            self._runs = BulkRunWriter(target)
        else:
            self._runs = RunWriter(target, cast(StagingChangeWriter, self._writer), rules)

    def watched(self) -> dict[TableName, set[str]]:
        """The columns whose earlier values matter."""
        referred: dict[TableName, set[str]] = defaultdict(set)
        for cascade in self.rules.cascades:
            referred[cascade.key.parent].update(column.name for column in cascade.source_parent)
        return {name: {*key_of(table), *referred[table.target]} for name, table in self._tables.items()}

    def apply(self, changes: Sequence[Changes], events: Sequence[TableEvent] = ()) -> set[TableName]:
        """All of them, or with a `DataError` none. Returns the tables that may have changed."""
        sources = (*(found.table for found in changes), *(event.table for event in events))
        touched = {self._tables[name].target for name in sources}
        before, after = self._enclosing_steps(touched)
        with self._writer.begin(self.rules.enforced), self._writer.attempt():
            for step in before:
                self._target.execute(step)
            for truncated, parts in _stretches(changes, events):
                self._truncate([self.rules.loads[self._tables[name].target] for name in truncated])
                self._apply_stretch(parts)
            for step in after:
                self._target.execute(step)
        losing = {self._tables[part.table].target for part in changes if (part.ops != INSERT).any()}
        return touched | self.rules.below(losing)

    def _enclosing_steps(self, touched: set[TableName]) -> tuple[list[p.Step], list[p.Step]]:
        """What comes before the changes to these tables, and what comes after."""
        before: list[p.Step] = []
        after: list[p.Step] = []
        triggers = tuple(t for load in self.rules.loads.values() for t in load.target.triggers if t.switch)
        if triggers and self._task.triggers == "disable":
            before.append(p.SwitchTriggers(Phase.WRITE, triggers, on=False))
            after.append(p.SwitchTriggers(Phase.WRITE, triggers, on=True))
        if verified := tuple(key for key in self.rules.verified if touched & {key.table, key.parent}):
            before.append(p.CheckReferences(Phase.WRITE, verified, baseline=True))
            after.insert(0, p.CheckReferences(Phase.WRITE, verified))
        return before, after

    def advance_sequences(self) -> None:
        if isinstance(self._runs, BulkRunWriter):
            return
        loads = self.rules.loads.values()
        if counted := tuple(load for load in loads if any(column.autoincrement for column in load.target.columns)):
            self._target.execute(p.AdvanceSequences(Phase.WRITE, counted))

    def _truncate(self, loads: Sequence[p.Load]) -> None:
        for load in loads:
            if load.mode.only_adds:
                raise only_grows(load, "a TRUNCATE")
        if loads:
            self._runs.truncate(loads)

    def _apply_stretch(self, changes: Sequence[Changes]) -> None:
        parts = []
        for found in changes:
            load = self._load_for(found.table, found.columns)
            parts.append(make_keyed(found, load, [c for c in self.rules.cascades if c.key.parent == load.name]))
            self._check_key(parts[-1], self._tables[found.table].source)
        try:
            self._apply_run(parts)
        except KeyWouldAct as error:
            key = error.key
            # PostgreSQL logs a cascade after its cause, so the rest of a very long one may be yet to come.
            if key not in self.rules.mirrored or sum(found.rows.nbytes for found in changes) < _LONG_BYTES:
                raise
            raise CopyNeeded(
                f"{key.table}: a cascade from {key.parent} is too long to check against the target's foreign key. "
                "Copy both tables afresh, as with full_refresh.",
                reach([key.parent], ((other.parent, other.table) for other in self.rules.mirrored)),
            ) from error

    def _check_key(self, part: Keyed, source: TableSchema) -> None:
        load = part.load
        # Without a first copy the target's rows say nothing of the source's, and given changes have no source.
        can_tell = self._task.initial_load and not source.loose
        if not (load.key and can_tell) or isinstance(self._runs, BulkRunWriter) or is_enforced(load, source):
            return
        arriving = first_arrivals(part)
        if arriving is None or (len(arriving) and self._runs.count_live(load, part.keys.take(arriving))):
            raise CopyNeeded(
                f"{load.name}: two rows of the source had the same ({', '.join(load.key)}), at least for a moment. "
                "Give it a unique index there, and name the table in full_refresh.",
                [load.name],
            )

    def _apply_run(self, parts: Sequence[Keyed], depth: int = 0) -> None:
        """The net effect can break a constraint that the changes kept one by one. Then fewer are taken at once.
        A change may also need later ones, as in a cycle; then more are.
        """
        if not parts:
            return
        orders = np.sort(np.concatenate([part.order for part in parts]))
        size = len(orders)
        while len(orders):
            failure = None
            for count in _sizes(min(size, len(orders)), len(orders)):
                if (error := self._try(parts, orders[:count], depth)) is None:
                    break
                failure = error if count == 1 else failure
            else:
                assert failure
                raise failure
            orders, size = orders[count:], count * 2

    def _try(self, parts: Sequence[Keyed], orders: Integers, depth: int) -> DataError | None:
        some = [part.between(int(orders[0]), int(orders[-1]) + 1) for part in parts]
        some = [part for part in some if len(part.order)]
        while True:
            try:
                return self._write(Replay(self._writer, self.rules, self._collations, some).complete())
            except TooWide as error:
                if len(orders) > 1:
                    return error
                # Keep only what is needed, since the traceback holds all rows that were read.
                too_wide = error.with_traceback(None)
            if too_wide.first is None or depth == _DEEPEST:
                raise too_wide
            try:
                self._apply_run([too_wide.first], depth + 1)
            except DataError:  # the target's key lets no child go ahead of its parent
                raise too_wide from None

    def _write(self, parts: Sequence[Keyed]) -> DataError | None:
        """Tries each way to write them, and returns the error of the first if none works."""
        has_moves = any((part.old != part.new).any() for part in parts)
        failures = []
        for moves_rows in (True, False) if has_moves else (True,):
            try:
                with self._writer.attempt():
                    self._runs.write(parts, moves_rows=moves_rows)
                return None
            except CopyNeeded:
                raise
            except DataError as error:
                failures.append(error)
        if self._runs.trusts_inserts:
            self._runs.trusts_inserts = False
            return self._write(parts)
        return failures[0]


def _sizes(first: int, most: int) -> Iterator[int]:
    """Halving down to 1, then the small sizes that were passed over, then doubling."""
    shrinking = [first >> shift for shift in range(first.bit_length())]
    growing = [*range(2, 9), *(1 << shift for shift in range(4, most.bit_length())), most]
    return iter(dict.fromkeys(size for size in (*shrinking, *growing) if size <= most))


def _stretches(
    changes: Sequence[Changes], events: Sequence[TableEvent]
) -> Iterator[tuple[list[TableName], list[Changes]]]:
    """The tables to empty, and then the changes up to the next TRUNCATE or the next change of a table's columns."""
    edges = {event.order for event in events}
    for _, found in groupby(sorted(changes, key=lambda c: (c.table, c.order[0])), lambda c: c.table):
        edges |= {int(later.order[0]) for _, later in pairwise(found)}
    truncated: list[TableName] = []
    for start, stop in pairwise([0, *sorted(edges), 2**63 - 1]):
        truncated += [event.table for event in events if event.order == start and stop > start]
        parts = between(changes, start, stop)
        if parts or stop == 2**63 - 1:
            yield list(dict.fromkeys(truncated)), parts
            truncated = []
