"""Reads DuckDB's catalog into the neutral model."""

import re
import string
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Final

import duckdb

from ...core.collations import COLLATED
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
)
from ...core.sqltext import span, split
from ...core.types import MOMENTS, DataType, Kind, is_list
from ..sql.duckdb.transport import arrow_batches
from ..sql.duckdb.types import DECIMAL_TEXT, is_nested, parse_type
from ..values.conversion_errors import ConversionError
from ..values.stored import from_stored
from . import marks
from .session import FileSession, FileSyntax

IS_VERSION_2: Final = int(duckdb.__version__.partition(".")[0]) >= 2  # which has triggers and setval
_HERE: Final = "database_name = current_database()"
_LOWER: Final = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_STRING: Final = r"'(?:[^']|'')*'"
_CONSTANT: Final = re.compile(rf"{_STRING}|-?[\d.]+|true|false|CAST\({_STRING} AS [\w (),]+\)", re.I)
_ELEMENT: Final = rf"(?:{_CONSTANT.pattern}|NULL)"
_CONSTANT_LIST: Final = re.compile(rf"{_STRING}|(?:main\.)?list_value\((?:{_ELEMENT}(?:, {_ELEMENT})*)?\)", re.I)
_CLOCK: Final = re.compile(r"(?:now|today|get_current_timestamp)\(\)|current_(?:date|timestamp)|localtimestamp", re.I)
_NEXT_VALUE: Final = re.compile(rf"nextval\(({_STRING})\)")


def fold(name: str) -> str:
    """DuckDB ignores the case of ASCII letters in all names, quoted or not."""
    return name.translate(_LOWER)


def folded(name: TableName) -> TableName:
    return TableName(fold(name.schema), fold(name.name))


def sequence_of(column: Column) -> str | None:
    """The sequence that numbers the column, as a string constant."""
    found = _NEXT_VALUE.fullmatch(column.default.sql) if column.default else None
    return found[1] if found else None


