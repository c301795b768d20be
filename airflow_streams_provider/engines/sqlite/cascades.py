"""Runs the ON UPDATE actions of foreign keys with temporary triggers.

SQLite's own foreign keys are off during a write, so that no delete cascades. Their ON UPDATE actions are off too.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ...core.errors import StreamError
from ...core.graph import acts_on_update
from ...core.names import OWN_PREFIX
from ...core.plan import Load
from ...core.schema import ForeignKey, TableName
from .catalog import Catalog
from .ddl import SqliteDialect
from .session import SqliteSession


def reached_keys(dialect: SqliteDialect, loads: Sequence[Load], keys: Sequence[ForeignKey]) -> list[ForeignKey]:
    """The keys whose referenced columns the loads may update, directly or through another key's action."""
    changing: set[tuple[TableName, str]] = set()
    for load in loads:
        if load.updates and not load.starts_empty:
            assigned = [*dialect.updated_columns(load), *load.resets]
            changing |= {(load.name, c.name) for c in load.target.columns if c in assigned or c.generated}
    reached: list[ForeignKey] = []

    def is_next(key: ForeignKey) -> bool:
        return key not in reached and any((key.parent, name) in changing for name in key.parent_columns)

    while found := list(filter(is_next, keys)):
        reached += found
        changing |= {(key.table, name) for key in filter(acts_on_update, found) for name in key.columns}
    return reached


@contextmanager
def update_actions(session: SqliteSession, dialect: SqliteDialect, keys: Sequence[ForeignKey]) -> Iterator[None]:
    """Within this block, a temporary trigger does what each key's action would."""
    triggers = {f"{OWN_PREFIX}action{at}": key for at, key in enumerate(filter(acts_on_update, keys))}
    try:
        for name, key in triggers.items():
            old, new = dialect.names(key.parent_columns, "old"), dialect.names(key.parent_columns, "new")
            children = dialect.names(key.columns)
            values = new if key.on_update == "CASCADE" else _reset_values(session, dialect, key)
            session.run(
                f"CREATE TEMP TRIGGER {name} AFTER UPDATE ON main.{dialect.table(key.parent)} "
                f"WHEN ({old}) IS NOT ({new}) BEGIN "
                f"UPDATE {dialect.table(key.table)} SET ({children}) = ({values}) WHERE ({old}) = ({children}); END"
            )
        yield
    finally:
        for name in triggers:
            with suppress(StreamError):  # a cancelled write, whose rollback drops them
                session.run(f"DROP TRIGGER IF EXISTS temp.{name}")


def _reset_values(session: SqliteSession, dialect: SqliteDialect, key: ForeignKey) -> str:
    """What SET NULL or SET DEFAULT assigns to the key's columns."""
    if key.on_update == "SET NULL":
        return ", ".join("NULL" for _ in key.columns)
    child = Catalog(session, [key.table]).table(key.table)
    return ", ".join(dialect.default_of(child.by_name[name]) for name in key.columns)
