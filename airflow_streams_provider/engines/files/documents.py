"""JSON and JSON Lines. Numbers keep their digits, which Arrow's and DuckDB's readers turn into floats."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Final, NoReturn

import pyarrow as pa

from ...core.errors import ConfigError, DataError
from ..base import BATCH_BYTES
from ..frames.arrays import Digits, json_text
from ..frames.source import Piece, marked
from ..intake import BadRow, Rejects
from .catalog import File
from .layout import MAX_ROW_BYTES, undecodable

MAX_DEPTH: Final = 200
_SPACE: Final = re.compile(r"[ \t\r\n]*")
Found = tuple[int, Any, str]  # a value's line, the value, and its text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(key for key in keys if keys.count(key) > 1)!r} is repeated")
    return found


_DECODER: Final = json.JSONDecoder(
    parse_float=Digits, parse_int=Digits, parse_constant=Digits, object_pairs_hook=_object
)


def _problem(error: Exception) -> str:
    cause = "it nests too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
    return f"This is not valid JSON: {cause}. Correct it, or set format."


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [one for one in level if isinstance(one, dict | list)]:
        depth, level = depth + 1, [v for one in level for v in (one.values() if isinstance(one, dict) else one)]
    return depth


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
        block = self._stream.read(max(BATCH_BYTES, len(rest)))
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
            space = _SPACE.match(self.text, self.at)
            assert space
            self.take(space.end())
            if self.at < len(self.text) or not self.more():
                return self.text[self.at : self.at + 1]

    def value(self) -> Found:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
                return self.line, value, self.take(end)
            except json.JSONDecodeError as error:
                # Only an error on the last line of the window may be cured by more text.
                line = self.line + self.text.count("\n", self.at, error.pos)
                if "\n" in self.text[error.pos :] or not self.more():
                    self.line = line
                    self.fail(_problem(error))
            except (ValueError, RecursionError) as error:
                self.fail(_problem(error))

    def lines(self) -> Iterator[tuple[int, str]]:
        while (more := self.more()) or self.text:
            end = self.text.rfind("\n") + 1 if more else len(self.text)
            yield from enumerate(self.text[:end].split("\n"), self.line)
            self.take(end)

    def fail(self, problem: str) -> NoReturn:
        raise DataError(f"{self._file}, line {self.line}: {problem}")


class DocumentReader:
    sparse, quotes_all, decimal = True, False, "."

    def __init__(self, file: File, max_bad_rows: int) -> None:
        self.file = file
        self.types: dict[str, pa.DataType] = {}
        self.warnings: list[str] = []
        self._names: dict[str, str] = {}  # by each spelling of a key
        shapes = (
            dict.fromkeys([tuple(column.name for column in file.export.columns)])
            if file.export
            else dict.fromkeys(tuple(record) for _, record, _ in self._records(Rejects(max_bad_rows)))
        )
        for keys in shapes:
            for key in keys:
                others = {self._names.get(other) for other in keys if other != key}
                alike = (name for name in self._names.values() if name.casefold() == key.strip().casefold())
                self._names.setdefault(key, next((name for name in alike if name not in others), key.strip()))
            if len({self._names[key] for key in keys}) < len(keys):
                raise ConfigError(f"{file} has a record with two spellings of one key, among {keys}. Rename one.")
        self.names = list(dict.fromkeys(self._names.values()))

    def _values(self, rejects: Rejects) -> Iterator[Found]:
        with self.file.open() as stream:
            text = _Text(self.file, stream)
            if self.file.format == "jsonl":
                yield from self._of_lines(text, rejects)
            elif not text.peek():
                text.fail("The file is empty. Check that it arrived whole.")
            elif text.peek() == "[" and not self.file.options.records:
                yield from _of_array(text)
            else:
                first = text.value()
                yield from self._unwrapped(first, alone=not text.peek())
                while text.peek():
                    yield from self._unwrapped(text.value(), alone=False)

    def _of_lines(self, text: _Text, rejects: Rejects) -> Iterator[Found]:
        for line, row in text.lines():
            if row := row.strip():
                try:
                    found = line, _DECODER.decode(row), row
                except (ValueError, RecursionError) as error:
                    rejects.add(BadRow(str(self.file), f"line {line}", None, _problem(error), row))
                    continue
                yield from self._unwrapped(found, alone=False) if self.file.options.records else [found]

    def _unwrapped(self, found: Found, *, alone: bool) -> Iterator[Found]:
        """The records of a document such as {"data": [...]}."""
        line, value, _ = found
        path = self.file.options.records
        if path is None and alone and isinstance(value, dict):
            lists = [key for key, item in value.items() if isinstance(item, list) and item and type(item[0]) is dict]
            if lists and len(value) > 1:
                raise ConfigError(
                    f"{self.file} is one object with a list of objects in it. "
                    f"Set records={lists[0]!r} to load that list, or records='.' to load the object as one row."
                )
            path = next(iter(lists), None)
        if path in (None, "."):
            yield found
            return
        for key in [path] if isinstance(value, dict) and path in value else str(path).split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if not isinstance(value, list):
            raise DataError(f"{self.file}, line {line}: there is no list at {path!r}. Correct records.")
        yield from ((line, record, "") for record in value)

    def _records(self, rejects: Rejects) -> Iterator[Found]:
        for found in self._values(rejects):
            line, value, text = found
            if not isinstance(value, dict):
                problem = "A record must be an object, with a key for each column."
            elif (not text or text.count("[") + text.count("{") > MAX_DEPTH) and _depth(value) > MAX_DEPTH:
                problem = f"The record nests more than {MAX_DEPTH} levels deep."
            elif "\\ud" in text.lower() and re.search("[\ud800-\udfff]", json_text(value)):
                problem = "A string holds half of a surrogate pair, which is no character."
            else:
                yield found
                continue
            rejects.add(BadRow(str(self.file), f"line {line}", None, problem, text[:BATCH_BYTES] or repr(value)))

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        held: list[Found] = []
        size = before = 0
        for found in self._records(rejects):
            held.append(found)
            size += len(found[2]) or 256
            if size >= BATCH_BYTES:
                yield self._piece(held, names, before)
                held, size, before = [], 0, before + len(held)
        if held:
            yield self._piece(held, names, before)

    def _piece(self, held: Sequence[Found], names: Sequence[str], before: int) -> Piece:
        records = [record for _, record, _ in held]
        if not self._names.keys() >= set().union(*records):
            raise DataError(f"{self.file} has changed, and has keys that it lacked before. Read it again, by a glob.")
        if any(key != name for key, name in self._names.items()):
            records = [{self._names[key]: value for key, value in record.items()} for record in records]
        arrays = {name: _column([record.get(name) for record in records]) for name in names or self.names[:1]}

        def position(at: int) -> str:
            line = f"line {held[at][0]}"
            return line if self.file.format == "jsonl" else f"{line}, record {before + at + 1}"

        return Piece(arrays, str(self.file), position)


def _of_array(text: _Text) -> Iterator[Found]:
    text.take(text.at + 1)
    mark = text.take(text.at + 1) if text.peek() == "]" else ","
    while mark == ",":
        yield text.value()
        text.peek()
        mark = text.take(text.at + 1)
    if mark != "]" or text.peek():
        text.fail("This is not one JSON array. Check that it arrived whole, or set format='jsonl'.")


def _column(values: list[Any]) -> pa.Array:
    classes = set(map(type, values)) - {type(None)}
    if classes in ({str}, {Digits}, {bool}, set()):
        text = pa.array(values, pa.bool_() if bool in classes else pa.string()).cast(pa.string())
        return marked(text, pa.repeat(str not in classes, len(text)))
    text = pa.array([v if v is None or isinstance(v, str) else json_text(v) for v in values], pa.string())
    return marked(text, pa.array([type(value) is not str for value in values]))
