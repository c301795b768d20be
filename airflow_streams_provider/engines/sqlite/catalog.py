"""Reads SQLite's catalog, from the pragmas and from the stored CREATE statements."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, Final

from ...core.schema import (
    Column,
    ForeignKey,
    Index,
    IndexPart,
    TableName,
    TableSchema,
    index_on,
)
from ...core.sqltext import Token, span
from .definitions import (
    checks_in,
    deferral_of,
    definition_items,
    left_behind,
    parse_default,
    parse_trigger,
    with_clauses,
)
from .session import SqliteSession, SqliteSyntax
from .types import parse_type
from .virtual import VirtualTable

ROWID: Final = "rowid"
_SYNTAX: Final = SqliteSyntax()
_HIDDEN: Final = 1  # in table_xinfo: a hidden column of a virtual table, as opposed to a generated one


def relation_kinds(session: SqliteSession) -> dict[str, str]:
    """The kind of each relation, by name: "table", "view", "virtual", or "shadow" for a virtual table's storage."""
    rows = session.rows(
        "SELECT name, type FROM pragma_table_list WHERE schema = 'main' AND name NOT LIKE 'sqlite|_%' ESCAPE '|'"
    )
    # SQLite knows a shadow table by its name alone. But a full-text index whose texts are elsewhere has no shadow table
    # NAME_content, so a table of that name is the user's.
    indexes = [name for name, table in virtual_tables(session).items() if table.content is not None]
    not_shadows = {f"{name}_content".lower() for name in indexes}
    return {name: "table" if kind == "shadow" and name.lower() in not_shadows else kind for name, kind in rows}


def trigger_definitions(session: SqliteSession, table: TableName) -> list[str]:
    """The CREATE statement of each of the table's triggers."""
    name = _SYNTAX.literal(table.name)
    rows = session.rows(f"SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = {name} COLLATE NOCASE")
    return [sql for (sql,) in rows]


def _last_issued_by_table(session: SqliteSession) -> dict[str, int]:
    """Where each AUTOINCREMENT stands, by its table's name in lower case."""
    if not session.rows("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'"):
        return {}
    rows = session.rows("SELECT name, CAST(seq AS INTEGER) FROM sqlite_sequence")
    return {name.lower(): number for name, number in rows}


def virtual_tables(session: SqliteSession) -> dict[str, VirtualTable]:
    rows = session.rows("SELECT name, sql FROM sqlite_master WHERE type = 'table' AND sql LIKE 'CREATE VIRTUAL %'")
    return {name: VirtualTable.parse(sql) for name, sql in rows}


