"""Reads a plan the way that these tests speak of it."""

import re

from airflow_streams_provider.core import plan as p

KEEP = {"schema_policy": "create_missing_only"}
APPEND = {**KEEP, "write_mode": "append"}
REFRESH = {**KEEP, "write_mode": "truncate_and_load"}
UPSERT = {**KEEP, "write_mode": "upsert"}
MIRROR = {**UPSERT, "delete_missing": True}
RECREATE = {"schema_policy": "drop_and_recreate"}
EVOLVE = {"schema_policy": "evolve", "write_mode": "upsert"}
ONE_DAY = {"window_start": "2024-01-01", "window_end": "2024-01-02"}


def _has(messages, pattern):
    return any(re.search(pattern, message) for message in messages)


def accepted(plan):
    assert not plan.errors, plan.errors
    return plan


def refused(plan, *patterns):
    for pattern in patterns:
        assert _has(plan.errors, pattern), f"no error matches {pattern!r}: {plan.errors}"
    assert plan.errors
    return plan


def warned(plan, *patterns):
    for pattern in patterns:
        assert _has(accepted(plan).warnings, pattern), f"no warning matches {pattern!r}: {plan.warnings}"
    return plan


def silent(plan):
    assert not accepted(plan).warnings, plan.warnings
    return plan


def table_of(plan, name="t"):
    (found,) = (table for table in plan.tables if table.name.name == name)
    return found


def action(plan, name="t"):
    return table_of(accepted(plan), name).action


def load(plan, name="t"):
    return table_of(accepted(plan), name).load


def destroys(plan):
    return [f"{table.name}: {what}" for table, what in plan.destroys]


def steps(plan, kind):
    return [step for step in accepted(plan).steps if isinstance(step, kind)]


def step(plan, kind):
    (found,) = steps(plan, kind)
    return found


def names(things):
    """The names of some columns, or the bare names of some tables or loads."""
    return [getattr(thing.name, "name", thing.name) for thing in things]


def tables_in(step):
    """The bare names of the tables that a step is about."""
    match step:
        case p.CheckShrink() | p.RemoveFiles():
            return names([step.scope.table])
        case p.Drop() | p.Create() | p.Analyze():
            return names(step.tables)
        case p.Restore() | p.Alter() | p.AddConstraints():
            return names([step.table])
        case p.Reshape():
            return names([step.after])
        case p.CreateStaging() | p.Publish():
            return names(swap.table for swap in step.swaps)
        case p.Empty():
            return names([*step.truncated, *step.deleted])
        case p.Copy() | p.WriteSql():
            return names([step.load])
        case p.FillStaging():
            return names(copy.load for copy in step.copies)
        case p.Merge() | p.Remove() | p.AdvanceSequences():
            return names(step.loads)
        case p.CheckReferences():
            return names(key.table for key in step.foreign_keys)
    return []


def outline(plan, phase=None):
    """Each step as its kind and its tables. A copy into a temporary table is called "Stage"."""
    lines = []
    for step in accepted(plan).steps:
        if phase in (None, step.phase):
            kind = "Stage" if isinstance(step, p.Copy) and step.temporary else type(step).__name__
            lines.append(" ".join([kind, *tables_in(step)]))
    return lines
