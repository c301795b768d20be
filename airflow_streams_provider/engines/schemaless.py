"""What `transfer` asks of a source that has no catalog: files, frames and queries over them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

import pyarrow as pa

from ..core.errors import DataError
from ..core.plan import Read
from ..core.schema import TableName, TableSchema


class BadRow(NamedTuple):
    place: str  # the file, or else the table
    position: str  # such as "line 7"
    column: str | None
    reason: str  # with its remedy
    row: str

    def __str__(self) -> str:
        column = f", column {self.column!r}" * (self.column is not None)
        return f"{self.place}, {self.position}{column}: {self.reason}"


@dataclass
class Rejects:
    """The rows of one table that were set aside. One more than `limit` fails the read."""

    limit: int = 0
    rows: list[BadRow] = field(default_factory=list)
    blank_rows: int = 0  # that were skipped as a file's layout, though they may be rows of NULLs

    def add(self, bad: BadRow) -> None:
        if len(self.rows) >= self.limit:
            over = f"That makes more bad rows than max_bad_rows={self.limit}."
            raise DataError(f"{bad} {over if self.limit else 'To set such rows aside, use max_bad_rows.'}")
        self.rows.append(bad)


@dataclass(frozen=True)
class Expected:
    """The columns that a table's rows will go into, as far as they are settled."""

    target: TableSchema | None = None
    widens: bool = False  # the schema policy may still widen them


@runtime_checkable
class SchemalessSource(Protocol):
    warnings: list[str]

    def expect(self, tables: Mapping[TableName, Expected], max_bad_rows: int) -> None:
        """Comes before `describe`. The names are the target's."""

    def read_with_rejects(self, read: Read, rejects: Rejects) -> Iterator[pa.RecordBatch]: ...
