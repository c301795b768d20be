"""One of the files that make a table: its reader, its columns, and how their values are converted."""

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ....core.errors import ConfigError
from ....core.schema import Column
from ....core.types import DataType, is_list
from ...frames.source import Piece, typed_converter, values_of
from ...schemaless import Rejects
from ...values.convert import converter
from ...values.sift import Convert
from ...values.stored import from_stored
from .base import Reader
from .csv.reader import CsvReader
from .discovery import EMPTY_TABLE, File
from .json.reader import JsonReader
from .parquet import ParquetReader
from .partition_columns import FolderNotation, folder_values, merge_with_folder
from .text.inference import Inference
from .text.notation import Notation
from .text.parser import Parser, literals, unpadded, without_typed_null_values
from .totals import without_total


class TableFile:
    """A file, seen under the table's names for its columns. Its own names may differ from those in case."""

    def __init__(self, file: File, known: Collection[str], in_target: Collection[str], max_bad_rows: int) -> None:
        """`known` are the columns of the table's earlier files, and `in_target` those of the target's table."""
        self.file = file
        self._max_bad_rows = max_bad_rows
        self.reader = _open_reader(file, in_target, max_bad_rows)

        known = file.logged_columns or known
        padded = _padded_names(in_target)
        self._own_names = _match_names(_selected_names(self.reader), known, padded)  # by the table's names
        values = folder_values(file, self.reader.names)
        keys = _match_names(values, [*known, *self._own_names], padded)
        self._folder_values = {name: values[key] for name, key in keys.items()}

        sets_rows_aside = max_bad_rows > 0
        self._notation = Notation(file, self.reader.decimal, self._read_strings, sets_rows_aside=sets_rows_aside)
        self._folder_notation = FolderNotation(file, None, self._read_strings, sets_rows_aside=sets_rows_aside)

    @property
    def names(self) -> list[str]:
        """The table's columns that this file or its folders have."""
        if self.file.logged_columns is None:
            return [*self._own_names, *self._folder_values]
        listed = {name.strip().casefold() for name in self.file.options.column_names}
        chosen = (name for name in self.file.logged_columns if not listed or name.casefold() in listed)
        return [*chosen, *self._folder_values]

    def declared_type(self, name: str) -> pa.DataType | None:
        """The column's type according to the table's log or the file. None if it has to be inferred."""
        logged = self.file.logged_columns or {}
        return logged.get(name) or self._stored_type(name)

    def _stored_type(self, name: str) -> pa.DataType | None:
        return self.reader.types.get(self._own_names.get(name, ""))

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Generator[Piece]:
        """The file's rows, with at least these columns. One that it lacks holds its folder's value, or NULL."""
        table_names = {own: name for name, own in self._own_names.items()}
        wanted = [self._own_names[name] for name in names if name in self._own_names]
        pieces = (piece for piece in self.reader.pieces(wanted, rejects) if piece.size)
        for piece in without_total(pieces, self.file, rejects):
            if not piece.size:
                continue
            arrays = {table_names[own]: array for own, array in piece.arrays.items() if own in table_names}
            for name in names:
                if name not in arrays:
                    arrays[name] = pa.repeat(pa.scalar(self._folder_values.get(name), pa.string()), piece.size)
            yield replace(piece, arrays=arrays)

    def _read_strings(self) -> Iterator[dict[str, pa.Array]]:
        """Reads the file again, for the values that it stores as text. Only those show its notation."""
        for piece in self.pieces(list(self._own_names), Rejects(self._max_bad_rows)):
            yield {name: _strings(array) for name, array in piece.arrays.items() if not self._stored_type(name)}

    def add_to_inference(self, name: str, array: pa.Array, inference: Inference) -> None:
        """Lets the inference see some of a column's values, and its folder's value if it has one."""
        if name in self._own_names:
            inference.see(array, self.file, self._notation, quotes_all=self.reader.quotes_all)
        if name in self._folder_values:
            value = pa.array([self._folder_values[name]], pa.string())
            inference.see(value, self.file, self._folder_notation, quotes_all=self.reader.quotes_all)

    def converter(self, column: Column) -> Convert:
        """A function that turns this column of a piece into values of the column's type."""
        name, to = column.name, column.type
        if name not in self._own_names:
            return Parser(self.file, self._folder_notation, name, to)
        if listed := self._exported_list(name):
            fit = converter(listed, to)
            return lambda lists: fit(from_stored(lists, listed))
        convert = self._typed_converter(to) if self._stored_type(name) else Parser(self.file, self._notation, name, to)
        if name not in self._folder_values:
            return convert
        parse = Parser(self.file, self._folder_notation, name, to)
        file_wins = bool(self.file.options.column_names)
        return merge_with_folder(convert, parse, to, self._folder_values[name], file_wins=file_wins)

    def _exported_list(self, name: str) -> DataType | None:
        """The type of a list in our own Parquet export. Only its manifest tells what the elements are, such as JSON."""
        stored = self._stored_type(name)
        if not (self.file.export and stored and pa.types.is_list(stored)):
            return None
        own = (column.type for column in self.file.export.columns if column.name.strip() == self._own_names[name])
        return next(filter(is_list, own), None)

    def _typed_converter(self, to: DataType) -> Convert:
        convert = typed_converter(to)
        return lambda array: convert(unpadded(without_typed_null_values(array, self.file), to))


