"""Recovers the texts that the catalog misprints. It has three bytes for a character, and prints an emoji as "?"."""

import re
from contextlib import closing
from dataclasses import replace
from typing import Final

from ...core.errors import PolicyError
from ...core.schema import Column, Default, TableName, TableSchema
from ...core.sqltext import tokens
from ...core.types import Kind, Trait
from .session import MySqlSession
from .types import parse_type, unquoted

_UNDECODED_BYTE: Final = re.compile("[\udc80-\udcff]")  # as surrogateescape keeps it


def exact_show_create(session: MySqlSession, name: TableName) -> str:
    """SHOW CREATE TABLE, with the constants of its expressions unconverted. Those that are not UTF-8 come in hex."""
    row = session.unconverted_row(f"SHOW CREATE TABLE {session.syntax.table(name)}")
    ddl = row[1].decode(errors="surrogateescape")
    for token in reversed(list(tokens(ddl, session.syntax.engine))):
        if token.text.endswith("'") and _UNDECODED_BYTE.search(token.text):
            charset = token.text.partition("'")[0]
            digits = unquoted(token.text).encode(errors="surrogateescape").hex()
            ddl = ddl[: token.start] + f"{charset} x'{digits}'".lstrip() + ddl[token.end :]
    return ddl.encode(errors="surrogateescape").decode(errors="replace")


def with_exact_texts(session: MySqlSession, table: TableSchema) -> TableSchema:
    """Asks the server for each label and default that is printed with a question mark."""
    doubtful = list(filter(_may_hide_emoji, table.columns))
    if not doubtful:
        return table
    columns = dict(table.by_name)
    left_behind = list(table.left_behind)
    # A source's transaction is read-only, which forbids a temporary table, and DEFAULT() beside a sequence.
    with closing(MySqlSession(session.endpoint)) as other:
        other.run("SET autocommit = 1, lock_wait_timeout = 5")
        for column in doubtful:
            try:
                columns[column.name] = _with_exact_labels(other, table.name, column)
                columns[column.name] = _with_exact_default(other, table.name, columns[column.name])
            except PolicyError:
                rights = "SELECT and CREATE TEMPORARY TABLES" if table.engine == "mysql" else "SELECT on the database"
                left_behind.append(f"emoji, if any, behind a '?' in column {column.name} (reading it takes {rights})")
    return replace(table, columns=tuple(columns.values()), left_behind=tuple(left_behind))


def _may_hide_emoji(column: Column) -> bool:
    can_hold_emoji = column.type.kind is Kind.TEXT and column.type.charset is None
    return can_hold_emoji and any("?" in text for text in (*(column.type.labels or ()), _default_text(column)))


def _default_text(column: Column) -> str:
    if column.default and column.default.literal:
        return column.default.literal
    return ""


def _with_exact_default(session: MySqlSession, table: TableName, column: Column) -> Column:
    syntax = session.syntax
    if not syntax.is_mariadb or "?" not in _default_text(column):  # MySQL prints a default with an emoji in hex
        return column
    # DEFAULT() needs a row. This derived table always has one, and its column keeps the default.
    row = f"SELECT {syntax.quote(column.name)} AS c, count(*) FROM {syntax.table(table)} WHERE 0"
    text = session.value(f"SELECT DEFAULT(q.c) FROM ({row}) AS q")
    return replace(column, default=Default(syntax.literal(text), text)) if text else column


def _with_exact_labels(session: MySqlSession, table: TableName, column: Column) -> Column:
    labels = list(column.type.labels or ())
    is_set = Trait.SET in column.type.traits
    # A set stores a label as a bit, and an enum as its number from 1.
    places = {2**at if is_set else at + 1: at for at, label in enumerate(labels) if "?" in label}
    if not places:
        return column
    for number, label in _labels_by_number(session, table, column.name, list(places)).items():
        labels[places[number]] = label
    native = f"{'set' if is_set else 'enum'}({','.join(map(session.syntax.literal, labels))})"
    return replace(column, type=parse_type(native, session.syntax.engine))


def _labels_by_number(session: MySqlSession, table: TableName, column: str, numbers: list[int]) -> dict[int, str]:
    """Stores the numbers in a column of the same type, and reads them back."""
    syntax = session.syntax
    rows = " UNION ALL ".join(f"SELECT {number} AS n" for number in numbers)
    no_row = f"(SELECT 1) AS one LEFT JOIN {syntax.table(table)} AS t ON FALSE"
    typed_null = f"t.{syntax.quote(column)} AS label FROM {no_row}"
    if syntax.is_mariadb:  # a recursive query's rows take the types of its first part
        found = session.rows(
            f"WITH RECURSIVE r AS (SELECT ~0 AS number, {typed_null} "
            f"UNION ALL SELECT n, n FROM r, ({rows}) AS asked WHERE label IS NULL) "
            "SELECT number, label FROM r WHERE label IS NOT NULL"
        )
    else:
        labels = syntax.table(TableName(table.schema, "_streams_labels"))
        key = "(number bigint unsigned PRIMARY KEY)"
        session.run(f"CREATE TEMPORARY TABLE {labels} {key} SELECT 0 AS number, {typed_null}")
        session.run(f"INSERT INTO {labels} (number, label) SELECT n, n FROM ({rows}) AS asked")
        found = session.rows(f"SELECT number, label FROM {labels} WHERE label IS NOT NULL")
        session.run(f"DROP TEMPORARY TABLE {labels}")
    return {int(number): label for number, label in found}
