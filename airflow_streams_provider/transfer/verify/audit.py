"""Lets the source judge the target's rows that a filter leaves out.

A load and a verification carry a filter to the target in the same way. If that way were wrong, the load would leave a
stale row, and the verification would not look at it. This check shares nothing with it.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Final

from ...core.errors import ConfigError, DataError
from ...core.sqltext import mentioned
from ...engines.base import Source, SqlDatabase
from ..connections import Connections
from .scope import Scope

MOST_VALUES: Final = 400  # SQLite joins at most 500 SELECTs


def misjudged_rows(scope: Scope, copies: Source | None, connections: Connections) -> list[str]:
    """A problem, if the source's filter selects values that the target's leaves out."""
    where, table = scope.source.where, scope.source.table
    if not (where and scope.target.where and isinstance(copies, SqlDatabase)):
        return []
    names = mentioned(where, table.engine, (column.name for column in scope.source.columns))
    pairs = [pair for pair in zip(scope.source.columns, scope.target.columns, strict=True) if pair[0].name in names]
    if not pairs:
        return []
    ours, theirs = zip(*pairs, strict=True)
    # On a connection of its own, since the source's types may not take what other loads have put into the target.
    with connections.source() as source, suppress(ConfigError, DataError):
        if isinstance(source, SqlDatabase) and source.can_judge(ours):
            values = copies.values_left_out(replace(scope.target, columns=theirs), MOST_VALUES)
            source.open_snapshot([])
            if values and source.selects_any(replace(scope.source, columns=ours), values):
                return [f"the target has rows within where={where!r} that it does not select, and were not compared"]
    return []
