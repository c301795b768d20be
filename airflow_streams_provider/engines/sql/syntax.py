"""How an engine spells names, constants and a SELECT."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from ...core.plan import Range, Read
from ...core.schema import Column, Constant, TableName, TableSchema
from ...core.shards import ColumnValues
from ...core.sqltext import enclosed
from ...core.types import NUMBERS, DataType


class Syntax(ABC):
    """The SQL that a source and a target both need. It has no connection, and every method returns text."""

    name_quote = '"'  # the character around a quoted identifier
    account = ""  # the connected account, as GRANT spells it
    from_dual = ""  # ends a SELECT that reads no table, such as " FROM dual"
    has_booleans = True  # whether a condition is a value, and TRUE and FALSE are constants
    length_function: str | None = "char_length"  # counts a text's characters; None if no function does so exactly

    @property
    @abstractmethod
    def engine(self) -> str:
        """The engine's name, as `TableSchema.engine` has it."""

    def quote(self, name: str) -> str:
        """An identifier in quotes."""
        return self.name_quote + name.replace(self.name_quote, self.name_quote * 2) + self.name_quote

    def names(self, names: Iterable[str], alias: str = "") -> str:
        """A list of quoted columns, each qualified by the alias if one is given."""
        prefix = f"{alias}." if alias else ""
        return ", ".join(prefix + self.quote(name) for name in names)

    def table(self, name: TableName) -> str:
        """A table's quoted name, with its schema if it has one."""
        return ".".join(self.quote(part) for part in name if part)

    def relation(self, table: TableSchema) -> str:
        """How a statement names the table's own rows, without those of tables that inherit from it."""
        return self.table(table.name)

    def literal(self, text: str) -> str:
        """A string constant."""
        return "'" + text.replace("'", "''") + "'"

    def literals(self, texts: Iterable[str]) -> str:
        """A list of string constants, for IN. An empty list gives NULL, which matches nothing."""
        return ", ".join(map(self.literal, texts)) or "NULL"

    def constant(self, text: str, of: DataType) -> str:
        """A constant of this type, from the value's canonical text."""
        is_number = of.kind in NUMBERS and text.lstrip("-").replace(".", "", 1).isdigit()
        return text if is_number else self.literal(text)

    def ordered(self, sql: str, of: DataType) -> str:
        """An expression that sorts and compares as the value of `sql` should, where the engine's own does not."""
        return sql

    def in_range(self, within: Range) -> str:
        """The condition that the range's column lies within its bounds. NULLs are left to `conditions`."""
        of = within.column.type
        column = self.ordered(self.quote(within.column.name), of)
        tests = []
        for operator, bound in ((">=", within.start), ("<", within.end)):
            if bound is not None:
                tests.append(f"{column} {operator} {self.ordered(self.constant(bound, of), of)}")
        return " AND ".join(tests)

    def conditions(self, read: Read) -> list[str]:
        """The conditions that together choose the read's rows, each in parentheses."""
        found = [enclosed(read.where, self.engine)] if read.where else []
        for within in filter(None, (read.range, read.part)):
            test = self.in_range(within)
            if within.nulls:
                test += f" OR {self.quote(within.column.name)} IS NULL"
            found.append(f"({test})")
        return found + self.has_values(read.equal)

    def has_values(self, values: ColumnValues) -> list[str]:
        """The conditions that each column has its value."""
        found = []
        for column, value in values:
            test = "IS NULL" if value is None else f"= {self.constant(value, column.type)}"
            found.append(f"({self.quote(column.name)} {test})")
        return found

    def selected(self, column: Column) -> str:
        """The expression that selects a column in its canonical form."""
        return self.quote(column.name)

    def selected_constant(self, text: str | None, of: DataType) -> str:
        """The expression that selects a constant as a column of this type would hold it."""
        return "NULL" if text is None else self.constant(text, of)

    def _selected_or_constant(self, column: Column) -> str:
        if isinstance(column.computed, Constant):
            return self.selected_constant(column.computed.text, column.type)
        return self.selected(column)

    def select(self, read: Read, expressions: str | None = None) -> str:
        """A SELECT of the read's rows. It gives `expressions`, or else the read's columns."""
        rows = f"{enclosed(read.query, self.engine)} q" if read.query else self.relation(read.table)
        columns = expressions or ", ".join(map(self._selected_or_constant, read.columns))
        query = f"SELECT {columns} FROM {rows}"
        if conditions := self.conditions(read):
            query += f" WHERE {' AND '.join(conditions)}"
        return query

    def count(self, read: Read, limit: int | None) -> str:
        """A query for the number of the read's rows. With a limit, it stops counting there."""
        if limit is None:
            return self.select(read, "count(*)")
        return f"SELECT count(*) FROM ({self.limited(self.select(read, '1 AS one'), limit)}) some_rows"

    def limited(self, select: str, count: int) -> str:
        """The SELECT, limited to `count` rows."""
        return f"{select} LIMIT {count}"

    def grant(self, rights: str, on: str) -> str:
        """The statement that gives the connected account these privileges, to be shown in a remedy."""
        return f"GRANT {rights} ON {on} TO {self.account};"
