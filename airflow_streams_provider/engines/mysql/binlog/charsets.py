"""Turns a column's stored bytes into text. The server does the converting, so the log agrees with a SELECT."""

import codecs
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np
import pyarrow as pa

from ...values.forms import value_bytes
from ..syntax import MySqlSyntax

_UTF8: Final = ("utf8mb4", "utf8mb3", "utf8", "binary")
_UNLIKE_ASCII: Final = ("ucs2", "utf16", "utf16le", "utf32", "swe7")  # in the others, bytes below 128 are ASCII
_VALUES_PER_QUERY: Final = 500
_BYTES_PER_QUERY: Final = 2**20


class Charsets:
    def __init__(self, query: Callable[[str], list[tuple[Any, ...]]], syntax: MySqlSyntax) -> None:
        self._query = query
        self.syntax = syntax
        self._by_collation = self._collation_ids("collations")
        if syntax.is_mariadb:  # from 10.10, it gives the ids of some collations only here
            self._by_collation |= self._collation_ids("collation_character_set_applicability")
        widths = query("SELECT character_set_name, maxlen FROM information_schema.character_sets")
        self._widths = {charset: int(width) for charset, width in widths}
        self._charmaps: dict[str, str] = {}  # the 256 characters of each single-byte character set

    def _collation_ids(self, table: str) -> dict[int, str]:
        if not self._query(f"SHOW COLUMNS FROM information_schema.{table} LIKE 'id'"):
            return {}
        rows = self._query(f"SELECT id, character_set_name FROM information_schema.{table} WHERE id IS NOT NULL")
        return {int(collation_id): charset for collation_id, charset in rows}

    def of_collation(self, collation_id: int) -> str:
        return self._by_collation[collation_id]

    def width(self, charset: str) -> int:
        """The most bytes that a character takes."""
        return self._widths[charset]

    def as_text(self, values: pa.Array, charset: str) -> pa.Array:
        if charset in _UTF8 or (charset not in _UNLIKE_ASCII and _is_ascii(values)):
            return values.view(pa.string())
        distinct = values.dictionary_encode()
        return pa.array(self.decode(distinct.dictionary.to_pylist(), charset), pa.string()).take(distinct.indices)

    def decode(self, values: Sequence[bytes], charset: str) -> list[str]:
        if charset in _UTF8:
            return [value.decode() for value in values]
        if self.width(charset) > 1:
            return self._convert_on_server(values, charset)
        if charset not in self._charmaps:
            (self._charmaps[charset],) = self._convert_on_server([bytes(range(256))], charset)
        return [codecs.charmap_decode(value, "strict", self._charmaps[charset])[0] for value in values]

    def _convert_on_server(self, values: Sequence[bytes], charset: str) -> list[str]:
        texts: list[str] = []
        while len(texts) < len(values):
            some = values[len(texts) : len(texts) + _VALUES_PER_QUERY]
            fitting = int(np.searchsorted(np.cumsum(list(map(len, some))), _BYTES_PER_QUERY))
            conversions = (f"CONVERT(x'{value.hex()}' USING {charset}) AS v" for value in some[: max(1, fitting)])
            texts += self._query("SELECT " + ", ".join(conversions))[0]
        return texts


def _is_ascii(values: pa.Array) -> bool:
    return bool(np.frombuffer(value_bytes(values), np.uint8).max(initial=0) < 128)
