"""MariaDB's sequences, which a column's default calls by their full names."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Final

from ...core.errors import ConfigError, PolicyError
from ...core.schema import Column, Dependency, TableName, TableSchema
from ...core.sqltext import tokens
from .session import MySqlSession

_SEQUENCE_FUNCTIONS: Final = frozenset({"NEXTVAL", "LASTVAL", "SETVAL"})


def with_sequences(session: MySqlSession, column: Column) -> Column:
    """The column, with the sequences that its default calls, and the last number that the first has issued."""
    default = column.default
    if not default:
        return column
    sequences: list[Dependency] = []
    for name, spelling in _called_sequences(default.sql, session.syntax.engine).items():
        try:
            definition, last_issued = _describe(session, name)
        except (PolicyError, ConfigError):  # the account may not read it, or it has been dropped
            definition, last_issued = None, None
            grant = session.syntax.grant("SELECT", session.syntax.table(name))
            column = replace(column, last_issued_unknown=f"the account can't read {name}. Run on the source: {grant}")
        if not sequences:
            column = replace(column, last_issued=last_issued)
        sequences.append(Dependency("sequence", name, spelling, definition))
    return replace(column, default=replace(default, needs=tuple(sequences)))


def advance_sequences(session: MySqlSession, table: TableSchema, last_issued: Mapping[str, int]) -> None:
    """Move the sequence of each of these columns past the given number. SETVAL never moves one back."""
    for column in table.columns:
        if column.name in last_issued and column.default and column.default.needs:
            sequence = session.syntax.table(column.default.needs[0].name)
            session.rows(f"SELECT SETVAL({sequence}, {last_issued[column.name]})")


def _called_sequences(sql: str, engine: str) -> dict[TableName, str]:
    """Each with its spelling in the expression, where a call reads nextval(`schema`.`name`)."""
    found = list(tokens(sql, engine))
    spellings = {}
    for at, token in enumerate(found):
        if token.word in _SEQUENCE_FUNCTIONS:
            schema, _dot, name = found[at + 2 : at + 5]
            spellings[TableName(schema.name, name.name)] = sql[schema.start : name.end]
    return spellings


def _describe(session: MySqlSession, name: TableName) -> tuple[str, int | None]:
    """The sequence's options, and the last number that it has issued, if any.

    The server does not tell how much of a cached range it has issued, so all of the range counts as issued.
    """
    sequence = session.syntax.table(name)
    (row,) = session.rows(f"SELECT next_not_cached_value, start_value, increment FROM {sequence}")
    next_value, start, increment = map(int, row)
    ddl = session.rows(f"SHOW CREATE SEQUENCE {sequence}")[0][1]
    after_name = re.split(r'[`"] (?=as |start with )', ddl)[-1]
    options = after_name.partition(" ENGINE=")[0]
    if next_value == start:
        return options, None
    return options, next_value - (increment or 1)
