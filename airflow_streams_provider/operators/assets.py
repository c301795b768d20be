"""
Tells Airflow which tables a task wrote.

They are known only once it has run, so they become its outlets then. An asset that a DAG has declared is taken by its
URI, whatever its name. Any other goes through an alias, which makes Airflow create it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from airflow.sdk import Asset, AssetAlias, Context
from airflow.sdk.exceptions import AirflowRuntimeError

from ..connections import target_for
from ..core.job import Job
from ..core.names import OWN_PREFIX
from ..core.schema import TableName
from ..datasets import namer
from ..page.outcome import Outcome
from ..reports import optional
from ..transfer.report import CHANGES

_COUNTS: Final = ("rows_read", "rows_written", "rows_inserted", "rows_updated", "rows_deleted", *CHANGES)
_TURN: Final = TableName("", f"{OWN_PREFIX}assets")
_locking: set[tuple[object, int]] = set()  # the tries that have asked for that lock


def announce(outcome: Outcome, job: Job, context: Context) -> None:
    task, events, name = context["task"], context["outlet_events"], namer(job.spec.target)
    own = {getattr(outlet, field, None) for outlet in task.outlets for field in ("name", "uri")}
    known, unknown = [], []
    for table, counts in outcome.written():
        with optional(f"emit an asset event for {table.name}"):
            asset = Asset(name(table.name).uri)
            extra = {count: counts[count] for count in _COUNTS if count in counts}
            try:
                event = events[Asset.ref(uri=asset.uri)]
            except AirflowRuntimeError:
                unknown.append((asset, extra))
                continue
            event.extra = extra | event.extra
            if own.isdisjoint({event.key.name, asset.uri}):
                known.append(Asset(event.key.name, asset.uri))
    task.outlets = [*task.outlets, *known]
    if unknown:
        _create(unknown, job, context)


def _create(assets: Sequence[tuple[Asset, Mapping[str, Any]]], job: Job, context: Context) -> None:
    """
    When two tasks create one asset at the same moment, Airflow fails one of them, and does not retry it. So they take
    turns, on a lock in the target that lasts until Airflow has recorded this one's end.
    """
    task, instance = context["task"], context["ti"]
    if (instance.id, instance.try_number) not in _locking:  # a task that executes two operators must not await itself
        _locking.add((instance.id, instance.try_number))
        with optional("wait for other tasks that create assets"):
            target = target_for(job.spec.target)()
            for kind in ("on_success_callback", "on_failure_callback", "on_retry_callback", "on_skipped_callback"):
                setattr(task, kind, [lambda _: target.close(), *getattr(task, kind)])
            target.lock([_TURN], job.request)
    alias = AssetAlias(f"streams: {job.spec.target}"[:1500].encode("ascii", "backslashreplace").decode())
    task.outlets = [*task.outlets, alias]
    for asset, extra in assets:
        context["outlet_events"][alias].add(asset, dict(extra))
