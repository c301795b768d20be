"""Whether a target's generated columns provably compute the values that the source has."""

import re
from collections.abc import Iterator

from .compare import TAKES_NO_VALUES, Pair, pair_columns, too_narrow
from .findings import Finding, Severity
from .plan import TablePlan
from .sqltext import tokens
from .types import NUMBERS


def check_formulas(table: TablePlan) -> Iterator[Finding]:
    """Under every policy, since no value is written to such a column, and so none is checked."""
    load = table.load
    if table.is_new or not (load and table.origin and table.wanted):
        return
    for pair in pair_columns(table.origin, table.wanted, table.target):
        is_used = pair.found and (load.inserts or load.updates or pair.found.name in load.key)
        if is_used and (problem := _problem(pair, table.target.engine)):
            yield Finding(Severity.ERROR, table.name, f"Column {pair.wanted.name!r} {problem}")


def _problem(pair: Pair, engine: str) -> str | None:
    source, wanted, found = pair.source, pair.wanted, pair.found
    if not (found and found.generated):
        return None
    if not source.generated:
        return TAKES_NO_VALUES
    if not (source.generated.sql or found.generated.sql):  # the server's own stamp, such as a rowversion
        return None
    if not wanted.generated:
        cause = f"which may not give the values of the source's {source.generated.sql}"
    elif not _is_same_formula(wanted.generated.sql, found.generated.sql, engine):
        cause = f"and as {source.generated.sql} in the source"
    elif found.type.kind in NUMBERS and too_narrow(pair):
        cause = f"but as {found.type}, where the source has {source.type}"
    else:
        return None
    return (
        f"is generated as {found.generated.sql} in the target, {cause}. Make it an ordinary column, "
        "use drop_and_recreate, or leave it out with columns to keep the target's formula."
    )


def _is_same_formula(ours: str, theirs: str, engine: str) -> bool:
    """A server that is given a formula as another one printed it may print it differently again."""
    if _words(ours, engine) == _words(theirs, engine):
        return True
    from .sqltrees import parse_alike  # sqlglot is slow to import, and seldom needed

    return parse_alike(ours, theirs, engine)


def _words(sql: str, engine: str) -> list[str]:
    """Without the quotes that a design puts around a plain name."""
    return [re.sub(r'^"([a-z_][a-z0-9_]*)"$', r"\1", token.text) for token in tokens(sql, engine)]
