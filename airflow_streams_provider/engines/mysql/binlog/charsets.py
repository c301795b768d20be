"""Turns a column's stored bytes into text. The server does the converting, so the log agrees with a SELECT."""

import codecs
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np
import pyarrow as pa

from ...values.forms import payload

_UTF8: Final = ("utf8mb4", "utf8mb3", "utf8", "binary")
_NOT_ASCII: Final = ("ucs2", "utf16", "utf16le", "utf32", "swe7")


class Charsets:
    def __init__(
        self, query: Callable[[str], list[tuple[Any, ...]]], literal: Callable[[str], str], engine: str
    ) -> None:
        self._query, self.literal = query, literal
        # MariaDB 10.10 and later give the ids of some collations only in the second of these.
        tables = ["collations", *["collation_character_set_applicability"] * (engine == "mariadb")]
        self._by_collation: dict[int, str] = {}
        for table in tables:
            if query(f"SHOW COLUMNS FROM information_schema.{table} LIKE 'id'"):
                rows = query(f"SELECT id, character_set_name FROM information_schema.{table} WHERE id IS NOT NULL")
                self._by_collation |= {int(number): name for number, name in rows}
        self._widths = {
            name: int(n)
            for name, n in query("SELECT character_set_name, maxlen FROM information_schema.character_sets")
        }
        self._tables: dict[str, str] = {}

    def of_collation(self, number: int) -> str:
        return self._by_collation[number]

    def width(self, charset: str) -> int:
        return self._widths[charset]

    def as_text(self, values: pa.Array, charset: str) -> pa.Array:
        if charset in _UTF8 or (
            charset not in _NOT_ASCII and np.frombuffer(payload(values), np.uint8).max(initial=0) < 128
        ):
            return values.view(pa.string())
        distinct = values.dictionary_encode()
        return pa.array(self.decode(distinct.dictionary.to_pylist(), charset), pa.string()).take(distinct.indices)

    def decode(self, values: Sequence[bytes], charset: str) -> list[str]:
        if charset in _UTF8:
            return [value.decode() for value in values]
        if self.width(charset) > 1:
            return self._converted(values, charset)
        if charset not in self._tables:
            (self._tables[charset],) = self._converted([bytes(range(256))], charset)
        return [codecs.charmap_decode(value, "strict", self._tables[charset])[0] for value in values]

    def _converted(self, values: Sequence[bytes], charset: str) -> list[str]:
        texts: list[str] = []
        while len(texts) < len(values):
            some = values[len(texts) : len(texts) + 500]
            some = some[: max(1, int(np.searchsorted(np.cumsum(list(map(len, some))), 2**20)))]
            texts += self._query("SELECT " + ", ".join(f"CONVERT(x'{v.hex()}' USING {charset}) AS v" for v in some))[0]
        return texts