class _EmptyReader:
    """The reader for a Delta table whose log lists no file."""

    sparse = True
    quotes_all = False
    decimal = None

    def __init__(self, file: File) -> None:
        self.file = file
        self.names: list[str] = []
        self.types: dict[str, pa.DataType] = {}
        self.warnings: list[str] = []

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        return iter(())


def _open_reader(file: File, in_target: Collection[str], max_bad_rows: int) -> Reader:
    if file.format == EMPTY_TABLE:
        return _EmptyReader(file)
    match file.format:
        case "parquet":
            return ParquetReader(file)
        case "xlsx":
            from .xlsx.reader import XlsxReader  # openpyxl is slow to import

            return XlsxReader(file)
        case "json" | "jsonl":
            return JsonReader(file, in_target or file.options.column_names, max_bad_rows)
    return CsvReader(file)


def _strings(array: pa.Array) -> pa.Array:
    """The column's text, with NULL for each value that was not a string in its file."""
    literal = literals(array)
    return array if literal is None else pc.if_else(literal, None, values_of(array))


def _padded_names(in_target: Collection[str]) -> dict[str, str]:
    """The target's names that have spaces around them, by the lower-case form in which a reader gives them.

    Readers drop such spaces. A name is left out if the target also has it without the spaces.
    """
    padded = {name.strip().casefold(): name for name in in_target if name != name.strip()}
    for name in in_target:
        padded.pop(name.casefold(), None)
    return padded


def _match_names(own: Collection[str], known: Collection[str], padded: Mapping[str, str]) -> dict[str, str]:
    """Maps the table's name for each column to the file's `own` name for it.

    The table's name is a `known` or a `padded` one that matches case-insensitively, and otherwise the file's own.
    """
    own_set, known_set = set(own), set(known)
    unmatched = dict(padded)
    unmatched |= {name.strip().casefold(): name for name in known if name not in own_set}
    matched = {}
    for name in own:
        table_name = name if name in known_set else unmatched.pop(name.casefold(), name)
        matched[table_name] = name
    return matched


def _selected_names(reader: Reader) -> list[str]:
    """The file's columns that the option `column_names` lists, or all if it is not set."""
    listed = {name.strip().casefold(): name for name in reader.file.options.column_names}
    if not listed:
        return reader.names
    available = {name.casefold() for name in [*reader.names, *(reader.file.logged_columns or ())]}
    lacking = [name for key, name in listed.items() if key not in available]
    if lacking and not reader.sparse:
        raise ConfigError(f"{reader.file} lacks {lacking[0]!r} of column_names. Check the names, and the delimiter.")
    return [name for name in reader.names if name.casefold() in listed]
