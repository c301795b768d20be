"""Keeps a target's ON DELETE and ON UPDATE actions from deleting or changing rows that the source left alone."""

from collections.abc import Callable, Iterator, Sequence

from ...core.graph import acts_on_update
from ...core.plan import Load
from ...core.remedies import Remedy
from ...core.schema import ForeignKey
from ..change_writer import ForeignKeyActionError
from .dialect import SqlDialect
from .session import Session


class KeyActions:
    """Each check runs before the statements that it is about, and raises `ForeignKeyActionError` if it fails."""

    def __init__(self, session: Session, dialect: SqlDialect, drop_remedy: Callable[[ForeignKey], Remedy]) -> None:
        self._session = session
        self._sql = dialect
        self._drop_remedy = drop_remedy

    def check_emptying(self, keys: Sequence[ForeignKey]) -> None:
        """Check that the parent tables of these keys can be emptied."""
        for key in keys:
            children = self._sql.table(key.table)
            if in_shard := " AND ".join(self._sql.has_values(key.shard)):
                children = f"(SELECT {self._sql.names(key.columns)} FROM {children} WHERE {in_shard})"
            if self._any_refers(key, children, self._sql.table(key.parent)):
                raise self._refusal(key, "DELETE")

    def check_deletes(
        self, loads: Sequence[Load], keys: Sequence[ForeignKey], still_referenced_by: Sequence[ForeignKey] = ()
    ) -> None:
        """Check the deletes of these loads. Children that the loads delete too don't count."""
        deleting = [load for load in loads if not load.soft_delete]
        for key in keys:
            is_deleted = [
                self._sql.is_removed(load, still_referenced_by) for load in deleting if load.name == key.table
            ]
            children = self._children(key, unless=is_deleted)
            for load in deleting:
                if load.name != key.parent:
                    continue
                if self._any_refers(key, children, self._deleted_parents(key, load, still_referenced_by)):
                    raise self._refusal(key, "DELETE")

    def has_children(self, key: ForeignKey, deleting: Load) -> bool:
        """Whether any row refers through the key to a row that the load deletes."""
        return self._any_refers(key, self._sql.table(key.table), self._deleted_parents(key, deleting, ()))

    def check_updates(self, loads: Sequence[Load], keys: Sequence[ForeignKey]) -> None:
        """Check that these loads change no value that a child refers to."""
        for key, parents in self._updated_parents(loads, keys):
            if self._any_refers(key, self._sql.table(key.table), parents):
                raise self._refusal(key, "UPDATE")

    def check_logged_updates(self, loads: Sequence[Load], keys: Sequence[ForeignKey], *, as_one: bool) -> None:
        """Like `check_updates`, for CDC, whose loads may hold the changes of the children too.

        An action may reach a child that the loads write or delete afterwards, provided that they can still find it.
        With `as_one` the action comes last instead, so no child may be written with a value that it acts on.
        """
        sql = self._sql
        for key, parents in self._updated_parents([load for load in loads if load.updates], keys):
            child_loads = [load for load in loads if load.name == key.table]
            writing = [
                load for load in child_loads if set(key.columns) <= load.source_names.keys() and not load.removal
            ]
            action_changes_their_keys = any(set(key.columns) & set(load.key) for load in child_loads)
            if action_changes_their_keys:
                overwriting = [load for load in writing if load.old_key]
            else:
                overwriting = writing + [load for load in child_loads if load.removal and not load.soft_delete]
            is_overwritten = [
                sql.is_in_rows(load.key, sql.temporary_table_sql(load), columns=load.old_key) for load in overwriting
            ]
            children = [self._children(key, unless=is_overwritten)]
            if as_one:
                children += map(sql.temporary_table_sql, writing)
            if any(self._any_refers(key, rows, parents) for rows in children):
                raise self._refusal(key, "UPDATE")

    def _updated_parents(self, loads: Sequence[Load], keys: Sequence[ForeignKey]) -> Iterator[tuple[ForeignKey, str]]:
        """Each key that acts on updates, with a subquery for the referenced values that a load is about to change."""
        sql = self._sql
        for key in filter(acts_on_update, keys):
            for load in loads:
                columns = [column for column in sql.updated_columns(load) if column.name in key.parent_columns]
                if load.name == key.parent and columns:
                    referenced = sql.names(key.parent_columns, "t")
                    yield (
                        key,
                        f"(SELECT {referenced} FROM {sql.staged_joined_to_target(load)} WHERE {sql.differs(columns)})",
                    )

    def _deleted_parents(self, key: ForeignKey, load: Load, still_referenced_by: Sequence[ForeignKey]) -> str:
        """A subquery for the referenced values of the rows that the load deletes."""
        sql = self._sql
        rows = f"{sql.relation(load.target)} t WHERE {sql.is_removed(load, still_referenced_by)}"
        return f"(SELECT {sql.names(key.parent_columns, 't')} FROM {rows})"

    def _children(self, key: ForeignKey, *, unless: Sequence[str]) -> str:
        """The key's own table, without the rows that meet any of these conditions."""
        table = self._sql.table(key.table)
        if not unless:
            return table
        excluded = " OR ".join(f"({test})" for test in unless)
        return f"(SELECT {self._sql.names(key.columns, 't')} FROM {table} t WHERE NOT ({excluded}))"

    def _any_refers(self, key: ForeignKey, children: str, parents: str) -> bool:
        # It counts, since a LIMIT makes the server's planner expect an early match, and there is usually none.
        query = f"SELECT count(*) FROM {children} c JOIN {parents} t ON {self._sql.child_refers_to_parent(key)}"
        return int(self._session.value(query + self._sql.locking_read)) > 0

    def _refusal(self, key: ForeignKey, event: str) -> ForeignKeyActionError:
        action = key.on_delete if event == "DELETE" else key.on_update
        named_key = f"{key}, {key.name}," if key.name else str(key)
        follow = Remedy(f"set cascade=True if {key.table} is outside the stream and should follow", {"cascade": True})
        return ForeignKeyActionError(
            f"{key.table}: the target's {named_key} is ON {event} {action}, and the source has {event.lower()}d rows "
            f"of {key.parent} and left their children as they were. Either the source lacks that key, or it wrote "
            "with foreign_key_checks off or as a replica.",
            key,
            remedies=[follow, self._drop_remedy(key)],
        )
