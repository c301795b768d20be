"""Compares two expressions by their structure."""

from collections.abc import Callable
from typing import Final

import sqlglot
from sqlglot import exp

from .sqltext import language

_SQLGLOT_NAMES: Final = {
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "mssql": "tsql",
    "oracle": "oracle",
    "doris": "doris",
    "duckdb": "duckdb",
}


def have_same_tree(ours: str, theirs: str, engine: str) -> bool:
    """Whether two expressions have the same syntax tree. It is False if either can't be parsed."""
    dialect = _SQLGLOT_NAMES.get(language(engine))
    try:
        trees = [sqlglot.parse_one(sql, read=dialect) for sql in (ours, theirs)]
    except sqlglot.errors.SqlglotError:
        return False
    return _normalized(trees[0], dialect) == _normalized(trees[1], dialect)


def differ_only_in_columns(before: str, after: str, engine: str, new_name: Callable[[str], str | None]) -> bool:
    """Whether `after` is `before` with the new name of each column. That name is None for an unknown column."""
    dialect = _SQLGLOT_NAMES.get(language(engine))
    try:
        old, new = (sqlglot.parse_one(sql, read=dialect) for sql in (before, after))
    except sqlglot.errors.SqlglotError:
        return False
    old_columns, new_columns = list(old.find_all(exp.Column)), list(new.find_all(exp.Column))
    if len(old_columns) != len(new_columns):
        return False
    for was, now in zip(old_columns, new_columns, strict=True):
        if not (isinstance(was.this, exp.Identifier) and isinstance(now.this, exp.Identifier)):
            return False
        wanted = new_name(was.name.lower() if dialect == "postgres" and not was.this.quoted else was.name)
        is_unchanged = now.name == was.name and now.name.casefold() == (wanted or "").casefold()
        if now.name != wanted and not is_unchanged:
            return False
        was.set("this", now.this.copy())
    return old == new


def _normalized(node: object, dialect: str | None) -> object:
    """The tree, without what a server adds or moves when it prints one."""
    if isinstance(node, list):
        return [_normalized(item, dialect) for item in node]
    if not isinstance(node, exp.Expr):
        return node
    if isinstance(node, exp.Paren) or _is_text_constant_cast(node):
        return _normalized(node.this, dialect)
    if isinstance(node, exp.Introducer):  # MySQL adds the character set of the session that made the table
        return _normalized(node.expression, dialect)
    if isinstance(node, exp.Identifier):
        is_exact = dialect == "postgres" and node.quoted
        return node.name if is_exact else node.name.lower()
    if isinstance(node, exp.And | exp.Or):
        return node.key, [_normalized(operand, dialect) for operand in _operands(node, type(node))]
    return node.key, {name: _normalized(value, dialect) for name, value in node.args.items() if value}


def _operands(node: exp.Expr, connector: type[exp.Expr]) -> list[exp.Expr]:
    """The operands of a chain of AND or of OR, however it is bracketed."""
    node = node.unnest()
    if not isinstance(node, connector):
        return [node]
    return _operands(node.this, connector) + _operands(node.expression, connector)


def _is_text_constant_cast(node: exp.Expr) -> bool:
    """PostgreSQL moves the cast of an array of texts to each of its elements."""
    if not isinstance(node, exp.Cast) or node.to.sql("postgres") not in ("TEXT", "VARCHAR", "TEXT[]"):
        return False
    inner = node.this.unnest()
    return inner.is_string or isinstance(inner, exp.Array | exp.Null) or _is_text_constant_cast(inner)
