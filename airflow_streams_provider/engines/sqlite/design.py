"""The tables that a SQLite target would create."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Final

from ...core.dialect import Draft
from ...core.findings import warning
from ...core.schema import Column, ForeignKey, Index, TableName, TableSchema
from ...core.state import ServerFacts, TargetState
from ...core.types import DataType, Kind
from ..sql.design import Designer
from ..sql.syntax import Syntax
from . import types

_STRICT_TYPES: Final = frozenset({"INT", "INTEGER", "REAL", "TEXT", "BLOB", "ANY"})


@dataclass(frozen=True)
class SqliteFacts(ServerFacts):
    index_owners: Mapping[TableName, TableName] = field(default_factory=dict)  # see `Catalog.owners`


def is_integer_key(column: Column, table: TableSchema) -> bool:
    """Whether the column is an INTEGER PRIMARY KEY, which stands for the rowid unless the table is WITHOUT ROWID."""
    return table.primary_key == (column.name,) and column.type.native.upper() == "INTEGER"


class SqliteDesigner(Designer):
    family = frozenset({"sqlite"})
    parse_type = staticmethod(types.parse_type)
    map_type = staticmethod(types.map_type)

    def __init__(self, syntax: Syntax, state: TargetState) -> None:
        facts = state.server if isinstance(state.server, SqliteFacts) else SqliteFacts()
        super().__init__(syntax, state, facts.index_owners)

    def fit(self, name: str) -> str:
        return name

    def current_time_default(self, of: DataType) -> str:
        return "CURRENT_DATE" if of.kind is Kind.DATE else "CURRENT_TIMESTAMP"

    def keep_column(self, draft: Draft, column: Column) -> Column:
        is_strict = "STRICT" in draft.table.options.upper()
        column = replace(column, type=types.parse_type(column.type.native, is_strict=is_strict))
        return column if column.generated else self.adjust_column(draft, column)

    def adjust_column(self, draft: Draft, column: Column) -> Column:
        """Only the rowid is auto-increment, and it always is."""
        is_rowid = is_integer_key(column, draft.table) and "ROWID" not in draft.table.options.upper()
        had_sequence = column.autoincrement and not self.is_native(draft)
        if is_rowid:
            # Unlike a sequence, SQLite issues the id of a deleted last row again, unless it is told AUTOINCREMENT.
            return replace(column, autoincrement=True, clause="AUTOINCREMENT" if had_sequence else column.clause)
        if had_sequence:
            problem = f"Column {column.name!r} is not auto-increment in the target: only an INTEGER primary key can be."
            self.findings.append(warning("autoincrement_not_copied", draft.table.name, problem, column=column.name))
        return replace(column, autoincrement=False, clause="")

    def rebuilt(self, draft: Draft, column: Column, of: DataType) -> Column:
        rebuilt = super().rebuilt(draft, column, of)
        return replace(rebuilt, clause=column.clause) if rebuilt.autoincrement and self.is_native(draft) else rebuilt

    def adjust_tables(self, tables: list[TableSchema]) -> list[TableSchema]:
        tables = list(map(self._strict_if_possible, tables))
        return [self.with_sequence_positions(self._with_kept_autoincrement(table)) for table in tables]

    def _strict_if_possible(self, table: TableSchema) -> TableSchema:
        """A STRICT table has no type for a time or a bounded text, which an added or a hashed column needs."""
        options = [option.strip() for option in table.options.split(",")]
        others = [option for option in options if option.upper() != "STRICT"]
        pairs = zip(self._sources[table.name].columns, table.columns, strict=True)
        misfits = [copy for source, copy in pairs if source.computed and copy.type.native.upper() not in _STRICT_TYPES]
        if others == options or not misfits:
            return table
        problem = f"It is not STRICT, as its source is, since column {misfits[0].name!r} is {misfits[0].type}."
        self.findings.append(warning("strict_not_copied", table.name, problem))
        # Outside a STRICT table, only a column without a type stores each value as it comes.
        columns = tuple(
            replace(column, type=types.parse_type("")) if column.type.native.upper() == "ANY" else column
            for column in table.columns
        )
        return replace(table, columns=columns, options=", ".join(others))

    def _with_kept_autoincrement(self, table: TableSchema) -> TableSchema:
        """A table keeps the AUTOINCREMENT of the one that it replaces, or it would issue that one's ids again."""
        replaced = self.state.tables.get(table.name)
        if replaced is None:
            return table
        names = {column.name for column in replaced.schema.columns if column.clause == "AUTOINCREMENT"}
        columns = (
            replace(column, clause="AUTOINCREMENT") if column.autoincrement and column.name in names else column
            for column in table.columns
        )
        return replace(table, columns=tuple(columns))

    def index_name(self, draft: Draft, index: Index) -> str:
        name = super().index_name(draft, index)
        is_reserved = name.lower().startswith("sqlite_")
        return f"index_{name}" if is_reserved else name

    def foreign_key_name(self, draft: Draft, key: ForeignKey) -> str:
        return key.name
