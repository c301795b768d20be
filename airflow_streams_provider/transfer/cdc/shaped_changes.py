"""Gives logged changes the columns that a stream computes, as a load gives them to its rows."""

from dataclasses import replace
from datetime import UTC, datetime

from ...core.added_columns import time_text
from ...core.plan import Load
from ...core.schema import Constant
from ...engines.changes import Changes
from ...engines.values.computed import computed_batch


def at_present(load: Load) -> Load:
    """A load is bound once, and may be written for hours."""
    return load.at(time_text(datetime.now(UTC))) if load.time else load


def shaped(changes: Changes, load: Load) -> Changes:
    """The changes with the columns of the load's read. No masked value is left in them."""
    columns = load.read.columns
    if not any(column.computed for column in columns):
        return changes
    count = len(changes.ops)
    stored = dict(zip((column.name for column in changes.columns), changes.rows.columns, strict=True))
    varying = [column for column in columns if not isinstance(column.computed, Constant)]
    before = {
        column.name: computed_batch([column], changes.before, count).column(0)
        for column in varying
        if column.name in changes.before
    }
    unchanged = {column.name: changes.unchanged[column.name] for column in varying if column.name in changes.unchanged}
    return replace(
        changes, columns=columns, rows=computed_batch(columns, stored, count), before=before, unchanged=unchanged
    )
