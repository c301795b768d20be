"""Changes the types of columns until a table is within InnoDB's limits on keys and rows."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Final

from ...core.findings import Finding, error, warning
from ...core.remedies import Remedy
from ...core.schema import Column, ForeignKey, Index, TableName, TableSchema
from ...core.types import DataType, Kind
from .collations import exact_collation
from .types import is_large, parse_type

_KEY_BYTES: Final = 3072
_LONGEST_PREFIX: Final = 255  # characters that we index of a column that is too long for its index
_ROW_BYTES: Final = 65_000  # the server's limit, in which a large column counts as a pointer
_POINTER_BYTES_IN_ROW: Final = 12
_PAGE_LIMIT: Final = 8_126  # InnoDB's limit on the part of a row that stays on its page
_PAGE_BYTES: Final = 7_900  # the same, with room for InnoDB's own fields
_ALWAYS_ON_PAGE: Final = 255  # InnoDB never moves a column of up to so many bytes off its page
_NARROW_CHARSETS: Final = {"utf8mb3": 3, "utf8": 3, "latin1": 1, "ascii": 1}
_EXACT_NUMBERS: Final = frozenset({Kind.INTEGER, Kind.DECIMAL})


@dataclass(frozen=True)
class InnoDbLimits:
    engine: str
    findings: list[Finding]  # to add to
    rebuilt: Collection[tuple[TableName, str]]  # columns whose type is ours to choose
    from_other_storage: Collection[tuple[TableName, str]]  # kept columns, from a storage engine with other limits

    def with_bounded_keys(self, table: TableSchema) -> TableSchema:
        """Give each long column of a unique index the greatest length that the index has room for."""
        columns = dict(table.by_name)
        for index in table.indexes:
            if not index.unique:
                continue
            for name, length in _lengths_that_fit(index, columns).items():
                if (table.name, name) in self.rebuilt:
                    columns[name] = self._resized(columns[name], length)
                    problem = (
                        f"Column {name!r} is part of a key, so it becomes {columns[name].type}. "
                        "A longer value fails the write."
                    )
                    self.findings.append(warning("key_column_bounded", table.name, problem, column=name))
        return replace(table, columns=tuple(columns.values()))

    def with_types_of_parent(self, child: TableSchema, key: ForeignKey, parent: TableSchema) -> TableSchema:
        """A foreign key joins only columns of one type. A narrower type loses nothing: each value is the parent's."""
        columns = dict(child.by_name)
        for name, parent_name in zip(key.columns, key.parent_columns, strict=True):
            column, referenced = columns[name], parent.by_name[parent_name]
            is_too_long = column.type.kind is referenced.type.kind and _most_bytes(column.type) > _KEY_BYTES
            are_exact_numbers = {column.type.kind, referenced.type.kind} <= _EXACT_NUMBERS
            if (key.table, name) in self.rebuilt and (is_too_long or are_exact_numbers):
                columns[name] = replace(column, type=referenced.type, collation=referenced.collation)
        return replace(child, columns=tuple(columns.values()))

    def prefixed_indexes(self, table: TableSchema) -> Iterator[Index]:
        """The table's indexes, with only a prefix of each column that is too long for one."""
        for index in table.indexes:
            lengths = {} if index.method else _lengths_that_fit(index, table.by_name)
            if lengths and index.unique:
                problem = f"The unique index {index.name} compares only the start of {', '.join(lengths)}."
                self.findings.append(warning("unique_index_on_prefix", table.name, problem))
            parts = (
                replace(part, prefix=min(lengths[part.column], _LONGEST_PREFIX)) if part.column in lengths else part
                for part in index.parts
            )
            yield replace(index, parts=tuple(parts))

    def with_short_rows(self, table: TableSchema) -> TableSchema:
        """Make the widest VARCHAR and VARBINARY columns large, and so move them out of the row, until the rest fits."""
        columns = dict(table.by_name)
        movable = self._movable_columns(table)
        while movable and _bytes_in_row(columns.values()) > _ROW_BYTES:
            widest = movable.pop()
            columns[widest.name] = self._made_large(widest)

        pointer_bytes = 21 if self.engine == "mariadb" else 41
        movable = [column for column in movable if pointer_bytes < _most_bytes(column.type) <= _ALWAYS_ON_PAGE]
        while movable and _bytes_on_page(columns.values(), pointer_bytes) > _PAGE_BYTES:
            widest = movable.pop()
            columns[widest.name] = self._made_large(widest)

        off_page = [column for column in columns.values() if _most_bytes(column.type) > _ALWAYS_ON_PAGE]
        if pointer_bytes * len(off_page) > _PAGE_LIMIT:
            problem = "It has more long text or binary columns than InnoDB takes."
            remedy = Remedy("leave some out with columns", uses="columns")
            self.findings.append(error("too_many_long_columns", table.name, problem, remedy))
        if moved := [name for name, column in columns.items() if column is not table.by_name[name]]:
            problem = f"InnoDB's rows are too short for {', '.join(moved)}, which lose their length limit."
            self.findings.append(warning("length_limit_lost", table.name, problem))
        return replace(table, columns=tuple(columns.values()))

    def _movable_columns(self, table: TableSchema) -> list[Column]:
        """Those that may become large, with the widest last."""
        in_keys = {name for index in table.indexes if index.unique for name in index.columns}
        in_keys |= {name for key in table.foreign_keys for name in key.columns}

        def is_movable(column: Column) -> bool:
            place = (table.name, column.name)
            may_change = place in self.rebuilt or place in self.from_other_storage
            is_varying = column.type.native.startswith(("varchar", "varbinary"))
            return may_change and is_varying and column.name not in in_keys

        return sorted(filter(is_movable, table.columns), key=lambda column: _most_bytes(column.type))

    def _resized(self, column: Column, length: int) -> Column:
        if column.type.kind is Kind.BYTES:
            return replace(column, type=parse_type(f"varbinary({length})", self.engine), collation=None)
        bounded = parse_type(f"varchar({length})", self.engine)
        return replace(column, type=bounded, collation=exact_collation(self.engine))

    def _made_large(self, column: Column) -> Column:
        large = parse_type("longblob" if column.type.kind is Kind.BYTES else "longtext", self.engine)
        return replace(column, type=replace(large, charset=column.type.charset))


