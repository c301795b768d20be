"""A plan in words."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import indent
from typing import Any, Final

from . import plan as p
from .activity import activity
from .dialect import Dialect
from .findings import Finding
from .schema import TableName
from .spec import StreamSpec
from .wording import counted

_ACTIONS: Final = {
    p.Action.CREATE: "create the table",
    p.Action.RECREATE: "drop the table and create it again",
    p.Action.EVOLVE: "alter the table",
    p.Action.KEEP: "keep the table",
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
    findings: list[dict[str, Any]]

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("tables", "steps", "errors", "warnings", "findings")}

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield self.title
        for table in self.tables:
            yield f"\n{table['source']} -> {table['target']}"
            yield from (f"  {'would' if self.errors else 'will':8} {what}" for what in table["will"])
            yield from (f"  DESTROYS {what}" for what in table["destroys"])
            yield from (f"  {label:8} {text}" for label, text in table["findings"])
        if self.general:
            yield ""
        yield from (f"{label:8} {text}" for label, text in self.general)
        if self.steps:
            yield "\nSteps"
        for step in self.steps:
            yield f"  {step['phase']:8} {step['does']}"
            yield from (indent(f"{sql};", " " * 13) for sql in step["sql"])
        yield f"\n{self._verdict()}"

    def _verdict(self) -> str:
        if self.errors:
            return f"Refused, with {counted(len(self.errors), 'error')}."
        destroyed = sum(bool(table["destroys"]) for table in self.tables)
        losses = f"{destroyed} losing data" if destroyed else "nothing destroyed"
        return f"Ready: {counted(len(self.tables), 'table')}, {losses}, {counted(len(self.warnings), 'warning')}."


def review(spec: StreamSpec, plan: p.Plan, dialect: Dialect) -> Review:
    labelled: dict[TableName | None, list[tuple[str, str]]] = defaultdict(list)
    for finding in sorted(plan.findings, key=lambda finding: not finding.is_error):
        labelled[finding.table].append(("ERROR" if finding.is_error else "warning", finding.message))
    tables = [
        {
            "source": str(table.source),
            "target": str(table.name),
            "action": str(table.action),
            "will": list(_intentions(table)),
            "destroys": [what for name, what in plan.destroys if name == table.name],
            "findings": labelled.pop(table.name, []),
        }
        for table in plan.tables
    ]
    general = [(label, f"{name}: {text}" if name else text) for name in labelled for label, text in labelled[name]]
    steps = []
    if not plan.errors:
        steps = [{"phase": str(s.phase), "does": activity(s), "sql": dialect.statements(s)} for s in plan.steps]
    title = f"Plan: {spec.source} -> {spec.target} ({policies(spec)})"
    return Review(title, tables, steps, general, plan.errors, plan.warnings, list(map(_as_data, plan.findings)))


def _as_data(finding: Finding) -> dict[str, Any]:
    return {
        "severity": "error" if finding.is_error else "warning",
        "code": finding.code,
        "table": str(finding.table) if finding.table else None,
        "column": finding.column,
        "problem": finding.problem,
        "remedies": [remedy.action for remedy in finding.remedies],
    }


def policies(spec: StreamSpec) -> str:
    mode = "structure only" if spec.structure_only else spec.write_mode
    return "write_sql" if spec.write_sql else f"{spec.schema_policy}, {mode}"


def _intentions(table: p.TablePlan) -> Iterator[str]:
    action = _ACTIONS[table.action]
    yield f"{action}, with {counted(len(table.target.columns), 'column')}" if table.is_new else action
    for before, after in table.changes:
        shape = str(after.type) if after.nullable else f"{after.type} NOT NULL"
        yield f"make column {after.name} {shape}" if before else f"add column {after.name} {shape}"
    if load := table.load:
        write = f"{load.mode.verb} {_rows(load.read)}"
        yield f"{write}, by ({', '.join(load.key)})" if load.key else write


def _rows(read: p.Read) -> str:
    if limits := " and ".join(str(limit) for limit in (read.range, read.where) if limit):
        return f"the rows with {limits}"
    estimate = read.table.estimated_rows
    return f"about {counted(estimate, 'row')}" if estimate else "the source's rows"
