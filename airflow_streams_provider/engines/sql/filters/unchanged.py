"""Whether a filter can run as it was written, between two databases of one engine."""

import re
from dataclasses import replace
from typing import Final

from sqlglot import exp

from ....core.schema import Column, Folding
from ....core.types import MOMENTS, Kind, Trait
from ..expressions import ARITHMETIC, COMPARISONS
from .table_pair import MYSQLS, NATIVE_ENGINES, TablePair, may_be_replaced

# PostgreSQL reads a string with one of these words as a time that depends on when it runs.
CLOCK_WORDS: Final = re.compile(r"\b(?:now|today|tomorrow|yesterday)\b", re.I)
# Within one engine, the values of these nodes depend on nothing but the row.
DETERMINISTIC_NODES: Final = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Paren, exp.Var, exp.Tuple, exp.Array),
    *(exp.And, exp.Or, exp.Not, exp.Is, exp.In, exp.Between, exp.Any, exp.All, exp.NullSafeEQ, exp.NullSafeNEQ),
    *(*COMPARISONS, *ARITHMETIC, exp.Neg, exp.Mod, exp.IntDiv, exp.Abs, exp.BitwiseAnd, exp.BitwiseOr),
    *(exp.Case, exp.If, exp.Coalesce, exp.Nullif, exp.Cast, exp.DataType, exp.DataTypeParam, exp.Interval),
    *(exp.Like, exp.ILike, exp.Escape, exp.Lower, exp.Upper, exp.Length, exp.Substring, exp.Left, exp.Right, exp.Trim),
    *(exp.Extract, exp.Year, exp.Month, exp.Day, exp.Date, exp.TsOrDsToDate, exp.TimestampTrunc),
    *(exp.JSONExtract, exp.JSONExtractScalar, exp.JSONPath, exp.JSONPathRoot, exp.JSONPathKey, exp.JSONPathSubscript),
    *(exp.ArrayContainsAll, exp.ArrayOverlaps),
)
# SQLite's other kinds, such as dates and booleans, may be spelled differently in the copy.
_SQLITE_STORAGE_KINDS: Final = (Kind.INTEGER, Kind.FLOAT, Kind.TEXT, Kind.BYTES)
_ORDERINGS: Final = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_CASE_CHANGES: Final = (exp.ILike, exp.Lower, exp.Upper)


class SameEngine(TablePair):
    def runs_unchanged(self, tree: exp.Expr) -> bool:
        """Whether the filter's own text selects the same rows in the target."""
        if self._source_language != self._target_language or self._source_language not in NATIVE_ENGINES:
            return False
        nodes = list(tree.walk())
        columns = [node for node in nodes if isinstance(node, exp.Column)]
        pairs = list(map(self._columns, columns))
        if not all(map(self._depends_on_row_alone, nodes)):
            return False
        if any(column.table for column in columns):  # the copy may have another name
            return False
        if not all(self._is_identical(source, target) for source, target in pairs):
            return False
        locale = self._source_table.locale
        has_same_locale = bool(locale) and locale == self._target_table.locale
        return has_same_locale or not self._uses_locale(nodes)

    def _depends_on_row_alone(self, node: exp.Expr) -> bool:
        if type(node) not in DETERMINISTIC_NODES:
            return False
        if isinstance(node, exp.Literal):
            return not CLOCK_WORDS.search(node.name) and not may_be_replaced(node.name)
        if isinstance(node, exp.DataType):
            return not node.is_type(exp.DataType.Type.USERDEFINED)
        if isinstance(node, exp.Date):  # SQLite's date() is today
            return node.find(exp.Column) is not None
        if isinstance(node, exp.In):  # without a list, SQLite's IN takes a table's name
            return bool(node.expressions)
        return True

    def _is_identical(self, source: Column, target: Column) -> bool:
        def declared(column: Column) -> object:
            of = replace(column.type, traits=column.type.traits & ~(Trait.LOOSE | Trait.ZERO_DATES))
            # In MySQL, a zero date IS NULL where the column is NOT NULL.
            nullable = column.nullable or self._source_language not in MYSQLS or of.kind not in MOMENTS
            return column.name, of, of.native.lower(), column.collation_rules, column.folding, nullable

        if self._source_language == "sqlite" and source.type.kind not in _SQLITE_STORAGE_KINDS:
            return False
        return declared(source) == declared(target) and Trait.ZERO_DATES not in source.type.traits

    def _uses_locale(self, nodes: list[exp.Expr]) -> bool:
        """Whether PostgreSQL would ask its database's own locale how text sorts, or what a letter's case is."""

        def may_be_text(node: exp.Expr) -> bool:
            columns = [self._columns(column)[0] for column in node.find_all(exp.Column)]
            is_cast = any(to.is_type(*exp.DataType.TEXT_TYPES) for to in node.find_all(exp.DataType))
            return is_cast or not columns or any(c.type.kind in (Kind.TEXT, Kind.JSON, Kind.OTHER) for c in columns)

        def uses_locale(node: exp.Expr) -> bool:
            if isinstance(node, exp.Column):
                return Folding.LETTERS in self._columns(node)[0].folding
            return isinstance(node, _CASE_CHANGES) or (isinstance(node, _ORDERINGS) and may_be_text(node))

        return self._source_language == "postgres" and any(map(uses_locale, nodes))
