"""Reads and edits the CREATE statements that SQLite stores, for what its pragmas don't tell.

An *item* is the tokens of one column or constraint in a statement's parenthesized list.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile, pairwise
from typing import Final

from ...core.schema import Check, Column, Default, Event, Folding, ForeignKey, Trigger
from ...core.sqltext import Token, split
from ...core.types import DataType, Kind
from .session import SqliteSyntax
from .virtual import VirtualTable

_SYNTAX: Final = SqliteSyntax()
_IGNORED_BY_COLLATION: Final = {"NOCASE": Folding.LETTERS, "RTRIM": Folding.SPACES}
_CURRENT_TIME: Final = re.compile(r"CURRENT_TIMESTAMP|CURRENT_DATE|date(time)?\('now'\)", re.IGNORECASE)
# In a column's definition, the first of these ends the type.
_CONSTRAINT_WORDS: Final = frozenset(
    {"CONSTRAINT", "PRIMARY", "NOT", "NULL", "UNIQUE", "CHECK", "DEFAULT", "COLLATE", "REFERENCES", "GENERATED", "AS"}
)


def definition_items(sql: str) -> tuple[Token, list[list[Token]]]:
    """The parenthesized list of a CREATE statement, and its items. Their positions count from inside the list."""
    words = (token for statement in split(sql, "sqlite", ";") for token in statement)
    group = next((token for token in words if token.is_group), Token("()", 0))
    return group, split(group.text[1:-1], "sqlite")


def left_behind(items: list[list[Token]], virtual: VirtualTable | None) -> Iterator[str]:
    """What a table has that no copy carries."""
    if virtual:
        yield f"virtual table's module {virtual.module}"
    if virtual and virtual.content == "":
        yield "full-text index, which is all that the source keeps of its texts,"
    if any(_has_phrase(item, "ON", "CONFLICT") for item in items):
        yield "ON CONFLICT clause"
    for item in items:
        for token, following in pairwise(item):
            if token.word == "COLLATE" and following.name.upper() not in (*_IGNORED_BY_COLLATION, "BINARY"):
                yield f"collation {following.name} of column {item[0].name}"


def with_clauses(column: Column, item: list[Token]) -> Column:
    """The column, with the collation, formula and AUTOINCREMENT that its item gives it."""
    words = [token.word for token in item]
    for token, following in pairwise(item[1:]):
        if token.word == "COLLATE" and following.name.upper() in _IGNORED_BY_COLLATION:
            collation = following.name.upper()
            column = replace(column, collation=collation, folding=_IGNORED_BY_COLLATION[collation])
        elif token.word == "AS" and following.is_group:
            clause = "STORED" if "STORED" in words else "VIRTUAL"
            column = replace(column, generated=Default(following.text[1:-1]), clause=clause)
    return replace(column, clause="AUTOINCREMENT") if "AUTOINCREMENT" in words else column


def deferral_of(key: ForeignKey, items: list[list[Token]]) -> str:
    """The clause that defers the foreign key, or an empty string."""
    for item in items:
        if _has_phrase(item, "DEFERRABLE", "INITIALLY", "DEFERRED") and not _has_phrase(item, "NOT", "DEFERRABLE"):
            # The item is FOREIGN KEY (columns), or else the definition of the key's one column.
            lists = (group.text[1:-1] for word, group in pairwise(item) if word.word == "KEY" and group.is_group)
            names = [part[0].name for part in split(next(lists, item[0].text), "sqlite")]
            if [name.lower() for name in names] == [name.lower() for name in key.columns]:
                return "DEFERRABLE INITIALLY DEFERRED"
    return ""


def checks_in(item: list[Token]) -> Iterator[Check]:
    for at, (token, following) in enumerate(pairwise(item)):
        if token.word == "CHECK" and following.is_group:
            yield Check(item[at - 1].name if _is_named(item, at) else "", following.text[1:-1])


def parse_default(sql: str | None, of: DataType) -> Default | None:
    """A column's default, from its SQL as the pragma gives it."""
    if sql is None or sql.upper() == "NULL":
        return None
    if re.fullmatch(r"""'([^']|'')*'|"[^"]*\"""", sql):
        text = Token(sql, 0).name
        return Default(_SYNTAX.literal(text), f"\\x{text.encode().hex()}" if of.kind is Kind.BYTES else text)
    if of.kind is Kind.BYTES and re.fullmatch(r"[xX]'\w*'", sql):
        return Default(sql, f"\\x{sql[2:-1].lower()}")
    if re.fullmatch(r"\w+", sql) and not re.match(r"\d|CURRENT_|(TRUE|FALSE)$", sql.upper()):  # a bare word is a text
        return Default(_SYNTAX.literal(sql), sql)
    if re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?|true|false", sql, re.IGNORECASE):
        return Default(sql, sql)
    return Default(f"({sql})", clock=bool(_CURRENT_TIME.fullmatch(sql)))


def parse_trigger(name: str, sql: str) -> Trigger:
    words = [token.word for token in split(sql, "sqlite", ";")[0]]
    at = next(at for at, word in enumerate(words) if word in ("INSERT", "UPDATE", "DELETE"))
    return Trigger(name, Event[words[at]], rewrites=words[at - 1] != "AFTER")


def with_widened_column(sql: str, name: str, after: Column) -> str:
    """The CREATE TABLE, in which the column `name` has the type of `after`, and loses NOT NULL if that is nullable."""
    group, items = definition_items(sql)
    item = next(item for item in items if item[0].name == name)
    constraints = list(dropwhile(lambda token: token.word not in _CONSTRAINT_WORDS, item[1:]))
    if after.nullable:
        constraints = _without_not_null(constraints)
    definition = " ".join([item[0].text, after.type.native, *(token.text for token in constraints)])
    offset = group.start + 1
    return sql[: offset + item[0].start] + definition + sql[offset + item[-1].end :]


def _without_not_null(constraints: list[Token]) -> list[Token]:
    """Removes `[CONSTRAINT name] NOT NULL [ON CONFLICT action]`."""
    words = [token.word for token in constraints]
    for at, pair in enumerate(pairwise(words)):
        if pair == ("NOT", "NULL"):
            start = at - 2 if _is_named(constraints, at) else at
            end = at + 5 if words[at + 2 : at + 4] == ["ON", "CONFLICT"] else at + 2
            return constraints[:start] + constraints[end:]
    return constraints


def _is_named(item: list[Token], at: int) -> bool:
    """Whether `CONSTRAINT name` comes before the constraint at this position."""
    return at >= 2 and item[at - 2].word == "CONSTRAINT"


def _has_phrase(item: list[Token], *phrase: str) -> bool:
    return f" {' '.join(phrase)} " in f" {' '.join(token.word for token in item)} "
