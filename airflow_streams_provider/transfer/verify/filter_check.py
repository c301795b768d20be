"""Asks the source whether its filter selects any of the rows that the target's filter leaves out.

A load and a verification translate a filter for the target in the same way. If that translation were wrong, the load
would leave a stale row, and the verification would not look at it. This check shares no code with the translation.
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


def check_translated_filter(scope: Scope, target: Source | None, connections: Connections) -> list[str]:
    """A problem, if the source's filter selects values that the target's leaves out."""
    where = scope.source.where
    if not (where and scope.target.where and isinstance(target, SqlDatabase)):
        return []
    names = mentioned(where, scope.source.table.engine, (column.name for column in scope.source.columns))
    positions = [at for at, column in enumerate(scope.source.columns) if column.name in names and not column.computed]
    if not positions:
        return []
    in_source = replace(scope.source, columns=tuple(scope.source.columns[at] for at in positions))
    in_target = replace(scope.live_target, columns=tuple(scope.target.columns[at] for at in positions))
    # This has a connection of its own, since the source's types may not take what other loads have put into the target.
    with connections.source() as source, suppress(ConfigError, DataError):
        if isinstance(source, SqlDatabase) and source.can_evaluate_filter(in_source.columns):
            values = target.values_left_out(in_target, MOST_VALUES)
            source.open_snapshot([])
            if values and source.selects_any(in_source, values):
                return [f"the target has rows within where={where!r} that it does not select, and were not compared"]
    return []
