"""Has PostgreSQL evaluate a table's filter on logged values, and says what its log lacks for that."""

from collections.abc import Iterator, Sequence
from typing import Final

import pyarrow as pa

from ....core.cdc.row_filter import named_columns
from ....core.schema import Column, TableName, TableSchema
from ....core.sqltext import enclosed
from ...log_filters import Selection
from ..fragments import named_tables_and_partitions
from ..replica_identity import Query, TableIdentity, read_identities
from ..syntax import SYNTAX
from ..text import to_text

_PLACE: Final = "_streams_place"
_WITH_LARGE_VALUES: Final = f"""
SELECT DISTINCT given.schema, given.name FROM {named_tables_and_partitions(leaves_only=True)}
WHERE c.relreplident <> 'f' AND pg_relation_size(nullif(c.reltoastrelid, 0)) > 0"""


def selected_rows(
    query: Query, table: TableSchema, where: str, columns: Sequence[Column], values: pa.RecordBatch
) -> list[int]:
    """The values get the types and collations of the table's columns, and their rows the table's name."""
    arrays = [f"generate_series(0, {values.num_rows - 1})"]
    selected = [f"c0 AS {_PLACE}"]
    for at, (column, array) in enumerate(zip(columns, values.columns, strict=True), start=1):
        arrays.append(f"unnest({_text_array(array)})")
        collation = f" COLLATE {column.collation}" if column.collation else ""
        selected.append(f"c{at}::{column.type.native}{collation} AS {SYNTAX.quote(column.name)}")
    aliases = ", ".join(f"c{at}" for at in range(len(arrays)))
    rows = f"SELECT {', '.join(selected)} FROM ROWS FROM ({', '.join(arrays)}) logged ({aliases})"
    sql = f"SELECT {_PLACE} FROM ({rows}) {SYNTAX.quote(table.name.name)} WHERE {enclosed(where, table.engine)}"
    return [int(place) for (place,) in query(sql)]


def _text_array(array: pa.Array) -> str:
    """One constant, which the server reads far faster than a list of them."""

    def element(text: str | None) -> str:
        return "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    elements = ",".join(map(element, to_text(array).to_pylist()))
    return SYNTAX.literal(f"{{{elements}}}") + "::text[]"


def filter_problems(query: Query, selections: Sequence[Selection]) -> Iterator[str]:
    """The values that a filter needs, and that the log lacks."""
    identities = read_identities(query, [selection.table.name for selection in selections])
    for selection in selections:
        table = selection.table
        columns = named_columns(table, selection.where)
        if generated := [column for column in columns if column.generated]:
            yield (
                f"The log of {table.name} leaves out the generated column {generated[0].name!r}, which its filter "
                "names. Write the column's formula in its place."
            )
        elif selection.needs_old_values and table.name in identities:
            yield from _old_value_problems(selection, identities[table.name], [column.name for column in columns])


def _old_value_problems(selection: Selection, identity: TableIdentity, names: Sequence[str]) -> Iterator[str]:
    for leaf in identity.leaves:
        if leaf.logs(names):
            continue
        remedy = "Filter by the columns of its replica identity"
        if not leaf.virtual_columns:  # with one, FULL would make the source's updates fail
            remedy += f", or run: ALTER TABLE {leaf.name} REPLICA IDENTITY FULL;"
        yield (
            f"The log does not tell whether a changed row of {leaf.name} was within the filter, and its key does not "
            f"either: {selection.needs_old_values}. {remedy}{'' if remedy.endswith(';') else '.'}"
        )


def large_value_warnings(query: Query, filtered: Sequence[TableName]) -> Iterator[str]:
    for row in query(_WITH_LARGE_VALUES.format(names=SYNTAX.name_list(filtered))):
        yield (
            f"{TableName(*row)} has large values, which the log leaves out of an update that does not change them. "
            "If such a row enters the filter, or the filter reads such a value among others, the table is copied "
            "again. REPLICA IDENTITY FULL avoids that."
        )
