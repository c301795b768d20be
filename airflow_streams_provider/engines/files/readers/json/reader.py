"""Finds the records of JSON and JSON Lines files."""

import codecs
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, Final, NamedTuple, NoReturn

import pyarrow as pa

from .....core.errors import ConfigError, DataError
from ....base import BATCH_BYTES
from ....frames.arrays import MAX_KEYS
from ....frames.source import Piece
from ....schemaless import BadRow, Rejects
from ..base import MAX_ROW_BYTES, PIECE_CELLS, undecodable
from ..discovery import File
from .decoding import DECODER, column_of, columns_of, fault, is_cut_off, known_records, sparse_columns
from .shapes import oriented, records_at, records_in

_SPACE: Final = re.compile(r"[ \t\r\n]*")
_GAP: Final = re.compile(r"[ \t\r\n,]*")
_OPENING: Final = re.compile(r'\{\s*"[^"]*"')
_SPARSE: Final = 8  # cells for each value, from which on it pays to pass over the missing ones
Found = tuple[int, Any, str]  # a value's line, the value, and its text


class Run(NamedTuple):
    """Records that were decoded at once."""

    line: int
    text: str
    size: int
    columns: Sequence[pa.Array]

    def lines(self) -> Iterator[int]:
        """Where each record starts."""
        line, start = self.line, 0
        for _ in range(self.size):
            yield line
            end = _past(_GAP, self.text, DECODER.raw_decode(self.text, start)[1])
            line, start = line + self.text.count("\n", start, end), end


Shortcut = Callable[[str], tuple[int, Sequence[pa.Array]] | None]  # None sends the text the careful way


def _past(optional: re.Pattern[str], text: str, at: int) -> int:
    found = optional.match(text, at)
    assert found
    return found.end()


def _problem(error: Exception) -> str:
    cause = "it nests too deeply" if isinstance(error, RecursionError) else str(error)
    if isinstance(error, json.JSONDecodeError):
        start = error.doc.rfind("\n", 0, error.pos) + 1
        near = error.doc[max(start, error.pos - 20) : error.pos + 20].partition("\n")[0]
        cause = f"{error.msg.removesuffix(' at')}, near {near!r}"
    return f"This is not valid JSON: {cause}. Correct it, or set format."


