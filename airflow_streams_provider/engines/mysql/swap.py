"""Puts staged tables in the place of the live ones, and drops what they replace."""

import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from ...core import plan as p
from ...core.errors import StreamError, TransientError
from ...core.schema import TableName
from . import catalog, state
from .ddl import MySqlDialect
from .session import DEADLOCK, LOCK_TIMEOUT, MySqlSession, error_code

_STILL_REFERRED_TO: Final = {1217, 1451, 3730}


@dataclass(frozen=True)
class Swapper:
    session: MySqlSession
    dialect: MySqlDialect
    exists: Callable[[TableName], bool]

    def publish(self, step: p.Publish) -> None:
        self._keep_counters(step.swaps)
        renames = self.dialect.renames(step)
        # Looking first spares such rows a swap that a kill could make final. Looking after it leaves no gap.
        watched = [swap for swap in step.swaps if swap.expect_empty]
        if not (intruded := self._first_filled({swap.table.name: swap.table.name for swap in watched})):
            self._rename(renames)
            if intruded := self._first_filled({swap.table.name: swap.retired for swap in watched if swap.retired}):
                self._rename([(new, old) for old, new in reversed(renames)])
        if intruded:
            raise TransientError(
                f"{intruded}: someone else added rows during the load, so it was not published. Try again."
            )

    def _keep_counters(self, swaps: Sequence[p.Swap]) -> None:
        """An id that was once given out is not given out again."""
        for swap in swaps:
            if not swap.created and any(column.counter for column in swap.table.columns):
                ddl = catalog.show_create(self.session, swap.table.name)
                for reached in re.findall(r"^\) ENGINE=\w+ AUTO_INCREMENT=(\d+)", ddl, re.MULTILINE):
                    self.session.run(f"ALTER TABLE {self.dialect.table(swap.staged)} AUTO_INCREMENT = {reached}")

    def _rename(self, pairs: Sequence[tuple[TableName, TableName]]) -> None:
        """New readers queue behind a waiting RENAME, so it waits a second at a time."""
        deadline = time.monotonic() + self.session.lock_wait
        self.session.run("SET lock_wait_timeout = 1")
        try:
            while True:
                try:
                    self.session.run(self.dialect.rename(pairs))
                    return
                except TransientError as error:
                    if error_code(error) not in (LOCK_TIMEOUT, DEADLOCK) or time.monotonic() > deadline:
                        raise
                    time.sleep(0.2)
        finally:
            with suppress(StreamError):
                self.session.run(f"SET lock_wait_timeout = {self.session.lock_wait}")

    def _first_filled(self, places: Mapping[TableName, TableName]) -> TableName | None:
        """Of these tables, each given with the name that it has now."""
        probes = {name: f"SELECT 1 FROM {self.dialect.table(place)} LIMIT 1" for name, place in places.items()}
        found = next((name for name, sql in probes.items() if self.session.rows(sql)), None)
        self.session.run("COMMIT")
        return found

    def discard(self, tables: Collection[TableName]) -> None:
        """A foreign key follows a renamed table, so those that `cascade` let go are dropped here."""
        if not tables:
            return
        if self._drop(tables):
            return
        for child, key in state.constraints_on(self.session, tables):
            self.session.run(f"ALTER TABLE {self.dialect.table(child)} DROP FOREIGN KEY {self.dialect.quote(key)}")
        if not self._drop(tables):
            raise StreamError(
                "A table in a database that the account can't see has a foreign key to rows that were replaced, so "
                f"those are kept in {', '.join(str(name) for name in sorted(tables) if self.exists(name))}. "
                "Point that key at the new table or drop it, and grant the account SELECT on its table."
            )

    def _drop(self, tables: Collection[TableName]) -> bool:
        try:
            self.session.run(f"DROP TABLE IF EXISTS {', '.join(map(self.dialect.table, sorted(tables)))}")
        except StreamError as error:
            if error_code(error) not in _STILL_REFERRED_TO:
                raise
            return False
        return True
