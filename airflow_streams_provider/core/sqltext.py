"""Just enough lexing to take SQL apart without being misled by quotes, comments or brackets."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Final, NamedTuple

from .errors import ConfigError

_PLAIN_STRING: Final = r"'[^']*(?:''[^']*)*'"
_ESCAPED_STRING: Final = r"'[^'\\]*(?:(?:''|\\.)[^'\\]*)*'"
_NUMBER: Final = r"\d+\.?\d*(?:[eE][-+]?\d+)?"
# A server may print NOT (a < b) as a >= b, so each comparison counts as its negation does.
_COMPARISON_MARKS: Final = {"<": "<", ">=": "<", ">": ">", "<=": ">", "BETWEEN": "<>"}
_POSTGRES: Final = (r"--[^\n]*", rf"[eE]{_ESCAPED_STRING}|{_PLAIN_STRING}|(?P<tag>\$\w*\$).*?(?P=tag)")
_MYSQL: Final = (r"--\s[^\n]*|\#[^\n]*", rf"(?:[bBxX]|_\w+ ?)?{_ESCAPED_STRING}")
# For each language, the patterns of a line comment, and of a string or a name in quotes of its own.
_COMMENTS_AND_QUOTES: Final = {
    "postgres": _POSTGRES,
    "duckdb": _POSTGRES,
    "sqlite": (r"--[^\n]*", rf"[xX]?{_PLAIN_STRING}|\[[^\]]*\]"),
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "doris": _MYSQL,
    "mssql": (r"--[^\n]*", rf"[nN]?{_PLAIN_STRING}|\[[^\]]*(?:\]\][^\]]*)*\]"),
    "oracle": (
        r"--[^\n]*",
        rf"[nN]?(?:[qQ]'(?:\[.*?\]|\{{.*?\}}|\(.*?\)|<.*?>|(?P<tag>\S).*?(?P=tag))'|{_PLAIN_STRING})",
    ),
}


class Token(NamedTuple):
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        """The text in upper case, for comparing with a keyword."""
        return self.text.upper()

    @property
    def name(self) -> str:
        """The text without its quotes."""
        quote = self.text[0]
        return self.text[1:-1].replace(quote * 2, quote) if quote in "\"`'[" else self.text

    @property
    def is_group(self) -> bool:
        """Whether this is a whole part in parentheses, which `split` makes one token."""
        return self.text[0] == "("

    @property
    def is_string(self) -> bool:
        return self.text[-1] == "'"


def language(engine: str) -> str:
    """Whose SQL an engine speaks. A generic one has its own name, since it keeps less of a definition."""
    name = engine.removeprefix("generic ")
    return {"postgresql": "postgres", "delta": "duckdb", "iceberg": "duckdb"}.get(name, name)


@cache
def _lexer(engine: str) -> re.Pattern[str]:
    comments, quoted = _COMMENTS_AND_QUOTES.get(language(engine), (r"--[^\n]*", _PLAIN_STRING))
    names = r'"[^"]*(?:""[^"]*)*"|`[^`]*(?:``[^`]*)*`'
    number = rf"{_NUMBER}(?!\w)"
    return re.compile(
        rf"\s+|{comments}|/\*.*?\*/|(?P<token>{quoted}|{names}|{number}|[\w$\x80-\uffff]+|::|[<>]=|<>|.)", re.DOTALL
    )


def tokens(sql: str, engine: str) -> Iterator[Token]:
    """The words, strings and operators of some SQL, without its spaces and comments."""
    return (Token(match["token"], match.start()) for match in _lexer(engine).finditer(sql) if match["token"])


def split(sql: str, engine: str, separator: str = ",") -> list[list[Token]]:
    """The tokens of each item of a list. Whatever stands in parentheses is one token."""
    items: list[list[Token]] = [[]]
    opened: list[int] = []  # where each parenthesis starts that is not closed yet
    for token in tokens(sql, engine):
        if token.text == "(":
            opened.append(token.start)
        elif token.text == ")" and opened:
            start = opened.pop()
            if not opened:
                items[-1].append(Token(sql[start : token.end], start))
        elif not opened and token.text == separator:
            items.append([])
        elif not opened:
            items[-1].append(token)
    if opened:
        items[-1].append(Token(sql[opened[0] :], opened[0]))
    return [item for item in items if item]


def span(sql: str, item: list[Token]) -> str:
    """The SQL from the first of these tokens to the last."""
    return sql[item[0].start : item[-1].end]


def statements(scripts: Iterable[str], engine: str) -> list[str]:
    return [span(script, item) for script in scripts for item in split(script, engine, ";")]


def mentioned(sql: str, engine: str, columns: Iterable[str]) -> set[str]:
    """Those of `columns` that the expression names."""
    names = set()
    previous = ""
    for token in tokens(sql, engine):
        is_type_name = previous == "::"
        if not token.is_string and not is_type_name:
            names.add(token.name.casefold())
        previous = token.text
    return {column for column in columns if column.casefold() in names}


def plain_words(sql: str, engine: str) -> list[str]:
    """The tokens, without the quotes that a design puts around a plain name, and that a server leaves out."""
    return [re.sub(r'^"([a-z_][a-z0-9_]*)"$', r"\1", token.text) for token in tokens(sql, engine)]


def signature(sql: str, engine: str, columns: Iterable[str]) -> frozenset[str]:
    """An expression's columns, constants and comparisons: what stays when a server prints it in its own way."""
    marks = {column.casefold() for column in mentioned(sql, engine, columns)}
    for token in tokens(sql, engine):
        if token.is_string:
            marks.add(re.sub(r"^-|\\[nrt]|['\\\n\r\t]", "", token.text.partition("'")[2]))  # however it is escaped
        elif token.text[0].isdigit():
            marks.add(token.text)
        elif token.word in ("TRUE", "FALSE"):
            marks.add("1" if token.word == "TRUE" else "0")
        else:
            marks.update(_COMPARISON_MARKS.get(token.word, ""))
    return frozenset(f"{float(mark):.15g}" if re.fullmatch(_NUMBER, mark) else mark for mark in marks)


def enclosed(sql: str, engine: str) -> str:
    """A user's condition or query in parentheses that it can't reach out of."""
    items = split(sql, engine, ";")
    if len(items) != 1 or any(token.text == ")" for token in items[0]):
        raise ConfigError(f"{sql!r} must be one condition or one SELECT. Look for a stray ; or ).")
    return f"({span(sql, items[0])})"
