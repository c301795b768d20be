"""Splits delimited text into rows and cells, for one delimiter, quote and escape.

Arrow parses the bulk of a file, but it takes a stray quote for the start of a value, and swallows the rows up to the
next one. So the text is checked here first, and split here wherever a line number is needed.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Final, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..base import MAX_COLUMNS

LINE: Final = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)")
# Placeholders for \N and \\. No UTF-8 text holds these two bytes.
NULL_MARK: Final = b"\xfe"
_ESCAPED_ESCAPE: Final = b"\xff"
# What MySQL and PostgreSQL write after the escape character. There, N alone in a value is NULL.
_CONTROLS: Final = {"0": "\0", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "Z": "\x1a"}


class Row(NamedTuple):
    """The text of a row, or of several consecutive ones, with the line break at its end."""

    line: int  # the number of its first line
    data: bytes
    well_formed: bool = True


class Tokenizer:
    def __init__(self, delimiter: str, quote: str, escape: str | None, *, padded: bool = False) -> None:
        """`padded` says that the spaces before a value belong to the delimiter."""
        self.delimiter = delimiter
        self.quote = quote
        self.escape = escape if escape and escape != quote else ""
        self.padded = padded

        d = _in_pattern(delimiter)
        padding = " *" if padded else ""
        value, unclosed = self._value_patterns()
        self._all_rows = f"^(?:{padding}{value}[{d}\\r\\n])*$"  # for Arrow's RE2, which takes linear time

        # Python's engine would backtrack, so its patterns are possessive.
        value, unclosed = _possessive(value), _possessive(unclosed)
        field = padding + value
        self._field = re.compile(f"({field})(?:{d}|\\r\\n?|\\n)".encode())
        self._row = re.compile(f"(?:{field}{d})*+{field}(?:\\r\\n?|\\n)".encode())
        last_field = f"(?:{padding}{unclosed}|{field})" if quote else field
        self._unfinished_row = re.compile(f"(?:{field}{d})*+{last_field}".encode())
        self._padded_value = re.compile(f"{padding}({value}[{d}\\r\\n])".encode())

    def _value_patterns(self) -> tuple[str, str]:
        """Regular expressions for any one value, and for a quoted value without its closing quote."""
        d, q, e = map(_in_pattern, (self.delimiter, self.quote, self.escape))
        or_escaped = f"|{e}[^0-9A-Za-z]|{e}[{''.join(_CONTROLS)}]" if e else ""
        space = " " if self.padded else ""
        unclosed = f"{q}(?:[^{q}{e}]+|{q}{q}{or_escaped})*"
        unquoted = f"(?:[^{q}{d}{e}{space}\\r\\n]{or_escaped})(?:[^{d}{e}\\r\\n]+{or_escaped})*"
        forms = []
        if e:
            forms += [f"{e}N", f"{q}{e}N{q}"]  # NULL
        if q:
            forms.append(unclosed + q)
        forms += [unquoted, ""]
        return f"(?:{'|'.join(forms)})", unclosed

    def is_well_formed(self, data: bytes) -> bool:
        """Whether these lines are all well-formed rows."""
        if not any(mark and mark.encode() in data for mark in (self.quote, self.escape)):
            return True
        return bool(pc.match_substring_regex(pa.scalar(data), self._all_rows).as_py())

    def rows(self, data: bytes, line: int, *, final: bool = True) -> Iterator[Row]:
        """The rows of text that starts on `line`. A line that starts no well-formed row is returned by itself.

        Unless the data is `final`, this stops at a row that more data may finish.
        """
        at = 0
        while at < len(data):
            found = self._row.match(data, at)
            if not found and not final and self._unfinished_row.fullmatch(data, at):
                return
            taken = found or LINE.match(data, at)
            assert taken
            yield Row(line, taken[0], well_formed=bool(found))
            line += count_lines(taken[0])
            at = taken.end()

    def cells(self, row: Row) -> list[bytes]:
        """The row's cells as they are written, up to one more than `MAX_COLUMNS`. A malformed row is one cell."""
        if not row.well_formed:
            return [row.data.rstrip(b"\r\n")]
        return [found[1] for found in islice(self._field.finditer(row.data), MAX_COLUMNS + 1)]

    def text(self, cell: bytes) -> str:
        """A cell as a column's name: without its quotes, its escapes and the spaces around it."""
        text = cell.decode().strip()
        quote = self.quote
        patterns = [f"{re.escape(self.escape)}(.)"] if self.escape else []
        if quote and len(text) > 1 and text[0] == text[-1] == quote:
            text = text[1:-1]
            patterns.append(re.escape(quote * 2))

        def unescaped(pair: re.Match[str]) -> str:
            second = pair[0][1]
            return _CONTROLS.get(second, second)

        return re.sub("|".join(patterns), unescaped, text, flags=re.DOTALL) if patterns else text

    def has_null_mark(self, data: bytes) -> bool:
        r"""Whether the text holds a \N whose backslash is not itself escaped."""
        escape = self.escape.encode()
        return escape + b"N" in data.replace(escape * 2, _ESCAPED_ESCAPE)

    def for_arrow(self, data: bytes) -> bytes:
        """Rewrites well-formed rows of valid UTF-8 for Arrow, which knows neither padding nor escape sequences."""
        if self.padded:
            data = self._padded_value.sub(rb"\1", data)
        if not self.escape:
            return data
        escape, quote = self.escape.encode(), self.quote.encode()
        data = data.replace(escape * 2, _ESCAPED_ESCAPE).replace(escape + b"N", NULL_MARK)
        data = data.replace(quote + NULL_MARK + quote, NULL_MARK)
        for letter, control in _CONTROLS.items():
            data = data.replace(escape + letter.encode(), escape + control.encode())
        return data.replace(_ESCAPED_ESCAPE, escape * 2)


def _in_pattern(character: str) -> str:
    """The character as it can stand anywhere in a regular expression. No character gives the empty string."""
    return f"\\x{ord(character):02x}" if character else ""


def _possessive(pattern: str) -> str:
    return pattern.replace("]+", "]++").replace(")*", ")*+")


def count_lines(data: bytes) -> int:
    """The number of line breaks, each of which may be LF, CRLF or CR."""
    line_feeds = int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))
    if b"\r" not in data:
        return line_feeds
    return line_feeds + data.count(b"\r") - data.count(b"\r\n")
