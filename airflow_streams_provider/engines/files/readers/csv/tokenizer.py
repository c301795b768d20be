"""The rows and cells of delimited text, for one delimiter, quote and escape."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Final, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..base import MAX_COLUMNS

LINE: Final = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)")
# No UTF-8 text holds these two bytes.
NULL_MARK: Final = b"\xfe"
_ESCAPED_ESCAPE: Final = b"\xff"
# What MySQL and PostgreSQL write after the escape character. There, N alone in a value is NULL.
_CONTROLS: Final = {"0": "\0", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "Z": "\x1a"}


class Row(NamedTuple):
    line: int  # its first
    data: bytes
    well_formed: bool = True


class Grammar:
    """Arrow takes a stray quote for the start of a value, and swallows the rows up to the next. This does not."""

    def __init__(self, delimiter: str, quote: str, escape: str | None, *, padded: bool = False) -> None:
        """`padded` says that the spaces before a value belong to the delimiter."""
        self.delimiter, self.quote, self.padded = delimiter, quote, padded
        self.escape = escape if escape and escape != quote else ""
        d, q, e = (f"\\x{ord(mark):02x}" if mark else "" for mark in (delimiter, quote, self.escape))
        escaped = f"|{e}[^0-9A-Za-z]|{e}[{''.join(_CONTROLS)}]" if e else ""
        space = " " if padded else ""
        opened = f"{q}(?:[^{q}{e}]+|{q}{q}{escaped})*"
        forms = [f"(?:[^{q}{d}{e}{space}\\r\\n]{escaped})(?:[^{d}{e}\\r\\n]+{escaped})*", ""]
        if q:
            forms.insert(0, opened + q)
        if e:
            forms[:0] = [f"{e}N", f"{q}{e}N{q}"]
        padding = " *" if padded else ""
        value = f"(?:{'|'.join(forms)})"
        self._whole = f"^(?:{padding}{value}[{d}\\r\\n])*$"  # for RE2, which is linear
        value, opened = (form.replace("]+", "]++").replace(")*", ")*+") for form in (value, opened))
        field = padding + value
        self._field = re.compile(f"({field})(?:{d}|\\r\\n?|\\n)".encode())
        self._row = re.compile(f"(?:{field}{d})*+{field}(?:\\r\\n?|\\n)".encode())
        last = f"(?:{padding}{opened}|{field})" if q else field
        self._unfinished = re.compile(f"(?:{field}{d})*+{last}".encode())
        self._padding = re.compile(f"{padding}({value}[{d}\\r\\n])".encode())

    def is_whole(self, data: bytes) -> bool:
        """Whether these lines are all well-formed rows."""
        if not any(mark and mark.encode() in data for mark in (self.quote, self.escape)):
            return True
        return bool(pc.match_substring_regex(pa.scalar(data), self._whole).as_py())

    def rows(self, data: bytes, line: int, *, final: bool = True) -> Iterator[Row]:
        """Unless the data is `final`, stops at a row that more data may finish."""
        at = 0
        while at < len(data):
            found = self._row.match(data, at)
            if not found and not final and self._unfinished.fullmatch(data, at):
                return
            taken = found or LINE.match(data, at)
            assert taken
            yield Row(line, taken[0], bool(found))
            line, at = line + count_lines(taken[0]), taken.end()

    def cells(self, row: Row) -> list[bytes]:
        """As they are written, and at most one past the limit. A row that is not well formed is one cell."""
        if not row.well_formed:
            return [row.data.rstrip(b"\r\n")]
        return [found[1] for found in islice(self._field.finditer(row.data), MAX_COLUMNS + 1)]

    def text(self, cell: bytes) -> str:
        """A cell as a column's name: without its quotes, its escapes and the spaces around it."""
        text, quote = cell.decode().strip(), self.quote
        patterns = [f"{re.escape(self.escape)}(.)"] if self.escape else []
        if quote and len(text) > 1 and text[0] == text[-1] == quote:
            text = text[1:-1]
            patterns.append(re.escape(quote * 2))

        def meant(found: re.Match[str]) -> str:
            return _CONTROLS.get(found[0][1], found[0][1])

        return re.sub("|".join(patterns), meant, text, flags=re.DOTALL) if patterns else text

    def has_null_mark(self, data: bytes) -> bool:
        escape = self.escape.encode()
        return escape + b"N" in data.replace(escape * 2, _ESCAPED_ESCAPE)

    def for_arrow(self, data: bytes) -> bytes:
        """Well-formed rows of valid UTF-8, for a parser that takes whatever follows an escape as it stands."""
        if self.padded:
            data = self._padding.sub(rb"\1", data)
        if not self.escape:
            return data
        escape, quote = self.escape.encode(), self.quote.encode()
        data = data.replace(escape * 2, _ESCAPED_ESCAPE).replace(escape + b"N", NULL_MARK)
        data = data.replace(quote + NULL_MARK + quote, NULL_MARK)
        for letter, control in _CONTROLS.items():
            data = data.replace(escape + letter.encode(), escape + control.encode())
        return data.replace(_ESCAPED_ESCAPE, escape * 2)


def count_lines(data: bytes) -> int:
    feeds = int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))
    return feeds + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else feeds
