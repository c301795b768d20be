"""Whether a filter provably depends on the row alone, so that it can be asked of a logged row at any later time.

The session's time zone and styles don't count, since each of our sessions sets them alike.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from sqlglot import exp

from ....core.cdc.row_filter import filter_columns
from ....core.schema import Column, TableSchema
from ....core.sqltext import tokens
from ....core.types import MOMENTS, Kind
from ..expressions import COMPARISONS, parse
from . import may_be_misread
from .table_pair import MYSQLS
from .unchanged import CLOCK_WORDS, DETERMINISTIC_NODES

_NODES: Final = (
    *DETERMINISTIC_NODES,
    *(exp.Collate, exp.HexString, exp.BitString, exp.Concat, exp.Round, exp.Floor, exp.Ceil, exp.Greatest, exp.Least),
)
# In MySQL, a setting decides the digits of a division and the flags of a regular expression.
_POSTGRES_NODES: Final = (
    *_NODES,
    *(exp.Div, exp.DPipe, exp.RegexpLike, exp.RegexpILike, exp.SimilarTo, exp.StartsWith, exp.AtTimeZone, exp.Bracket),
    *(exp.ByteString, exp.RawString, exp.JSONBContainsTopKey, exp.JSONBExtract, exp.JSONBExtractScalar),
)
_MYSQL_NODES: Final = (*_NODES, exp.Introducer, exp.Xor, exp.JSONValue, exp.Anonymous)

# The words that may stand before a parenthesis. sqlglot takes `year(x)` for a built-in even where it is the user's.
_KEYWORDS: Final = "and or not in any all between when then else case like is from binary"
_SIZED_TYPES: Final = "char varchar varying decimal numeric timestamp datetime"
_FUNCTIONS: Final = (
    "abs cast ceil char_length coalesce concat date extract floor greatest least left length lower mod nullif right "
    "round substr substring trim upper"
)
_CALLS: Final = f"{_KEYWORDS} {_SIZED_TYPES} {_FUNCTIONS}"
_POSTGRES_CALLS: Final = frozenset(f"{_CALLS} ilike date_trunc starts_with".split())
_MYSQL_CALLS: Final = frozenset(f"{_CALLS} xor if ifnull year month day json_extract json_unquote json_value".split())

_NAME: Final = re.compile(r'[^\W\d]|["`]')
_TIMES: Final = MOMENTS | {Kind.TIME, Kind.OTHER}  # another type may be a range or an array of them
_TIME_TYPE: Final = re.compile("date|time|range", re.I)
_TESTS: Final = (*COMPARISONS, exp.NullSafeEQ, exp.In, exp.Between, exp.Like, exp.Is)


def row_only_problem(table: TableSchema, where: str) -> str | None:
    """Why CDC can't take this filter, with the remedy."""
    formulas = [column.generated.sql for column in filter_columns(table, where) if column.generated]
    for sql in (where, *formulas):  # MariaDB lets a virtual column read the clock
        if doubt := next(_doubts(table, sql), None):
            return (
                f"CDC can follow where={where!r} on {table.name} only if it depends on the row alone, and {doubt}. "
                "Compare the table's own columns with constants, or move the table to a load, which takes any filter."
            )
    return None


def _doubts(table: TableSchema, sql: str) -> Iterator[str]:
    is_mysql = table.engine in MYSQLS
    tree = parse(sql, table.engine)
    if tree is None or may_be_misread(sql, table):
        yield "it uses the clock, the account, or syntax that we can't be sure of"
        return
    for word, following in pairwise(tokens(sql, table.engine)):
        is_call = following.text == "(" and _NAME.match(word.text)
        if is_call and word.text.lower() not in (_MYSQL_CALLS if is_mysql else _POSTGRES_CALLS):
            yield f"{word.text}() may not"
    for node in tree.walk():
        if type(node) not in (_MYSQL_NODES if is_mysql else _POSTGRES_NODES):
            yield f"{node.sql('mysql' if is_mysql else 'postgres')} may not"
        elif isinstance(node, exp.Column) and _column(table, node) is None:
            yield f"{node.sql()} is not one of its columns, written without a schema"
    yield from _mysql_doubts(table, tree) if is_mysql else _postgres_doubts(table, tree)


