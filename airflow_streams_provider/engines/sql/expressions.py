"""Translates a check or an index expression for another engine, if it means the same there."""

import logging
from datetime import datetime, time
from typing import Final, NamedTuple

import sqlglot
from sqlglot import exp

from ...core.enums import is_enum
from ...core.schema import Column, Folding, TableSchema
from ...core.sqltext import language
from ...core.types import MOMENTS, NUMBERS, DataType, Kind, Trait
from .syntax import Syntax

COMPARISONS: Final[dict[type, str]] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
ARITHMETIC: Final = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*"}
_SQLGLOT_DIALECTS: Final = {
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "doris": "doris",
    "duckdb": "duckdb",
    "oracle": "oracle",
    "mssql": "tsql",
}
_TEXT: Final = DataType(Kind.TEXT, "text")
_NUMBER: Final = DataType(Kind.INTEGER, "integer")
_CONDITION: Final = DataType(Kind.BOOLEAN, "boolean")
_DIGITS_OF_A_FLOAT: Final = 15
# A cast to each of these types keeps the integers below this bound.
_INTEGER_CASTS: Final = {"int": 2**31, "bigint": 2**63, "decimal": 2**64}

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # it warns of syntax that we then leave out


class _Untranslatable(Exception):
    """The expression may mean something else in the target."""


class _Term(NamedTuple):
    """A translated part of an expression."""

    sql: str
    type: DataType  # in the target
    source: Column | None = None  # the source's column, if the term is one
    constant: str | None = None  # its value, if the term is a constant
    compares_loosely: bool = False  # the source's collation ignores case or trailing spaces
    changes_case: bool = False  # it is lower() or upper() of something


def parse(sql: str, engine: str) -> exp.Expr | None:
    """The syntax tree, or None if sqlglot can't parse the SQL."""
    try:
        return sqlglot.parse_one(sql, read=_SQLGLOT_DIALECTS.get(language(engine)))
    except sqlglot.errors.SqlglotError:
        return None


def table_names(sql: str, engine: str) -> list[tuple[str, str]]:
    """The schema and name of each table that a query names. The schema is empty where none is written."""
    tree = parse(sql, engine)
    return [(table.db, table.name) for table in tree.find_all(exp.Table)] if tree else []


def translate(
    sql: str, source: TableSchema, target: TableSchema, syntax: Syntax, *, condition: bool = True, exact: bool = True
) -> str | None:
    """The source's condition, or with `condition=False` its value, in the target's SQL.

    Returns None unless the result holds for the same rows. With `exact=False` it may hold for fewer rows.
    """
    tree = parse(sql, source.engine)
    if tree is None:
        return None
    translator = _Translator(source, target, syntax, exact=exact)
    try:
        return translator.condition(tree) if condition else translator.term(tree).sql
    except _Untranslatable:
        return None


