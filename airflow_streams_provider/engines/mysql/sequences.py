"""MariaDB's sequences, which a default calls by their full names."""

import re
from dataclasses import replace
from typing import Final

from ...core.errors import ConfigError, PolicyError
from ...core.schema import Column, Dependency, TableName
from ...core.sqltext import tokens
from .session import MySqlSession

_FUNCTIONS: Final = frozenset({"NEXTVAL", "LASTVAL", "SETVAL"})


def with_sequences(session: MySqlSession, column: Column) -> Column:
    """The column, with the sequences that its default calls, and the position of the first."""
    if not column.default:
        return column
    sql = column.default.sql
    found = list(tokens(sql, session.syntax.engine))
    calls = [found[at + 2 : at + 5] for at, token in enumerate(found) if token.word in _FUNCTIONS]
    spellings = {TableName(schema.name, name.name): sql[schema.start : name.end] for schema, _, name in calls}
    needs: list[Dependency] = []
    for name, spelling in spellings.items():
        try:
            definition, last_issued = _describe(session, name)
        except (PolicyError, ConfigError):  # the account may not read it, or it has been dropped
            definition, last_issued = None, None
            grant = session.syntax.grant("SELECT", session.syntax.table(name))
            column = replace(column, last_issued_unknown=f"the account can't read {name}. Run on the source: {grant}")
        if not needs:
            column = replace(column, last_issued=last_issued)
        needs.append(Dependency("sequence", name, spelling, definition))
    assert column.default
    return replace(column, default=replace(column.default, needs=tuple(needs)))


def _describe(session: MySqlSession, name: TableName) -> tuple[str, int | None]:
    """The server does not tell how much of a cached range it has issued, so all of it counts as issued."""
    sequence = session.syntax.table(name)
    columns = "next_not_cached_value, start_value, increment"
    following, start, step = map(int, session.rows(f"SELECT {columns} FROM {sequence}")[0])
    ddl = session.rows(f"SHOW CREATE SEQUENCE {sequence}")[0][1]
    definition = re.split(r'[`"] (?=as |start with )', ddl)[-1].partition(" ENGINE=")[0]
    return definition, None if following == start else following - (step or 1)
