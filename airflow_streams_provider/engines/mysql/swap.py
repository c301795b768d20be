"""Puts staged tables in the place of the live ones, and drops what they replace."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from ...core import plan as p
from ...core.errors import StreamError, TransientError
from ...core.schema import TableName
from . import state
from .ddl import MySqlDialect
from .errors import error_code
from .session import MySqlSession

_STILL_REFERRED_TO: Final = {1217, 1451, 3730}


@dataclass(frozen=True)
class Swapper:
    session: MySqlSession
    dialect: MySqlDialect
    exists: Callable[[TableName], bool]

    def publish(self, step: p.Publish) -> None:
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

    def _rename(self, pairs: Sequence[tuple[TableName, TableName]]) -> None:
        self.session.run_without_blocking_readers(self.dialect.rename(pairs), self.session.lock_wait)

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
