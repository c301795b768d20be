"""A step in a few words, for the plan and for the progress of a run."""

from collections.abc import Iterable

from . import plan as p
from .wording import counted


def _listed(names: Iterable[object]) -> str:
    found = list(map(str, names))
    return ", ".join(found) if len(found) <= 3 else f"{len(found)} tables"


def activity(step: p.Step) -> str:
    match step:
        case p.CheckShrink():
            return f"Checking that {step.scope.table.name} does not lose too many rows"
        case p.Drop():
            return f"Dropping {_listed(step.tables)}"
        case p.Create():
            return f"Creating {_listed(table.name for table in step.tables)}"
        case p.Restore():
            return f"Restoring on {step.table}: {'; '.join(attachment.name for attachment in step.attachments)}"
        case p.Alter():
            return f"Altering {step.table.name}"
        case p.Reshape() if step.before.partition_by != step.after.partition_by:
            return f"Repartitioning {step.before.name}"
        case p.Reshape():
            return f"Altering {step.before.name}"
        case p.CreateStaging():
            return f"Creating staging tables for {_listed(swap.table.name for swap in step.swaps)}"
        case p.FillStaging():
            return f"Staging {_listed(copy.load.name for copy in step.copies)}"
        case p.Publish():
            return f"Swapping in {_listed(swap.table.name for swap in step.swaps)}"
        case p.Empty():
            return f"Emptying {_listed(table.name for table in (*step.truncated, *step.deleted))}"
        case p.RemoveFiles():
            verb = "Deleting from" if step.scope.range else "Emptying"
            return f"{verb} {step.scope.table.name}"
        case p.Copy() | p.WriteSql():
            return f"Copying {step.load.name}"
        case p.Merge():
            return f"Merging into {_listed(load.name for load in step.loads)}"
        case p.Remove():
            return f"Deleting from {_listed(load.name for load in step.loads)}"
        case p.CheckReferences():
            return f"Checking {counted(len(step.foreign_keys), 'foreign key')}"
        case p.SwitchTriggers():
            return f"Turning triggers {'on again' if step.on else 'off'}"
        case p.AdvanceSequences():
            return f"Advancing the sequences of {_listed(load.name for load in step.loads)}"
        case p.RunSql():
            return "Running check_sql" if step.is_check else "Running pre_sql"
        case p.AddConstraints():
            return f"Adding {'foreign keys' if step.foreign_keys else 'keys and indexes'} to {step.table.name}"
    return "Analyzing"
