"""Finds the columns in an expression or an index's definition, and gives them other names.

A word that spells a column's name may be a function, a type or a keyword instead. Its place tells which: only an
operand can be a column. Where the place is not known, nothing is rewritten.
"""

import re
from collections.abc import Mapping
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from typing import Final, NamedTuple

from .names import standard_quoted
from .schema import TableSchema
from .sqltext import Token, language, tokens

_MYSQLS: Final = ("mysql", "mariadb", "doris")
_PRINTS_DEFINITIONS: Final = ("postgres", "mssql", *_MYSQLS)  # the others keep the text that the user wrote

# An operand follows each of these, when it stands after an operand, or else before one.
_INFIX: Final = frozenset(
    {"AND", "OR", "XOR", "WHEN", "THEN", "ELSE", "BETWEEN", "IN", "FROM", "FOR", "WHERE", "DIV", "MOD", "ZONE"}
    | {"LIKE", "ILIKE", "GLOB", "REGEXP", "RLIKE", "MATCH", "ESCAPE", "PLACING"}
)
_PREFIX: Final = frozenset({"NOT", "CASE", "WHEN", "FROM", "DISTINCT"})
_PREFIX_OF: Final = {
    "postgres": {"ARRAY", "BOTH", "LEADING", "TRAILING", "SYMMETRIC", "VARIADIC"},
    **{name: {"BINARY", "INTERVAL", "BOTH", "LEADING", "TRAILING"} for name in _MYSQLS},
}
# After an operand, none of these is followed by another operand.
_MORE_KEYWORDS_FOLLOW: Final = frozenset(
    {"NOT", "IS", "NULL", "TRUE", "FALSE", "END", "ISNULL", "NOTNULL", "AS", "COLLATE", "ASC", "DESC", "NULLS", "AT"}
    | {"WITH", "WITHOUT", "TIME", "VARYING", "PRECISION", "YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"}
)
# Some engines take these for values, even if the table has such a column.
_VALUES: Final = re.compile(
    r"NULL|TRUE|FALSE|(?:SESSION_|SYSTEM_)?USER|(?:CURRENT|UTC)_(?:DATE|TIME|TIMESTAMP|USER|ROLE|CATALOG|SCHEMA)"
    r"|LOCALTIME\w*|SYS(?:DATE|TIMESTAMP)|ROWNUM"
)
_BEFORE_A_NAME: Final = ("::", "AS", "COLLATE", "USING", ".")  # of a type, a collation, a method or a field


class _Place(Enum):
    OPERAND = auto()
    AFTER_OPERAND = auto()  # so a word here is a keyword, a unit, or the rest of a type's name
    UNKNOWN = auto()


class _Word(NamedTuple):
    token: Token
    column: str | None  # whose name it spells
    is_certain: bool  # else it may be something other than an operand


