"""How PostgreSQL spells names and constants."""

from collections.abc import Collection
from typing import Final

from ...core.schema import TableName, TableSchema
from ..sql.syntax import Syntax


class PostgresSyntax(Syntax):
    engine = "postgres"

    def relation(self, table: TableSchema) -> str:
        # Tables that inherit from this one are tables of their own; partitions are not.
        name = self.table(table.name)
        return name if table.partitioned else f"ONLY {name}"

    def name_list(self, names: Collection[TableName]) -> str:
        """A subquery that has these names as its rows, in the columns `schema` and `name`."""
        schemas = self.literals(name.schema for name in names)
        tables = self.literals(name.name for name in names)
        return f"(SELECT * FROM unnest(ARRAY[{schemas}]::name[], ARRAY[{tables}]::name[]) AS given (schema, name))"


SYNTAX: Final = PostgresSyntax()  # for SQL that does not name the account
