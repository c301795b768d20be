"""Each table's columns in the source and in the target, side by side."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple

from ..core.column_pairs import column_pairs
from ..core.findings import Finding
from ..core.plan import TablePlan
from ..core.schema import Column
from .outcome import Outcome

_MAX_LINES: Final = 4000  # on a page: so many columns that differ, and as many again that don't
_TONES: Final = ("bad", "warn", "new", "")  # CSS classes, the worst first. A column with no difference has none.


class Note(NamedTuple):
    tone: str
    text: str


class Line(NamedTuple):
    """One column. A side that lacks it is None."""

    source: Column | None
    target: Column | None
    tone: str = ""
    note: str = ""
    rules: tuple[str, ...] = ()


class Comparison(NamedTuple):
    table: TablePlan
    lines: list[Line]
    differing: int
    left_out: int
    tone: str


def comparisons(outcome: Outcome) -> list[Comparison]:
    """A comparison for each table, the worst first. Once the page is full, they keep only the columns that differ."""
    findings = defaultdict(list)
    for finding in outcome.findings:
        findings[finding.table].append(finding)
    tables = [table for table in outcome.tables.values() if table.origin]
    whole = [_comparison(table, findings[table.name], outcome.spec.soft_delete) for table in tables]
    return list(_shortened(sorted(whole, key=lambda comparison: _TONES.index(comparison.tone))))


def _comparison(table: TablePlan, findings: Sequence[Finding], soft_delete: str | None) -> Comparison:
    lines = list(_lines(table, _notes_by_column(table, findings), soft_delete))
    tones = [line.tone for line in lines if line.tone]
    return Comparison(table, lines, differing=len(tones), left_out=0, tone=_worst(tones))


def _shortened(whole: Iterable[Comparison]) -> Iterator[Comparison]:
    room_for_differing = _MAX_LINES
    room_for_equal = _MAX_LINES
    for comparison in whole:
        equal = len(comparison.lines) - comparison.differing
        if comparison.differing <= room_for_differing and equal <= room_for_equal:
            room_for_equal -= equal
            yield comparison
        else:
            differing = [line for line in comparison.lines if line.tone]
            shown = sorted(differing, key=lambda line: _TONES.index(line.tone))[:room_for_differing]
            yield comparison._replace(lines=shown, left_out=len(comparison.lines) - len(shown))
        room_for_differing = max(room_for_differing - comparison.differing, 0)


def _worst(tones: Iterable[str]) -> str:
    return min(tones, key=_TONES.index, default="")


def _notes_by_column(table: TablePlan, findings: Sequence[Finding]) -> dict[str, list[Note]]:
    """The planner's findings and changes, by the target's column. The page judges no difference itself."""
    notes = defaultdict(list)
    for finding in findings:
        if finding.column is not None:
            notes[finding.column].append(Note("bad" if finding.is_error else "warn", _without_subject(finding)))
    for before, after in table.changes:
        notes[after.name].append(Note("new", _describe_change(before)))
    return dict(notes)


def _without_subject(finding: Finding) -> str:
    """A note stands under its column, so it need not name that again."""
    subject = f"Column {finding.column!r} "
    if finding.message.startswith(subject):
        return f"It {finding.message.removeprefix(subject)}"
    return finding.message


def _describe_change(before: Column | None) -> str:
    if before is None:
        return "Added."
    return f"Altered from {before.type}." if before.nullable else f"Altered from {before.type} NOT NULL."


def _lines(table: TablePlan, notes: dict[str, list[Note]], soft_delete: str | None) -> Iterator[Line]:
    pairs = list(column_pairs(table, soft_delete))
    if not (table.found or table.is_new):  # the target lacks the table, and the policy does not create it
        yield from (Line(pair.source, None, rules=pair.rules) for pair in pairs if pair.source)
        return
    paired = set()
    for pair in pairs:
        about = notes.get(pair.wanted_name, []) if pair.wanted_name else []
        if pair.target:
            paired.add(pair.target.name)
            if pair.target.name != pair.wanted_name:  # the target spells it in another case
                about = about + notes.get(pair.target.name, [])
        yield _line(pair.source, pair.target, about, pair.rules)
    for column in table.target.columns:
        if column.name not in paired:
            yield _line(None, column, notes.get(column.name, []))


def _line(source: Column | None, target: Column | None, notes: Sequence[Note], rules: tuple[str, ...] = ()) -> Line:
    return Line(source, target, _worst(note.tone for note in notes), " ".join(note.text for note in notes), rules)
