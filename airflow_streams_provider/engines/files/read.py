"""Files as a source."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import ConfigError
from ...core.schema import Column, TableName
from ...core.table_request import TableRequest
from ...core.types import DataType
from ..frames.arrays import widest
from ..frames.source import BatchSource, Piece, fitted, table_name, typed_converter, values_of
from ..schemaless import Expected, Rejects
from ..values.sift import Convert
from .readers.base import MAX_COLUMNS, Reader, without_total
from .readers.csv.reader import DelimitedReader
from .readers.discovery import EMPTY_TABLE, File, find_tables
from .readers.json.reader import DocumentReader
from .readers.parquet import ParquetReader
from .readers.partition_columns import FolderSpelling, agreeing, folder_values
from .readers.text.inference import Inference, gathered
from .readers.text.notation import Spelling
from .readers.text.parser import Parser, literals, unpadded, without_typed_null_values
from .storage.location import Location


class _Member:
    """One file of a table, under the table's names for its columns."""

    def __init__(self, file: File, known: Collection[str], in_target: Collection[str], max_bad_rows: int) -> None:
        self.file, self._max_bad_rows = file, max_bad_rows
        self.reader = _reader(file, in_target, max_bad_rows)
        known = file.logged_columns or known
        # Readers drop the spaces around a name, which the target's column may have.
        padded = {name.strip().casefold(): name for name in in_target if name != name.strip()}
        for name in in_target:
            padded.pop(name.casefold(), None)
        self.spelled = _table_names(_listed_names(self.reader), known, padded)
        values = folder_values(file, self.reader.names)
        keys = _table_names(values, [*known, *self.spelled], padded)
        self.partitions = {name: values[key] for name, key in keys.items()}
        self.spelling = Spelling(file, self.reader.decimal, self._texts, sets_rows_aside=max_bad_rows > 0)
        self._folder_spelling = FolderSpelling(file, None, self._texts, sets_rows_aside=max_bad_rows > 0)

    @property
    def names(self) -> list[str]:
        if self.file.logged_columns is None:
            return [*self.spelled, *self.partitions]
        listed = {name.strip().casefold() for name in self.file.options.column_names}
        chosen = (name for name in self.file.logged_columns if not listed or name.casefold() in listed)
        return [*chosen, *self.partitions]

    def _texts(self) -> Iterator[dict[str, pa.Array]]:
        def written(array: pa.Array) -> pa.Array:
            literal = literals(array)
            return array if literal is None else pc.if_else(literal, None, values_of(array))

        for piece in self.pieces(list(self.spelled), Rejects(self._max_bad_rows)):
            yield {name: written(array) for name, array in piece.arrays.items() if not self.type_of(name)}

    def type_of(self, name: str) -> pa.DataType | None:
        return self.reader.types.get(self.spelled.get(name, ""))

    def declared_type(self, name: str) -> pa.DataType | None:
        return (self.file.logged_columns or {}).get(name) or self.type_of(name)

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        table_names = {own: name for name, own in self.spelled.items()}
        pieces = self.reader.pieces([self.spelled[name] for name in names if name in self.spelled], rejects)
        for piece in without_total((piece for piece in pieces if piece.size), self.file, rejects):
            arrays = {table_names[own]: array for own, array in piece.arrays.items() if own in table_names}
            if count := piece.size:
                lacking = (name for name in names if name not in arrays)
                constants = {
                    name: pa.repeat(pa.scalar(self.partitions.get(name), pa.string()), count) for name in lacking
                }
                yield replace(piece, arrays=arrays | constants)

    def show(self, name: str, array: pa.Array, inference: Inference) -> None:
        if name in self.spelled:
            inference.see(array, self.file, self.spelling, quotes_all=self.reader.quotes_all)
        if name in self.partitions:
            value = pa.array([self.partitions[name]], pa.string())
            inference.see(value, self.file, self._folder_spelling, quotes_all=self.reader.quotes_all)

    def converter(self, column: Column) -> Convert:
        name, to = column.name, column.type
        if name not in self.spelled:
            return Parser(self.file, self._folder_spelling, name, to)
        convert = self._typed(to) if self.type_of(name) else Parser(self.file, self.spelling, name, to)
        if name not in self.partitions:
            return convert
        parse = Parser(self.file, self._folder_spelling, name, to)
        return agreeing(convert, parse, to, self.partitions[name], file_wins=bool(self.file.options.column_names))

    def _typed(self, to: DataType) -> Convert:
        convert = typed_converter(to)
        return lambda array: convert(unpadded(without_typed_null_values(array, self.file), to))


def _table_names(own: Collection[str], known: Collection[str], padded: Mapping[str, str]) -> dict[str, str]:
    """A file's `own` names, by the table's: those that are `known` already, whatever their case, or else its own."""
    own, known = dict.fromkeys(own), dict.fromkeys(known)
    folded = {**padded, **{name.strip().casefold(): name for name in known if name not in own}}
    return {name if name in known else folded.pop(name.casefold(), name): name for name in own}