def _bytes_per_character(data_type: DataType) -> int:
    if data_type.kind is Kind.BYTES:
        return 1
    return _NARROW_CHARSETS.get(data_type.charset or "", 4)


def _most_bytes(data_type: DataType) -> int:
    """What a value of this type can take. Every number and time counts as eight bytes, except a decimal."""
    if is_large(data_type):
        return 2**32
    if data_type.kind in (Kind.TEXT, Kind.BYTES) and data_type.labels is None:
        return (data_type.length or 0) * _bytes_per_character(data_type)
    if data_type.kind is Kind.DECIMAL:
        return (data_type.precision or 0) // 2 + 2
    return 8


def _bytes_in_row(columns: Collection[Column]) -> int:
    return sum(_POINTER_BYTES_IN_ROW if is_large(column.type) else _most_bytes(column.type) + 2 for column in columns)


def _bytes_on_page(columns: Collection[Column], pointer_bytes: int) -> int:
    sizes = (_most_bytes(column.type) for column in columns)
    return sum(pointer_bytes if size > _ALWAYS_ON_PAGE else size + 1 for size in sizes)


def _lengths_that_fit(index: Index, columns: Mapping[str, Column]) -> dict[str, int]:
    """For each column that is too long for the index, how many of its characters there is room for.

    The short columns take what they need, and the long ones share the rest equally.
    """
    sizes = {}
    for part in index.parts:
        if part.column:
            data_type = columns[part.column].type
            sizes[part.column] = (
                part.prefix * _bytes_per_character(data_type) if part.prefix else _most_bytes(data_type)
            )
    room = _KEY_BYTES
    lengths = {}
    for placed, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        share = room // (len(sizes) - placed)
        if sizes[name] > share:
            lengths[name] = share // _bytes_per_character(columns[name].type)
        room -= min(sizes[name], share)
    return lengths
