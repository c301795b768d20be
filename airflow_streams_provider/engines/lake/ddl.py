"""The pure side of a lake as a target: its tables' designs, its SQL, and how a plan describes its steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NoReturn

import pyarrow as pa

from ...core import plan as p
from ...core.dialect import Capabilities, Draft, Storage
from ...core.errors import ConfigError
from ...core.findings import Finding
from ...core.remedies import Remedy
from ...core.schema import Column, TableName, TableSchema
from ...core.state import TargetState
from ...core.types import DataType, Kind
from ..sql.duckdb.dialect import DuckdbSql
from ..sql.duckdb.types import sql_type
from ..values.conversion_errors import ConversionError
from ..values.stored import to_stored
from .described_steps import described
from .design import design
from .types import LakeTypes


class LakeDialect(DuckdbSql):
    """A lake runs no SQL itself. This is the SQL of the DuckDB that reads and matches its rows."""

    capabilities: ClassVar = Capabilities(
        storage=Storage.LAKE_TABLES, transactional_ddl=True, enforces_keys=False, advances_sequences=False
    )

    def __init__(self, types: LakeTypes) -> None:
        self.types = types
        self.engine = types.engine

    def design(self, drafts: Sequence[Draft], state: TargetState) -> tuple[list[TableSchema], list[Finding]]:
        return design(self.types, drafts, state)

    def bare(self, table: TableSchema) -> TableSchema:
        return table

    def soft_delete_column(self, name: str) -> Column:
        return Column(name, self.types.map_type(DataType(Kind.INSTANT, "", scale=6)))

    def statements(self, step: p.Step) -> list[str]:
        return [f"-- {' '.join(line.splitlines())}" for line in described(step)]

    def ledger_setup(self, name: TableName) -> str:
        return f"-- Let the account write to the folder of {name}."

    def _has_no_ddl(self, *arguments: object, **options: object) -> NoReturn:
        raise NotImplementedError("a lake table is defined by its commits, and not by SQL")

    designer = create = drop = alter_column = add_constraints = _has_no_ddl

    def column_type(self, of: DataType) -> str:
        """That of a nested column only says that it is one. Its members are in the table's `Layout`."""
        return "STRUCT" if self.types.is_nested(of) else sql_type(self.types.stored_type(of))

    def constant(self, text: str, of: DataType) -> str:
        if of.kind in (Kind.UUID, Kind.TIME) and self.column_type(of) == "VARCHAR":  # stored in one spelling
            try:
                text = to_stored(pa.array([text]), of, pa.string())[0].as_py()
            except ConversionError:
                raise ConfigError(f"{text!r} is not a value of the type {of}. Correct it.") from None
        return super().constant(text, of)

    def _differs_in(self, column: Column) -> str:
        if self.column_type(column.type) == "VARCHAR":  # a lake has no collations
            return f"t.{self.quote(column.name)} IS DISTINCT FROM s.{self.quote(column.name)}"
        return super()._differs_in(column)

    def _compares(self, of: DataType) -> bool:
        """A decimal that is stored as text is compared by its value too."""
        return of.kind is Kind.DECIMAL or self.types.compares_as_stored(of)

    def ordered(self, sql: str, of: DataType) -> str:
        if not self._compares(of):
            raise ConfigError(
                f"A lake can't put values of the type {of} in order, and {sql} has that type.",
                remedies=[Remedy("name a number or a time in version", uses="version")],
            )
        return super().ordered(sql, of)

    def translate_filter(self, where: str, source: TableSchema, target: TableSchema) -> str | None:
        """Where equal values may be spelled differently, a filter may only ask whether they are NULL."""
        opaque = DataType(Kind.OTHER, "string", base="spelled")
        columns = (c if self._compares(c.type) else replace(c, type=opaque) for c in target.columns)
        return super().translate_filter(where, source, replace(target, columns=tuple(columns)))
