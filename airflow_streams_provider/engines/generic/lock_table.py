"""Locks tables in a database that has no named locks.

An INSERT waits for an uncommitted row with the same key. So a lock is such a row, in a table of ours, on a second
connection that never commits.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Final

from ...core.errors import PolicyError, StreamError, TransientError
from ...core.names import OWN_PREFIX, digest
from ...core.schema import TableName
from ...core.types import Kind
from .ddl import GenericDialect
from .session import GenericSession

# The names of the table and of its one column, `turn`, are stored in users' databases.
LOCK_TABLE: Final = f"{OWN_PREFIX}turns"


def lock_table_ddl(dialect: GenericDialect, name: TableName) -> str:
    return dialect.create_table(name, [f"turn {dialect.types.bounded(Kind.TEXT, 40)} NOT NULL PRIMARY KEY"])


class LockTable:
    def __init__(self, writer: GenericSession, name: TableName) -> None:
        self._writer = writer
        self._table = writer.dialect.table(name)
        self._holder = writer.another()  # holds the locks
        self._held: list[str] = []

    def _insert(self, session: GenericSession, key: str) -> None:
        session.run(f"INSERT INTO {self._table} (turn) VALUES ('{key}')")

    def _delete(self, session: GenericSession, key: str) -> None:
        session.run(f"DELETE FROM {self._table} WHERE turn = '{key}'")

    def _sees(self, session: GenericSession, key: str) -> bool:
        return bool(session.rows(f"SELECT turn FROM {self._table} WHERE turn = '{key}'"))

    # Locking

    def lock(self, tables: Iterable[TableName]) -> None:
        """Waits for the lock of each table."""
        wanted = sorted({digest(*name, length=32) for name in tables} - set(self._held))
        if not wanted:
            return
        for key in wanted:
            self._insert(self._holder, key)
        self._held += wanted
        self._lock_in_writer()  # an earlier writer may have lost its lock while it was committing
        if not self._writer.reads_committed:  # its snapshot is from before the wait
            self._writer.run("COMMIT")
            self._lock_in_writer()

    def _lock_in_writer(self) -> None:
        """Takes a second lock for each table, which lasts exactly as long as the writer's transaction."""
        for key in self._held:
            self._insert(self._writer, f"{key}.")
            self._delete(self._writer, f"{key}.")

    def check_still_held(self) -> None:
        """Fails if the locks were lost with their connection. If not, no successor starts before the writer commits."""
        self._lock_in_writer()
        self._holder.is_true("1 = 1")

    def cancel(self) -> None:
        self._holder.cancel()

    def close(self) -> None:
        self._holder.close()

    # Probes that need a table. They use this one before any lock is taken; `token` is a key that no one else has.

    def require_keys_and_rollback(self, token: str) -> None:
        """Refuses a database that only takes note of a primary key, or that commits each statement."""
        enforces_keys = False
        self._insert(self._holder, token)
        try:
            self._insert(self._holder, token)
        except StreamError:
            enforces_keys = True
        with suppress(StreamError):
            self._holder.run("ROLLBACK")
        rolls_back = not self._sees(self._holder, token)
        if rolls_back and enforces_keys:
            return
        fault = "does not enforce primary keys" if rolls_back else "does not roll back"
        raise PolicyError(
            f"{self._writer.subject} {fault}, so a write to it could not be made safe. "
            "Export files instead, and load them with the database's own tool."
        )

    def takes_merge_that_assigns(self, value: str) -> bool:
        """Whether a MERGE may set a column to this expression. The one that is tried changes nothing."""
        try:
            self._holder.run(
                f"MERGE INTO {self._table} t USING (SELECT turn FROM {self._table} WHERE 1 = 0) s ON (t.turn = s.turn) "
                f"WHEN MATCHED AND 1 = 1 THEN UPDATE SET turn = {value}"
            )
        except TransientError:
            raise
        except StreamError:
            return False
        finally:
            self._holder.run("ROLLBACK")
        return True

    def writer_sees_commits(self, token: str) -> bool:
        """Whether a transaction of the writer sees what another commits after it has begun."""
        self._sees(self._writer, token)  # begins the transaction
        self._insert(self._holder, token)
        self._holder.run("COMMIT")
        seen = self._sees(self._writer, token)
        self._delete(self._holder, token)
        self._holder.run("COMMIT")
        return seen
