"""Plans, runs and verifies streams, and prints the result."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from operator import add, and_
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from rich.console import Console
from rich.text import Text

from ..core import verification
from ..core.errors import refusal
from ..core.files import Files
from ..core.verification import MismatchError
from ..core.wording import counted
from ..page.outcome import Command, Outcome
from ..stream import Stream
from ..transfer.report import changes_of, standing, summary
from .terminal import progress_bar, quietly

if TYPE_CHECKING:
    from ..transfer.progress import Watcher


def do(command: Command, streams: Sequence[Stream], as_json: bool, html: Path | None) -> None:
    with _outcomes(html) as outcomes, progress_bar() as watch:
        if command == "run" and len(streams) > 1:  # before the first of them writes
            outcomes += [Outcome("plan", stream) for stream in streams]
            reviews = [_perform(*pair, watch) for pair in zip(outcomes, streams, strict=True)]
            if errors := [error for review in reviews for error in review.errors]:
                raise refusal(errors)
            outcomes.clear()
        results = []
        for stream in streams:
            outcomes.append(Outcome(command, stream))
            results.append(_perform(outcomes[-1], stream, watch))
    if as_json:
        print_json(_merged([review.as_dict() for review in results] if command == "plan" else results))
    elif command == "plan":
        _print_plan(results)
    else:
        (_print_run if command == "run" else _print_verification)(_merged(results))
    if not all(outcome.is_good for outcome in outcomes):
        raise typer.Exit(1)


def _perform(outcome: Outcome, stream: Stream, watch: "Watcher | None") -> Any:
    def work() -> Any:
        from ..reports import perform

        return perform(outcome, partial(stream.runner, watch))

    try:
        return quietly(work)
    except MismatchError as error:  # a result like any other, with a status of its own
        if error.report is None:
            raise
        return {**error.report, "verification": error.verification}


@contextmanager
def _outcomes(html: Path | None) -> Iterator[list[Outcome]]:
    """However the work ends, the page shows what is in the list."""
    outcomes: list[Outcome] = []

    def write() -> None:
        from ..reports import optional, page_of, store

        with optional("write the report"):
            store(Files(html), page_of(outcomes))

    try:
        yield outcomes
    finally:
        if html and outcomes:
            quietly(write)


def _print_plan(reviews: Sequence[object]) -> None:
    text = Text("\n\n".join(map(str, reviews)))
    styles = {
        r"ERROR|Refused.*|DESTROYS.*": "bold red",
        "warning": "yellow",
        "Ready.*": "bold green",
        r"\S.* -> .*": "bold",
    }
    for words, style in styles.items():
        text.highlight_regex(rf"(?m)^ {{0,2}}({words})", style)
    text.highlight_regex(r"(?m)^ {13}.*", "dim")
    Console(soft_wrap=True).print(text)


def _print_run(report: Mapping[str, Any]) -> None:
    width = max(len(table["target"]) for table in report["tables"])
    for table in report["tables"]:
        print(f"{table['target']:{width}}  {table['action']:8}  {summary(table)}")
    written = counted(sum(map(changes_of, report["tables"])), "row")
    print(f"Done: {written} written in {report['seconds']:.2f} s. {standing(report)}".strip())
    if "verification" in report:
        _print_verification(report["verification"])


def _print_verification(result: Mapping[str, Any]) -> None:
    tables = result["tables"]
    width = max(len(table["target"]) for table in tables)
    for table in tables:
        print(f"{table['target']:{width}}  {verification.summary(table)}")
    if result["equal"]:
        rows = counted(sum(table["rows_source"] for table in tables), "row")
        print(f"Equal: {rows} in {counted(len(tables), 'table')}, compared in {result['seconds']:.2f} s.")
    else:
        unequal = sum(not table["equal"] for table in tables)
        print(f"Different: {unequal:,} of {counted(len(tables), 'table')}. --html and --json show the values.")


def _merged(results: Sequence[Any]) -> dict[str, Any]:
    joins: dict[str, Callable[[Any, Any], Any]] = {
        "position": "{}, {}".format,
        "lag_seconds": max,
        "equal": and_,
        "verification": lambda *both: _merged(both),
    }
    return {key: reduce(joins.get(key, add), (result[key] for result in results)) for key in results[0]}


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, indent=2))
