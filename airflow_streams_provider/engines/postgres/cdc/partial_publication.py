"""Checks a publication that has a column list or a row filter against what the stream needs.

Only a DBA's can have them. We make neither, since PostgreSQL then refuses to drop or retype the columns that they name,
and fails the application's updates once the replica identity no longer fits them.
"""

from collections.abc import Iterator, Sequence

from ....core.sqltext import enclosed
from ...log_filters import Selection
from ..replica_identity import Query, TableIdentity, read_identities
from ..syntax import SYNTAX
from .publication import Publication, PublishedPart


def partial_publication_problems(
    query: Query, publication: Publication, selections: Sequence[Selection]
) -> Iterator[str]:
    """Call this after `Requirements.problems`, which has read the publication."""
    partial = [selection for selection in selections if selection.table.name in publication.partial]
    if not partial:
        return
    identities = read_identities(query, [selection.table.name for selection in partial])
    for selection in partial:
        name = selection.table.name
        part, identity = publication.partial[name], identities[name]
        columns = _column_list(selection, identity, part)
        keeps_filter = part.row_filter is None or _is_same_filter(query, selection, part.row_filter)
        if columns == part.columns and keeps_filter:
            continue
        listed = f" ({SYNTAX.names(columns)})" if columns else ""
        where = f" WHERE ({part.row_filter})" if part.row_filter and keeps_filter else ""
        again = f"{publication.member_statement('DROP', [name])}; {publication.member_statement('ADD', [name])}"
        yield f"{_problem(selection, part, columns)} run: {again}{listed}{where};"


def _problem(selection: Selection, part: PublishedPart, columns: Sequence[str] | None) -> str:
    """It ends with the start of the remedy."""
    name = selection.table.name
    if columns == part.columns:
        return (
            f"The publication filters the rows of {name} by {part.row_filter}, and the stream does not. "
            "Give the table that same filter in where, or"
        )
    if columns is None:
        return (
            f"The publication lists the columns of {name}, which has REPLICA IDENTITY FULL, so the source can't "
            "update or delete its rows. To publish them all,"
        )
    lacking = ", ".join(repr(column) for column in columns if column not in (part.columns or ()))
    return (
        f"The publication's column list for {name} lacks {lacking}. "
        "Put a column in exclude_columns if no key or filter needs it, or"
    )


def _column_list(selection: Selection, identity: TableIdentity, part: PublishedPart) -> list[str] | None:
    """The publication's list with all that it must have, or None if the table has no list, or can't have one."""
    if part.columns is None or any(leaf.is_full for leaf in identity.leaves):
        return None
    copied = (column.name for column in selection.table.columns if not column.generated)  # the target computes those
    needed = [name for name in copied if name in selection.columns]
    needed += [name for leaf in identity.leaves for name in leaf.identity_columns]
    return list(dict.fromkeys([*part.columns, *needed]))


def _is_same_filter(query: Query, selection: Selection, row_filter: str) -> bool:
    """Whether the server makes the same expression of both. It prints them in the plan of a query."""
    if not selection.where:
        return False
    both = f"{enclosed(selection.where, 'postgres')}, ({row_filter})"
    ((plans,),) = query(f"EXPLAIN (VERBOSE, FORMAT JSON) SELECT {both} FROM ONLY {SYNTAX.table(selection.table.name)}")
    ours, theirs = plans[0]["Plan"]["Output"]
    return bool(ours == theirs)
