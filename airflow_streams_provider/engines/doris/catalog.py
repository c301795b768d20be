"""Reads a table from its CREATE TABLE: the server's, or the one that a template gives."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile
from typing import Final

from ...core.schema import Column, Default, Event, TableName, TableSchema, Trigger, index_on
from ...core.sqltext import Token, span, split, tokens
from .session import DorisSession
from .types import HEX, parse_type

_AFTER_TYPE: Final = frozenset(
    {"NULL", "NOT", "DEFAULT", "COMMENT", "KEY", "AS", "GENERATED", "AUTO_INCREMENT", "ON"}
    | {"SUM", "MIN", "MAX", "REPLACE", "REPLACE_IF_NOT_NULL"}
)


def kinds(session: DorisSession, schemas: Iterable[str]) -> dict[TableName, str]:
    """Whether each is a table or a view."""
    rows = session.rows(
        "SELECT table_schema, table_name, table_type FROM information_schema.tables "
        f"WHERE table_schema IN ({session.syntax.literals(sorted(set(schemas)))})"
    )
    return {TableName(schema, name): "view" if "VIEW" in kind else "table" for schema, name, kind in rows}


def definition(session: DorisSession, name: TableName) -> str:
    return str(session.rows(f"SHOW CREATE TABLE {session.syntax.table(name)}")[0][1])


def describe(session: DorisSession, name: TableName) -> TableSchema:
    return parse_table(name, definition(session, name))


def merges_on_read(sql: str) -> bool:
    return bool(re.search(r"""(?i)enable_unique_key_merge_on_write["']\s*=\s*["']false""", sql))


def rollups(session: DorisSession, name: TableName) -> tuple[str, ...]:
    indexes = (row[1] for row in session.rows(f"SHOW DATA FROM {session.syntax.table(name)}"))
    return tuple(f"rollup {index}" for index in indexes if index not in (name.name, "Total"))


def parts(sql: str) -> tuple[str, list[list[Token]], list[Token]]:
    """The text of a definition's list of columns, the items of that list, and the clauses after it."""
    words = [token for item in split(sql, "doris") for token in item]
    at = next(at for at, token in enumerate(words) if token.is_group)
    inner = words[at].text[1:-1]
    # The commas of map<k,v> and struct<...> part no columns.
    items: list[list[Token]] = []
    for item in split(inner, "doris"):
        if items and sum({"<": 1, ">": -1}.get(token.text, 0) for token in items[-1]) > 0:
            items[-1] += item
        else:
            items.append(item)
    return inner, items, words[at + 1 :]


def key_clause(clauses: Sequence[Token]) -> tuple[str, list[str]]:
    """The table's model, and the columns that it is sorted by."""
    for model, word, names in zip(clauses, clauses[1:], clauses[2:], strict=False):
        if word.word == "KEY" and names.is_group:
            return model.word, [item[0].name for item in split(names.text[1:-1], "doris")]
    return "DUPLICATE", []


def parse_table(name: TableName, sql: str) -> TableSchema:
    inner, items, clauses = parts(sql)
    columns = (_column(inner, item) for item in items if item[0].word not in ("INDEX", "CONSTRAINT"))
    table = TableSchema(name, "doris", tuple(columns))
    model, names = key_clause(clauses)
    key = [column.name for column in map(table.column, names) if column]
    # As a trigger does, these let a row end otherwise than it was written.
    rules = ["AGGREGATE KEY"] * (model == "AGGREGATE")
    rules += [t.name for t in tokens(sql, "doris") if re.fullmatch(r"function_column\.sequence_(col|type)", t.name)]
    indexes = (index_on("", key, primary=True),) if model == "UNIQUE" else ()
    triggers = tuple(Trigger(rule, Event.INSERT | Event.UPDATE | Event.DELETE, rewrites=True) for rule in rules)
    return TableSchema(name, "doris", table.columns, indexes, triggers=triggers)


def _column(sql: str, item: list[Token]) -> Column:
    name, *rest = item
    of = [rest[0], *takewhile(lambda token: token.word not in _AFTER_TYPE, rest[1:])]
    after = {word.word: value for word, value in pairwise([*rest[len(of) :], name])}
    default, formula, comment = (after.get(word) for word in ("DEFAULT", "AS", "COMMENT"))
    is_hex = comment is not None and comment.name.endswith(HEX.strip())
    return Column(
        name.name,
        parse_type(span(sql, of) + HEX * is_hex),
        nullable="NOT" not in after,
        default=Default(default.text) if default and default.word != "NULL" else None,
        autoincrement="AUTO_INCREMENT" in after,
        generated=formula and Default(formula.text),
    )
