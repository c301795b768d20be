"""Writes the net effect of one run of changes into a target that takes only bulk loads, and has no foreign keys."""

from collections.abc import Sequence
from dataclasses import replace
from uuid import uuid4

import pyarrow as pa

from ...core import plan as p
from ...core.errors import DataError
from ...core.names import staging_name
from ...core.plan import Phase
from ...engines.base import ReplicaTarget
from .keyed import Keyed, keys_of, narrowed
from .net import Origin, Rows, net_effect
from .run_writer import copy_rows, lacks_row


class BulkRunWriter:
    trusts_inserts = False  # a load overwrites a key that is there, so there is no second way to try

    def __init__(self, target: ReplicaTarget) -> None:
        self._target = target

    def write(self, parts: Sequence[Keyed], *, moves_rows: bool) -> None:
        """A load can't change a key, so whatever `moves_rows` says, that is a delete and an insert."""
        for part in parts:
            load = replace(part.load, removal=None, may_repeat_keys=False, starts_empty=False)
            net = net_effect(part, may_move=False, keeps_old_keys=False)
            if net.deleted.num_rows:
                self._load(keys_of(load, load.key, "gone"), net.deleted)
            for rows in net.written:
                self._load(_load_of(load, rows), rows.values)

    def truncate(self, loads: Sequence[p.Load]) -> None:
        """Swaps an empty table in for each."""
        token, prefix = uuid4().hex[:8], self._target.dialect.capabilities.own_prefix
        swaps = tuple(
            p.Swap(
                load.target,
                staging_name(load.name, token, prefix),
                retired=staging_name(load.name, f"{token}_old", prefix),
                created=False,
                expect_empty=False,
            )
            for load in loads
        )
        self._target.execute(p.CreateStaging(Phase.WRITE, swaps))
        self._target.execute(p.Publish(Phase.WRITE, swaps))

    def _load(self, load: p.Load, rows: pa.RecordBatch) -> None:
        copy_rows(self._target, p.Copy(Phase.WRITE, load, load.name), rows)


def _load_of(whole: p.Load, rows: Rows) -> p.Load:
    """A load that does not insert keeps the values of the columns that it lacks, and fails on a missing row."""
    left_out = tuple(column.name for column in whole.columns if column.name not in rows.columns)
    if left_out and rows.origin is Origin.SHUFFLED:
        # Not `CopyNeeded`, since here each key change would take a whole copy.
        raise DataError(lacks_row(whole))
    return narrowed(whole, rows.columns, left_out=left_out, inserts=not left_out and rows.origin is not Origin.SAME)
