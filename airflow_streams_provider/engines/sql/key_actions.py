"""Keeps the actions of a target's foreign keys from deleting or changing rows that the source left alone."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ...core.graph import acts_on_update
from ...core.plan import Load
from ...core.schema import ForeignKey
from ..change_writer import KeyWouldAct

if TYPE_CHECKING:
    from .target import SqlTarget


class KeyActions:
    """Each check comes before the statements that it is about, and raises `KeyWouldAct`."""

    def __init__(self, target: "SqlTarget") -> None:
        self._target, self._session, self._sql = target, target.session, target.dialect

    def check_emptying(self, keys: Sequence[ForeignKey]) -> None:
        for key in keys:
            if self._refer(key, self._sql.table(key.table), self._sql.table(key.parent)):
                raise self._refusal(key, "DELETE")

    def check_deletes(
        self, loads: Sequence[Load], keys: Sequence[ForeignKey], still_referenced_by: Sequence[ForeignKey] = ()
    ) -> None:
        """Children that these loads delete too don't count."""
        deleting = [load for load in loads if not load.soft_delete]
        for key in keys:
            going = [self._sql.is_removed(load, still_referenced_by) for load in deleting if load.name == key.table]
            for load in deleting:
                if load.name == key.parent and self._refer(
                    key, self._children(key, going), self._deleted(key, load, still_referenced_by)
                ):
                    raise self._refusal(key, "DELETE")

    def has_children(self, key: ForeignKey, deleted: Load) -> bool:
        return self._refer(key, self._sql.table(key.table), self._deleted(key, deleted, ()))

    def check_updates(self, loads: Sequence[Load], keys: Sequence[ForeignKey]) -> None:
        for key, parents in self._changing(loads, keys):
            if self._refer(key, self._sql.table(key.table), parents):
                raise self._refusal(key, "UPDATE")

    def check_logged_updates(self, loads: Sequence[Load], keys: Sequence[ForeignKey], *, as_one: bool) -> None:
        """An action may reach the children that `loads` write or delete afterwards, as long as it leaves them found.

        With `as_one` it comes last instead, so none of the children may be written with a value that it acts on.
        """
        sql = self._sql
        for key, parents in self._changing([load for load in loads if load.updates], keys):
            ours = [load for load in loads if load.name == key.table]
            written = [load for load in ours if set(key.columns) <= load.source_names.keys() and not load.removal]
            if any(set(key.columns) & set(load.key) for load in ours):  # the action gives them new keys
                covered = [load for load in written if load.old_key]
            else:
                covered = written + [load for load in ours if load.removal and not load.soft_delete]
            tests = [sql.among(load.key, sql.staging(load), columns=load.old_key) for load in covered]
            children = [self._children(key, tests), *(map(sql.staging, written) if as_one else ())]
            if any(self._refer(key, rows, parents) for rows in children):
                raise self._refusal(key, "UPDATE")

    def _changing(self, loads: Sequence[Load], keys: Sequence[ForeignKey]) -> Iterator[tuple[ForeignKey, str]]:
        """Each key with the parents, as they are now, whose referenced values an update changes."""
        sql = self._sql
        for key in filter(acts_on_update, keys):
            for load in loads:
                columns = [column for column in sql.updated_columns(load) if column.name in key.parent_columns]
                if load.name == key.parent and columns:
                    referenced = sql.names(key.parent_columns, "t")
                    yield key, f"(SELECT {referenced} FROM {sql.matched(load)} WHERE {sql.differs(columns)})"

    def _deleted(self, key: ForeignKey, load: Load, still_referenced_by: Sequence[ForeignKey]) -> str:
        sql = self._sql
        rows = f"{sql.relation(load.target)} t WHERE {sql.is_removed(load, still_referenced_by)}"
        return f"(SELECT {sql.names(key.parent_columns, 't')} FROM {rows})"

    def _children(self, key: ForeignKey, unless: Sequence[str]) -> str:
        table = self._sql.table(key.table)
        if not unless:
            return table
        excluded = " OR ".join(f"({test})" for test in unless)
        return f"(SELECT {self._sql.names(key.columns, 't')} FROM {table} t WHERE NOT ({excluded}))"

    def _refer(self, key: ForeignKey, children: str, parents: str) -> bool:
        # A count, since a LIMIT makes the planner bet on an early match, and there is usually none.
        query = f"SELECT count(*) FROM {children} c JOIN {parents} t ON {self._sql.refers(key)}"
        return bool(int(self._session.value(query + self._sql.locking_read)))

    def _refusal(self, key: ForeignKey, event: str) -> KeyWouldAct:
        action = key.on_delete if event == "DELETE" else key.on_update
        return KeyWouldAct(
            f"{key.table}: the target's {key}{f', {key.name},' if key.name else ''} is ON {event} {action}, and the "
            f"source has {event.lower()}d rows of {key.parent} and left their children as they were. Either the source "
            "lacks that key, or it wrote with foreign_key_checks off or as a replica. "
            "Only a table outside the stream may follow, with cascade=True. "
            f"{self._target.drop_advice(key)}",
            key,
        )
