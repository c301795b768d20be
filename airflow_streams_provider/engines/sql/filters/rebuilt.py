"""Rebuilds a filter from comparisons whose meaning is the same in the source and in the target.

Each `require` is one condition of that proof. If one fails, the whole filter is given up.
"""

import re
from datetime import UTC, datetime
from typing import Final

from sqlglot import exp

from ....core.collations import COLLATED
from ....core.ranges import are_comparable
from ....core.schema import Column, Folding
from ....core.types import MOMENTS, DataType, Kind, Trait
from ..expressions import ARITHMETIC, COMPARISONS
from .table_pair import MYSQLS, NATIVE_ENGINES, TablePair, Unproven, may_be_replaced, require

_MIRRORED: Final = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}  # the operator, once its sides are swapped
_NATIVE_AND_DUCKDB: Final = frozenset({*NATIVE_ENGINES, "duckdb"})  # DuckDB also runs the filters on files and frames
_DUCKDB_DIGITS: Final = 38
_TEXT: Final = DataType(Kind.TEXT, "text")
_ISO_MOMENT: Final = re.compile(
    r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:[-+]\d\d(?::\d\d)?)?)?", re.A
)


class Rebuilder(TablePair):
    def condition(self, node: exp.Expr, *, negated: bool = False) -> str:
        """The node in the target's SQL. `negated` says that it is under a NOT, where false and NULL differ."""
        node = node.unnest()
        match node:
            case exp.And() | exp.Or():
                left = self.condition(node.this, negated=negated)
                right = self.condition(node.expression, negated=negated)
                return f"({left} {node.key.upper()} {right})"
            case exp.Not():
                return f"(NOT {self.condition(node.this, negated=True)})"
            case exp.Is() if isinstance(node.expression, exp.Null):
                test = "IS NOT NULL" if node.args.get("negate") else "IS NULL"
                return f"({self._null_test_operand(node.this)} {test})"
            case exp.Is() if isinstance(node.expression, exp.Boolean) and not node.args.get("negate"):
                truth = self._truth(node.this)
                holds = truth if node.expression.this else f"NOT {truth}"
                return f"(CASE WHEN {holds} THEN 1 ELSE 0 END = 1)"
            case exp.Between() if not node.args.get("symmetric"):
                low = self._compare(node.this, ">=", node.args["low"], negated=negated)
                high = self._compare(node.this, "<=", node.args["high"], negated=negated)
                return f"({low} AND {high})"
            case exp.In() if node.expressions:
                return self._in_list(node, negated=negated)
            case exp.Column():
                return self._truth(node)
            case exp.Boolean():
                return "(1 = 1)" if node.this else "(1 = 0)"
        require(type(node) in COMPARISONS)
        return self._compare(node.this, COMPARISONS[type(node)], node.expression, negated=negated)

    def _in_list(self, node: exp.In, *, negated: bool) -> str:
        # A list is cast to one type, so a quoted item can change how the others compare.
        require(len({choice.is_string for choice in node.expressions}) == 1)
        tests = [self._compare(node.this, "=", choice, negated=negated) for choice in node.expressions]
        while len(tests) > 1:  # in pairs, since SQLite limits how deep an expression is
            tests = ["(" + " OR ".join(tests[at : at + 2]) + ")" for at in range(0, len(tests), 2)]
        return tests[0]

    def _null_test_operand(self, node: exp.Expr) -> str:
        source, target = self._columns(node)
        require(not source.type.members and not target.type.members)  # a composite of NULLs IS NULL
        require(Trait.ZERO_DATES not in source.type.traits)
        # Between MySQL servers zero dates are kept, and one IS NULL where the column is NOT NULL.
        if source.type.kind in MOMENTS and self._languages <= set(MYSQLS):
            require(source.nullable and target.nullable)
        return self._syntax.quote(target.name)

    def _truth(self, node: exp.Expr) -> str:
        """A column that stands alone as a condition."""
        source, target = self._columns(node)
        require(self._is_integer(source) and target.type.kind in (Kind.BOOLEAN, Kind.INTEGER))
        return f"({self._as_number(target)} <> 0)"

    def _compare(self, left: exp.Expr, operator: str, right: exp.Expr, *, negated: bool) -> str:
        left, right = left.unnest(), right.unnest()
        if not left.find(exp.Column):
            left, operator, right = right, _MIRRORED.get(operator, operator), left
        if isinstance(left, exp.Column) and not right.find(exp.Column):
            source, target = self._columns(left)
            if Trait.ZERO_DATES in source.type.traits:  # neither a date such as 2027-03-00 nor its NULL may pass
                require(operator == "=" and not negated)
            if source.type.kind is Kind.TEXT:
                return self._compare_text(source, target, operator, right)
            if source.type.kind is Kind.UUID:
                return self._compare_uuid(target, operator, right)
            if source.type.kind in MOMENTS:
                return self._compare_moment(source, target, operator, right)
            return self._compare_number(source, target, operator, right)
        return f"({self._integer_expression(left)} {operator} {self._integer_expression(right)})"

    # Numbers

    def _is_integer(self, source: Column) -> bool:
        """Whether the source compares the column as an integer."""
        if source.type.kind is Kind.BOOLEAN:
            return self._source_language != "sqlite"  # there it may hold words, which SQLite does not take for true
        return source.type.kind is Kind.INTEGER

    def _as_number(self, target: Column) -> str:
        """The column, with a boolean as 1 or 0."""
        name = self._syntax.quote(target.name)
        is_boolean = target.type.kind is Kind.BOOLEAN and self._syntax.has_booleans
        return f"(CASE WHEN {name} THEN 1 WHEN NOT {name} THEN 0 END)" if is_boolean else name

    def _integer_expression(self, node: exp.Expr) -> str:
        """Integer columns and constants, and arithmetic on them."""
        node = node.unnest()
        if isinstance(node, exp.Column):
            source, target = self._columns(node)
            require(source.type.kind is target.type.kind is Kind.INTEGER)
            require(not _is_year(source) and not _is_year(target))
            return self._syntax.quote(target.name)
        if isinstance(node, exp.Mod | exp.Add | exp.Sub | exp.Mul):
            # An overflow is an error on every server, and gives a rounded float in SQLite.
            require(self._languages <= _NATIVE_AND_DUCKDB)
            require(isinstance(node, exp.Mod) or "sqlite" not in self._languages)
            left, right = self._integer_expression(node.this), self._integer_expression(node.expression)
            if isinstance(node, exp.Mod):
                require(right.isdigit() and int(right) > 0)
                return f"({left} % {right})"
            wide = {"postgres": "numeric", "duckdb": "HUGEINT"}.get(self._target_language, "decimal(65)")
            return f"(CAST({left} AS {wide}) {ARITHMETIC[type(node)]} {right})"
        number = _number(node)
        require(re.fullmatch(r"-?\d{1,18}", number))
        return number

    def _compare_number(self, source: Column, target: Column, operator: str, constant: exp.Expr) -> str:
        if constant.is_string:  # as a template leaves it
            number = constant.name
            require(self._source_language in ("postgres", *MYSQLS) and source.type.kind is Kind.INTEGER)
            require(re.fullmatch(r"-?\d{1,15}", number, re.A))
        else:
            number = _number(constant)
        # Up to 15 digits, a number compares alike whether an engine takes it for a decimal or for a float.
        is_short = len(number.lstrip("-").replace(".", "")) <= 15
        is_bigint = "." not in number and abs(int(number)) < 2**63
        if _is_year(source) or _is_year(target):  # MySQL reads 27 as 2027
            require(is_bigint and 1901 <= int(number) <= 2155)
        if "unsigned" in source.type.native.lower():  # MySQL 8.4 compares it wrongly with a list of negative numbers
            require(not number.startswith("-"))
        if source.type.kind is Kind.FLOAT:
            require(is_short and _is_double(source.type) and _is_double(target.type))
            require(self._languages <= _NATIVE_AND_DUCKDB)
        else:
            is_decimal = source.type.kind is Kind.DECIMAL and not self._is_kept_as_text(source)
            require(self._is_integer(source) or is_decimal)
            require(target.type.kind in (Kind.BOOLEAN, Kind.INTEGER, Kind.DECIMAL))
            is_stored_as_float = Trait.DOUBLES in source.type.traits | target.type.traits
            require(is_short or (is_bigint and not is_stored_as_float))
        if self._target_language == "duckdb" and target.type.kind is Kind.DECIMAL and target.type.precision:
            # DuckDB casts both sides to one decimal type, which must have room for each.
            whole, _, fraction = number.lstrip("-").partition(".")
            digits = max(len(whole), target.type.whole_digits or 0) + max(len(fraction), target.type.scale or 0)
            require(digits <= _DUCKDB_DIGITS or not (fraction or target.type.scale))
        if self._target_language == "duckdb" and target.type.native == "BIGNUM":  # it is compared with 0.5 as a float
            require(is_bigint)
        if target.type.kind is Kind.DECIMAL and Trait.DOUBLES not in target.type.traits:
            return self._compare_by_value(target, operator, number)
        return f"({self._as_number(target)} {operator} {number})"

    def _is_kept_as_text(self, source: Column) -> bool:
        """Whether the source would not compare this decimal exactly, as a number."""
        if self._source_language == "duckdb":
            return source.type.native in ("VARCHAR", "BIGNUM") or source.type.native.endswith(" as string")
        return self._source_language == "sqlite" and Trait.DOUBLES not in source.type.traits

    def _compare_by_value(self, target: Column, operator: str, value: str) -> str:
        """Compares the column with a constant that is given as canonical text, as a window does."""
        syntax, of = self._syntax, target.type
        column, constant = syntax.quote(target.name), syntax.constant(value, of)
        return f"({syntax.ordered(column, of)} {operator} {syntax.ordered(constant, of)})"

    # Times

    def _compare_moment(self, source: Column, target: Column, operator: str, constant: exp.Expr) -> str:
        kind = source.type.kind
        require(self._source_language in _NATIVE_AND_DUCKDB)  # others read a date as the session's language has it
        require(are_comparable(source.type, target.type))
        text, cast_to = _string(constant, "date", "timestamp", "datetime", "timestamptz")
        require(_ISO_MOMENT.fullmatch(text))
        try:
            moment = datetime.fromisoformat(text)
            in_utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        except (ValueError, OverflowError):
            raise Unproven from None
        is_day = len(text) == len("2027-01-31")
        require(is_day or (kind is not Kind.DATE and cast_to != "date"))
        if self._source_language in MYSQLS:
            require(not moment.tzinfo or text.endswith("+00:00"))
            require(not (cast_to and moment.microsecond))  # CAST rounds to seconds
            if kind is Kind.INSTANT:
                require(not cast_to and 1971 <= moment.year <= 2037)  # the years that a TIMESTAMP holds
        if self._source_language == "duckdb" and source.type.native in ("TIMESTAMP_S", "TIMESTAMP_MS"):
            require(not moment.microsecond)  # the constant is rounded to the column's type
        if moment.utcoffset():  # other engines and types ignore the offset
            require(self._source_language in ("postgres", "duckdb"))
            require(kind is Kind.INSTANT and cast_to in (None, "timestamptz"))
        if self._source_language == "sqlite":  # it compares the text, in which only the day has one spelling
            require(is_day and not cast_to and operator in (">=", "<"))
            require(Kind.INSTANT not in (kind, target.type.kind))  # where an offset would move a value to another day
            if self._target_language == "sqlite":
                return f"({self._syntax.quote(target.name)} {operator} {self._syntax.literal(text)})"
        value = in_utc.date() if target.type.kind is Kind.DATE else in_utc
        return self._compare_by_value(target, operator, str(value))

    # Text

    def _compare_uuid(self, target: Column, operator: str, constant: exp.Expr) -> str:
        text, _ = _string(constant, "uuid")
        require(self._source_language in ("postgres", "mariadb") and operator in ("=", "<>"))
        require(re.fullmatch(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", text.lower(), re.A))
        require(target.type.kind in (Kind.UUID, Kind.TEXT) and self._target_language in _NATIVE_AND_DUCKDB)
        return f"({self._syntax.quote(target.name)} {operator} {self._syntax.literal(text.lower())})"

    def _compare_text(self, source: Column, target: Column, operator: str, constant: exp.Expr) -> str:
        is_binary = self._source_language in MYSQLS and isinstance(constant, exp.Cast)
        text, _ = _string(constant, "binary") if is_binary else _string(constant)
        require(operator in ("=", "<>") and target.type.kind is Kind.TEXT and not may_be_replaced(text))
        # For any other database, we can't know all the differences that a collation ignores.
        require(self._languages <= {*_NATIVE_AND_DUCKDB, "mssql", "oracle", "doris"})
        require(Trait.ANY not in source.type.traits and source.type.base != COLLATED)
        require(text or "oracle" not in self._languages)  # an empty string is NULL there
        if self._source_language in MYSQLS:
            require("\\" not in text and (text.isascii() or source.type.charset in (None, "utf8mb3")))
        if is_binary:  # the column's bytes must be UTF-8, as the constant's are
            require(not (source.collation or "").startswith(("utf16", "utf32", "ucs2", "gb18030")))
        elif self._share_collation(source, target):
            return f"({self._syntax.quote(target.name)} {operator} {self._syntax.literal(text)})"
        # DuckDB compares exactly. Of MySQL's labels, no two are equal under their collation.
        is_label = source.type.labels is not None and text in source.type.labels and Trait.SET not in source.type.traits
        is_exact = is_binary or is_label or self._source_language == "duckdb" or not source.folding
        require(is_exact or Folding.LETTERS not in source.folding)
        if Trait.PADDED in source.type.traits | target.type.traits:  # a CHAR loses its spaces on the way, or gains some
            require(not text.endswith(" "))
            if is_exact and Trait.PADDED in source.type.traits:
                require(self._source_language in MYSQLS)  # which compares a CHAR without its padding
            return self._compare_exactly(target, operator, text, trimmed=True)
        if is_exact:
            return self._compare_exactly(target, operator, text, trimmed=False)
        return self._compare_exactly(target, operator, text.rstrip(" "), trimmed=True)

    def _share_collation(self, source: Column, target: Column) -> bool:
        """Whether a plain comparison works alike. In PostgreSQL, equal names don't make equal collations."""
        if self._source_language != self._target_language or self._source_language in ("postgres", "duckdb"):
            return False
        if Trait.PADDED in source.type.traits | target.type.traits:
            return False
        return bool(source.collation) and source.collation == target.collation and source.folding == target.folding

    def _compare_exactly(self, target: Column, operator: str, text: str, *, trimmed: bool) -> str:
        """Compares character by character. With `trimmed`, the column's trailing spaces are ignored."""
        column, constant = self._syntax.quote(target.name), self._syntax.constant(text, _TEXT)
        has_own_rules = target.folding or target.type.labels or target.type.charset or target.type.encoding
        if not trimmed and not has_own_rules:
            return f"({column} {operator} {constant})"
        if self._target_language == "postgres":
            column = f"rtrim({column}::text, ' ')" if trimmed else f"{column}::text"
            return f'({column} COLLATE "C" {operator} {constant})'
        if self._target_language == "sqlite":
            return f"({column} COLLATE {'RTRIM' if trimmed else 'BINARY'} {operator} {constant})"
        if self._target_language == "duckdb":
            column = f"CAST({column} AS VARCHAR)"
            if trimmed:
                column = f"regexp_replace({column}, ' +$', '')"
            return f"(encode({column}) {operator} encode({constant}))"
        require(self._target_language in MYSQLS)
        column = f"CONVERT({column} USING utf8mb4)"
        if trimmed:
            column = f"TRIM(TRAILING ' ' FROM {column})"
        return f"(CAST({column} AS BINARY) {operator} x'{text.encode().hex()}')"


def _is_year(column: Column) -> bool:
    return column.type.native.lower().startswith("year")


def _is_double(of: DataType) -> bool:
    return of.kind is Kind.FLOAT and of.precision == 64 and of.scale is None


def _number(node: exp.Expr) -> str:
    """A constant in plain digits."""
    if isinstance(node, exp.Boolean):
        return str(int(node.this))
    sign = ""
    if isinstance(node, exp.Neg):
        sign = "-"
        node = node.this.unnest()
    require(isinstance(node, exp.Literal) and node.is_number and re.fullmatch(r"\d+(\.\d+)?", node.name, re.A))
    return sign + node.name


def _string(node: exp.Expr, *types: str) -> tuple[str, str | None]:
    """A quoted constant, and which of these types it is cast to."""
    cast_to = None
    if type(node) is exp.Cast and not node.to.expressions:
        cast_to = next((name for name in types if node.to.is_type(name)), None)
        require(cast_to)
        node = node.this.unnest()
    require(isinstance(node, exp.Literal) and node.is_string)
    return node.name, cast_to
