"""The source's table and its copy, in both of which a filter must mean the same."""

from typing import Final

from sqlglot import exp

from ....core.schema import Column, TableSchema
from ....core.sqltext import language, plain_words
from ..syntax import Syntax

MYSQLS: Final = ("mysql", "mariadb")
NATIVE_ENGINES: Final = ("postgres", *MYSQLS, "sqlite")  # those whose rules of comparison are known in full


class Unproven(Exception):
    """The filter may select other rows in the target."""


def require(proven: object) -> None:
    """Give the filter up unless this holds."""
    if not proven:
        raise Unproven


def may_be_replaced(text: str) -> bool:
    """Whether `nul_characters="replace"`, which turns NUL into U+FFFD, can change what equals this constant."""
    return "\0" in text or "\N{REPLACEMENT CHARACTER}" in text


class TablePair:
    """In its subclasses, `source` is a column of the source's table, and `target` is that column's copy."""

    def __init__(self, source: TableSchema, target: TableSchema, syntax: Syntax) -> None:
        self._source_table = source
        self._target_table = target
        self._syntax = syntax
        self._source_language = language(source.engine)
        self._target_language = language(syntax.engine)
        self._languages = {self._source_language, self._target_language}

    def _columns(self, node: exp.Expr) -> tuple[Column, Column]:
        """The source's column that the node names, and its copy."""
        node = node.unnest()
        require(isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier))
        is_read_in_lower_case = self._source_language == "postgres" and not node.this.quoted
        source = self._source_table.column(node.name.lower() if is_read_in_lower_case else node.name)
        target = self._target_table.column(source.name) if source else None
        if not source or not target:
            raise Unproven
        if target.generated:  # the target computes it itself, so the formulas must be the same
            engine = self._source_table.engine
            formula = plain_words(source.generated.sql, engine) if source.generated else None
            require(formula == plain_words(target.generated.sql, engine))
        return source, target
