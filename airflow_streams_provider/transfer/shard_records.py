"""What the ledger stores of a table that shards share, beside the table's own record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ..core.state import StoredConstraints, TableHistory


@dataclass(frozen=True)
class Sharing:
    """One for the table. It changes seldom, so the shards' writes have no entry in common."""

    columns: Sequence[str]  # that tell the shards apart
    table_epoch: str  # it describes the table only in this epoch
    added: Sequence[str] = ()  # the columns that `evolve` has added, in order
    constraints: StoredConstraints = field(default_factory=dict)  # those that a shard's source has brought


@dataclass(frozen=True)
class ShardRecord:
    """One for each shard. The first fields take the place of those that `TableHistory` has for a whole table."""

    epoch: str = ""
    writes: int = 0
    commits: int = 0
    last_run: Mapping[str, Any] = field(default_factory=dict)
    cursors: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    masks: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""  # the shard's columns and values
    table_epoch: str = ""
    cursor_columns: Sequence[str] = ()  # that its cursors' streams write
    added_seen: int = 0  # how many of `Sharing.added` there were when it was stored

    def brought_up_to_date(self, table: TableHistory, sharing: Sharing | None) -> Self:
        """Without what another writer has made untrue, by creating the table again or by adding a column."""
        if self.table_epoch != table.epoch:
            return replace(self, epoch="", writes=0, last_run={}, cursors={})
        added_since = sharing.added[self.added_seen :] if sharing else ()
        return replace(self, cursors={}) if set(added_since) & set(self.cursor_columns) else self

    def within(self, table: TableHistory) -> TableHistory:
        """The table's history, as this shard sees it."""
        return replace(
            table,
            epoch=self.epoch,
            writes=self.writes,
            commits=self.commits,
            last_run=self.last_run,
            cursors=self.cursors,
            masks=self.masks,
        )

    def updated_to(self, history: TableHistory) -> Self:
        """The reverse of `within`."""
        return replace(
            self,
            epoch=history.epoch,
            writes=history.writes,
            commits=history.commits,
            last_run=history.last_run,
            cursors=history.cursors,
            masks=history.masks,
        )
