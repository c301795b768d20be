"""The SELECT that gives the rows of data files as rows of their table, whichever program wrote them and when."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import PolicyError, StreamError
from ...core.names import OWN_PREFIX
from ...core.schema import Column
from ..sql.duckdb.types import sql_type
from .catalog import DataFile
from .ddl import LakeDialect
from .numbered_files import ROOT
from .scratch import Scratch
from .table_files import TableFiles

# The helper columns. No table's column can have one of these names, since they differ in each process.
_UNIQUE: Final = uuid4().hex[:8]
ROW_ID: Final = f"{OWN_PREFIX}row_{_UNIQUE}"  # the file's number, shifted by ROW_BITS, plus the row's number in it
FILE_NUMBER: Final = f"{OWN_PREFIX}file_{_UNIQUE}"
ROW_BITS: Final = 36
_FIELD_ID: Final = b"PARQUET:field_id"
_DELETED: Final = f"{OWN_PREFIX}deleted"  # a table with the ids of the rows that other programs have marked


class _Shape(NamedTuple):
    """How a file holds the table's columns. Files of one shape are read together."""

    stored: tuple[tuple[str, pa.DataType], ...]  # the name and type of each of the file's own columns
    positions: tuple[int | None, ...]  # where among those each of the table's columns is


class Scanner:
    def __init__(self, scratch: Scratch, dialect: LakeDialect) -> None:
        self.scratch = scratch
        self._sql = dialect
        self._footers: dict[int, pa.Schema] = {}
        self._has_deleted_rows: dict[tuple[int, str], bool] = {}  # by file and version

    def number(self, table: TableFiles, file: DataFile) -> int:
        return self.scratch.files.number(table.layout, file)

    def select(self, table: TableFiles) -> str:
        """It gives the table's columns, and then ROW_ID and FILE_NUMBER."""
        by_shape: dict[_Shape, list[DataFile]] = defaultdict(list)
        for file in table.files:
            by_shape[self._shape(table, file)].append(file)
        selects = [self._select_alike(table, shape, files) for shape, files in by_shape.items()]
        if not selects:
            nulls = ", ".join(self._as_column("NULL", *pair) for pair in table.columns)
            return f"SELECT {nulls}, NULL::BIGINT AS {ROW_ID}, NULL::BIGINT AS {FILE_NUMBER} WHERE false"
        rows = " UNION ALL ".join(selects)
        if marked := [file for file in table.files if self._note_deleted_rows(table, file)]:
            numbers = ", ".join(str(self.number(table, file)) for file in marked)
            deleted = f"SELECT id FROM temp.{_DELETED} WHERE id >> {ROW_BITS} IN ({numbers})"
            return f"SELECT f.* FROM ({rows}) f ANTI JOIN ({deleted}) d ON d.id = f.{ROW_ID}"
        return rows

    def _select_alike(self, table: TableFiles, shape: _Shape, files: Sequence[DataFile]) -> str:
        numbers = [self.number(table, file) for file in files]
        values = []
        for (column, field), position in zip(table.columns, shape.positions, strict=True):
            if position is None:
                value = _by_file([self._partition_value(file, column) for file in files])
            elif self._sql.column_type(column.type) == "VARCHAR" and _is_bytes(shape.stored[position][1]):
                value = f"decode(c{position})"  # old writers don't mark text as such
            else:
                value = f"c{position}"
            values.append(self._as_column(value, column, field))
        number = f"CAST({_by_file(list(map(str, numbers)))} AS BIGINT)"
        values += [f"({number} << {ROW_BITS}) + file_row_number AS {ROW_ID}", f"{number} AS {FILE_NUMBER}"]
        paths = self._sql.literals(f"{ROOT}{number}" for number in numbers)
        # By position, since a file's own names may differ only in case, or be those of DuckDB's virtual columns.
        aliases = ", ".join(f"c{at}" for at in range(len(shape.stored)))
        options = "hive_partitioning = false, can_have_nan = true"
        return f"SELECT {', '.join(values)} FROM read_parquet([{paths}], {options}) f({aliases})"

    def _as_column(self, sql: str, column: Column, field: pa.Field) -> str:
        return f"CAST({sql} AS {sql_type(field.type)}) AS {self._sql.quote(column.name)}"

    def _partition_value(self, file: DataFile, column: Column) -> str:
        """What a column holds that the file lacks. Delta leaves partition columns out, and others are newer."""
        text = file.partition.get(column.name)
        if text is None:
            return "NULL"
        return f"CAST({self._sql.constant(text, column.type)} AS {self._sql.column_type(column.type)})"

    def _shape(self, table: TableFiles, file: DataFile) -> _Shape:
        stored = self._footer(table, file)
        by_name = {field.name: at for at, field in enumerate(stored)}
        by_id = {_id_of(field): at for at, field in enumerate(stored) if _id_of(field)}
        by_folded_name = {name.casefold(): at for name, at in by_name.items()}
        positions = []
        for column, field in table.columns:
            if by_id and _id_of(field):
                position = by_id.get(_id_of(field))
            else:  # Delta's names are case-insensitive
                position = by_name.get(field.name, by_name.get(column.name, by_folded_name.get(field.name.casefold())))
            if self._sql.engine == "delta" and column.name in file.partition:  # the log's value is the one that counts
                position = None
            if position is not None and not _members_agree(stored.field(position), field):
                raise PolicyError(
                    f"{table.schema.name}: a field within column {column.name!r} was renamed or replaced after some "
                    "rows were written, and we match such fields by name. Have the program that did so rewrite the "
                    "table's files."
                )
            positions.append(position)
        lacking = [c for c, at in zip(table.schema.by_name, positions, strict=True) if at is None]
        has_unknown_column = len(positions) - len(lacking) < len(stored)
        if self._sql.engine == "iceberg" and not by_id and has_unknown_column and set(lacking) - file.partition.keys():
            raise PolicyError(
                f"{table.schema.name}: a data file has no field ids, and its columns are not the table's, so one may "
                "have been renamed. Have the program that added the file rewrite the table's files."
            )
        return _Shape(tuple((field.name, field.type) for field in stored), tuple(positions))

    def _footer(self, table: TableFiles, file: DataFile) -> pa.Schema:
        number = self.number(table, file)
        if number not in self._footers:
            self.scratch.check_cancelled()
            try:
                with self.scratch.files.open(f"{ROOT}{number}") as opened:
                    self._footers[number] = pq.read_schema(opened)
            except (pa.ArrowException, OSError) as error:
                raise StreamError(
                    f"{table.schema.name}: one of its data files is damaged, or is not Parquet ({error}). "
                    "Restore the file, or recreate the table."
                ) from error
        return self._footers[number]

    def forget_deleted_rows(self) -> None:
        """Their table has been dropped, or the tables are read at other versions from now on."""
        self._has_deleted_rows.clear()

    def _note_deleted_rows(self, table: TableFiles, file: DataFile) -> bool:
        """Puts the file's deleted rows where `select` looks for them. Says whether it has any."""
        number = self.number(table, file)
        key = (number, table.base.version if table.base else "")
        if key not in self._has_deleted_rows:
            rows = table.deleted_rows(file)
            self._has_deleted_rows[key] = rows is not None and len(rows) > 0
            if self._has_deleted_rows[key]:
                session = self.scratch
                session.run(f"CREATE TEMP TABLE IF NOT EXISTS {_DELETED} (id BIGINT)")
                session.run(f"DELETE FROM temp.{_DELETED} WHERE id >> {ROW_BITS} = {number}")
                session.connection.register(f"{_DELETED}_rows", pa.table({"at": rows}))
                session.run(f'INSERT INTO temp.{_DELETED} SELECT {number << ROW_BITS} + "at" FROM {_DELETED}_rows')
                session.connection.unregister(f"{_DELETED}_rows")
        return self._has_deleted_rows[key]


