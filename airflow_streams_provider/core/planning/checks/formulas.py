"""Whether a target's generated columns provably compute the values that the source has."""

from collections.abc import Iterator

from ...column_map import BoundColumn
from ...compare import takes_no_values, too_narrow
from ...findings import Finding, error
from ...plan import TablePlan
from ...remedies import Remedy, use_policy
from ...schema import Column, Default
from ...sqltext import plain_words
from ...types import NUMBERS


def check_formulas(table: TablePlan) -> Iterator[Finding]:
    """Under every policy, since no value is written to such a column, and so none is checked."""
    load = table.load
    if table.is_new or not load:
        return
    for column in table.columns:
        found, name = column.found, column.wanted.name
        if not (found and found.generated):
            continue
        if not (load.inserts or load.updates or found.name in load.key):
            continue
        if not column.source.generated:
            yield takes_no_values(table.name, column)
        elif cause := _why_values_may_differ(
            column, column.source.generated, found, found.generated, table.target.engine
        ):
            yield error(
                "formula_differs",
                table.name,
                f"Column {name!r} is generated as {found.generated.sql} in the target, {cause}.",
                "make it an ordinary column",
                use_policy("drop_and_recreate"),
                Remedy("leave it out with columns to keep the target's formula", uses="columns"),
                column=name,
            )


def _why_values_may_differ(
    column: BoundColumn, in_source: Default, found: Column, in_target: Default, engine: str
) -> str | None:
    if not (in_source.sql or in_target.sql):  # the server's own value, such as a rowversion
        return None
    if not column.wanted.generated:
        return f"which may not give the values of the source's {in_source.sql}"
    if not _is_same_formula(column.wanted.generated.sql, in_target.sql, engine):
        return f"and as {in_source.sql} in the source"
    if found.type.kind in NUMBERS and too_narrow(column):
        return f"but as {found.type}, where the source has {column.source.type}"
    return None


def _is_same_formula(ours: str, theirs: str, engine: str) -> bool:
    """A server that is given a formula as another one printed it may print it differently again."""
    if plain_words(ours, engine) == plain_words(theirs, engine):
        return True
    from ...sqltrees import have_same_tree  # sqlglot is slow to import, and seldom needed

    return have_same_tree(ours, theirs, engine)
