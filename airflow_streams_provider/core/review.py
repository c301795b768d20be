"""A plan in words."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from textwrap import indent
from typing import Any, Final

from . import plan as p
from .dialect import Dialect
from .findings import Severity
from .modes import WriteMode
from .spec import StreamSpec
from .wording import counted

_ACTIONS: Final = {
    p.Action.CREATE: "create the table",
    p.Action.RECREATE: "drop the table and create it again",
    p.Action.EVOLVE: "alter the table",
    p.Action.KEEP: "keep the table",
}
_MODES: Final = {
    WriteMode.FAIL_IF_NOT_EMPTY: "insert",
    WriteMode.APPEND: "append",
    WriteMode.TRUNCATE_AND_LOAD: "replace its contents with",
    WriteMode.UPSERT: "upsert",
    WriteMode.REPLACE: "replace",
    WriteMode.UPDATE: "update from",
    WriteMode.DELETE: "delete what matches",
    WriteMode.REPLACE_WINDOW: "replace the window with",
}


@dataclass(frozen=True)
class Review:
    """What a run would do. `str()` gives it as text, and `as_dict()` as data."""

    title: str
    tables: list[dict[str, Any]]
    steps: list[dict[str, Any]]
    general: list[tuple[str, str]]  # findings about no one table
    errors: list[str]
    warnings: list[str]

    def as_dict(self) -> dict[str, Any]:
        return {"tables": self.tables, "steps": self.steps, "errors": self.errors, "warnings": self.warnings}

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield self.title
        for table in self.tables:
            yield f"\n{table['source']} -> {table['target']}"
            yield from (f"  {'would' if self.errors else 'will':8} {what}" for what in table["will"])
            yield from (f"  DESTROYS {what}" for what in table["destroys"])
            yield from (f"  {label:8} {text}" for label, text in table["findings"])
        yield from [""] * bool(self.general)
        yield from (f"{label:8} {text}" for label, text in self.general)
        yield from ["\nSteps"] * bool(self.steps)
        for step in self.steps:
            yield f"  {step['phase']:8} {step['does']}"
            yield from (indent(f"{sql};", " " * 13) for sql in step["sql"])
        destroyed = sum(bool(table["destroys"]) for table in self.tables)
        losses = f"{destroyed} losing data" if destroyed else "nothing destroyed"
        counts = f"{counted(len(self.tables), 'table')}, {losses}, {counted(len(self.warnings), 'warning')}"
        yield f"\nRefused, with {counted(len(self.errors), 'error')}." if self.errors else f"\nReady: {counts}."


def review(spec: StreamSpec, plan: p.Plan, dialect: Dialect) -> Review:
    def findings(about: object) -> list[tuple[str, str]]:
        labelled = ((f.severity is Severity.ERROR, f.message) for f in plan.findings if f.table == about)
        return [
            ("ERROR" if is_error else "warning", text) for is_error, text in sorted(labelled, key=lambda x: not x[0])
        ]

    names = {table.name for table in plan.tables}
    tables = [
        {
            "source": str(table.source),
            "target": str(table.name),
            "action": str(table.action),
            "will": list(_intentions(table)),
            "destroys": [what for name, what in plan.destroys if name == table.name],
            "findings": findings(table.name),
        }
        for table in plan.tables
    ]
    steps = [
        {"phase": str(step.phase), "does": activity(step), "sql": dialect.statements(step)}
        for step in (() if plan.errors else plan.steps)
    ]
    others = dict.fromkeys(finding.table for finding in plan.findings if finding.table not in names)
    general = [(label, f"{name}: {text}" if name else text) for name in others for label, text in findings(name)]
    title = f"Plan: {spec.source} -> {spec.target} ({policies(spec)})"
    return Review(title, tables, steps, general, plan.errors, plan.warnings)


def policies(spec: StreamSpec) -> str:
    mode = "structure only" if spec.structure_only else spec.write_mode
    return "write_sql" if spec.write_sql else f"{spec.schema_policy}, {mode}"


def _intentions(table: p.TablePlan) -> Iterator[str]:
    yield _ACTIONS[table.action] + f", with {counted(len(table.target.columns), 'column')}" * table.is_new
    for before, after in table.changes:
        shape = f"{after.type}{' NOT NULL' * (not after.nullable)}"
        yield f"make column {after.name} {shape}" if before else f"add column {after.name} {shape}"
    if load := table.load:
        read = load.read
        limits = " and ".join(str(limit) for limit in (read.range, read.where) if limit)
        estimate = read.table.estimated_rows
        whole = f"about {counted(estimate, 'row')}" if estimate else "the source's rows"
        rows = f"the rows with {limits}" if limits else whole
        yield f"{_MODES[load.mode]} {rows}" + f", by ({', '.join(load.key)})" * bool(load.key)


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
        case p.Reshape():
            return f"Altering {step.before.name}"
        case p.CreateStaging():
            return f"Creating stand-ins for {_listed(swap.table.name for swap in step.swaps)}"
        case p.FillStaging():
            return f"Staging {_listed(copy.load.name for copy in step.copies)}"
        case p.Publish():
            return f"Swapping in {_listed(swap.table.name for swap in step.swaps)}"
        case p.Empty():
            return f"Emptying {_listed(table.name for table in (*step.truncated, *step.deleted))}"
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
            return f"Moving the counters of {_listed(load.name for load in step.loads)}"
        case p.RunSql():
            return "Running check_sql" if step.is_check else "Running pre_sql"
        case p.AddConstraints():
            return f"Adding {'foreign keys' if step.foreign_keys else 'keys and indexes'} to {step.table.name}"
    return "Analyzing"
