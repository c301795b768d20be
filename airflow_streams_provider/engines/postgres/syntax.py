"""How PostgreSQL spells names and constants."""

from collections.abc import Collection
from typing import Final

from ...core.schema import TableName, TableSchema
from ...core.types import DataType, Kind
from ..sql.syntax import Syntax

_PLAIN_TYPES: Final = {Kind.TEXT: "text", Kind.UUID: "uuid", Kind.TIMESTAMP: "timestamp", Kind.INSTANT: "timestamptz"}


class PostgresSyntax(Syntax):
    engine = "postgres"

    def relation(self, table: TableSchema) -> str:
        # Tables that inherit from this one are tables of their own; partitions are not.
        name = self.table(table.name)
        return name if table.partitioned else f"ONLY {name}"

    def selected_constant(self, text: str | None, of: DataType) -> str:
        """It has the binary form of the type, and not its name: that may be a domain which only the target has."""
        if text is None:
            return "NULL::text"
        if of.kind is Kind.INTEGER:
            assert of.bounds
            return f"{self.literal(text)}::int{(of.bounds[1].bit_length() + 1) // 8}"
        offset = "+00" if of.kind is Kind.INSTANT else ""
        return f"{self.literal(text + offset)}::{_PLAIN_TYPES[of.kind]}"

    def name_list(self, names: Collection[TableName]) -> str:
        """A subquery that has these names as its rows, in the columns `schema` and `name`."""
        schemas = self.literals(name.schema for name in names)
        tables = self.literals(name.name for name in names)
        return f"(SELECT * FROM unnest(ARRAY[{schemas}]::name[], ARRAY[{tables}]::name[]) AS given (schema, name))"


SYNTAX: Final = PostgresSyntax()  # for SQL that does not name the account
