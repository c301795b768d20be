"""What PostgreSQL refuses in a table's definition, though other engines allow it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final, TypeVar

from ...core.findings import Finding, error
from ...core.names import cut, derived
from ...core.remedies import SET_TARGET_NAME, Remedy
from ...core.schema import Check, ForeignKey, Index, TableSchema

NAME_BYTES: Final = 63
# The names that every table has already, each with the name that a copied column gets in its place.
SYSTEM_COLUMNS: Final = {name: f"{name}_" for name in ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")}
MOST_INDEX_COLUMNS: Final = 32
_MOST_COLUMNS: Final = 1600

Named = TypeVar("Named", Index, Check, ForeignKey)


def column_name(name: str) -> str:
    """The name that a new column gets."""
    return SYSTEM_COLUMNS.get(name) or cut(name, NAME_BYTES)


def check_limits(table: TableSchema) -> Iterator[Finding]:
    if len(table.columns) > _MOST_COLUMNS:
        yield error(
            "too_many_columns",
            table.name,
            f"It has {len(table.columns):,} columns, and a PostgreSQL table takes {_MOST_COLUMNS:,}.",
            Remedy("choose fewer with Table(..., columns=)", uses="columns"),
            "copy it into several tables",
        )
    if "" in table.by_name:
        yield error(
            "column_name_empty",
            table.name,
            "A column's name is empty, which PostgreSQL does not allow.",
            Remedy("rename it in a query", uses="query"),
            "give it a name in the source",
            column="",
        )
    if table.name.schema.startswith("pg_"):
        yield error(
            "schema_name_reserved",
            table.name,
            "PostgreSQL reserves the schemas whose names start with pg_.",
            "set another schema",
            SET_TARGET_NAME,
        )


def with_distinct_names(table: TableSchema) -> TableSchema:
    """Rename constraints so that no two have one name. Other engines allow that across kinds, or have longer names."""
    has_unnamed_key = any(index.primary and not index.name for index in table.indexes)
    taken = (
        {f"{cut(table.name.name, NAME_BYTES - len('_pkey'))}_pkey"} if has_unnamed_key else set()
    )  # as the server will name it

    def distinct(item: Named) -> Named:
        if item.name in taken:
            item = replace(item, name=derived(table.name.name, item.name, str(len(taken))))
        if item.name:
            taken.add(item.name)
        return item

    # Only an index that backs a constraint shares its name with the others.
    indexes = tuple(map(distinct, table.indexes))
    taken -= {index.name for index in indexes if not (index.primary or index.constraint)}
    checks = tuple(map(distinct, table.checks))
    return replace(table, indexes=indexes, checks=checks, foreign_keys=tuple(map(distinct, table.foreign_keys)))