def _column(table: TableSchema, node: exp.Expr) -> Column | None:
    if not isinstance(node, exp.Column) or node.db:
        return None
    if table.engine in MYSQLS:
        return table.column(node.name)
    return table.by_name.get(node.name if node.this.args.get("quoted") else node.name.lower())


def _columns_in(table: TableSchema, node: exp.Expr) -> list[Column]:
    return list(filter(None, (_column(table, found) for found in node.find_all(exp.Column))))


def _postgres_doubts(table: TableSchema, tree: exp.Expr) -> Iterator[str]:
    """A text such as 'today' is the clock once it is read as a time, be it a constant or a column's value."""
    to_times = [*(cast for cast in tree.find_all(exp.Cast) if _may_be_time(cast.to)), *tree.find_all(exp.Date)]
    for cast in to_times:
        if not _is_constant_or_time(table, cast.this.unnest()):
            yield f"a value such as 'today' would make {cast.sql('postgres')} read the clock"
    has_times = to_times or tree.find(exp.AtTimeZone, exp.Interval, exp.TimestampTrunc)
    if has_times or any(column.type.kind in _TIMES for column in _columns_in(table, tree)):
        for constant in tree.find_all(exp.Literal, exp.ByteString, exp.RawString):
            if CLOCK_WORDS.search(constant.name):
                yield f"{constant.name!r} may be read as the current time"


def _is_constant_or_time(table: TableSchema, node: exp.Expr) -> bool:
    if column := _column(table, node):
        return column.type.kind in MOMENTS
    if isinstance(node, exp.Array):
        return all(isinstance(item, exp.Literal) for item in node.expressions)
    return isinstance(node, exp.Literal | exp.AtTimeZone | exp.TimestampTrunc)


def _may_be_time(to: exp.DataType) -> bool:
    return to.is_type(exp.DataType.Type.USERDEFINED) or bool(_TIME_TYPE.search(to.sql("postgres")))


def _mysql_doubts(table: TableSchema, tree: exp.Expr) -> Iterator[str]:
    """Some types mean more in a table than their logged values show."""
    for cast in tree.find_all(exp.Cast):
        if cast.to.is_type(exp.DataType.Type.TIME) and not _is_compared_with(cast, strings=True):
            yield "a time of day gets today's date unless it is compared with a string"
    for node in tree.find_all(exp.Column):
        column = _column(table, node)
        if column is None:
            continue
        kind = column.type.kind
        if column.type.labels is not None and not _is_compared_with(node, strings=True):
            yield f"{column.name!r} stands for a label's number unless it is compared with a string"
        elif kind is Kind.DURATION and not _is_compared_with(node, strings=True):
            yield f"{column.name!r} may get today's date unless it is compared with a string"
        elif kind is Kind.BITS and not (_is_compared_with(node, strings=False) or _is_condition(node)):
            yield f"{column.name!r} may be a number or a string unless it is compared with a number"
        elif kind in MOMENTS and not column.nullable and isinstance(_operator_of(node), exp.Is):
            yield f"IS NULL finds the zero dates of {column.name!r}, which is NOT NULL"


def _operator_of(node: exp.Expr) -> exp.Expr | None:
    parent = node.parent
    while isinstance(parent, exp.Paren):
        parent = parent.parent
    return parent


def _is_condition(node: exp.Expr) -> bool:
    operator = _operator_of(node)
    return operator is None or isinstance(operator, exp.And | exp.Or | exp.Not)


def _is_compared_with(node: exp.Expr, *, strings: bool) -> bool:
    """Whether the node is tested against constants only: strings, or else numbers."""
    test = _operator_of(node)
    if test is None or type(test) not in _TESTS:
        return False
    others = [operand.unnest() for operand in test.iter_expressions() if operand.unnest() is not node]
    return all(isinstance(other, exp.Null) or _is_constant(other, string=strings) for other in others)


def _is_constant(node: exp.Expr, *, string: bool) -> bool:
    if not string:
        return node.is_number or isinstance(node, exp.Boolean | exp.BitString)
    is_binary = isinstance(node, exp.Cast) and node.to.is_type(exp.DataType.Type.BINARY)
    if is_binary or isinstance(node, exp.Collate):
        node = node.this
    return node.is_string or isinstance(node, exp.Introducer)
