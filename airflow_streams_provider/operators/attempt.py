"""Tells a retry from new work, by Airflow's own identity for a task instance."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

from airflow.sdk import BaseOperator, Context

from ..core.attempt import Attempt
from ..core.names import digest
from ..core.spec import StreamSpec

_calls = Counter[tuple[object, ...]]()  # of `execute` in this process, by try and by work


def iteration_of(context: Context) -> int | None:
    """Which pass of a task group's loop this is, from 1. Airflow has loops from 3.4."""
    loop = context.get("loop")
    return loop.index if loop else None


def attempt_of(operator: BaseOperator, context: Context, stream: StreamSpec) -> Attempt:
    instance: Any = context["ti"]
    run = context["dag_run"]
    start, end = context.get("data_interval_start"), context.get("data_interval_end")
    # Clear rewrites max_tries, or starts a new region of a loop, and a retry does neither.
    # The start tells apart two runs that share an id.
    generation = f"{instance.max_tries} {run.start_date}"
    if loop := context.get("loop"):
        generation += f" {loop.region_id}"
    return Attempt(
        run=f"{instance.dag_id}/{instance.run_id}",
        task=_task(operator, context, stream),
        number=instance.try_number,
        generation=generation,
        started=instance.start_date or datetime.now(UTC),
        run_started=run.start_date,
        tried_since=_tried_since(context),
        backfill=getattr(run.run_type, "value", run.run_type) == "backfill",
        interval=(start, end) if start and end else None,
        timezone=instance.task.dag.timezone,
    )


def _task(operator: BaseOperator, context: Context, stream: StreamSpec) -> str:
    instance = context["ti"]
    task = instance.task_id
    if instance.map_index not in (None, -1):
        task += f"[{instance.map_index}]"
    if iteration := iteration_of(context):
        task += f" iteration {iteration}"
    # A task may call `execute` of other operators, or its own several times. Each call is work of its own.
    if operator.task_id != instance.task_id:
        task += f" {operator.task_id} {digest(stream.source, [table.given() for table in stream.tables or ()])}"
    _calls[instance.id, instance.try_number, task] += 1
    call = _calls[instance.id, instance.try_number, task]
    return task if call == 1 else f"{task} call {call}"


def _tried_since(context: Context) -> datetime | None:
    instance, run, loop = context["ti"], context["dag_run"], context.get("loop")
    was_cleared = instance.max_tries != (context["task"].retries or 0) or (loop and loop.trajectory > 1)
    if was_cleared:  # that gave the run a new start
        return min(filter(None, (run.run_after, run.start_date)))
    return run.start_date if instance.try_number > 1 else None
