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
from ..datasets import dataset_namer
from ..page.outcome import Outcome
from ..reports import best_effort
from ..transfer.report import CHANGES

_COUNTS: Final = ("rows_read", "rows_written", "rows_inserted", "rows_updated", "rows_deleted", *CHANGES)
_CREATION_LOCK: Final = TableName("", f"{OWN_PREFIX}assets")
_FINAL_CALLBACKS: Final = ("on_success_callback", "on_failure_callback", "on_retry_callback", "on_skipped_callback")
_MAX_ALIAS_LENGTH: Final = 1500  # Airflow's limit
_tries_that_locked: set[tuple[object, int]] = set()


def emit_asset_events(outcome: Outcome, job: Job, context: Context) -> None:
    """Add an outlet for each table that was written, with its row counts as the event's extra."""
    task = context["task"]
    dataset_of = dataset_namer(job.spec.target)
    existing = []
    new = []
    for table, counts in outcome.written_tables():
        with best_effort(f"emit an asset event for {table.name}"):
            asset = Asset(dataset_of(table.name).uri)
            extra = {count: counts[count] for count in _COUNTS if count in counts}
            if job.spec.shard:  # all shards share the table's asset
                extra["shard"] = job.spec.shard
            try:
                event = context["outlet_events"][Asset.ref(uri=asset.uri)]
            except AirflowRuntimeError:  # Airflow has no asset with this URI
                new.append((asset, extra))
                continue
            event.extra = extra | event.extra
            if not _is_outlet(task.outlets, event.key.name, asset.uri):
                existing.append(Asset(event.key.name, asset.uri))
    task.outlets = [*task.outlets, *existing]
    if new:
        _lock_asset_creation(job, context)
        _emit_through_alias(new, job, context)


def _is_outlet(outlets: Sequence[object], name: str, uri: str) -> bool:
    declared = {getattr(outlet, field, None) for outlet in outlets for field in ("name", "uri")}
    return name in declared or uri in declared


def _lock_asset_creation(job: Job, context: Context) -> None:
    """
    Take a lock in the target, and hold it until Airflow has recorded the end of this task.

    When two tasks create one asset at the same moment, Airflow fails one of them, and does not retry it.
    """
    task = context["task"]
    this_try = (context["ti"].id, context["ti"].try_number)
    if this_try in _tries_that_locked:  # a task that executes two operators must not wait for its own lock
        return
    _tries_that_locked.add(this_try)
    with best_effort("wait for other tasks that create assets"):
        target = target_for(job.spec.target)()
        for callbacks in _FINAL_CALLBACKS:
            setattr(task, callbacks, [lambda _: target.close(), *getattr(task, callbacks)])
        target.lock([_CREATION_LOCK], job.request)


def _emit_through_alias(assets: Sequence[tuple[Asset, Mapping[str, Any]]], job: Job, context: Context) -> None:
    name = f"streams: {job.spec.target}"[:_MAX_ALIAS_LENGTH]
    alias = AssetAlias(name.encode("ascii", "backslashreplace").decode())
    task = context["task"]
    task.outlets = [*task.outlets, alias]
    for asset, extra in assets:
        context["outlet_events"][alias].add(asset, dict(extra))
