"""Turns what SQLAlchemy's reflection returns into the neutral model. Nothing here needs a connection."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

from sqlalchemy.exc import CompileError

from ...core.schema import Column, Default, Index, IndexPart, index_on
from ...core.sqltext import split
from ...core.types import DataType, Kind
from .ddl import GenericDialect

Reflected = Mapping[str, Any]
_CLOCK: Final = re.compile(
    r"(current_(timestamp|date)|localtimestamp|now|get(utc)?date|sys(utc)?date(time(offset)?)?|systimestamp)(\(\d?\))?",
    re.IGNORECASE,
)
_CONSTANT: Final = re.compile(
    r"N?'(?P<quoted>(?:[^']|'')*)'|(?P<bare>[-+]?[\d.]+(?:e[-+]?\d+)?|true|false)", re.IGNORECASE
)
_CAST_OR_ON_UPDATE: Final = re.compile(r"::[\w ]+$| ON UPDATE [\w()]+$", re.IGNORECASE)


def column_of(dialect: GenericDialect, found: Reflected, native: str = "", collation: str | None = None) -> Column:
    """`native` and `collation` are given where a vendor's own query tells them."""
    if not native:
        with suppress(CompileError):
            native, _, named_collation = found["type"].compile(dialect.alchemy).partition(" COLLATE ")
            collation = named_collation or None
    of = dialect.types.reflected_type(found["type"], native, collation)
    identity = found.get("identity")
    computed = found.get("computed")
    default = None if computed else _default(found.get("default"), of, dialect.engine)
    autoincrement = identity is not None or found.get("autoincrement") is True
    column = Column(
        found["name"],
        of,
        nullable=found["nullable"],
        default=None if autoincrement else default,
        autoincrement=autoincrement,
        comment=found.get("comment"),
        clause="ALWAYS" if identity and identity.get("always") else "",
    )
    if of.kind is Kind.TEXT:
        column = replace(column, collation=collation, folding=dialect.types.folding(collation))
    if computed:
        clause = "STORED" if computed.get("persisted") else ""
        column = replace(column, generated=Default(str(computed["sqltext"])), clause=clause)
    elif default and default.clock and " ON UPDATE " in found["default"].upper():
        column = replace(column, clause="ON UPDATE")
    return dialect.types.adjust_reflected(column)


def _default(sql: str | None, of: DataType, engine: str) -> Default | None:
    if not sql:
        return None
    bare = _without_parentheses(_CAST_OR_ON_UPDATE.sub("", sql.strip()), engine)
    if bare.upper() == "NULL":
        return None
    constant = _CONSTANT.fullmatch(bare)
    # Databases differ in what a backslash means and in how bytes are spelled, so those are not taken as constants.
    if constant and "\\" not in bare and of.kind is not Kind.BYTES:
        return Default(bare, constant["bare"] or constant["quoted"].replace("''", "'"))
    return Default(sql.strip(), clock=bool(_CLOCK.fullmatch(bare)))


def _without_parentheses(sql: str, engine: str) -> str:
    """Takes off those around the whole expression. SQL Server stores a default of 1 as ((1))."""
    while sql.startswith("(") and [len(item) for item in split(sql, engine)] == [1]:
        sql = sql[1:-1].strip()
    return sql


def indexes_of(
    primary_key: list[str] | None, indexes: Collection[Reflected], unique_constraints: Collection[Reflected]
) -> tuple[Index, ...]:
    found = [index_on("", primary_key, primary=True)] if primary_key else []
    found += [index for index in map(_index, indexes) if index.parts]
    # Some dialects list a constraint among the indexes too.
    listed_keys = [list(index.columns) for index in found if index.is_key]
    for constraint in unique_constraints:
        if constraint["column_names"] not in listed_keys:
            found.append(replace(index_on(constraint["name"] or "", constraint["column_names"]), unique=True))
    return tuple(found)


def _index(found: Reflected) -> Index:
    # The name of an option starts with that of its dialect, as in mssql_where.
    options = {name.partition("_")[2]: value for name, value in found.get("dialect_options", {}).items()}
    columns = found["column_names"]  # None for a part that is an expression
    parts = []
    for column, expression in zip(columns, found.get("expressions") or columns, strict=True):
        prefix = options.get("length", {}).get(column)
        descending = "desc" in found.get("column_sorting", {}).get(column, ())
        parts.append(IndexPart(column, None if column else expression, prefix, descending))
    method = options.get("using") or options.get("prefix") or None
    if method is None and options.get("columnstore"):
        method = "columnstore"
    where = None if options.get("where") is None else str(options["where"])
    return Index(found["name"] or "", tuple(parts), unique=bool(found["unique"]), where=where, method=method)
