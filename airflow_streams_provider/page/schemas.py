"""Each table's columns in the source and in the target, side by side."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from ..core.compare import pair_columns
from ..core.findings import Finding, Severity
from ..core.plan import TablePlan
from ..core.schema import Column
from .outcome import Outcome

MOST_COLUMNS: Final = 4000  # on a page: so many that differ, and so many that don't
_ABOUT_COLUMN: Final = re.compile(r"""Column ('(?:[^'\\]|\\.)*'|"[^"]*") (.*)""", re.DOTALL)
_RANK: Final = {"bad": 0, "warn": 1, "new": 2, "": 3}


class Line(NamedTuple):
    source: Column | None
    target: Column | None
    tone: str = ""
    note: str = ""


class Comparison(NamedTuple):
    table: TablePlan
    lines: list[Line]
    differing: int
    left_out: int
    tone: str


def comparisons(outcome: Outcome) -> list[Comparison]:
    """The worst first."""
    findings = defaultdict(list)
    for finding in outcome.findings:
        findings[finding.table].append(finding)
    tables = [(table, list(_lines(table, findings[table.name]))) for table in outcome.tables.values() if table.origin]
    tables.sort(key=lambda found: _RANK[_worst(found[1])])
    compared, marked_left, plain_left = [], MOST_COLUMNS, MOST_COLUMNS
    for table, lines in tables:
        marked = sorted((line for line in lines if line.tone), key=lambda line: _RANK[line.tone])
        whole = len(marked) <= marked_left and len(lines) - len(marked) <= plain_left
        shown = lines if whole else marked[:marked_left]
        marked_left -= min(len(marked), marked_left)
        plain_left -= (len(lines) - len(marked)) * whole
        compared.append(Comparison(table, shown, len(marked), len(lines) - len(shown), _worst(marked)))
    return compared


def _worst(lines: Sequence[Line]) -> str:
    return min((line.tone for line in lines), key=_RANK.__getitem__, default="")


def _lines(table: TablePlan, findings: Sequence[Finding]) -> Iterator[Line]:
    """What counts as a difference is the planner's to say."""
    assert table.origin and table.wanted
    notes: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for finding in findings:
        if about := _ABOUT_COLUMN.fullmatch(finding.message):
            notes[about[1]].append(("bad" if finding.severity is Severity.ERROR else "warn", f"It {about[2]}"))
    for before, after in table.changes:
        was = before and f"Altered from {before.type}{' NOT NULL' * (not before.nullable)}."
        notes[repr(after.name)].append(("new", was or "Added."))

    def line(source: Column | None, target: Column | None, name: str) -> Line:
        said = notes.get(repr(name), ())
        tone = min((tone for tone, _ in said), key=_RANK.__getitem__, default="")
        return Line(source, target, tone, " ".join(text for _, text in said))

    if not (table.found or table.is_new):
        yield from (Line(column, None) for column in table.origin.columns)
        return
    pairs = pair_columns(table.origin, table.wanted, table.target)
    yield from (line(pair.source, pair.found, pair.wanted.name) for pair in pairs)
    paired = {pair.found.name for pair in pairs if pair.found}
    yield from (line(None, column, column.name) for column in table.target.columns if column.name not in paired)