class Catalog:
    """The database's tables and views, as they are when it is constructed."""

    def __init__(self, session: SqliteSession, names: Collection[TableName] = ()) -> None:
        """SQLite's names are case-insensitive, so the catalog spells these as the caller does."""
        self._session = session
        self._spelling = {name.name.lower(): name for name in names}
        self.kinds = {self.name(name): kind for name, kind in relation_kinds(session).items()}
        self.virtual = {self.name(name): table for name, table in virtual_tables(session).items()}
        self._last_issued = _last_issued_by_table(session)
        self.sql: dict[TableName, str] = {}  # the CREATE statement of each table, view and index
        self.owners: dict[
            TableName, TableName
        ] = {}  # for each name that is taken: an index's table, else an empty name
        self._triggers = defaultdict(list)
        for kind, name, table, sql in session.rows("SELECT type, name, tbl_name, sql FROM sqlite_master"):
            if kind == "trigger":
                self._triggers[self.name(table)].append(parse_trigger(name, sql))
            else:
                self.sql[self.name(name)] = sql or ""
                self.owners[TableName("", name)] = self.name(table) if kind == "index" else TableName("", "")

    def name(self, spelled: str) -> TableName:
        """The one spelling under which the catalog knows this name."""
        return self._spelling.setdefault(spelled.lower(), TableName("", spelled))

    def table(self, name: TableName, *, shows_rowid: bool = True) -> TableSchema:
        """With `shows_rowid`, a rowid that other data depends on is added as the last column."""
        sql = self.sql[name] if self.kinds[name] == "table" else ""
        group, items = definition_items(sql)
        options = sql[group.end :].strip()
        columns, key = self._columns_and_key(
            name, items, is_strict="STRICT" in options.upper(), without_rowid="ROWID" in options.upper()
        )
        indexes = list(self._indexes(name))
        if key:
            indexes.insert(0, index_on("", key, primary=True))
        table = TableSchema(
            name,
            _SYNTAX.engine,
            tuple(columns),
            indexes=tuple(indexes),
            foreign_keys=tuple(replace(key, deferral=deferral_of(key, items)) for key in self.foreign_keys(name)),
            checks=tuple(check for item in items for check in checks_in(item)),
            triggers=tuple(self._triggers[name]),
            options=options,
            loose=True,
            left_behind=tuple(left_behind(items, self.virtual.get(name))),
        )
        return _with_rowid(table) if shows_rowid and self._rowid_is_data(table) else table

    def _columns_and_key(
        self, table: TableName, items: list[list[Token]], *, without_rowid: bool, is_strict: bool
    ) -> tuple[list[Column], list[str]]:
        rows = self._pragma("table_xinfo", table.name, "name, pk, type, `notnull`, dflt_value, hidden")
        key = _key_in_order(rows)
        item_by_name = {item[0].name.lower(): item for item in reversed(items)}  # columns come before constraints
        virtual = self.virtual.get(table)
        language_column = virtual.options.get("languageid") if virtual else None  # hidden, but it holds data
        columns = []
        for name, _, native, not_null, default, hidden in rows:
            if hidden == _HIDDEN and name != language_column:
                continue
            of = parse_type(native, is_strict=is_strict)
            is_rowid = key == [name] and native.upper() == "INTEGER" and not without_rowid
            # Any other primary key of SQLite's may hold NULL.
            is_strict_key = is_rowid or (without_rowid and name in key)
            column = Column(
                name,
                of,
                nullable=not (not_null or is_strict_key),
                default=parse_default(default, of),
                autoincrement=is_rowid,
                last_issued=self._last_issued.get(table.name.lower()) if is_rowid else None,
            )
            columns.append(with_clauses(column, item_by_name.get(name.lower(), [])))
        return columns, key

    def _rowid_is_data(self, table: TableSchema) -> bool:
        """A virtual table's rowid is its key, and a full-text index of another table finds that one's rows by it."""
        if not self.has_hidden_rowid(table):
            return False
        if table.name in self.virtual:
            return self.virtual[table.name].hides_rowid
        return any(index.indexes_by_rowid(table.name.name) for index in self.virtual.values())

    def has_hidden_rowid(self, table: TableSchema) -> bool:
        """Whether the table has a rowid that none of its columns stands for."""
        if self.kinds[table.name] == "view" or table.column(ROWID) or any(c.autoincrement for c in table.columns):
            return False
        return self._session.error_of(f"SELECT {ROWID} FROM {_SYNTAX.table(table.name)} LIMIT 0") is None

    def _pragma(self, pragma: str, name: str, columns: str) -> list[tuple[Any, ...]]:
        return self._session.rows(f"SELECT {columns} FROM pragma_{pragma}({_SYNTAX.literal(name)}, 'main')")

    def _indexes(self, table: TableName) -> Iterator[Index]:
        """All but the primary key, oldest first."""
        for name, unique, origin in reversed(self._pragma("index_list", table.name, "name, `unique`, origin")):
            if origin != "pk":
                yield self._index(name, unique=bool(unique))

    def _index(self, name: str, *, unique: bool) -> Index:
        sql = self.sql.get(self.name(name), "")
        group, items = definition_items(sql)
        parts = []
        rows = self._pragma("index_xinfo", name, "name, `desc`, coll, key")
        for at, (column, descending, collation, is_key) in enumerate(rows):
            if not is_key:
                continue
            terms = [] if column else [token for token in items[at] if token.word not in ("ASC", "DESC")]
            expression = span(group.text[1:-1], terms) if terms else None
            parts.append(IndexPart(column, expression, descending=bool(descending), collation=collation))
        if not sql:  # SQLite made it for a UNIQUE constraint
            return Index("", tuple(parts), unique=unique)
        where = re.match(r"\s*WHERE\b(.*)", sql[group.end :], re.IGNORECASE | re.DOTALL)
        return Index(
            name, tuple(parts), unique=unique, where=where[1].strip() if where else None, definition=sql[group.start :]
        )

    def foreign_keys(self, table: TableName) -> Iterator[ForeignKey]:
        """The table's foreign keys, without those whose parent or parent key does not exist."""
        rows_by_key = defaultdict(list)
        fields = "id, `table`, `from`, `to`, on_delete, on_update"
        for number, *row in self._pragma("foreign_key_list", table.name, fields):
            rows_by_key[number].append(row)
        for _, rows in sorted(rows_by_key.items(), reverse=True):
            parent, _, _, on_delete, on_update = rows[0]
            columns = tuple(column for _, column, *_ in rows)
            named = [referenced for _, _, referenced, *_ in rows if referenced]
            parent_rows = self._pragma("table_info", parent, "name, pk")
            spelling = {name.lower(): name for name, _ in parent_rows}
            # A key that names no columns refers to the parent's primary key.
            parent_columns = [spelling.get(name.lower(), name) for name in named] or _key_in_order(parent_rows)
            if parent_rows and len(parent_columns) == len(columns):
                yield ForeignKey("", table, columns, self.name(parent), tuple(parent_columns), on_delete, on_update)


def _key_in_order(rows: list[tuple[Any, ...]]) -> list[str]:
    """The primary key, from rows that start with a column's name and its place in the key, which is 0 for none."""
    places = {name: place for name, place, *_ in rows if place}
    return sorted(places, key=lambda name: places[name])


def _with_rowid(table: TableSchema) -> TableSchema:
    """Adds the rowid as a column. Under that name, a query finds it in a copy as it does in the source."""
    rowid = Column(ROWID, parse_type("INTEGER"), nullable=False)
    key = () if table.key else (index_on("", [ROWID], primary=True),)
    return replace(table, columns=(*table.columns, rowid), indexes=(*key, *table.indexes))