class _Text:
    """A window on a file's text."""

    def __init__(self, file: File, stream: Any) -> None:
        self._file, self._stream, encoding = file, stream, file.options.encoding
        self._decoder = codecs.getincrementaldecoder("utf-8-sig" if encoding == "utf-8" else encoding)()
        self.text, self.at, self.line = "", 0, 1

    def more(self) -> bool:
        rest = self.text[self.at :]
        if len(rest) > MAX_ROW_BYTES:
            self.fail(f"A value is not valid JSON, or is over {MAX_ROW_BYTES >> 20} MB. Write a record on each line.")
        block = self._stream.read(max(BATCH_BYTES, min(len(rest), MAX_ROW_BYTES - len(rest))))
        try:
            self.text, self.at = rest + self._decoder.decode(block, not block), 0
        except UnicodeDecodeError as error:
            line = self.line + rest.count("\n") + error.object.count(b"\n", 0, error.start)
            raise undecodable(self._file, line, error) from None
        if "\0" in self.text[:4]:
            raise undecodable(self._file, self.line, UnicodeError("it holds NUL bytes"))
        return bool(block)

    def take(self, end: int) -> str:
        taken, self.at = self.text[self.at : end], end
        self.line += taken.count("\n")
        return taken

    def peek(self) -> str:
        while True:
            self.take(_past(_SPACE, self.text, self.at))
            if self.at < len(self.text) or not self.more():
                return self.text[self.at : self.at + 1]

    def value(self) -> Found:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self.text, self.at)
                return self.line, value, self.take(end)
            except json.JSONDecodeError as error:
                # Only an error on the last line of the window may be cured by more text.
                line = self.line + self.text.count("\n", self.at, error.pos)
                if "\n" in self.text[error.pos :] or not self.more():
                    self.line = line
                    self.fail(_problem(error))
                while is_cut_off(self.text) and self.more():  # decoded, it would take many times its size
                    pass
            except (ValueError, RecursionError) as error:
                self.fail(_problem(error))

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Whole lines, and the number of the first."""
        while (more := self.more()) or self.text:
            end = self.text.rfind("\n") + 1 if more else len(self.text)
            yield self.line, self.take(end)

    def elements(self, shortcut: Shortcut) -> Run | None:
        """Those of an array, up to the last in the window that opens as the first does, and with their comma."""
        opening = _OPENING.match(self.text, self.at)
        end = self.text.rfind(opening[0], self.at + 1) if opening else -1
        text = self.text[self.at : max(end, 0)].rstrip(" \t\r\n")
        # A cut inside an element would leave no valid array.
        if text.endswith(",") and (decoded := shortcut(f"[{text[:-1]}]")):
            return Run(self.line, self.take(end), *decoded)
        return None

    def fail(self, problem: str) -> NoReturn:
        raise DataError(f"{self._file}, line {self.line}: {problem}")


class DocumentReader:
    sparse, quotes_all, decimal = True, False, "."

    def __init__(self, file: File, columns: Collection[str], max_bad_rows: int) -> None:
        """`columns` are those that the target has or the options name."""
        self.file = file
        self._columns_alike = Counter(name.strip().casefold() for name in columns)
        self.types: dict[str, pa.DataType] = {}
        self.warnings: list[str] = []
        self._names: dict[str, str] = {}  # by each spelling of a key
        self._alike: dict[str, list[str]] = defaultdict(list)  # the names that differ only in case
        self._is_wrapped = bool(file.options.records or file.options.orient)
        if file.export:
            self._name_keys([column.name for column in file.export.columns])
        else:
            self._find_keys(Rejects(max_bad_rows))
        self.names = list(dict.fromkeys(self._names.values()))

    def _find_keys(self, rejects: Rejects) -> None:
        def shortcut(text: str) -> tuple[int, Sequence[pa.Array]] | None:
            return (len(records), ()) if (records := known_records(text, list(self._names))) else None

        last: list[str] = []
        for found in self._records(rejects, shortcut):
            if not isinstance(found, Run) and (keys := list(found[1])) != last:
                self._name_keys(last := keys)
                if len(self._names) > MAX_KEYS:
                    raise DataError(
                        f"{self.file}, line {found[0]}: its records have over {MAX_KEYS:,} different keys, which is "
                        "the limit of columns. Put the keys that vary in an object, under one key."
                    )

    def _name_keys(self, keys: Sequence[str]) -> None:
        """Keys such as t and T are two columns, unless there is one for both to go into and no record has both."""
        taken = {self._names[key] for key in keys if key in self._names}
        for key in keys:
            if key not in self._names:
                folded = key.strip().casefold()
                alike = self._alike[folded] if self._columns_alike[folded] == 1 else []
                name = self._names[key] = next((name for name in alike if name not in taken), key.strip())
                if name not in alike:
                    alike.append(name)
                taken.add(name)
        if len(taken) < len(keys):
            raise ConfigError(f"{self.file} has a record with two spellings of one key, among {keys}. Rename one.")

    def _values(self, rejects: Rejects, shortcut: Shortcut) -> Iterator[Found | Run]:
        with self.file.open() as stream:
            text = _Text(self.file, stream)
            if self.file.format == "jsonl":
                if text.peek() == "[":
                    text.fail("A list stands where a record belongs. If the file is one JSON array, set format='json'.")
                yield from self._of_lines(text, rejects, shortcut)
            elif not text.peek():
                text.fail("The file is empty. Check that it arrived whole.")
            elif text.peek() == "[" and not self._is_wrapped:
                yield from _of_array(text, shortcut)
            else:
                first = text.value()
                yield from self._unwrapped(first, alone=not text.peek())
                while text.peek():
                    yield from self._unwrapped(text.value(), alone=False)

    def _of_lines(self, text: _Text, rejects: Rejects, shortcut: Shortcut) -> Iterator[Found | Run]:
        for line, block in text.blocks():
            decoded = shortcut(block) if block.startswith("{") and not self._is_wrapped else None
            if decoded and decoded[0] == text.line - line:  # the shortcut alone would take two records on a line
                yield Run(line, block, *decoded)
            else:
                yield from self._of_block(line, block, rejects)

    def _of_block(self, first: int, block: str, rejects: Rejects) -> Iterator[Found]:
        for line, row in enumerate(block.split("\n"), first):
            if row := row.strip():
                try:
                    found = line, DECODER.decode(row), row
                except (ValueError, RecursionError) as error:
                    rejects.add(BadRow(str(self.file), f"line {line}", None, _problem(error), row))
                    continue
                yield from self._unwrapped(found, alone=False) if self._is_wrapped else [found]

    def _unwrapped(self, found: Found, *, alone: bool) -> Iterator[Found]:
        """The records of a document such as {"data": [...]}."""
        line, value, _ = found
        options = self.file.options
        records: Iterable[Any]
        if options.records:
            records = records_at(self.file, line, value, options.records)
        elif options.orient:
            records = oriented(self.file, value, options.orient)
        elif alone and isinstance(value, dict):
            records = records_in(self.file, value)
        else:
            records = [value]
        yield from (found if record is value else (line, record, "") for record in records)

    def _records(self, rejects: Rejects, shortcut: Shortcut) -> Iterator[Found | Run]:
        for found in self._values(rejects, shortcut):
            if isinstance(found, Run) or not (problem := fault(*found[1:])):
                yield found
            else:
                line, value, text = found
                rejects.add(BadRow(str(self.file), f"line {line}", None, problem, text[:BATCH_BYTES] or ascii(value)))

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        def shortcut(text: str) -> tuple[int, Sequence[pa.Array]] | None:
            records = known_records(text, list(self._names))
            columns = records and columns_of(records, text, len(self._names))
            return (len(columns[0]), columns) if columns else None

        names, before = names or self.names[:1], 0
        for group in _grouped(self._records(rejects, shortcut), len(self.names)):
            if isinstance(group, Run):
                arrays, lines = dict(zip(self.names, group.columns, strict=True)), group.lines()
            else:
                arrays, lines = self._columns(group, names), (line for line, _, _ in group)
            position = partial(self._position, cache(partial(list, lines)), before)  # worked out only for a bad row
            yield (piece := Piece({name: arrays[name] for name in names}, str(self.file), position))
            before += piece.size

    def _columns(self, held: Sequence[Found], names: Sequence[str]) -> dict[str, pa.Array]:
        records = [record for _, record, _ in held]
        if not self._names.keys() >= set().union(*records):
            raise DataError(f"{self.file} has changed, and has keys that it lacked before. Read it again, by a glob.")
        if any(key != name for key, name in self._names.items()):
            records = [{self._names[key]: value for key, value in record.items()} for record in records]
        if _SPARSE * sum(map(len, records)) < len(records) * len(names):
            return sparse_columns(records, names)
        return {name: column_of([record.get(name) for record in records]) for name in names}

    def _position(self, lines: Callable[[], list[int]], before: int, at: int) -> str:
        return f"line {lines()[at]}" + f", record {before + at + 1}" * (self.file.format != "jsonl")


def _grouped(records: Iterator[Found | Run], width: int) -> Iterator[list[Found] | Run]:
    held: list[Found] = []
    size = 0
    for found in records:
        if held and (isinstance(found, Run) or size >= BATCH_BYTES or len(held) * width >= _SPARSE * PIECE_CELLS):
            yield held
            held, size = [], 0
        if isinstance(found, Run):
            yield found
        else:
            held.append(found)
            size += len(found[2]) or 256
    if held:
        yield held


def _of_array(text: _Text, shortcut: Shortcut) -> Iterator[Found | Run]:
    text.take(text.at + 1)
    mark, tried = text.take(text.at + 1) if text.peek() == "]" else ",", ""
    while mark == ",":
        if text.peek() and text.text is not tried:  # once for each window
            tried = text.text
            if run := text.elements(shortcut):
                yield run
        yield text.value()
        text.peek()
        mark = text.take(text.at + 1)
    if mark != "]" or text.peek():
        text.fail("This is not one JSON array. Check that it arrived whole, or set format='jsonl'.")
