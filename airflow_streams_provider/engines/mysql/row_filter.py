"""Has MySQL evaluate a table's filter on logged values.

JSON_TABLE gives them the types of the table's columns. A temporary table would too, but takes a further privilege.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, Final

import pyarrow as pa

from ...core.errors import DataError
from ...core.schema import Column, TableSchema
from ...core.sqltext import enclosed
from ...core.types import MOMENTS, NUMBERS, Kind
from ..values.forms import as_text, to_hex
from .collations import charset_of
from .syntax import MySqlSyntax

_PLACE: Final = "_streams_place"
_TEXT: Final = "longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
_DECLARABLE: Final = NUMBERS | MOMENTS | {Kind.DURATION}


class LoggedRows:
    def __init__(self, query: Callable[[str], list[tuple[Any, ...]]], syntax: MySqlSyntax, max_packet: int) -> None:
        self._query = query
        self._syntax = syntax
        self._max_packet = max_packet

    def selected(self, table: TableSchema, where: str, columns: Sequence[Column], values: pa.RecordBatch) -> list[int]:
        """The places of the rows that the filter selects."""
        texts = (to_hex(array) if pa.types.is_binary(array.type) else as_text(array) for array in values.columns)
        rows = list(zip(range(values.num_rows), *(array.to_pylist() for array in texts), strict=True))
        return self._selected(table, where, columns, rows)

    def _selected(self, table: TableSchema, where: str, columns: Sequence[Column], rows: Sequence[Any]) -> list[int]:
        sql = self._statement(table, where, columns, rows)
        if len(sql.encode()) < self._max_packet - 1:  # a byte for the command
            return [int(place) for (place,) in self._query(sql)]
        if len(rows) == 1:
            raise DataError("A row's values don't fit the source's max_allowed_packet.")
        half = len(rows) // 2
        return self._selected(table, where, columns, rows[:half]) + self._selected(table, where, columns, rows[half:])

    def _statement(self, table: TableSchema, where: str, columns: Sequence[Column], rows: Sequence[Any]) -> str:
        syntax = self._syntax
        declared = ["c0 int PATH '$[0]'"]
        selected = [f"c0 AS {_PLACE}"]
        for at, column in enumerate(columns, start=1):
            declaration, expression = self._as_in_table(column, f"c{at}")
            declared.append(f"c{at} {declaration} PATH '$[{at}]' ERROR ON ERROR")
            selected.append(f"{expression} AS {syntax.quote(column.name)}")
        document = syntax.literal(json.dumps(rows, ensure_ascii=False, separators=(",", ":")))
        logged = f"JSON_TABLE({document}, '$[*]' COLUMNS ({', '.join(declared)})) logged"
        typed = f"(SELECT {', '.join(selected)} FROM {logged}) {syntax.quote(table.name.name)}"
        return f"SELECT {_PLACE} FROM {typed} WHERE {enclosed(where, table.engine)}"

    def _as_in_table(self, column: Column, name: str) -> tuple[str, str]:
        """The type to read a value's text as, and the expression that makes the column's value of that."""
        kind = column.type.kind
        if kind in _DECLARABLE:
            return column.type.native, name
        if kind is Kind.TEXT and column.collation:  # an enum or a set too, which is only compared with strings
            return f"longtext CHARACTER SET {charset_of(column.collation)} COLLATE {column.collation}", name
        if kind is Kind.BYTES:
            return _TEXT, f"UNHEX({name})"
        if kind is Kind.BITS:
            return _TEXT, f"CAST(CONV({name}, 2, 10) AS UNSIGNED)"
        if kind is Kind.JSON and self._syntax.is_mariadb:
            return _TEXT, name
        return _TEXT, f"CAST({name} AS {column.type.native})"
