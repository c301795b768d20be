"""Matches keys by value, where SQLite would compare their spellings: see `spellings.py`.

Each staged key is given the spelling that the target has for it, so that later statements can use the key's index.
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
from .spellings import canonical_sql, has_spellings

_PREFIX: Final = f"{OWN_PREFIX}spellings_"


class KeySpellings:
    def __init__(self, session: SqliteSession, dialect: SqliteDialect) -> None:
        self._session = session
        self._sql = dialect

    def align(self, load: Load) -> None:
        """Respell the keys in the load's temporary table."""
        if not any(has_spellings(load.target.by_name[name].type) for name in load.key):
            return
        # Where SQLite is the source too, its key may hold two spellings as two rows, and neither may be lost.
        source = load.read.table
        is_unique = source.engine == "sqlite" and source.is_unique(load.source_names[name] for name in load.key)
        may_repeat = load.may_repeat_keys and not is_unique
        if may_repeat:
            self._align_repeats(load)
        if load.starts_empty:
            return
        noncanonical = self._noncanonical_keys(load)
        if load.old_key:
            self._align_with_target(load, load.old_key, noncanonical)
        respelled = self._align_with_target(load, load.key, noncanonical)
        if respelled and not may_repeat and not load.old_key:
            self._refuse_repeats(load)

    def drop_helpers(self) -> None:
        """Drop the tables and triggers that `align` keeps, which would get in the way of DDL."""
        query = f"SELECT type, name FROM sqlite_temp_master WHERE name GLOB '{_PREFIX}*' ORDER BY type DESC"
        for kind, name in self._session.rows(query):
            self._session.run(f"DROP {kind} IF EXISTS temp.{name}")

    def _canonical(self, load: Load, names: Sequence[str], alias: str) -> str:
        """A list of the canonical spellings of these columns, which hold the load's key."""
        types = (load.target.by_name[name].type for name in load.key)
        return ", ".join(
            canonical_sql(self._sql.names([name], alias), of) for name, of in zip(names, types, strict=True)
        )

    def _is_noncanonical(self, load: Load, names: Sequence[str], alias: str) -> str:
        return f"({self._canonical(load, names, alias)}) IS NOT ({self._sql.names(names, alias)})"

    def _align_repeats(self, load: Load) -> None:
        """Give staged rows with equal keys the spelling of the first, so that a version can choose among them."""
        rows = self._sql.temporary_table_sql(load)
        key = load.key
        if not self._session.rows(f"SELECT 1 FROM {rows} s WHERE {self._is_noncanonical(load, key, 's')} LIMIT 1"):
            return
        firsts = f"SELECT _rowid_ AS id, min(_rowid_) OVER (PARTITION BY {self._canonical(load, key, 's')}) AS first"
        self._session.run(
            f"UPDATE {rows} AS s SET ({self._sql.names(key)}) = ({self._sql.names(key, 'f')}) "
            f"FROM ({firsts} FROM {rows} s) r JOIN {rows} f ON f._rowid_ = r.first "
            "WHERE s._rowid_ = r.id AND r.id > r.first"
        )

    def _noncanonical_keys(self, load: Load) -> str:
        """The name of a temporary table that lists the target's keys which are not in their canonical spelling.

        Filling it takes a scan, so triggers keep it up to date for CDC's next batches, until another connection writes.
        """
        current_prefix = f"{_PREFIX}{self._session.value('PRAGMA data_version')}_"
        name = current_prefix + digest(load.name, *load.key)
        rows = self._session.rows(f"SELECT name FROM sqlite_temp_master WHERE name GLOB '{_PREFIX}*'")
        existing = [found for (found,) in rows]
        if name not in existing:
            if not all(found.startswith(current_prefix) for found in existing):
                self.drop_helpers()
            self._create_noncanonical_keys(load, name)
        return name

    def _create_noncanonical_keys(self, load: Load, name: str) -> None:
        sql, key = self._sql, load.key
        table = sql.table(load.name)
        canonical = _numbered("canonical", key)

        def insert(alias: str, from_clause: str = "") -> str:
            values = f"{self._canonical(load, key, alias)}, {sql.names(key, alias)}"
            return f"INSERT INTO {name} SELECT {values}{from_clause} WHERE {self._is_noncanonical(load, key, alias)}"

        for statement in (
            f"CREATE TEMP TABLE {name} ({canonical}, {_numbered('stored', key)})",
            insert("t", f" FROM {table} t"),
            f"CREATE INDEX temp.{name}_index ON {name} ({canonical})",
            f"CREATE TEMP TRIGGER {name}_insert AFTER INSERT ON main.{table} BEGIN {insert('new')}; END",
            f"CREATE TEMP TRIGGER {name}_update AFTER UPDATE OF {sql.names(key)} ON main.{table} "
            f"BEGIN {insert('new')}; END",
        ):
            self._session.run(statement)

    def _align_with_target(self, load: Load, names: Sequence[str], noncanonical: str) -> int:
        """Respell the staged columns `names`, which hold a key, as the target does. Returns how many rows changed."""
        sql = self._sql
        table = sql.table(load.name)
        key = sql.names(load.key, "t")
        canonical = self._canonical(load, names, "s")
        equal = (
            f"SELECT {key} FROM {table} t WHERE ({key}) = ({canonical}) UNION ALL "
            f"SELECT {key} FROM {noncanonical} u CROSS JOIN {table} t ON ({key}) = ({_numbered('u.stored', names)}) "
            f"WHERE ({_numbered('u.canonical', names)}) = ({canonical})"
        )
        may_differ = f"EXISTS (SELECT 1 FROM {noncanonical}) OR {self._is_noncanonical(load, names, 's')}"
        exact = f"SELECT 1 FROM {table} t WHERE ({key}) = ({sql.names(names, 's')})"
        return self._session.run(
            f"UPDATE {sql.temporary_table_sql(load)} AS s SET ({sql.names(names)}) = ({equal}) "
            f"WHERE CASE WHEN {may_differ} THEN NOT EXISTS ({exact}) AND EXISTS ({equal}) END"
        )

    def _refuse_repeats(self, load: Load) -> None:
        """Refuse source rows that had different keys until they were respelled."""
        only_deletes = not load.inserts and not load.updates
        if only_deletes or (load.removal and load.exact_keys):
            return
        for key in self._session.rows(self._sql.repeated_key_query(replace(load, version=None))):
            raise DataError(
                f"{load.name}: several source rows have the key {', '.join(map(shown, key))}, in different spellings. "
                "Delete one, or give the key's columns a text type in the target."
            )


def _numbered(prefix: str, names: Sequence[str]) -> str:
    """A list such as `stored0, stored1`, with one item for each name."""
    return ", ".join(f"{prefix}{at}" for at in range(len(names)))
