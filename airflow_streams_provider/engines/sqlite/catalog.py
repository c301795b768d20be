"""Reads SQLite's catalog: the pragmas, and the stored statements for what they omit."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, Final

from ...core.schema import (
    Check,
    Column,
    Default,
    Event,
    Folding,
    ForeignKey,
    Index,
    IndexPart,
    TableName,
    TableSchema,
    Trigger,
    index_on,
)
from ...core.sqltext import Token, span, split
from ...core.types import DataType, Kind
from .session import SqliteSession, SqliteSyntax
from .types import parse_type
from .virtual import VirtualTable

ROWID: Final = "rowid"
_SYNTAX: Final = SqliteSyntax()
_FOLDING: Final = {"NOCASE": Folding.LETTERS, "RTRIM": Folding.SPACES}
_CLOCK: Final = re.compile(r"CURRENT_TIMESTAMP|CURRENT_DATE|date(time)?\('now'\)", re.IGNORECASE)


def relation_kinds(session: SqliteSession) -> dict[str, str]:
    rows = session.rows(
        "SELECT name, type FROM pragma_table_list WHERE schema = 'main' AND name NOT LIKE 'sqlite|_%' ESCAPE '|'"
    )
    kinds = dict(rows)
    # SQLite knows a shadow table by its name alone, but an index whose texts are elsewhere has none for them.
    own = {f"{name}_content".lower() for name, table in virtual_tables(session).items() if table.content is not None}
    return {name: "table" if kind == "shadow" and name.lower() in own else kind for name, kind in kinds.items()}


def virtual_tables(session: SqliteSession) -> dict[str, VirtualTable]:
    rows = session.rows("SELECT name, sql FROM sqlite_master WHERE type = 'table' AND sql LIKE 'CREATE VIRTUAL %'")
    return {name: VirtualTable.parse(sql) for name, sql in rows}


def definition_items(sql: str) -> tuple[Token, list[list[Token]]]:
    """The parenthesized list of a CREATE statement, and its items."""
    group = next((token for item in split(sql, "sqlite", ";") for token in item if token.is_group), Token("()", 0))
    return group, split(group.text[1:-1], "sqlite")


class Catalog:
    def __init__(self, session: SqliteSession, names: Collection[TableName] = ()) -> None:
        """Names are given as `names` spells them, since SQLite ignores their case."""
        self._session = session
        self._spelling = {name.name.lower(): name for name in names}
        self.kinds = {self.name(name): kind for name, kind in relation_kinds(session).items()}
        self.sql: dict[TableName, str] = {}
        self.owners: dict[TableName, TableName] = {}
        self.virtual = {self.name(name): table for name, table in virtual_tables(session).items()}
        has_counters = session.rows("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'")
        counters = session.rows("SELECT name, CAST(seq AS INTEGER) FROM sqlite_sequence") if has_counters else []
        self._last_issued = {name.lower(): number for name, number in counters}
        self._triggers = defaultdict(list)
        for kind, name, table, sql in session.rows("SELECT type, name, tbl_name, sql FROM sqlite_master"):
            if kind == "trigger":
                self._triggers[self.name(table)].append(parse_trigger(name, sql))
            else:
                self.sql[self.name(name)] = sql or ""
                self.owners[TableName("", name)] = self.name(table) if kind == "index" else TableName("", "")

    def name(self, spelled: str) -> TableName:
        return self._spelling.setdefault(spelled.lower(), TableName("", spelled))

    def table(self, name: TableName, *, shows_rowid: bool = True) -> TableSchema:
        """With `shows_rowid`, a rowid that is data comes as a last column."""
        is_plain = self.kinds[name] == "table"
        sql = self.sql[name] if is_plain else ""
        group, items = definition_items(sql)
        defined = {item[0].name.lower(): item for item in reversed(items)}
        rows = self._pragma("table_xinfo", name.name, "name, type, `notnull`, dflt_value, pk, hidden")
        key = [row[0] for row in sorted((row for row in rows if row[4]), key=lambda row: row[4])]
        without_rowid = "ROWID" in sql[group.end :].upper()
        virtual = self.virtual.get(name)
        language = virtual.options.get("languageid") if virtual else None  # a hidden column that holds data
        columns = []
        for column, native, not_null, default, in_key, hidden in rows:
            is_rowid = key == [column] and native.upper() == "INTEGER" and not without_rowid
            plain = Column(column, parse_type(native), not (not_null or is_rowid or (in_key and without_rowid)))
            plain = replace(plain, default=_default(default, plain.type), autoincrement=is_rowid)
            if is_rowid:
                plain = replace(plain, last_issued=self._last_issued.get(name.name.lower()))
            if hidden != 1 or column == language:
                columns.append(_with_definition(plain, defined.get(column.lower(), [])))
        table = TableSchema(
            name,
            _SYNTAX.engine,
            tuple(columns),
            (*([index_on("", key, primary=True)] if key else []), *self._indexes(name)),
            tuple(replace(key, deferral=_deferral(key, items)) for key in self.foreign_keys(name)),
            tuple(check for item in items for check in _checks(item)),
            tuple(self._triggers[name]),
            options=sql[group.end :].strip(),
            loose=True,
            left_behind=tuple(_left_behind(items, virtual)),
        )
        return _with_rowid(table) if shows_rowid and self._rowid_is_data(table) else table

    def _rowid_is_data(self, table: TableSchema) -> bool:
        """A virtual table's rowid is its key, and a full-text index of another table finds that one's rows by it."""
        if not self.has_hidden_rowid(table):
            return False
        if table.name in self.virtual:
            return self.virtual[table.name].hides_rowid
        return any(index.indexes_by_rowid(table.name.name) for index in self.virtual.values())

    def has_hidden_rowid(self, table: TableSchema) -> bool:
        if self.kinds[table.name] == "view" or table.column(ROWID) or any(c.autoincrement for c in table.columns):
            return False
        return self._session.error_of(f"SELECT {ROWID} FROM {_SYNTAX.table(table.name)} LIMIT 0") is None

    def _pragma(self, pragma: str, name: str, columns: str) -> list[tuple[Any, ...]]:
        return self._session.rows(f"SELECT {columns} FROM pragma_{pragma}({_SYNTAX.literal(name)}, 'main')")

    def _indexes(self, table: TableName) -> Iterator[Index]:
        for name, unique, origin in reversed(self._pragma("index_list", table.name, "name, `unique`, origin")):
            if origin == "pk":
                continue
            sql = self.sql.get(self.name(name), "")
            group, items = definition_items(sql)
            parts = []
            for at, (column, descending, collation, is_key) in enumerate(
                self._pragma("index_xinfo", name, "name, `desc`, coll, key")
            ):
                if is_key:
                    terms = [] if column else [token for token in items[at] if token.word not in ("ASC", "DESC")]
                    expression = span(group.text[1:-1], terms) if terms else None
                    parts.append(IndexPart(column, expression, None, bool(descending), collation))
            where = re.match(r"\s*WHERE\b(.*)", sql[group.end :], re.IGNORECASE | re.DOTALL)
            definition = sql[group.start :] if sql else None
            yield Index(
                name if sql else "", tuple(parts), bool(unique), False, where and where[1].strip(), None, definition
            )

    def foreign_keys(self, table: TableName) -> Iterator[ForeignKey]:
        grouped = defaultdict(list)
        for number, *row in self._pragma(
            "foreign_key_list", table.name, "id, `table`, `from`, `to`, on_delete, on_update"
        ):
            grouped[number].append(row)
        for _, rows in sorted(grouped.items(), reverse=True):
            parent, _, _, on_delete, on_update = rows[0]
            declared = self._pragma("table_info", parent, "name, pk")
            spelled = {name.lower(): name for name, _ in declared}
            implied = [name for name, place in sorted(declared, key=lambda row: row[1]) if place]
            referred = [spelled.get(row[2].lower(), row[2]) for row in rows if row[2]] or implied
            if declared and len(referred) == len(rows):
                columns = tuple(row[1] for row in rows)
                yield ForeignKey("", table, columns, self.name(parent), tuple(referred), on_delete, on_update)


def _with_rowid(table: TableSchema) -> TableSchema:
    """Under this name, a query finds it in a copy as it does in the source."""
    rowid = Column(ROWID, parse_type("INTEGER"), nullable=False)
    key = () if table.key else (index_on("", [ROWID], primary=True),)
    return replace(table, columns=(*table.columns, rowid), indexes=(*key, *table.indexes))


def _left_behind(items: list[list[Token]], virtual: VirtualTable | None) -> Iterator[str]:
    if virtual:
        yield f"virtual table's module {virtual.module}"
    if virtual and virtual.content == "":
        yield "full-text index, which is all that the source keeps of its texts,"
    if any(_says(item, "ON", "CONFLICT") for item in items):
        yield "ON CONFLICT clause"
    for item in items:
        for token, following in pairwise(item):
            if token.word == "COLLATE" and following.name.upper() not in (*_FOLDING, "BINARY"):
                yield f"collation {following.name} of column {item[0].name}"


def _with_definition(column: Column, item: list[Token]) -> Column:
    words = [token.word for token in item]
    for token, following in pairwise(item[1:]):
        if token.word == "COLLATE" and following.name.upper() in _FOLDING:
            column = replace(column, collation=following.name.upper(), folding=_FOLDING[following.name.upper()])
        elif token.word == "AS" and following.is_group:
            clause = "STORED" if "STORED" in words else "VIRTUAL"
            column = replace(column, generated=Default(following.text[1:-1]), clause=clause)
    return replace(column, clause="AUTOINCREMENT") if "AUTOINCREMENT" in words else column


def _says(item: list[Token], *phrase: str) -> bool:
    return f" {' '.join(phrase)} " in f" {' '.join(token.word for token in item)} "


def _deferral(key: ForeignKey, items: list[list[Token]]) -> str:
    for item in items:
        if _says(item, "DEFERRABLE", "INITIALLY", "DEFERRED") and not _says(item, "NOT", "DEFERRABLE"):
            listed = (group.text[1:-1] for word, group in pairwise(item) if word.word == "KEY" and group.is_group)
            names = [part[0].name for part in split(next(listed, item[0].text), "sqlite")]
            if [name.lower() for name in names] == [name.lower() for name in key.columns]:
                return "DEFERRABLE INITIALLY DEFERRED"
    return ""


def _checks(item: list[Token]) -> Iterator[Check]:
    for at, (token, following) in enumerate(pairwise(item)):
        if token.word == "CHECK" and following.is_group:
            named = at >= 2 and item[at - 2].word == "CONSTRAINT"
            yield Check(item[at - 1].name if named else "", following.text[1:-1])


def _default(sql: str | None, of: DataType) -> Default | None:
    if sql is None or sql.upper() == "NULL":
        return None
    if re.fullmatch(r"""'([^']|'')*'|"[^"]*\"""", sql):
        text = Token(sql, 0).name
        return Default(_SYNTAX.literal(text), f"\\x{text.encode().hex()}" if of.kind is Kind.BYTES else text)
    if of.kind is Kind.BYTES and re.fullmatch(r"[xX]'\w*'", sql):
        return Default(sql, f"\\x{sql[2:-1].lower()}")
    if re.fullmatch(r"\w+", sql) and not re.match(r"\d|CURRENT_|(TRUE|FALSE)$", sql.upper()):  # a bare word is a text
        return Default(_SYNTAX.literal(sql), sql)
    literal = re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?|true|false", sql, re.IGNORECASE)
    return Default(sql if literal else f"({sql})", literal and sql, bool(_CLOCK.fullmatch(sql)))


def parse_trigger(name: str, sql: str) -> Trigger:
    words = [token.word for token in split(sql, "sqlite", ";")[0]]
    at = next(at for at, word in enumerate(words) if word in ("INSERT", "UPDATE", "DELETE"))
    return Trigger(name, Event[words[at]], rewrites=words[at - 1] != "AFTER")
