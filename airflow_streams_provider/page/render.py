"""Fills in the template. A page stays small however large the job: each list has a limit, and says what it left out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Final

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ..core.plan import Phase, TablePlan
from ..core.review import policies
from ..core.wording import counted
from ..transfer.report import changes_of, size, standing, summary
from . import POLICY
from .outcome import Outcome
from .schemas import comparisons
from .values import contrasted, visible

_MOST_EXAMPLE_VALUES: Final = 3000
_MOST_SQL: Final = 500_000
_DONE: Final = {
    Phase.CREATE: "ready for rows",
    Phase.TRUNCATE: "emptied",
    Phase.FINALIZE: "finalized",
    Phase.VALIDATE: "validated",
}


def render(outcomes: Sequence[Outcome], redact: Callable[[str], Any] = str, *, with_values: bool = True) -> bytes:
    """`redact` takes secrets out of a text."""

    def finalize(value: Any) -> Any:
        return value if isinstance(value, Markup | int | float) else redact(str(value))

    pages = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals["with_values"] = with_values
    pages.filters |= {
        "counted": counted,
        "number": "{:,}".format,
        "duration": _duration,
        "size": size,
        "estimate": _estimate,
    }
    pages.filters |= {"summary": summary, "changes": changes_of, "visible": lambda text: visible(redact(text))}
    sections = [
        {
            "outcome": outcome,
            "tone": _tone(outcome),
            "headline": _headline(outcome),
            "policies": policies(outcome.spec),
            "ranges": _ranges(outcome),
            "standing": standing(outcome.report),
            "figures": list(_figures(outcome)),
            "destroys": [(str(name), what) for plan in outcome.plans for name, what in plan.destroys],
            "comparisons": comparisons(outcome),
            "mismatches": list(_mismatches(outcome.verification, redact)),
            "steps": list(_steps(outcome)),
        }
        for outcome in outcomes
    ]
    return (
        pages.get_template("page.html")
        .render(sections=sections, policy=Markup(POLICY))
        .encode(errors="backslashreplace")
    )


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _ranges(outcome: Outcome) -> dict[str, str]:
    """The window or the cursor's range of each table that has one."""
    ranges = {name: table.load and table.load.read.range for name, table in outcome.tables.items()}
    return {name: str(found).replace(" 00:00:00", "") for name, found in ranges.items() if found}


def _estimate(table: TablePlan | None) -> int:
    return (table and table.origin and table.origin.estimated_rows) or 0


def _total(tables: Sequence[Mapping[str, Any]], *keys: str) -> int:
    return sum(table.get(key) or 0 for table in tables for key in keys)


def _tone(outcome: Outcome) -> str:
    if not outcome.is_good:
        return "bad"
    return "warn" if outcome.review and any(plan.destroys for plan in outcome.plans) else "good"


def _headline(outcome: Outcome) -> str:
    checked, written = outcome.verification.get("tables", ()), outcome.report.get("tables", ())
    match outcome.verdict:
        case "Refused":
            return f"{counted(len(outcome.errors), 'problem')} to mend first"
        case "Failed":
            return "It failed after its rows were committed" if written else "It did not finish"
        case "Different":
            where = f"{sum(not table['equal'] for table in checked):,} of {counted(len(checked), 'table')}"
            wrong = _total(checked, "missing", "extra", "differing")
            return f"{counted(wrong, 'row')} out of step, in {where}" if wrong else f"{where} can't be matched"
        case "Equal":
            return f"{counted(_total(checked, 'rows_source'), 'row')} alike in {counted(len(checked), 'table')}"
        case "Ready":
            losing = len({name for plan in outcome.plans for name, _ in plan.destroys})
            losses = f"{losing:,} losing data" if losing else "nothing destroyed"
            return f"{counted(len(outcome.tables), 'table')}, {losses}"
    if not written:
        return "The task has done its part"
    if "rows_staged" in written[0]:
        return f"{counted(_total(written, 'rows_staged'), 'row')} staged for {written[0]['target']}"
    if not outcome.moves_rows:
        done = next((word for phase, word in _DONE.items() if phase in outcome.phases), "handled")
        return f"{counted(len(written), 'table')} {done}"
    rows = counted(sum(map(changes_of, written)), "row")
    return f"{rows} written to {counted(len(written), 'table')}" + ", and verified" * bool(checked)


def _figures(outcome: Outcome) -> Iterator[tuple[str, str]]:
    report, checked = outcome.report, outcome.verification.get("tables", ())
    if report and outcome.moves_rows:
        tables = report["tables"]
        yield "Rows read", f"{_total(tables, 'rows_read'):,}"
        yield "Rows written", f"{sum(map(changes_of, tables)):,}"
        if moved := _total(tables, "bytes"):
            yield "Moved", size(moved)
        yield "Time", _duration(report["seconds"])
        if "lag_seconds" in report:
            yield "Behind the source", _duration(report["lag_seconds"])
    if checked and not (report and outcome.verification["equal"]):
        yield from [("Rows compared", f"{_total(checked, 'rows_source'):,}")] * (not report)
        for kind in ("missing", "extra", "differing"):
            yield kind.capitalize(), f"{_total(checked, kind):,}"
        yield from [("Time", _duration(outcome.verification["seconds"]))] * (not report)


def _mismatches(verification: Mapping[str, Any], redact: Callable[[str], Any]) -> Iterator[dict[str, Any]]:
    def sides(values: Mapping[str, str | None]) -> Any:
        # Before a value is cut into parts, in which no secret would be known again.
        return contrasted(*(values[side] and redact(str(values[side])) for side in ("source", "target")))

    left = _MOST_EXAMPLE_VALUES
    for table in (table for table in verification.get("tables", ()) if not table["equal"]):
        examples = []
        for example in table["examples"]:
            if left > 0:
                left -= len(example["key"]) + len(example["columns"]) or 1
                examples.append({**example, "values": [(n, *sides(v)) for n, v in example["columns"].items()]})
        yield {**table, "examples": examples}


def _steps(outcome: Outcome) -> Iterator[dict[str, Any]]:
    left = _MOST_SQL
    for step in outcome.review.steps if outcome.review else ():
        left -= sum(map(len, step["sql"]))
        yield step | {"sql": step["sql"] if left > 0 else [], "cut": left <= 0 and bool(step["sql"])}
