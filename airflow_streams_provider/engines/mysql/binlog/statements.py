"""What a statement in the log means for the stream's tables."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Final

from ....core.schema import TableName, TableSchema
from ....core.sqltext import Token, tokens
from ...changes import LogError

_CHANGES_ROWS: Final = {"INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "SELECT", "DO", "WITH", "CALL"}
_NO_COLUMNS: Final = {"INDEX", "KEY", "PRIMARY", "FOREIGN", "CHECK", "CONSTRAINT", "DEFAULT"}
_MOVES_ROWS: Final = {"RENAME", "DISCARD", "IMPORT", "EXCHANGE", "TRUNCATE"}


class Tables:
    """The stream's tables, under the names that a statement or an event may give them."""

    def __init__(self, names: Mapping[TableName, TableSchema], *, folds: bool) -> None:
        self.schemas = names
        self._fold = str.lower if folds else str
        self._names = {(self._fold(name.schema), self._fold(name.name)): name for name in names}

    def get(self, schema: str, name: str) -> TableName | None:
        return self._names.get((self._fold(schema), self._fold(name)))

    def within(self, schema: str) -> list[TableName]:
        return [name for (home, _), name in self._names.items() if home == self._fold(schema)]


def effects(sql: str, schema: str, tables: Tables, engine: str) -> Iterator[tuple[TableName, bool]]:
    """The tables whose rows it changes, each with whether it truncates them."""
    # The server runs what stands in /*!40000 ... */.
    found = list(tokens(re.sub(r"/\*M?!\d*(.*?)\*/", r" \1 ", sql, flags=re.DOTALL), engine))
    if [token.word for token in found[:2]] == ["SET", "STATEMENT"]:
        found = found[[token.word for token in found].index("FOR") + 1 :]
    words = [token.word for token in found]
    named, schemas = [], {schema}
    for at, token in enumerate(found):
        qualified = at >= 2 and words[at - 1] == "."
        schemas |= {found[at - 2].name} if qualified else set()
        if words[at + 1 : at + 2] != ["."] and (
            name := tables.get(found[at - 2].name if qualified else schema, token.name)
        ):
            named.append((at - 2 * qualified, name))
    verb, head = words[0] if words else "", words[1:5]
    # The table that a statement is about follows these words. Any other is only referred to.
    subjects = [name for at, name in named if at <= 7 and words[at - 1] in ("TABLE", "EXISTS", "TRUNCATE")]

    if verb in _CHANGES_ROWS and any(map(tables.within, schemas)):
        raise LogError(
            f"The log holds a {verb} statement in place of its rows, so some client does not use binlog_format = ROW."
        )
    if verb == "TRUNCATE":
        yield from ((name, True) for name in subjects)
    elif verb == "DROP" and head[0] in ("DATABASE", "SCHEMA"):
        yield from ((name, False) for name in tables.within(found[-1].name))
    elif "TEMPORARY" in head or not {"TABLE", "TABLES"} & set(head):
        return
    elif verb in ("DROP", "RENAME"):
        yield from ((name, False) for _, name in named)
    elif verb == "CREATE" and "EXISTS" not in head:
        yield from ((name, False) for name in subjects)
    elif verb == "ALTER" and _moves_rows(words):
        yield from ((name, False) for _, name in named)
    elif verb == "ALTER":  # a column that it takes away is there again, and so is another one
        yield from ((name, False) for name in subjects if any(map(tables.schemas[name].column, _taken_away(found))))


def _taken_away(found: list[Token]) -> Iterator[str]:
    """The columns that an ALTER TABLE drops or renames."""
    terms = [token for token in found if token.word not in ("COLUMN", "IF", "EXISTS")]
    for at, (verb, name) in enumerate(pairwise(terms)):
        keeps_name = verb.word == "CHANGE" and terms[at + 2].name.lower() == name.name.lower()
        if verb.word in ("DROP", "RENAME", "CHANGE") and name.word not in _NO_COLUMNS and not keeps_name:
            yield name.name


def _moves_rows(words: list[str]) -> bool:
    pairs = set(pairwise(words))
    renames_a_part = {("RENAME", part) for part in ("COLUMN", "INDEX", "KEY")}
    if {("DROP", "PARTITION"), ("CONVERT", "PARTITION"), ("CONVERT", "TABLE"), ("ALTER", "IGNORE")} & pairs:
        return True
    return any(pair[0] in _MOVES_ROWS for pair in pairs - renames_a_part)
