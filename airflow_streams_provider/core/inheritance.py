"""PostgreSQL shows the rows of a table's children in the table itself. A stream must say what becomes of those."""

from collections.abc import Collection, Sequence
from typing import Final

from .findings import Finding, error
from .listing import Listing, Relation, TableFinder
from .names import standard_quoted
from .schema import TableName, TableSchema
from .wording import first_few

_MOST_NAMED: Final = 10  # in a refusal


def unselected_source_children(listing: Listing, chosen: Sequence[Relation], excluded: set[TableName]) -> list[str]:
    if not listing.find_children:
        return []
    tables = [relation.name for relation in chosen if relation.kind != "query"]
    problems = []
    for parent, children in listing.find_children(tables, {*tables, *excluded}).items():
        select_all = "SELECT * FROM " + ".".join(map(standard_quoted, parent))
        problems.append(
            f"{parent} also shows the rows of tables that inherit from it and are not selected: "
            f"{first_few(children, _MOST_NAMED)}. Select them too, or name them in exclude to copy only its own rows. "
            f"To copy all rows into one table, use Table({str(parent)!r}, query={select_all!r})."
        )
    return problems


def unselected_target_children(
    table: TableSchema, selected: Collection[TableName], exclude: Sequence[str]
) -> Finding | None:
    """Why a target's table can't be changed or verified: its readers also see rows that we would pass over."""
    finder = TableFinder(Listing(tuple(map(Relation, table.children)), table.name.schema, None))
    excluded = {relation.name for pattern in exclude for relation in finder.find(pattern)}
    children = [child for child in table.children if child not in selected and child not in excluded]
    if not children:
        return None
    return error(
        "inherited_rows",
        table.name,
        "In the target it also shows the rows of tables that inherit from it and are not selected: "
        f"{first_few(children, _MOST_NAMED)}.",
        "select them too",
        "empty them",
        "detach them with ALTER TABLE ... NO INHERIT",
        f"leave their rows as they are by matching them in exclude, as with '*{children[0]}'",
    )