class _Translator:
    """Translates the nodes that it lists, and raises `_Untranslatable` for any other."""

    def __init__(self, source: TableSchema, target: TableSchema, syntax: Syntax, *, exact: bool) -> None:
        self.source = source
        self.target = target
        self.syntax = syntax
        self.exact = exact

    def _exact_condition(self, node: exp.Expr) -> str:
        """Under a negation, a condition that holds for fewer rows would make the whole hold for more."""
        return _Translator(self.source, self.target, self.syntax, exact=True).condition(node)

    def condition(self, node: exp.Expr) -> str:
        term = self.term(node)
        if term.type.kind is Kind.BOOLEAN:
            is_condition = self.syntax.has_booleans or _is_compound(term)
            return term.sql if is_condition else f"({term.sql} = 1)"
        if term.type.kind is Kind.INTEGER:
            return f"({term.sql} <> 0)"
        raise _Untranslatable

    def term(self, node: exp.Expr) -> _Term:
        match node:
            case exp.Paren():
                return self.term(node.this)
            case exp.Introducer():
                return self.term(node.expression)
            case exp.Column():
                return self._column(node.name)
            case exp.Literal() if not node.is_string:
                return _Term(node.name, _NUMBER, constant=node.name)
            case exp.Literal() | exp.National():
                return self._string(node.name)
            case exp.Boolean():
                return _Term(self._boolean(node.this), _CONDITION, constant=str(int(node.this)))
            case exp.Neg() if _is_number(node.this.unnest()):
                negative = f"-{node.this.unnest().name}"
                return _Term(negative, _NUMBER, constant=negative)
            case exp.Cast():
                return self._cast(node)
            case exp.Lower() | exp.Upper() if not self.exact:  # engines differ in the case of letters beyond ASCII
                return _Term(f"{node.key}({self._term_of_kind(node.this, {Kind.TEXT}).sql})", _TEXT, changes_case=True)
            case exp.Coalesce():
                return self._coalesce(node)
            case exp.Length() if not node.args.get("binary"):
                return self._length(node)
            case exp.Add() | exp.Sub() | exp.Mul():
                return self._arithmetic(node)
        return _Term(f"({self._predicate(node)})", _CONDITION)

    def _string(self, text: str) -> _Term:
        involves_oracle = "oracle" in (language(self.source.engine), language(self.syntax.engine))
        if not text and involves_oracle:  # where an empty string is NULL
            raise _Untranslatable
        return _Term(self.syntax.constant(text, _TEXT), _TEXT, constant=text)

    def _length(self, node: exp.Length) -> _Term:
        function = self.syntax.length_function
        # SQL Server leaves out trailing spaces, and Oracle may count an emoji twice.
        if not function or language(self.source.engine) in ("mssql", "oracle"):
            raise _Untranslatable
        return _Term(f"{function}({self._term_of_kind(node.this, {Kind.TEXT}).sql})", _NUMBER)

    def _arithmetic(self, node: exp.Add | exp.Sub | exp.Mul) -> _Term:
        left = self._term_of_kind(node.this, {Kind.INTEGER}).sql
        right = self._term_of_kind(node.expression, {Kind.INTEGER}).sql
        if language(self.syntax.engine) in ("postgres", "mssql"):  # these compute in the operands' narrow type
            left = f"CAST({left} AS bigint)"
        return _Term(f"({left} {ARITHMETIC[type(node)]} {right})", _NUMBER)

    def _boolean(self, value: bool) -> str:
        return str(value).upper() if self.syntax.has_booleans else str(int(value))

    def _term_of_kind(self, node: exp.Expr, kinds: set[Kind]) -> _Term:
        term = self.term(node)
        is_padded = term.source and Trait.PADDED in term.source.type.traits
        if term.type.kind not in kinds or is_padded or self._is_strict_enum(term):
            raise _Untranslatable
        return term

    def _is_strict_enum(self, term: _Term) -> bool:
        """PostgreSQL's enums are no texts: they take no text function, and compare only with their own labels."""
        return is_enum(term.type) and language(self.syntax.engine) == "postgres"

    def _coalesce(self, node: exp.Coalesce) -> _Term:
        first = self._term_of_kind(node.this, {Kind.INTEGER, Kind.TEXT})
        terms = [first, *(self._term_of_kind(other, {first.type.kind}) for other in node.expressions)]
        if any(term.compares_loosely or term.changes_case for term in terms) or self._has_loose_copy(*terms):
            raise _Untranslatable
        return _Term(f"coalesce({', '.join(term.sql for term in terms)})", first.type)

    def _column(self, name: str) -> _Term:
        source, target = self.source.column(name), self.target.column(name)
        if not source or not target:
            raise _Untranslatable
        sql = self.syntax.quote(target.name)
        if target.type.kind is Kind.DECIMAL and self.syntax.engine == "sqlite":
            sql = f"CAST({sql} AS NUMERIC)"
        return _Term(sql, target.type, source, compares_loosely=source.folding is not Folding.NONE)

    def _cast(self, node: exp.Cast) -> _Term:
        """PostgreSQL prints the casts that it implies. These are dropped, and any that changes a value is refused."""
        term, to = self.term(node.this), node.to
        cuts_time_off = to.is_type("date") and len(term.constant or "") > len("2027-01-31")
        has_length_or_precision = bool(to.expressions)
        if to.is_type("float") or cuts_time_off or has_length_or_precision:
            raise _Untranslatable
        if term.constant is not None:
            return _Term(term.constant, _NUMBER, constant=term.constant) if _is_number_cast(node, term) else term
        if to.is_type(*exp.DataType.TEXT_TYPES) and term.type.kind is Kind.TEXT:
            return term
        if term.source and term.source.type.kind is Kind.INTEGER and term.source.type.bounds:
            _, highest = term.source.type.bounds
            if any(to.is_type(name) and highest < limit for name, limit in _INTEGER_CASTS.items()):
                return term
        raise _Untranslatable

    def _predicate(self, node: exp.Expr) -> str:
        match node:
            case exp.And() | exp.Or():
                return f"{self.condition(node.this)} {node.key.upper()} {self.condition(node.expression)}"
            case exp.Not():
                return f"NOT {self._exact_condition(node.this)}"
            case exp.Is() if isinstance(node.expression, exp.Null):
                test = "IS NOT NULL" if node.args.get("negate") else "IS NULL"
                return f"{self.term(node.this).sql} {test}"
            case exp.Between() if not node.args.get("symmetric"):
                low, high = node.args["low"], node.args["high"]
                return f"{self._compare(node.this, '>=', low)} AND {self._compare(node.this, '<=', high)}"
            case exp.In() if node.expressions:
                return " OR ".join(self._compare(node.this, "=", choice) for choice in node.expressions)
            case exp.Is() if isinstance(node.expression, exp.Boolean) and not node.args.get("negate"):
                if not self.syntax.has_booleans:
                    raise _Untranslatable
                return f"{self._exact_condition(node.this)} IS {str(node.expression.this).upper()}"
            case exp.EQ() if isinstance(node.expression, exp.Any):
                return " OR ".join(self._compare(node.this, "=", one) for one in _elements(node.expression.this))
            case exp.NEQ() if isinstance(node.expression, exp.All):
                return " AND ".join(self._compare(node.this, "<>", one) for one in _elements(node.expression.this))
            case exp.NEQ() if isinstance(node.expression, exp.Anonymous) and node.expression.name.upper() == "ALL":
                others = _elements(node.expression.expressions[0])
                return " AND ".join(self._compare(node.this, "<>", one) for one in others)
            case _ if type(node) in COMPARISONS:
                return self._compare(node.this, COMPARISONS[type(node)], node.expression)
        raise _Untranslatable

    def _compare(self, left_node: exp.Expr, operator: str, right_node: exp.Expr) -> str:
        left, right = self.term(left_node), self.term(right_node)
        left, right = self._coerced(left, right), self._coerced(right, left)
        kinds = {left.type.kind, right.type.kind}
        if kinds == {Kind.TEXT}:
            compares_alike = self._texts_compare_alike(left, operator, right)
        elif kinds <= MOMENTS:  # SQLite compares their text, and "2027-01-01" sorts before its own midnight
            compares_alike = len(kinds) == 1 and (not self.source.loose or operator in (">=", "<"))
        elif kinds == {Kind.BOOLEAN}:
            compares_alike = self.syntax.has_booleans or not (_is_compound(left) or _is_compound(right))
        else:
            compares_alike = kinds <= NUMBERS and self._numbers_compare_alike(left, right)
        has_unknown_type = any(term.source and term.source.type.kind is Kind.OTHER for term in (left, right))
        if not compares_alike or has_unknown_type:
            raise _Untranslatable
        return f"{left.sql} {operator} {right.sql}"

    def _texts_compare_alike(self, left: _Term, operator: str, right: _Term) -> bool:
        """Engines sort text differently, so only equality is translated, and only where collations can't change it."""
        if operator not in ("=", "<>") or self._has_loose_copy(left, right):
            return False
        for term, other in ((left, right), (right, left)):
            if self._is_strict_enum(term):  # no two labels are equal in the source's collation
                in_source = term.source.type.labels if term.source else None
                return other.constant in (term.type.labels or ()) and other.constant in (in_source or ())
        may_hold_for_fewer_rows = operator == "=" and not self.exact
        if (left.compares_loosely or right.compares_loosely) and not may_hold_for_fewer_rows:
            return False
        if left.changes_case or right.changes_case:
            has_ascii_constant = any(term.constant is not None and term.constant.isascii() for term in (left, right))
            return operator == "=" and has_ascii_constant
        return True

    def _numbers_compare_alike(self, left: _Term, right: _Term) -> bool:
        """Rounding never changes how a number compares with zero."""
        is_rounded = any(self._is_rounded_to_float(term) for term in (left, right) if term.source)
        return not is_rounded or "0" in (left.constant, right.constant)

    def _is_rounded_to_float(self, term: _Term) -> bool:
        """SQLite can compare a decimal only as a float, which makes long values equal that are not."""
        if self.syntax.engine != "sqlite" or term.type.kind is not Kind.DECIMAL:
            return False
        return not term.type.precision or term.type.precision > _DIGITS_OF_A_FLOAT

    def _has_loose_copy(self, *terms: _Term) -> bool:
        """Whether one of the terms is a column whose collation in the target ignores case or trailing spaces."""
        copies = [self.target.column(term.source.name) for term in terms if term.source]
        return any(copy.folding for copy in copies if copy)

    def _coerced(self, term: _Term, other: _Term) -> _Term:
        """The term, in the type of what it is compared with if it is a constant."""
        if term.constant is None or other.constant is not None:
            return term
        if other.type.kind is Kind.BOOLEAN and term.constant in ("0", "1", "t", "f"):
            return _Term(self._boolean(term.constant in ("1", "t")), _CONDITION)
        if other.type.kind is Kind.INTEGER and term.type.kind is Kind.BOOLEAN:
            return _Term(term.constant, _NUMBER)
        if other.type.kind in MOMENTS:
            return _Term(self.syntax.constant(_canonical_moment(term.constant, other.type), other.type), other.type)
        return term


