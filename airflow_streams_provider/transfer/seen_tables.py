"""Keeps each `SeenTable` in the ledger, for loads and CDC alike. A stream that never masked does not look there."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Final, Self

from pydantic import TypeAdapter

from ..core.covered_columns import SeenTable, doubts, exposure, predecessor, seen_now
from ..core.findings import Finding
from ..core.listing import Listing
from ..core.names import digest
from ..core.placements import MOST_STREAMS
from ..core.schema import TableName
from ..core.shards import shard_label
from ..core.state import TargetState
from ..core.table_job import TableJob
from ..core.task import Task
from ..engines.base import LedgerKey, Target
from ..engines.ledger_entries import COVERED
from .ledger import decode, encode

_FORMAT: Final = 2
_SEEN: Final = TypeAdapter(list[SeenTable])


class SeenTables:
    """What earlier runs saw of the sources of these tables. Tables go by the target's names."""

    def __init__(self, task: Task, tables: Iterable[TableJob], ledger: TableName) -> None:
        self._task = task
        self.ledger = ledger
        # A delivery without records has no columns of its own.
        self._tables = {table.target: table for table in tables if not table.source.borrows_columns}
        self._stored: dict[TableName, list[SeenTable]] = {}
        self._before: dict[TableName, SeenTable] = {}

    @classmethod
    def for_load(
        cls, task: Task, tables: Sequence[TableJob], state: TargetState, target: Target, listing: Listing | None
    ) -> Self:
        """`state` has the ledger's records."""
        seen = cls(task, tables, state.ledger)
        has_masked = any(record.masks for record in state.records.values())
        if (has_masked or any(table.mask_rules for table in tables)) and state.has_ledger and not state.ledger_grants:
            # A table that was loaded before may be new too, since another can have taken its name.
            seen.read(target, [table.target for table in tables], listing)
        return seen

    def read(self, target: Target, new: Collection[TableName], listing: Listing | None) -> None:
        """The `new` tables may have had another name in an earlier run."""
        stream, store = self._task.stream, target.ledger(self.ledger)
        stored = store.get([self._key(name)[0] for name in self._tables], [COVERED]) if self._tables else {}
        for name in self._tables:
            if content := stored.get(self._key(name)):
                seen = self._stored[name] = _decoded(content)
                # A stream that is new to the table may be the last one under another name.
                self._before[name] = next((one for one in seen if one.stream == stream), seen[-1])
        unknown = [table for name, table in self._tables.items() if name in new and name not in self._before]
        if not unknown:
            return
        of_stream = [one for found in store.get(None, [COVERED]).values() for one in _decoded(found)]
        of_stream = [one for one in of_stream if one.stream == stream]
        existing = None
        if listing:
            existing = {str(relation.name) for relation in listing.relations}
            existing |= {str(table.source.name) for table in self._tables.values()}
        for table in unknown:
            if earlier := predecessor(table, of_stream, existing):
                self._before[table.target] = earlier

    def column_names(self, table: TableName) -> set[str]:
        return {column.name for one in self._stored.get(table, ()) for column in one.columns}

    def refusals(self, followed: Collection[TableName] = ()) -> list[Finding]:
        """CDC knows more exactly what became of the columns of the `followed` tables, and checks that itself."""
        found = []
        for name, before in self._before.items():
            table = self._tables[name]
            found.append(exposure(table, before.stored_doubts if name in followed else doubts(before, table)))
        return list(filter(None, found))

    def updates(self, tables: Iterable[TableName]) -> dict[LedgerKey, str]:
        """The entries to put once these tables have passed."""
        stream, entries = self._task.stream, {}
        for name in self._tables.keys() & set(tables):
            table, before, stored = self._tables[name], self._before.get(name), self._stored.get(name, [])
            if not (before or table.source.covered):
                continue
            now = seen_now(stream, table, before)
            if not stored or replace(stored[-1], time="") != now:
                others = [one for one in stored if one.stream != stream]
                seen = [*others, replace(now, time=datetime.now(UTC).isoformat())][-MOST_STREAMS:]
                value = _SEEN.dump_python(seen, mode="json", exclude_defaults=True)
                entries[self._key(name)] = encode(name, value, _FORMAT)
        return entries

    def _key(self, table: TableName) -> LedgerKey:
        return digest(COVERED, *table, shard_label(self._task.shard), length=32), COVERED


def _decoded(content: str) -> list[SeenTable]:
    return _SEEN.validate_python(decode(content)["value"])
