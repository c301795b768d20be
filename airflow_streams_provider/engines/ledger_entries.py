"""The ledger's entries that don't describe a table's rows, and what CDC asks of a lake's ledger."""

from collections.abc import Collection
from typing import Final, Protocol, runtime_checkable

from ..core.names import digest
from ..core.schema import TableName

STREAM: Final = "stream"  # a CDC stream's checkpoint
DEFINITIONS: Final = "shapes"  # its tables' definitions; the entry has this name in every format
COVERED: Final = "covered"  # one for each target table and shard: a list with one item for each stream, latest last


def stream_subject(stream: str) -> str:
    return digest("stream", stream, length=32)


@runtime_checkable
class CommitsTablesSeparately(Protocol):
    """The ledger of a target where each table has commits of its own, and so can differ from a stream's checkpoint."""

    def tables_out_of_step(self, stream: str, tables: Collection[TableName]) -> set[TableName]:
        """Those whose last change by this CDC stream is not the one that its checkpoint was committed with."""

    def expect_copy(self, tables: Collection[TableName]) -> None:
        """From this commit on they no longer count as out of step, since the checkpoint says that they get a copy."""

    def note_position(self, position: str) -> None:
        """Has the history of each table in this commit show the position in the source's log."""
