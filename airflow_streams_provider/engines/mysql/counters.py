"""Moves AUTO_INCREMENT and sequences forward, and never back."""

import logging
from collections.abc import Mapping
from typing import Final

from ...core.errors import StreamError, TransientError
from ...core.plan import Swap
from ...core.schema import Column, Event, TableName, TableSchema
from . import catalog
from .session import MySqlSession

log = logging.getLogger(__name__)
_ALTER_WAIT_SECONDS: Final = 10


class Counters:
    def __init__(self, session: MySqlSession) -> None:
        self._session, self._sql = session, session.syntax
        self._reached: dict[TableName, int] = {}  # CDC asks again at each commit
        self._after_commit: dict[TableName, int] = {}

    def advance(self, table: TableSchema, last_issued: Mapping[str, int]) -> None:
        """Inside the write's transaction. Foreign key checks must be off."""
        self._advance_sequences(table, last_issued)
        for column in table.columns:
            wanted = last_issued.get(column.name, 0)
            known = max(column.last_issued or 0, self._reached.get(table.name, 0))
            if column.autoincrement and wanted > known:
                self.raise_to(table, wanted)
                self._reached[table.name] = wanted

    def raise_to(self, table: TableSchema, wanted: int) -> None:
        """ALTER TABLE would commit, wait for readers and take a further right, so it is the last resort."""
        if self._last_issued(table.name) >= wanted:
            return
        if table.transactional and not any(Event.INSERT in trigger.events for trigger in table.triggers):
            self._insert_and_roll_back(table, wanted)
        if self._last_issued(table.name) < wanted:
            self._after_commit[table.name] = wanted

    def _insert_and_roll_back(self, table: TableSchema, number: int) -> None:
        """InnoDB keeps the counter of a row that is rolled back or is a duplicate. Another row's values pass checks."""
        stored = [column for column in table.columns if not column.generated]
        name, names = self._sql.table(table.name), self._sql.names(column.name for column in stored)
        values = ", ".join(
            str(number) if column.autoincrement else f"t.{self._sql.quote(column.name)}" for column in stored
        )
        row = f"(SELECT 1) AS one LEFT JOIN (SELECT {names} FROM {name} LIMIT 1) AS t ON TRUE"
        self._session.run("SAVEPOINT counter")
        try:
            self._session.run(f"INSERT IGNORE INTO {name} ({names}) SELECT {values} FROM {row}")
        except TransientError:
            raise
        except StreamError as error:
            log.debug("%s", error)
        self._session.run("ROLLBACK TO SAVEPOINT counter")

    def committed(self) -> None:
        """The rows are written by now, so a failure here must not fail the task."""
        while self._after_commit:
            name, wanted = self._after_commit.popitem()
            try:
                if self._last_issued(name) < wanted:
                    self._session.run_without_blocking_readers(self._alter(name, wanted), _ALTER_WAIT_SECONDS)
            except StreamError as error:
                cause, remedy = error.__cause__ or error, self._alter(name, wanted)
                log.warning("%s: AUTO_INCREMENT was not moved (%s). Run on the target: %s;", name, cause, remedy)

    def rolled_back(self) -> None:
        self._reached.clear()
        self._after_commit.clear()

    def prepare_swap(self, swap: Swap) -> None:
        """Gives a staging table the counter of the table which it replaces, as that stands now."""
        for column in swap.table.columns:
            if column.autoincrement and swap.retired:
                replaced = self._last_issued(swap.table.name)
                if _holds(column, replaced) and replaced > self._last_issued(swap.staged):
                    self._session.run(self._alter(swap.staged, replaced))

    def _advance_sequences(self, table: TableSchema, last_issued: Mapping[str, int]) -> None:
        for column in table.columns:
            if column.name in last_issued and column.default and column.default.needs:
                sequence = self._sql.table(column.default.needs[0].name)
                self._session.rows(f"SELECT SETVAL({sequence}, {last_issued[column.name]})")  # it only moves forward

    def _last_issued(self, name: TableName) -> int:
        return catalog.last_auto_increment(catalog.show_create(self._session, name)) or 0

    def _alter(self, name: TableName, last_issued: int) -> str:
        return f"ALTER TABLE {self._sql.table(name)} AUTO_INCREMENT = {last_issued + 1}"


def _holds(column: Column, value: int) -> bool:
    return not column.type.bounds or value <= column.type.bounds[1]
