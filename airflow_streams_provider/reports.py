"""Keeps the outcome of some work, and stores its page where `report_to` says."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from uuid import uuid4

from .connections import writer_of
from .core.errors import StreamError
from .core.files import Files
from .core.job import Job
from .core.names import cut, digest, path_name
from .page.outcome import Outcome
from .transfer.runner import Runner

log = logging.getLogger(__name__)
T = TypeVar("T")


@contextmanager
def optional(what: str) -> Iterator[None]:
    """Work beside a write must neither fail it, which a retry might repeat, nor hide its error."""
    try:
        yield
    except Exception as error:
        log.warning("Could not %s: %s", what, error, exc_info=not isinstance(error, StreamError | OSError))


def record(outcome: Outcome, new_runner: Callable[[], Runner], work: Callable[[Runner], T]) -> T:
    """Does the work, and notes in `outcome` how it ended."""
    try:
        runner = new_runner()
        outcome.plans = runner.plans
        outcome.result = result = work(runner)
    except BaseException as error:
        outcome.error = error
        raise
    return result


def perform(outcome: Outcome, new_runner: Callable[[], Runner]) -> Any:
    """Outside a DAG: does what the outcome names, and stores the page of a run or a verification."""
    spec, command = outcome.spec, outcome.command
    job = Job(spec.replace(verify_after=False) if command == "verify" else spec)
    try:
        return record(outcome, new_runner, lambda runner: getattr(runner, command)(job))
    finally:
        if (place := spec.report_to) and command != "plan":
            own_name = f"{outcome.started:%Y-%m-%dT%H-%M-%S}-{command}-{uuid4().hex[:6]}.html"
            with optional("store the report"):
                store(place if _is_page(place) else _inside(place, own_name), page_of([outcome]))


def page_of(outcomes: Sequence[Outcome], *, with_values: bool = True) -> bytes:
    from airflow.sdk._shared.secrets_masker import redact

    from .page.render import render

    return render(outcomes, redact, with_values=with_values)


def place_of_try(report_to: Files, names: Mapping[str, str]) -> Files:
    """A file that no other try or task has: in folders like those of Airflow's logs, or beside the named page."""
    if not _is_page(report_to):
        return _inside(report_to, "/".join(f"{what}={path_name(name)}" for what, name in names.items()) + ".html")
    stem, _, suffix = report_to.path.rpartition(".")
    own = cut(path_name("_".join(name for what, name in names.items() if what not in ("dag_id", "run_id"))), 60)
    return report_to.replace(path=f"{stem}.{own}.{digest(*names.values(), length=12)}.{suffix}")


def store(place: Files, page: bytes) -> None:
    writer_of(place)(page)
    log.info("The report is in %s", place)


def _is_page(place: Files) -> bool:
    return place.path.lower().endswith((".html", ".htm"))


def _inside(folder: Files, name: str) -> Files:
    return folder.replace(path=f"{folder.path.removesuffix('/')}/{name}")