class Catalog:
    """One reading of the database. A table that is asked for keeps the spelling that it is asked for with."""

    def __init__(self, session: FileSession, syntax: FileSyntax, wanted: Sequence[TableName] = ()) -> None:
        self._session = session
        self._syntax = syntax
        self._spellings = {folded(name): name for name in wanted}
        self._definitions: dict[TableName, tuple[str, str | None, int | None]] = {}
        self.kinds: dict[TableName, str] = {}
        tables = f"'table', sql, comment, estimated_size FROM duckdb_tables() WHERE {_HERE}"
        views = f"'view', sql, comment, NULL FROM duckdb_views() WHERE {_HERE} AND NOT internal"
        query = f"SELECT schema_name, table_name, {tables} UNION ALL SELECT schema_name, view_name, {views}"
        for schema, table, kind, sql, comment, size in session.rows(query):
            name = self._spelled(schema, table)
            self.kinds[name] = kind
            self._definitions[name] = sql, comment, size

    def _spelled(self, schema: str, table: str) -> TableName:
        name = TableName(schema, table)
        return self._spellings.get(folded(name), name)

    def _by_table(self, function: str, columns: str, order: str, where: str = "true") -> dict[TableName, list[Any]]:
        found = defaultdict(list)
        query = (
            f"SELECT schema_name, table_name, {columns} FROM {function}() WHERE {_HERE} AND {where} ORDER BY {order}"
        )
        for schema, table, *row in self._session.rows(query):
            found[self._spelled(schema, table)].append(row)
        return found

    @cached_property
    def _columns(self) -> dict[TableName, list[Any]]:
        columns = "column_name, data_type, is_nullable, column_default, comment"
        return self._by_table("duckdb_columns", columns, "column_index")

    @cached_property
    def _constraints(self) -> dict[TableName, list[Any]]:
        columns = (
            "constraint_type, constraint_name, constraint_column_names, expression, referenced_table, "
            "referenced_column_names"
        )
        return self._by_table("duckdb_constraints", columns, "constraint_index", "constraint_type <> 'NOT NULL'")

    @cached_property
    def _indexes(self) -> dict[TableName, list[Any]]:
        return self._by_table("duckdb_indexes", "index_name, is_unique, sql", "index_name")

    @cached_property
    def _triggers(self) -> dict[TableName, list[Any]]:
        if not IS_VERSION_2:
            return defaultdict(list)
        return self._by_table("duckdb_triggers", "trigger_name, event_manipulation", "trigger_name")

    @cached_property
    def _default_collation(self) -> str:
        return str(self._session.value("SELECT current_setting('default_collation')"))

    @property
    def views(self) -> dict[TableName, str]:
        return {name: sql for name, (sql, *_) in self._definitions.items() if self.kinds[name] == "view"}

    def query_columns(self, query: str) -> tuple[Column, ...]:
        """DuckDB does not tell the collations of a query's columns, so each may have one if anything does."""
        definitions = [query, *(sql for sql, *_ in self._definitions.values())]
        may_be_collated = self._default_collation or any("COLLATE" in sql.upper() for sql in definitions)
        columns = []
        for name, native, *_ in self._session.rows(f"DESCRIBE {query}"):
            of = parse_type(native)
            columns.append(Column(name, replace(of, base=COLLATED) if may_be_collated and native == "VARCHAR" else of))
        return tuple(columns)

    def table(self, name: TableName) -> TableSchema:
        sql, comment, size = self._definitions[name]
        if self.kinds[name] == "view":
            return TableSchema(name, "duckdb", self.query_columns(f"SELECT * FROM {self._syntax.table(name)}"))
        clauses = {item[0].name: [token.text for token in item] for item in _items(sql)[: len(self._columns[name])]}
        columns = {row[0]: self._column(clauses.get(row[0], []), *row) for row in self._columns[name]}
        spelled = {fold(column): column for column in columns}
        indexes, checks = [], []
        for kind, title, names, expression, *_ in self._constraints[name]:
            if kind == "CHECK":
                checks.append(Check(title, expression))
            elif kind in ("PRIMARY KEY", "UNIQUE"):
                parts = tuple(IndexPart(spelled[fold(column)]) for column in names)
                indexes.append(Index(title, parts, unique=True, primary=kind == "PRIMARY KEY", constraint=True))
        for title, is_unique, definition in self._indexes[name]:
            indexes.append(Index(title, _index_parts(definition, spelled), unique=is_unique))
        key = marks.recorded_key({row[0]: row[-1] for row in self._columns[name]})
        if key and (key.primary and any(index.primary for index in indexes)):  # the user has since declared one
            key = None
        return TableSchema(
            name,
            "duckdb",
            tuple(columns.values()),
            indexes=(key, *indexes) if key else tuple(indexes),
            foreign_keys=self.foreign_keys(name),
            checks=tuple(checks),
            triggers=tuple(Trigger(title, Event[event], rewrites=False) for title, event in self._triggers[name]),
            comment=comment,
            estimated_rows=size,
            keys_are_enforced=key is None,
        )

    def foreign_keys(self, name: TableName) -> tuple[ForeignKey, ...]:
        """DuckDB has them only within a schema, and without actions."""
        return tuple(
            ForeignKey(title, name, tuple(names), self._spelled(name.schema, parent), tuple(parent_names))
            for kind, title, names, _, parent, parent_names in self._constraints[name]
            if kind == "FOREIGN KEY"
        )

    def _column(
        self, words: Sequence[str], name: str, native: str, is_nullable: bool, default: str | None, comment: str | None
    ) -> Column:
        """`words` are its definition, which alone tells a collation."""
        of = DECIMAL_TEXT if native == "VARCHAR" and marks.marks_decimal(comment) else parse_type(native)
        column = Column(name, of, is_nullable, comment=None if marks.is_ours(comment) else comment)
        declared = re.search(r"COLLATE ((?:\S+ \. )*\S+)", " ".join(words[1:])) if "COLLATE" in words[1:] else None
        collation = declared[1].replace(" ", "") if declared else self._default_collation
        if (
            of.kind is Kind.TEXT
            and of.labels is None
            and collation.strip('"').lower() not in ("", "binary", "c", "posix")
        ):
            column = replace(column, type=replace(of, base=COLLATED), collation=collation, folding=Folding.LETTERS)
        if "GENERATED" in words[1:]:
            return replace(column, generated=Default(default or ""))
        if default is None or default == "NULL":
            return column
        column = replace(column, default=self._default(default, of))
        return replace(column, autoincrement=of.kind is Kind.INTEGER and sequence_of(column) is not None)

    def _default(self, sql: str, of: DataType) -> Default:
        if of.kind in MOMENTS and _CLOCK.fullmatch(sql):
            return Default(sql, clock=True)
        if not (_CONSTANT_LIST if is_list(of) else _CONSTANT).fullmatch(sql) or is_nested(of):
            return Default(sql)
        value = f"TRY_CAST({sql} AS {of.native})"
        if is_list(of):
            (batch,) = arrow_batches(self._session, f"SELECT {self._syntax.transported(value, of.native)}")
            try:
                return Default(sql, from_stored(batch.column(0), of)[0].as_py())
            except ConversionError:
                return Default(sql)
        text = rf"'\x' || lower(hex({value}))" if of.kind is Kind.BYTES else self._syntax.canonical_text(value, of)
        literal = self._session.value(f"SELECT {text}")
        return Default(sql, literal.removesuffix("+00") if literal and of.kind is Kind.INSTANT else literal)


def _items(definition: str) -> list[list[Any]]:
    """The tokens of each item in the first parentheses of a CREATE statement."""
    return split(_listed(definition), "duckdb")


def _listed(definition: str) -> str:
    return next(token for token in split(definition, "duckdb", ";")[0] if token.is_group).text[1:-1]


def _index_parts(definition: str, spelled: dict[str, str]) -> tuple[IndexPart, ...]:
    parts = []
    for item in _items(definition):
        column = spelled.get(fold(item[0].name)) if len(item) == 1 else None
        parts.append(IndexPart(column, None if column else span(_listed(definition), item)))
    return tuple(parts)
