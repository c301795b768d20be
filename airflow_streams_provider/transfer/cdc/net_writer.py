"""What the batch writer asks of the two ways to write changes, and what those two share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import pyarrow as pa

from ...core.errors import DataError
from ...core.names import OWN_PREFIX
from ...core.plan import Copy, Load
from ...core.schema import TableSchema
from ...engines.base import ReplicaTarget
from .keyed_changes import KeyedChanges, load_of_columns


class NetWriter(Protocol):
    """Writes the net effect of changes into one kind of target."""

    def write(self, parts: Sequence[KeyedChanges]) -> DataError | None:
        """Writes all of them, or else none, and then returns the target's refusal. Each part is another table's."""

    def truncate(self, loads: Sequence[Load]) -> None: ...

    def repeats_a_key(self, part: KeyedChanges, source: TableSchema) -> bool:
        """Whether these changes are known to give a row a key that another row of the source has at that moment."""

    def advance_sequences(self) -> None:
        """Moves the target's sequences past the values that were written."""


def for_net_effect(load: Load) -> Load:
    """A net effect has each key once, names its own deletes, and goes into a table that may have rows."""
    return replace(load, removal=None, may_repeat_keys=False, starts_empty=False)


def with_old_keys(load: Load) -> Load:
    """The load of rows that are followed by the keys which they have in the target, in further columns."""
    old_key = tuple(f"{OWN_PREFIX}old{at}" for at in range(len(load.key)))
    key = load_of_columns(load, load.key)
    added = [replace(column, name=name, autoincrement=False) for column, name in zip(key.columns, old_key, strict=True)]
    return replace(
        load,
        read=replace(load.read, columns=(*load.read.columns, *key.read.columns)),
        target=replace(load.target, columns=(*load.target.columns, *added)),
        columns=(*load.columns, *added),
        old_key=old_key,
        inserts=False,
    )


def copy_rows(target: ReplicaTarget, step: Copy, rows: pa.RecordBatch) -> None:
    taken = target.write(step, iter([rows]))
    if taken != rows.num_rows and not step.load.target.triggers:
        raise DataError(f"{step.load.name}: {rows.num_rows:,} rows were sent, and the target took {taken:,}.")


def missing_row_message(load: Load) -> str:
    return (
        f"{load.name}: an update leaves out a value, and the target lacks the row that has it. "
        "Copy the table afresh, as with full_refresh."
    )
