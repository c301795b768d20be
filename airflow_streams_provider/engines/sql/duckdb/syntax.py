"""How DuckDB spells constants, and selects values in their canonical forms."""

from typing import Final

import pyarrow as pa

from ....core.plan import Read
from ....core.schema import Column
from ....core.types import DataType, Kind, is_list
from ..syntax import Syntax
from .types import is_nested, kept_in_arrow, parse_type, transport_type

_LONGEST_EXACT_NUMBER: Final = 38  # DuckDB takes a constant with more digits for a float


class DuckdbSyntax(Syntax):
    engine = "duckdb"
    length_function = "length"

    def column_type(self, of: DataType) -> str:
        """The DuckDB type that holds a column of this type, as DuckDB prints it. A lake overrides this."""
        return of.native

    def literal(self, text: str) -> str:
        """DuckDB before 2.0 ends a statement at a NUL."""
        parts = list(map(super().literal, text.split("\0")))
        return parts[0] if len(parts) == 1 else f"({' || chr(0) || '.join(parts)})"

    def constant(self, text: str, of: DataType) -> str:
        """It is never cast to the column's own type, since DuckDB would round it in silence."""
        native = self.column_type(of)
        if native == "VARCHAR":
            return self.literal(text)
        match of.kind:
            case Kind.FLOAT:
                return f"CAST({self.literal(text)} AS DOUBLE)"
            case Kind.DECIMAL if of.scale == 0 and len(text) > _LONGEST_EXACT_NUMBER:
                return f"CAST({self.literal(text)} AS BIGNUM)"
            case Kind.DATE | Kind.TIMESTAMP | Kind.INSTANT:
                return self._moment(text, of.kind)
            case Kind.BYTES if text.startswith("\\x"):
                return f"unhex({self.literal(text[2:])})"
            case Kind.INTERVAL | Kind.DURATION:
                return self.literal(text.replace("+", ""))
        return super().constant(text, of)

    def _moment(self, text: str, kind: Kind) -> str:
        day, _, time = text.removesuffix(" BC").partition(" ")
        if text.endswith(" BC"):
            day += " (BC)"
        if kind is Kind.INSTANT:
            in_utc = day if day.endswith("infinity") else f"{day} {time or '00:00:00'}+00"
            return f"TIMESTAMPTZ {self.literal(in_utc)}"
        return f"TIMESTAMP {self.literal(f'{day} {time}')}" if time else f"DATE {self.literal(day)}"

    def ordered(self, sql: str, of: DataType) -> str:
        return _sort_key_of_decimal(sql) if self.is_decimal_text(of) else sql

    def is_decimal_text(self, of: DataType) -> bool:
        return of.kind is Kind.DECIMAL and self.column_type(of) == "VARCHAR"

    def selected(self, column: Column) -> str:
        return self.transported(self.quote(column.name), self.column_type(column.type))

    def transported(self, sql: str, native: str) -> str:
        """The value of `sql`, which has this DuckDB type, as its `transport_type`."""
        of = parse_type(native)
        if is_nested(of):
            return sql if kept_in_arrow(native) == native else f"CAST({sql} AS {kept_in_arrow(native)})"
        if is_list(of):
            assert of.element
            return f"list_transform({sql}, lambda e: {self.transported('e', of.element.native)})"
        if of.kind is Kind.INTERVAL:
            return _interval_text(sql)
        if native in ("TIMESTAMP_S", "TIMESTAMP_MS"):
            return f"CAST({sql} AS TIMESTAMP)"
        if native == "TIME_NS":  # Arrow's own type, so that a value with nanoseconds is refused
            return sql
        is_text = transport_type(native) == pa.string()
        return f"CAST({sql} AS VARCHAR)" if is_text and native != "VARCHAR" else sql

    def highest_query(self, read: Read) -> str:
        """Selects the greatest value of the read's one column, as `canonical_text`."""
        (column,) = read.columns
        name = self.quote(column.name)
        key = self.ordered(name, column.type)
        return self.select(
            read, self.canonical_text(f"max({name})" if key == name else f"arg_max({name}, {key})", column.type)
        )

    def canonical_text(self, sql: str, of: DataType) -> str:
        """The value of `sql` as canonical text. An instant keeps its offset, +00."""
        if self.column_type(of) == "INTERVAL":
            return _interval_text(sql)
        if of.kind is Kind.FLOAT:
            sql = f"CAST({sql} AS DOUBLE)"
        text = f"CAST({sql} AS VARCHAR)"
        if of.kind in (Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT):
            return rf"regexp_replace({text}, ' \(BC\)([^+]*).*', '\1 BC')"
        return text


def _interval_text(sql: str) -> str:
    """As PostgreSQL prints it: "mon" for "month", "-1 days", and a sign on a field that follows a negative one."""
    text = f"replace(CAST({sql} AS VARCHAR), 'month', 'mon')"
    text = rf"regexp_replace({text}, '(-1 (?:year|mon|day))\b', '\1s', 'g')"
    return rf"regexp_replace({text}, '(-\d+ [a-z]+ )(\d)', '\1+\2', 'g')"


def _sort_key_of_decimal(sql: str) -> str:
    """A text that sorts as the decimal does: its sign, the number of its whole digits, and its digits.

    The digits of a negative number are inverted. NaN is above all else, as in PostgreSQL.
    """
    whole = rf"regexp_extract({sql}, '^-?0*(\d*)', 1)"
    fraction = rf"regexp_extract({sql}, '\.(\d*[1-9])', 1)"
    digits = f"lpad(CAST(length({whole}) AS VARCHAR), 7, '0') || {whole} || {fraction}"
    return (
        f"(CASE WHEN {sql} ILIKE 'nan' THEN '4' WHEN {sql} ILIKE 'inf%' THEN '3' WHEN {sql} ILIKE '-inf%' THEN '0' "
        f"WHEN regexp_matches({sql}, '^-.*[1-9]') THEN '1' || translate({digits}, '0123456789', '9876543210') || '~' "
        f"ELSE '2' || {digits} END)"
    )
