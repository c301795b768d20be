"""What `transfer` asks of a source that has no catalog: files, frames and queries over them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple, Protocol, runtime_checkable

import pyarrow as pa

from ..core.errors import DataError
from ..core.hidden_values import unless_hidden
from ..core.plan import Read
from ..core.remedies import Remedy
from ..core.schema import Column, TableName, TableSchema

_SET_ROWS_ASIDE: Final = Remedy("set such rows aside with max_bad_rows", uses="max_bad_rows")


class BadRow(NamedTuple):
    """A row that can't be loaded. The rejects file lists these fields, in this order."""

    place: str  # the file, or else the table
    position: str  # such as "line 7"
    column: str | None
    reason: str  # with its remedy
    row: str

    def __str__(self) -> str:
        column = "" if self.column is None else f", column {self.column!r}"
        return f"{self.place}, {self.position}{column}: {self.reason}"


@dataclass
class Rejects:
    """The rows of one table that were set aside. One more than `limit` fails the read."""

    limit: int = 0
    rows: list[BadRow] = field(default_factory=list)
    blank_rows: int = 0  # that were skipped as a file's layout, though they may be rows of NULLs

    def add(self, bad: BadRow, error: DataError | None = None, *, is_masked: bool = False) -> None:
        """Sets the row aside, or raises a DataError if there is no room for it.

        That error quotes `bad`. If a remedy involves an option, give an `error` that carries it, to be quoted instead.
        Unless the stream's masks have been applied to the row, as `is_masked` says, its text may not be kept.
        """
        if len(self.rows) < self.limit:
            self.rows.append(bad if is_masked else bad._replace(row=unless_hidden(bad.row)))
            return
        error = error or DataError(str(bad))
        if self.limit:
            problem = f"{error.problem} That makes more bad rows than max_bad_rows={self.limit}."
            raise DataError(problem, remedies=error.remedies)
        raise DataError(error.problem, remedies=[*error.remedies, _SET_ROWS_ASIDE])


@dataclass(frozen=True)
class Expected:
    """The columns that a table's rows will go into, as far as they are settled."""

    target: TableSchema | None = None  # under the source's names, as far as the options tell those
    widens: bool = False  # the schema policy may still widen them
    # Given all of the source's names: the target's column for each, unless it lacks one or that holds other values.
    columns_for: Callable[[Sequence[str]], Mapping[str, Column]] = lambda names: {}


@runtime_checkable
class SchemalessSource(Protocol):
    warnings: list[str]

    def expect(self, tables: Mapping[TableName, Expected], max_bad_rows: int) -> None:
        """Comes before `describe`. The names are the target's."""

    def read_with_rejects(self, read: Read, rejects: Rejects) -> Iterator[pa.RecordBatch]: ...
