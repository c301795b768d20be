"""Moves a table's AUTO_INCREMENT forward, and never back."""

import logging
from collections.abc import Mapping
from typing import Final

from ...core.errors import StreamError, TransientError
from ...core.plan import Swap
from ...core.schema import Column, Event, TableName, TableSchema
from .catalog import show_create
from .create_table import last_auto_increment
from .session import MySqlSession

log = logging.getLogger(__name__)
_ALTER_WAIT_SECONDS: Final = 10


class AutoIncrements:
    def __init__(self, session: MySqlSession) -> None:
        self._session = session
        self._syntax = session.syntax
        self._reached: dict[TableName, int] = {}  # saves a round trip when CDC asks again at each commit
        self._to_alter: dict[TableName, int] = {}  # what only ALTER TABLE can do, and so waits for the commit

    def advance(self, table: TableSchema, last_issued: Mapping[str, int]) -> None:
        """Like `raise_to`, with the last number that the source has issued for each column."""
        for column in table.columns:
            wanted = last_issued.get(column.name, 0)
            known = max(column.last_issued or 0, self._reached.get(table.name, 0))
            if column.autoincrement and wanted > known:
                self.raise_to(table, wanted)
                self._reached[table.name] = wanted

    def raise_to(self, table: TableSchema, wanted: int) -> None:
        """Make `wanted` count as issued. Call this inside the write's transaction, with foreign key checks off.

        ALTER TABLE would commit, wait for readers and take a further privilege, so it is the last resort.
        """
        if self._last_issued(table.name) >= wanted:
            return
        has_insert_trigger = any(Event.INSERT in trigger.events for trigger in table.triggers)
        if table.transactional and not has_insert_trigger:
            self._insert_and_roll_back(table, wanted)
        if self._last_issued(table.name) < wanted:
            self._to_alter[table.name] = wanted

    def _insert_and_roll_back(self, table: TableSchema, number: int) -> None:
        """InnoDB counts a row's number as issued even if the row is rolled back, or is a duplicate.

        The other values come from an existing row, so that they pass the table's checks.
        """
        stored = [column for column in table.columns if not column.generated]
        table_name = self._syntax.table(table.name)
        names = self._syntax.names(column.name for column in stored)
        values = ", ".join(
            str(number) if column.autoincrement else f"t.{self._syntax.quote(column.name)}" for column in stored
        )
        any_row = f"(SELECT 1) AS one LEFT JOIN (SELECT {names} FROM {table_name} LIMIT 1) AS t ON TRUE"
        self._session.run("SAVEPOINT before_insert")
        try:
            self._session.run(f"INSERT IGNORE INTO {table_name} ({names}) SELECT {values} FROM {any_row}")
        except TransientError:
            raise
        except StreamError as error:
            log.debug("%s", error)
        self._session.run("ROLLBACK TO SAVEPOINT before_insert")

    def after_commit(self) -> None:
        """The rows are written by now, so a failure here must not fail the task."""
        while self._to_alter:
            name, wanted = self._to_alter.popitem()
            alter = self._alter(name, wanted)
            try:
                if self._last_issued(name) < wanted:
                    self._session.run_without_blocking_readers(alter, _ALTER_WAIT_SECONDS)
            except StreamError as error:
                cause = error.__cause__ or error
                log.warning("%s: AUTO_INCREMENT was not moved (%s). Run on the target: %s;", name, cause, alter)

    def forget_uncommitted(self) -> None:
        self._reached.clear()
        self._to_alter.clear()

    def carry_over(self, swap: Swap) -> None:
        """Give a staging table the AUTO_INCREMENT of the table that it replaces, as that stands now."""
        for column in swap.table.columns:
            if column.autoincrement and swap.retired:
                issued = self._last_issued(swap.table.name)
                if _can_hold(column, issued) and issued > self._last_issued(swap.staged):
                    self._session.run(self._alter(swap.staged, issued))

    def _last_issued(self, name: TableName) -> int:
        return last_auto_increment(show_create(self._session, name)) or 0

    def _alter(self, name: TableName, last_issued: int) -> str:
        return f"ALTER TABLE {self._syntax.table(name)} AUTO_INCREMENT = {last_issued + 1}"


def _can_hold(column: Column, value: int) -> bool:
    return not column.type.bounds or value <= column.type.bounds[1]
