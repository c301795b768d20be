"""Reads a table from its CREATE TABLE: the server's, or the one that a template gives."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile
from typing import Final, NamedTuple

from ...core.schema import Column, Default, Event, TableName, TableSchema, Trigger, index_on
from ...core.sqltext import Token, span, split, tokens
from .session import DorisSession
from .types import HEX, parse_type

# The words that can follow the type in a column's definition.
_AFTER_TYPE: Final = frozenset(
    {"NULL", "NOT", "DEFAULT", "COMMENT", "KEY", "AS", "GENERATED", "AUTO_INCREMENT", "ON"}
    | {"SUM", "MIN", "MAX", "REPLACE", "REPLACE_IF_NOT_NULL"}
)
_SEQUENCE_PROPERTY: Final = re.compile(r"function_column\.sequence_(col|type)")


class Definition(NamedTuple):
    """The parts of a CREATE TABLE."""

    list_text: str  # what stands between the parentheses of its list of columns
    items: list[list[Token]]  # that list's columns and indexes, with their places in `list_text`
    clauses: list[Token]  # all that follows the list


def kinds(session: DorisSession, schemas: Iterable[str]) -> dict[TableName, str]:
    """Everything in these databases, and whether it is a "table" or a "view"."""
    rows = session.rows(
        "SELECT table_schema, table_name, table_type FROM information_schema.tables "
        f"WHERE table_schema IN ({session.syntax.literals(sorted(set(schemas)))})"
    )
    return {TableName(schema, name): "view" if "VIEW" in kind else "table" for schema, name, kind in rows}


def show_create_table(session: DorisSession, name: TableName) -> str:
    return str(session.rows(f"SHOW CREATE TABLE {session.syntax.table(name)}")[0][1])


def describe(session: DorisSession, name: TableName) -> TableSchema:
    return parse_table(name, show_create_table(session, name))


def merges_on_read(sql: str) -> bool:
    """Whether a CREATE TABLE turns merge-on-write off."""
    return bool(re.search(r"""(?i)enable_unique_key_merge_on_write["']\s*=\s*["']false""", sql))


def rollups(session: DorisSession, name: TableName) -> tuple[str, ...]:
    indexes = (row[1] for row in session.rows(f"SHOW DATA FROM {session.syntax.table(name)}"))
    return tuple(f"rollup {index}" for index in indexes if index not in (name.name, "Total"))


def split_definition(sql: str) -> Definition:
    words = [token for item in split(sql, "doris") for token in item]
    list_position = next(at for at, token in enumerate(words) if token.is_group)
    list_text = words[list_position].text[1:-1]
    items: list[list[Token]] = []
    for item in split(list_text, "doris"):
        if items and _ends_inside_type(items[-1]):
            items[-1] += item
        else:
            items.append(item)
    return Definition(list_text, items, words[list_position + 1 :])


def _ends_inside_type(item: Sequence[Token]) -> bool:
    """Whether the comma after it is one of map<k,v> or struct<...>, and so separates no columns."""
    texts = [token.text for token in item]
    return texts.count("<") > texts.count(">")


def key_clause(clauses: Sequence[Token]) -> tuple[str, list[str]]:
    """The table's model (UNIQUE, DUPLICATE or AGGREGATE), and the columns that it is sorted by."""
    for model, word, names in zip(clauses, clauses[1:], clauses[2:], strict=False):
        if word.word == "KEY" and names.is_group:
            return model.word, [item[0].name for item in split(names.text[1:-1], "doris")]
    return "DUPLICATE", []


def parse_table(name: TableName, sql: str) -> TableSchema:
    list_text, items, clauses = split_definition(sql)
    columns = (_parse_column(list_text, item) for item in items if item[0].word not in ("INDEX", "CONSTRAINT"))
    table = TableSchema(name, "doris", tuple(columns))
    model, key_names = key_clause(clauses)
    key = [column.name for column in map(table.column, key_names) if column]
    indexes = (index_on("", key, primary=True),) if model == "UNIQUE" else ()
    return TableSchema(name, "doris", table.columns, indexes, triggers=_rewriting_rules(model, sql))


def _rewriting_rules(model: str, sql: str) -> tuple[Trigger, ...]:
    """What can make a row end up otherwise than it was written. To the planner, that is a trigger."""
    rules = ["AGGREGATE KEY"] if model == "AGGREGATE" else []
    rules += [token.name for token in tokens(sql, "doris") if _SEQUENCE_PROPERTY.fullmatch(token.name)]
    return tuple(Trigger(rule, Event.INSERT | Event.UPDATE | Event.DELETE, rewrites=True) for rule in rules)


def _parse_column(list_text: str, item: list[Token]) -> Column:
    name, *rest = item
    type_tokens = [rest[0], *takewhile(lambda token: token.word not in _AFTER_TYPE, rest[1:])]
    # Each word after the type, with the token that follows it. The name at the end gives the last word an entry too.
    following = {token.word: next_token for token, next_token in pairwise([*rest[len(type_tokens) :], name])}
    default, formula, comment = (following.get(word) for word in ("DEFAULT", "AS", "COMMENT"))
    native = span(list_text, type_tokens)
    if comment is not None and comment.name.endswith(HEX.strip()):
        native += HEX
    return Column(
        name.name,
        parse_type(native),
        nullable="NOT" not in following,
        default=Default(default.text) if default and default.word != "NULL" else None,
        autoincrement="AUTO_INCREMENT" in following,
        generated=Default(formula.text) if formula else None,
    )
