"""Inserts rows that refer to each other. DuckDB looks for a parent only among the rows of earlier statements."""

from collections.abc import Callable, Sequence
from typing import Final

from ...core.errors import DataError
from ...core.plan import Load
from ...core.remedies import FOR_A_BAD_ROW
from ...core.schema import ForeignKey
from .ddl import DuckdbDialect
from .session import WritingSession

_WAITING: Final = "_streams_waiting"
_READY: Final = "_streams_ready"


def self_references(load: Load) -> list[ForeignKey]:
    """The table's keys to itself whose values the load writes."""
    keys = load.target.foreign_keys
    return [key for key in keys if key.parent == load.name and set(key.columns) <= load.source_names.keys()]


def insert_parents_first(
    session: WritingSession, sql: DuckdbDialect, load: Load, names: Sequence[str], insert_into: Callable[[str], int]
) -> int:
    """Has the rows, with these columns, inserted into a temporary table. Then moves one generation at a time."""
    table, columns = sql.table(load.name), sql.names(names)
    session.run(f"CREATE OR REPLACE TEMP TABLE {_WAITING} AS SELECT {columns} FROM {table} LIMIT 0")
    count = insert_into(_WAITING)
    is_ready = " AND ".join(
        f"({' OR '.join(f'c.{sql.quote(name)} IS NULL' for name in key.columns)} "
        f"OR EXISTS (SELECT 1 FROM {table} t WHERE {sql.child_refers_to_parent(key)}))"
        for key in self_references(load)
    )
    while session.run(
        f"CREATE OR REPLACE TEMP TABLE {_READY} AS SELECT * FROM {_WAITING} c WHERE {is_ready};\n"
        f"DELETE FROM {_WAITING} c WHERE {is_ready};\n"
        f"INSERT INTO {table} ({columns}) SELECT * FROM {_READY}"
    ):
        pass
    if left := session.value(f"SELECT count(*) FROM {_WAITING}"):
        raise DataError(
            f"{load.name}: {left} of its rows refer to a row that is missing, to themselves, or to each other in a "
            "cycle. DuckDB's foreign keys allow none of these.",
            remedies=["create the table without its foreign key", *FOR_A_BAD_ROW],
        )
    return count
