"""A column's constant default, as a value of the type that the column has in a target."""

from dataclasses import replace
from decimal import Decimal
from typing import Final

import pyarrow as pa

from ...core.findings import Finding, warning
from ...core.schema import Default, TableName
from ...core.types import NUMBERS, DataType, Kind, Trait
from .convert import LOOSE_TEXT, converter
from .forms import as_text

_READ_CHAR_UNPADDED: Final = ("mysql", "mariadb", "doris")


def translated_literal(literal: str, source: DataType, engine: str, of: DataType) -> str:
    """The canonical text, in the type `of`, of the value that the source's rows get. May raise a ConversionError."""
    return _canonical_default(_as_in_a_row(literal, source, engine), source, of)


def default_not_copied(table: TableName, column: str, default: Default, *, target_column: str) -> Finding:
    problem = f"The default of column {column!r}, {default.sql}, has no translation and is left out."
    return warning("default_not_copied", table, problem, column=target_column)


def _as_in_a_row(literal: str, source: DataType, engine: str) -> str:
    """The constant as the source's column holds it. One that the source would round raises a ConversionError."""
    if source.kind is Kind.TEXT and Trait.PADDED in source.traits:
        return literal.rstrip(" ") if engine in _READ_CHAR_UNPADDED else literal.ljust(source.length or 0)
    if source.kind in (Kind.DECIMAL, Kind.TIMESTAMP, Kind.INSTANT, Kind.TIME):
        text = _canonical_default(literal, source, source)
        if source.kind is Kind.DECIMAL and source.precision:
            return f"{Decimal(text):.{max(source.scale or 0, 0)}f}"
    return literal


def default_value(literal: str, source: DataType, of: DataType) -> pa.Array:
    """An array of that one value, as it travels. It is checked as a row's value would be."""
    if of.kind in NUMBERS:
        literal = {"true": "1", "false": "0"}.get(literal.lower(), literal)
    is_hex = source.kind is Kind.BYTES and literal.startswith("\\x")
    read_as = source if source.kind is Kind.BITS else LOOSE_TEXT
    if source.kind is Kind.INSTANT:
        read_as = replace(read_as, kind=Kind.INSTANT)
    given = bytes.fromhex(literal[2:]) if is_hex else literal
    return converter(read_as, of)(pa.array([given]))


def _canonical_default(literal: str, source: DataType, of: DataType) -> str:
    converted = default_value(literal, source, of)
    if of.kind is Kind.BYTES:
        return f"\\x{converted[0].as_py().hex()}"
    return str(as_text(converted)[0].as_py())
