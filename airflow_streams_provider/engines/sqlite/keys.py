"""Matches keys by value, where SQLite would compare their texts.

A staged key takes the spelling that the target has for it, so each statement after that can use the key's index.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from ...core.errors import DataError
from ...core.names import OWN_PREFIX, digest
from ...core.plan import Load
from ..values.conversion_errors import shown
from .ddl import SqliteDialect
from .session import SqliteSession
from .spellings import has_spellings, usual_sql

_PREFIX: Final = f"{OWN_PREFIX}spellings_"


class KeySpellings:
    def __init__(self, session: SqliteSession, dialect: SqliteDialect) -> None:
        self._session, self._sql = session, dialect

    def align(self, load: Load) -> None:
        """Respells the keys in the load's staging table."""
        if not any(has_spellings(load.target.by_name[name].type) for name in load.key):
            return
        # Where SQLite is the source too, its key may hold two spellings as two rows, and neither may be lost.
        source = load.read.table
        is_unique = source.engine == "sqlite" and source.is_unique(map(load.source_names.__getitem__, load.key))
        may_repeat = load.may_repeat_keys and not is_unique
        if may_repeat:
            self._align_repeats(load)
        if load.starts_empty:
            return
        unusual = self._unusual_keys(load)
        if load.old_key:
            self._align_with_target(load, load.old_key, unusual)
        if self._align_with_target(load, load.key, unusual) and not (may_repeat or load.old_key):
            self._refuse_repeats(load)

    def forget(self) -> None:
        """Drops what `align` keeps, whose triggers would stand in the way of DDL."""
        query = f"SELECT type, name FROM sqlite_temp_master WHERE name GLOB '{_PREFIX}*' ORDER BY type DESC"
        for kind, name in self._session.rows(query):
            self._session.run(f"DROP {kind} IF EXISTS temp.{name}")

    def _usual(self, load: Load, names: Sequence[str], alias: str) -> str:
        types = (load.target.by_name[name].type for name in load.key)
        return ", ".join(usual_sql(self._sql.names([name], alias), of) for name, of in zip(names, types, strict=True))

    def _is_unusual(self, load: Load, names: Sequence[str], alias: str) -> str:
        return f"({self._usual(load, names, alias)}) IS NOT ({self._sql.names(names, alias)})"

    def _align_repeats(self, load: Load) -> None:
        """Staged rows with equal keys get one spelling, by which a version then chooses among them."""
        rows, key = self._sql.staging(load), load.key
        if not self._session.rows(f"SELECT 1 FROM {rows} s WHERE {self._is_unusual(load, key, 's')} LIMIT 1"):
            return
        firsts = f"SELECT _rowid_ AS id, min(_rowid_) OVER (PARTITION BY {self._usual(load, key, 's')}) AS first"
        self._session.run(
            f"UPDATE {rows} AS s SET ({self._sql.names(key)}) = ({self._sql.names(key, 'f')}) "
            f"FROM ({firsts} FROM {rows} s) r JOIN {rows} f ON f._rowid_ = r.first "
            "WHERE s._rowid_ = r.id AND r.id > r.first"
        )

    def _unusual_keys(self, load: Load) -> str:
        """A temporary table of the target's keys that are not in their usual spelling.

        It takes a scan, so triggers keep it up to date for CDC's next batches, until another connection writes.
        """
        sql, key = self._sql, load.key
        current = f"{_PREFIX}{self._session.value('PRAGMA data_version')}_"
        name = current + digest(load.name, *key)
        kept = [
            found
            for (found,) in self._session.rows(f"SELECT name FROM sqlite_temp_master WHERE name GLOB '{_PREFIX}*'")
        ]
        if name in kept:
            return name
        if not all(found.startswith(current) for found in kept):
            self.forget()
        table, usual = sql.table(load.name), _numbered("usual", key)

        def insert(alias: str, origin: str = "") -> str:
            values = f"{self._usual(load, key, alias)}, {sql.names(key, alias)}"
            return f"INSERT INTO {name} SELECT {values}{origin} WHERE {self._is_unusual(load, key, alias)}"

        for statement in (
            f"CREATE TEMP TABLE {name} ({usual}, {_numbered('stored', key)})",
            insert("t", f" FROM {table} t"),
            f"CREATE INDEX temp.{name}_index ON {name} ({usual})",
            f"CREATE TEMP TRIGGER {name}_insert AFTER INSERT ON main.{table} BEGIN {insert('new')}; END",
            f"CREATE TEMP TRIGGER {name}_update AFTER UPDATE OF {sql.names(key)} ON main.{table} "
            f"BEGIN {insert('new')}; END",
        ):
            self._session.run(statement)
        return name

    def _align_with_target(self, load: Load, names: Sequence[str], unusual: str) -> int:
        """`names` are the staged columns that hold a key. Returns how many rows changed."""
        sql = self._sql
        table, key, usual = sql.table(load.name), sql.names(load.key, "t"), self._usual(load, names, "s")
        equal = (
            f"SELECT {key} FROM {table} t WHERE ({key}) = ({usual}) UNION ALL "
            f"SELECT {key} FROM {unusual} u CROSS JOIN {table} t ON ({key}) = ({_numbered('u.stored', names)}) "
            f"WHERE ({_numbered('u.usual', names)}) = ({usual})"
        )
        may_differ = f"EXISTS (SELECT 1 FROM {unusual}) OR {self._is_unusual(load, names, 's')}"
        exact = f"SELECT 1 FROM {table} t WHERE ({key}) = ({sql.names(names, 's')})"
        return self._session.run(
            f"UPDATE {sql.staging(load)} AS s SET ({sql.names(names)}) = ({equal}) "
            f"WHERE CASE WHEN {may_differ} THEN NOT EXISTS ({exact}) AND EXISTS ({equal}) END"
        )

    def _refuse_repeats(self, load: Load) -> None:
        if not (load.inserts or load.updates) or (load.removal and load.exact_keys):
            return
        for key in self._session.rows(self._sql.repeated_key(replace(load, version=None))):
            raise DataError(
                f"{load.name}: several source rows have the key {', '.join(map(shown, key))}, in different spellings. "
                "Delete one, or give the key's columns a text type in the target."
            )


def _numbered(prefix: str, names: Sequence[str]) -> str:
    return ", ".join(f"{prefix}{at}" for at in range(len(names)))