def _is_compound(term: _Term) -> bool:
    """Whether it is more than a column or a constant."""
    return term.sql.startswith("(")


def _is_number(node: exp.Expr) -> bool:
    return isinstance(node, exp.Literal) and node.is_number


def _canonical_moment(constant: str, of: DataType) -> str:
    try:
        moment = datetime.fromisoformat(constant.removesuffix("+00"))
    except ValueError:
        raise _Untranslatable from None
    if moment.tzinfo:
        raise _Untranslatable
    if of.kind is not Kind.DATE:
        return str(moment)
    if moment.time() != time.min:
        raise _Untranslatable
    return str(moment.date())


def _elements(array: exp.Expr) -> list[exp.Expr]:
    """The items of the array in PostgreSQL's `= ANY (ARRAY[...])`."""
    while isinstance(array, exp.Paren | exp.Cast):
        array = array.this
    if not (isinstance(array, exp.Array) and array.expressions):
        raise _Untranslatable
    return array.expressions


def _is_number_cast(node: exp.Cast, term: _Term) -> bool:
    """Whether a constant is cast to a number. It is untranslatable unless it is one of that type, in plain digits."""
    if not node.to.is_type(*exp.DataType.NUMERIC_TYPES):
        return False
    digits = (term.constant or "").lstrip("-")
    if not node.to.is_type(*exp.DataType.INTEGER_TYPES):
        digits = digits.replace(".", "", 1)
    if not digits.isdigit():
        raise _Untranslatable
    return True
