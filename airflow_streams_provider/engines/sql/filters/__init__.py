"""Translates a `where` for the target, if it provably selects the same rows there. Any other filter is refused.

Between two databases of one engine, a filter on identical columns runs as it was written (`unchanged.py`). Otherwise
it is rebuilt from comparisons whose meaning is the same in both engines (`rebuilt.py`).
"""

import re
from typing import Final

from ....core.schema import TableSchema
from ....core.sqltext import language, tokens
from ..expressions import parse
from ..syntax import Syntax
from .rebuilt import Rebuilder
from .table_pair import MYSQLS, Unproven
from .unchanged import SameEngine

# Without quotes or parentheses, these are functions in some engine, even if the table has such a column.
_BARE_FUNCTIONS: Final = re.compile(
    r"(?:session_|system_)?user|(?:current|utc)_(?:date|time|timestamp|user|role|catalog|schema)"
    r"|localtime\w*|sys(?:date|timestamp)|rownum",
    re.I,
)
# sqlglot skips a version comment such as /*! ... */, and MySQL's sql_mode decides what || and ! mean.
_AMBIGUOUS_IN_MYSQL: Final = re.compile(r"/\*M?!|\|\||![^=]")


def translate_filter(where: str, source: TableSchema, target: TableSchema, syntax: Syntax) -> str | None:
    """The filter in the target's SQL, or None.

    A column of `source` must have the trait ZERO_DATES only if such dates are copied as NULL.
    """
    tree = parse(where, source.engine)
    if tree is None or may_be_misread(where, source):
        return None
    try:
        if SameEngine(source, target, syntax).runs_unchanged(tree):
            return where
        return Rebuilder(source, target, syntax).condition(tree)
    except Unproven:
        return None


def may_be_misread(where: str, source: TableSchema) -> bool:
    """Whether the source may read the filter differently from sqlglot, because of its settings or its own grammar."""
    words = list(tokens(where, source.engine))
    if any(_BARE_FUNCTIONS.fullmatch(word.text) for word in words) and language(source.engine) != "sqlite":
        return True
    if language(source.engine) not in MYSQLS:
        return False
    is_quoted_column = any(word.text[0] == '"' and source.column(word.name) for word in words)  # ANSI_QUOTES
    return is_quoted_column or bool(_AMBIGUOUS_IN_MYSQL.search(_without_strings(where, source.engine)))


def _without_strings(sql: str, engine: str) -> str:
    """The SQL, with spaces in place of its string constants."""
    for word in tokens(sql, engine):
        if word.text[-1] == "'":
            sql = sql[: word.start] + " " * len(word.text) + sql[word.end :]
    return sql