class ColumnUses:
    """Where some SQL names the columns of its table. `is_definition` says that it comes from the catalog."""

    def __init__(self, sql: str, table: TableSchema, *, is_definition: bool = True) -> None:
        self._sql, self._table = sql, table
        self._language = language(table.engine)
        self._is_printed = is_definition and self._language in _PRINTS_DEFINITIONS
        # We can't know how another database would read a quoted name. A filter from there is only parsed.
        self._can_quote = not is_definition or self._language in (*_PRINTS_DEFINITIONS, "sqlite")
        self._tokens = list(tokens(sql, table.engine))
        self._words: list[_Word] = []
        place = _Place.OPERAND
        for at in range(len(self._tokens)):
            place = self._read(at, place)

    @property
    def columns(self) -> set[str]:
        """Those that it uses, or may use."""
        return {word.column for word in self._words if word.column}

    def renamed(self, names: Mapping[str, str]) -> str | None:
        """The SQL with the columns' new names, or None unless it provably means the same."""
        taken = {name.casefold() for name in names.values()}
        sql = self._sql
        for token, column, is_certain in reversed(self._words):
            is_captured = token.name.casefold() in taken
            if column is None:
                if is_captured and not self._is_printed:  # such as SQLite's "text", which would become a column
                    return None
            elif column in names or (is_captured and token.name != column):
                if not (is_certain and self._can_quote):
                    return None
                sql = sql[: token.start] + self._quoted(names.get(column, column)) + sql[token.end :]
        return sql

    def _read(self, at: int, place: _Place) -> _Place:
        """Notes the token if it may be an operand, and returns the place of the next one."""
        token = self._tokens[at]
        if token.text == ")":
            return _Place.OPERAND if self._closes_operator(at) else _Place.AFTER_OPERAND
        if token.is_string or token.text == "]" or re.fullmatch(r"\d+\.?\d*([eE][-+]?\d+)?", token.text):
            return _Place.AFTER_OPERAND
        if not (_is_quoted(token) or _is_bare(token)):
            return _Place.OPERAND
        if self._names_something_else(at):
            return _Place.AFTER_OPERAND
        if place is _Place.AFTER_OPERAND and _is_bare(token):
            return self._after_keyword(at)

        column = self._column(token)
        if place is _Place.UNKNOWN and token.word in _INFIX and not column:
            return _Place.OPERAND
        if _is_bare(token) and token.word in {*_PREFIX, *_PREFIX_OF.get(self._language, ())}:
            return _Place.OPERAND
        is_value = _is_bare(token) and bool(_VALUES.fullmatch(token.word))
        if self._language == "sqlite" and token.word == "USER":  # which is no function there
            is_value = False
        if self._text(at + 1) == "(" or self._text(at + 1).endswith("'"):  # a function, or a constant's type
            return _Place.UNKNOWN
        may_be_text = self._language in _MYSQLS and token.text[0] == '"' and not self._is_printed  # see ANSI_QUOTES
        is_operand = place is _Place.OPERAND or (self._quotes_every_column and _is_quoted(token))
        may_be_value = is_value and not self._is_printed
        self._words.append(_Word(token, column, is_operand and not may_be_value and not may_be_text))
        return _Place.AFTER_OPERAND if is_operand and (column or is_value or _is_quoted(token)) else _Place.UNKNOWN

    def _after_keyword(self, at: int) -> _Place:
        word = self._tokens[at].word
        if word == "ZONE" and self._text(at - 2) != "AT":  # the end of a type's name
            return _Place.AFTER_OPERAND
        if word in _INFIX or (word == "IS" and self._language == "sqlite"):
            return _Place.OPERAND
        return _Place.AFTER_OPERAND if word in _MORE_KEYWORDS_FOLLOW else _Place.UNKNOWN

    def _names_something_else(self, at: int) -> bool:
        """Whether the name is that of a type, a collation, a schema, a field, an argument or an option."""
        token, before, after = self._tokens[at], self._text(at - 1), self._text(at + 1)
        if after == ".":
            return True
        if before == "." and not self._is_printed:  # a column after its table's name
            return False
        if before in _BEFORE_A_NAME or (before == "(" and self._text(at - 2) == "EXTRACT"):
            return True
        if self._language != "postgres":
            return False
        # PostgreSQL prints spaces around an operator, and none in an option such as fillfactor='70'.
        is_option = self._is_printed and "=" in (self._sql[: token.start][-1:], self._sql[token.end :][:1])
        return is_option or (after, self._text(at + 2)) == ("=", ">")

    def _closes_operator(self, at: int) -> bool:
        """Whether this is the end of PostgreSQL's OPERATOR(schema.+)."""
        opening = next((before for before in reversed(range(at)) if self._text(before) in ("(", ")")), 0)
        return self._language == "postgres" and (self._text(opening - 1), self._text(opening)) == ("OPERATOR", "(")

    def _column(self, token: Token) -> str | None:
        if self._language == "postgres":
            # It reads a bare name in lower case, and prints all keywords but two in upper case.
            is_keyword = token.text != token.text.lower() or token.text in ("true", "false")
            if _is_bare(token) and self._is_printed and is_keyword:
                return None
            name = token.text.lower() if _is_bare(token) else token.name
            return name if name in self._table.by_name else None
        if self._quotes_every_column and _is_bare(token):
            return None
        found = self._table.column(token.name)
        return found.name if found else None

    @cached_property
    def _quotes_every_column(self) -> bool:
        return self._is_printed and self._language != "postgres" and any(map(_is_quoted, self._tokens))

    def _text(self, at: int) -> str:
        return self._tokens[at].word if 0 <= at < len(self._tokens) else ""

    def _quoted(self, name: str) -> str:
        if self._language == "mssql":
            return "[" + name.replace("]", "]]") + "]"
        return "`" + name.replace("`", "``") + "`" if self._language in _MYSQLS else standard_quoted(name)


def without_table_names(sql: str) -> str:
    """SQLite lets a definition put the table's name before a column, and a copy may have another."""
    words = list(tokens(sql, "sqlite"))
    for name, dot in reversed(list(pairwise(words))):
        if dot.text == "." and (_is_quoted(name) or name.text.isidentifier()):
            sql = f"{sql[: name.start]} {sql[dot.end :]}"
    return sql


def _is_quoted(token: Token) -> bool:
    return token.text[0] in '"`[' and len(token.text) > 1


def _is_bare(token: Token) -> bool:
    return bool(re.match(r"[\w\x80-\U0010ffff]", token.text))