def _by_file(values: Sequence[str]) -> str:
    """The expression that has, in each file of one `read_parquet`, that file's own of these constants."""
    if len(set(values)) == 1:
        return values[0]
    return f"[{', '.join(values)}][CAST(file_index AS BIGINT) + 1]"


def _id_of(field: pa.Field) -> bytes | None:
    number: bytes | None = (field.metadata or {}).get(_FIELD_ID)
    return None if number == b"-1" else number


def _is_bytes(of: pa.DataType) -> bool:
    return bool(pa.types.is_binary(of) or pa.types.is_large_binary(of))


def _members_agree(stored: pa.Field, wanted: pa.Field) -> bool:
    """Whether matching the members of structs by name gives what matching them by id would."""
    in_file, in_table = dict(_members(stored.type)), dict(_members(wanted.type))
    names_by_id = {number: name for name, number in in_table.items() if number}
    return all(
        names_by_id.get(number, name) == name and in_table.get(name) in (None, number)
        for name, number in in_file.items()
        if number
    )


def _members(of: pa.DataType, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], bytes | None]]:
    if pa.types.is_map(of):
        yield from _members(of.key_type, (*path, "key"))
        yield from _members(of.item_type, (*path, "value"))
    elif pa.types.is_struct(of):
        for field in of:
            yield (*path, field.name), _id_of(field)
            yield from _members(field.type, (*path, field.name))
    elif of.num_fields:
        yield from _members(of.value_type, path)