class _EmptyReader:
    """For a table whose log lists no file."""

    sparse, quotes_all, decimal = True, False, None

    def __init__(self, file: File) -> None:
        self.file = file
        self.names: list[str] = []
        self.types: dict[str, pa.DataType] = {}
        self.warnings: list[str] = []

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        return iter(())


def _listed_names(reader: Reader) -> list[str]:
    listed = {name.strip().casefold(): name for name in reader.file.options.column_names}
    if not listed:
        return reader.names
    found = {name.casefold() for name in reader.names}
    lacking = [name for folded, name in listed.items() if folded not in found]
    if logged := reader.file.logged_columns:
        lacking = [name for name in lacking if name.strip().casefold() not in map(str.casefold, logged)]
    if lacking and not reader.sparse:
        raise ConfigError(f"{reader.file} lacks {lacking[0]!r} of column_names. Check the names, and the delimiter.")
    return [name for name in reader.names if name.casefold() in listed]


def _reader(file: File, in_target: Collection[str], max_bad_rows: int) -> Reader:
    if file.format == EMPTY_TABLE:
        return _EmptyReader(file)
    match file.format:
        case "parquet":
            return ParquetReader(file)
        case "xlsx":
            from .readers.xlsx.reader import WorkbookReader  # openpyxl is slow to import

            return WorkbookReader(file)
        case "json" | "jsonl":
            return DocumentReader(file, in_target or file.options.column_names, max_bad_rows)
    return DelimitedReader(file)


class FilesSource(BatchSource):
    def __init__(self, location: Location, names: Sequence[str] = ()) -> None:
        super().__init__()
        self._location, self._names = location, names
        self._members: dict[TableName, list[_Member]] = {}
        self._columns: dict[TableName, list[str]] = {}

    @cached_property
    def _tables(self) -> dict[TableName, list[File]]:
        found = find_tables(self._location, self._names, self.warnings)
        return {table_name(name) if name in self._names else TableName("", name): fs for name, fs in found.items()}

    def table_names(self) -> Iterable[TableName]:
        return self._tables

    def column_names(self, item: TableRequest) -> Sequence[str]:
        table = item.source.name
        if table not in self._members:
            names: dict[str, None] = {}
            members = self._members[table] = []
            target = self._expected.get(item.target, Expected()).target
            in_target = list(target.by_name) if target else []
            for file in self._tables[table]:
                self.check_cancelled()
                members.append(member := _Member(file, names, in_target, self.max_bad_rows))
                names |= dict.fromkeys(member.names)
                self.warnings += member.reader.warnings
                if len(names) > MAX_COLUMNS:
                    raise ConfigError(f"With {file}, {table} has over {MAX_COLUMNS:,} columns. Narrow the path.")
            self._columns[table] = list(names)
            chosen = {name.casefold() for name in item.columns or names}
            _check_alike(members, [name for name in names if name.casefold() in chosen])
        return self._columns[table]

    def own_types(self, item: TableRequest, names: Sequence[str]) -> Mapping[str, DataType]:
        members = self._members[item.source.name]
        if export := members[0].file.export:
            recorded = {column.name.strip(): column.type for column in export.columns}
            if recorded.keys() >= set(map(str.strip, names)):
                return {name: recorded[name.strip()] for name in names}
        declared = {name: [of for member in members if (of := member.declared_type(name))] for name in names}
        as_text = {name.casefold() for name in self._location.files.text_columns}
        inferences = {name: Inference(name) for name in names if not declared[name] and name.casefold() not in as_text}
        rejects = Rejects(self.max_bad_rows)
        for member in members if inferences else ():
            pieces = member.pieces(list(inferences), rejects)
            # Judging a spelling may open the file again, which a server's one connection can't do meanwhile.
            pieces = self._until_cancelled(pieces if self._location.origin else _ahead(pieces))
            for name, array in gathered(pieces, inferences):
                member.show(name, array, inferences[name])
        for name, inference in inferences.items():
            if warning := inference.warning():
                self.warnings.append(f"{item.source.name}: column {name!r} {warning}")
        return {name: inferences[name].result() if name in inferences else widest(declared[name]) for name in names}

    def _until_cancelled(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            self.check_cancelled()
            yield piece

    def scan(self, table: TableName, columns: Sequence[Column], rejects: Rejects) -> Iterator[pa.RecordBatch]:
        for member in self._members[table]:
            converters = list(map(member.converter, columns))
            for piece in member.pieces([column.name for column in columns], rejects):
                yield fitted(piece, columns, converters, rejects)


def _ahead(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Parses the next piece while the caller looks at this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, pieces, None)
        while piece := coming.result():
            coming = pool.submit(next, pieces, None)
            yield piece


def _check_alike(members: Sequence[_Member], names: Sequence[str]) -> None:
    present = {member: set(member.names) for member in members}
    for name in names:
        having = [member for member in members if name in present[member]]
        if lacking := next((m for m in members if not m.reader.sparse and name not in present[m]), None):
            raise ConfigError(
                f"{lacking.file} lacks the column {name!r}, which {having[0].file} has. The files of one table need "
                "the same columns: narrow the path, or name those that all have in Table(columns=)."
            )
