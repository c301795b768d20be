"""Files as a source."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from ...core.errors import ConfigError
from ...core.hidden_values import unless_hidden
from ...core.remedies import Remedy
from ...core.schema import Column, TableName
from ...core.table_request import TableRequest
from ...core.types import DataType, Kind, Trait
from ..frames.hashed_objects import hashed_among
from ..frames.source import BatchSource, Piece, fitted, table_name
from ..pipeline import read_ahead
from ..schemaless import Expected, Rejects
from ..storage.location import Location
from ..values.arrow_types import type_of, widest
from .readers.base import MAX_COLUMNS
from .readers.discovery import File, find_tables
from .readers.table_file import TableFile
from .readers.table_logs import ReadDeltaLog
from .readers.text.inference import Inference, are_plain_digits, column_values


class FilesSource(BatchSource):
    def __init__(self, location: Location, read_delta_log: ReadDeltaLog, names: Sequence[str] = ()) -> None:
        """`names` are the tables that the user named."""
        super().__init__()
        self._location = location
        self._read_delta_log = read_delta_log
        self._names = names
        self._table_files: dict[TableName, list[TableFile]] = {}
        self._columns: dict[TableName, list[str]] = {}

    @cached_property
    def _tables(self) -> dict[TableName, list[File]]:
        tables = {}
        for name, files in find_tables(self._location, self._names, self.warnings, self._read_delta_log).items():
            # Only in a name that the user gave does a dot set off a schema.
            table = table_name(name) if name in self._names else TableName("", name)
            tables[table] = files
        return tables

    def table_names(self) -> Iterable[TableName]:
        return self._tables

    def column_names(self, item: TableRequest) -> Sequence[str]:
        if item.source.name not in self._columns:
            self._open_files(item)
        return self._columns[item.source.name]

    def _open_files(self, item: TableRequest) -> None:
        """Finds the columns of each of a table's files. The table has all of them, in the order of their appearance."""
        table = item.source.name
        target = self._expected.get(item.target, Expected()).target
        in_target = list(target.by_name) if target else []
        names: dict[str, None] = {}  # an ordered set
        table_files = []
        for file in self._tables[table]:
            self.check_cancelled()
            table_file = TableFile(file, names, in_target, self.max_bad_rows)
            table_files.append(table_file)
            names |= dict.fromkeys(table_file.names)
            self.warnings += table_file.reader.warnings
            if len(names) > MAX_COLUMNS:
                raise ConfigError(f"With {file}, {table} has over {MAX_COLUMNS:,} columns. Narrow the path.")
        self._table_files[table] = table_files
        self._columns[table] = list(names)
        chosen = {name.casefold() for name in item.columns or names}
        _require_columns(table_files, [name for name in names if name.casefold() in chosen])

    def own_types(self, item: TableRequest, names: Sequence[str]) -> Mapping[str, DataType]:
        """Each type is the one that an export recorded, or that the files declare, or else is inferred."""
        table_files = self._table_files[item.source.name]
        if export := table_files[0].file.export:
            recorded = {column.name.strip(): column.type for column in export.columns}
            if all(name.strip() in recorded for name in names):
                return {name: recorded[name.strip()] for name in names}

        declared = {name: _declared_types(table_files, name) for name in names}
        as_text = {name.casefold() for name in self._location.files.text_columns}
        undeclared = [name for name in names if not declared[name] and name.casefold() not in as_text]
        hashed = hashed_among(names, item.mask_rules)
        inferred = self._infer_types(item.source.name, undeclared, hashed) if undeclared else {}
        types = {name: inferred[name] if name in inferred else widest(declared[name]) for name in names}
        for name in hashed:
            if declared[name]:
                _refuse_mixed_types(item, name, declared[name], types[name])
            elif name not in inferred:  # it may not have been in text_columns for an earlier delivery
                types[name] = _of_this_delivery(types[name])
        return types

    def _infer_types(self, table: TableName, names: Sequence[str], hashed: Collection[str]) -> dict[str, DataType]:
        """Reads every value of these columns to find their types."""
        inferences = {name: Inference(name) for name in names}
        respelled = set()  # the hashed columns that have other values than plain digits
        rejects = Rejects(self.max_bad_rows)
        for table_file in self._table_files[table]:
            pieces = table_file.pieces(list(inferences), rejects)
            # Inference may open the file a second time, which a server's one connection can't do during a read.
            is_local = not self._location.origin
            with closing(read_ahead(pieces) if is_local else pieces) as arriving:
                for name, array in column_values(self._until_cancelled(arriving), inferences):
                    table_file.add_to_inference(name, array, inferences[name])
                    if name in hashed and not are_plain_digits(array, table_file.file):
                        respelled.add(name)
        for name, inference in inferences.items():
            if warning := inference.warning():
                self.warnings.append(f"{table}: column {name!r} {warning}")
        types = {name: inference.result() for name, inference in inferences.items()}
        return types | {name: _of_this_delivery(types[name]) for name in respelled}

    def _until_cancelled(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            self.check_cancelled()
            yield piece

    def scan(self, table: TableName, columns: Sequence[Column], rejects: Rejects) -> Iterator[pa.RecordBatch]:
        for table_file in self._table_files[table]:
            converters = list(map(table_file.converter, columns))
            for piece in table_file.pieces([column.name for column in columns], rejects):
                yield fitted(piece, columns, converters, rejects)


def _of_this_delivery(of: DataType) -> DataType:
    return replace(of, traits=of.traits | Trait.INFERRED)


def _refuse_mixed_types(item: TableRequest, name: str, declared: Sequence[pa.DataType], common: DataType) -> None:
    """A date, say, that is turned into text is not spelled as it is for its hash."""
    kinds = {type_of(of).kind for of in declared}
    if common.kind is Kind.TEXT and (others := kinds - {Kind.TEXT, Kind.INTEGER}):
        raise ConfigError(
            f"{item.source.name}: the hashed column {name!r} is text in some files and {min(others)} in others, "
            "so equal values could get different hashes. Narrow the path to the files of one type."
        )


def _declared_types(table_files: Sequence[TableFile], name: str) -> list[pa.DataType]:
    types = (table_file.declared_type(name) for table_file in table_files)
    return [of for of in types if of]


def _require_columns(table_files: Sequence[TableFile], names: Sequence[str]) -> None:
    """Refuses a file that lacks one of these columns, unless that is usual in its format."""
    columns = {table_file: set(table_file.names) for table_file in table_files}
    for name in names:
        for table_file in table_files:
            if name in columns[table_file] or table_file.reader.sparse:
                continue
            other = next(other for other in table_files if name in columns[other])
            may_be_value = sum(name in own for own in columns.values()) == 1  # of a file that lacks its header
            shown = unless_hidden(repr(name)) if may_be_value else repr(name)
            raise ConfigError(
                f"{table_file.file} lacks the column {shown}, which {other.file} has. "
                "The files of one table need the same columns.",
                remedies=["narrow the path", Remedy("name those that all have in Table(columns=)", uses="columns")],
            )
