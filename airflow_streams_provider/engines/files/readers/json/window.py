"""Reads a JSON file's text a block at a time, and keeps count of its lines."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, Final, NoReturn

from .....core.errors import DataError
from .....core.hidden_values import unless_hidden
from ....base import BATCH_BYTES
from ..base import MAX_ROW_BYTES, encoding_error
from ..discovery import File
from .decoding import DECODER, is_cut_off

_SPACE: Final = re.compile(r"[ \t\r\n]*")
# A value's line, the value, and its text, which is empty if it is not known. There is one for each record, and a
# plain tuple is the fastest to make.
Decoded = tuple[int, Any, str]


def skip(optional: re.Pattern[str], text: str, at: int) -> int:
    """The index after whatever the pattern matches at `at`. The pattern must be able to match nothing."""
    found = optional.match(text, at)
    assert found
    return found.end()


def invalid_json(error: Exception) -> str:
    """The decoder's error as a message, with its remedy."""
    if isinstance(error, json.JSONDecodeError):
        line_start = error.doc.rfind("\n", 0, error.pos) + 1
        near = error.doc[max(line_start, error.pos - 20) : error.pos + 20].partition("\n")[0]
        cause = f"{error.msg.removesuffix(' at')}, near {unless_hidden(repr(near))}"
    elif isinstance(error, RecursionError):
        cause = "it nests too deeply"
    else:
        cause = unless_hidden(error)
    return f"This is not valid JSON: {cause}. Correct it, or set format."


class TextWindow:
    """The part of a file's text that is in memory, and a position in it."""

    def __init__(self, file: File, stream: Any) -> None:
        self._file = file
        self._stream = stream
        encoding = file.options.encoding
        self._decoder = codecs.getincrementaldecoder("utf-8-sig" if encoding == "utf-8" else encoding)()
        self.text = ""
        self.at = 0  # the position in `text`
        self.line = 1  # of that position

    def read_more(self) -> bool:
        """Drops the text before the position, and appends a block. Returns False at the end of the file."""
        rest = self.text[self.at :]
        if len(rest) > MAX_ROW_BYTES:
            self.fail(f"A value is not valid JSON, or is over {MAX_ROW_BYTES >> 20} MB. Write a record on each line.")
        # Within a long value, each read doubles the window, so that the value is not scanned again for each block.
        block = self._stream.read(max(BATCH_BYTES, min(len(rest), MAX_ROW_BYTES - len(rest))))
        try:
            self.text = rest + self._decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            line = self.line + rest.count("\n") + error.object.count(b"\n", 0, error.start)
            raise encoding_error(self._file, line, error) from None
        self.at = 0
        if "\0" in self.text[:4]:  # as in UTF-16
            raise encoding_error(self._file, self.line, UnicodeError("it holds NUL bytes"))
        return bool(block)

    def take(self, end: int) -> str:
        """Moves the position to `end`, and returns the text that it passed."""
        taken = self.text[self.at : end]
        self.at = end
        self.line += taken.count("\n")
        return taken

    def peek(self) -> str:
        """Skips whitespace, and returns the next character without taking it. Empty at the end of the file."""
        while True:
            self.take(skip(_SPACE, self.text, self.at))
            if self.at < len(self.text) or not self.read_more():
                return self.text[self.at : self.at + 1]

    def take_value(self) -> Decoded:
        """Decodes the next value, however far it reaches."""
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self.text, self.at)
                return self.line, value, self.take(end)
            except json.JSONDecodeError as error:
                # Only an error on the last line of the window may be cured by more text.
                line = self.line + self.text.count("\n", self.at, error.pos)
                if "\n" in self.text[error.pos :] or not self.read_more():
                    self.line = line
                    self.fail(invalid_json(error))
                # Find the value's end before decoding again. Decoded, it takes many times the memory of its text.
                while is_cut_off(self.text) and self.read_more():
                    pass
            except (ValueError, RecursionError) as error:
                self.fail(invalid_json(error))

    def take_lines(self) -> Iterator[tuple[int, str]]:
        """The rest of the file in blocks of whole lines, each with the number of its first line."""
        while (has_more := self.read_more()) or self.text:
            end = self.text.rfind("\n") + 1 if has_more else len(self.text)
            yield self.line, self.take(end)

    def fail(self, problem: str) -> NoReturn:
        raise DataError(f"{self._file}, line {self.line}: {problem}")
