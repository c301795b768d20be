"""Tells a retry from new work, by Airflow's own identity for a task instance."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

from airflow.sdk import BaseOperator, Context

from ..core.attempt import Attempt
from ..core.files import Files
from ..core.names import digest, is_duckdb_path
from ..core.places import Database
from ..core.spec import StreamSpec, Table, is_template
from ..core.target_names import OWN_NAME

# How often this process has called `execute`, by task instance, try and name of the work.
_execute_calls = Counter[tuple[object, ...]]()


def iteration_of(context: Context) -> int | None:
    """Which pass of a task group's loop this is, from 1. Airflow has loops from 3.4."""
    loop = context.get("loop")
    return loop.index if loop else None


def is_mapped(context: Context) -> bool:
    return context["ti"].map_index not in (None, -1)


def attempt_of(operator: BaseOperator, context: Context, stream: StreamSpec, unrendered: StreamSpec) -> Attempt:
    """The identity of this call of `execute`. `unrendered` is the stream before its templates were filled in."""
    instance: Any = context["ti"]
    run = context["dag_run"]
    start = context.get("data_interval_start")
    end = context.get("data_interval_end")
    return Attempt(
        run=f"{instance.dag_id}/{instance.run_id}",
        task=_name_of_work(operator, context, stream),
        number=instance.try_number,
        generation=_generation(context),
        started=instance.start_date or datetime.now(UTC),
        run_started=run.start_date,
        tried_since=_tried_since(context),
        is_mapped=is_mapped(context),
        backfill=getattr(run.run_type, "value", run.run_type) == "backfill",
        interval=(start, end) if start and end else None,
        timezone=instance.task.dag.timezone,
        templated_targets=templated_targets(unrendered, stream),
    )


def _generation(context: Context) -> str:
    """
    A text that changes when the task is cleared, and not when it is retried.

    Clearing rewrites max_tries, or starts a new region of a loop. The start tells apart two runs that share an id.
    """
    generation = f"{context['ti'].max_tries} {context['dag_run'].start_date}"
    if loop := context.get("loop"):
        generation += f" {loop.region_id}"
    return generation


def _name_of_work(operator: BaseOperator, context: Context, stream: StreamSpec) -> str:
    """A name that is unique within the DAG run, and that a retry gets again."""
    instance = context["ti"]
    name = instance.task_id
    if is_mapped(context):
        name += f"[{instance.map_index}]"
    if iteration := iteration_of(context):
        name += f" iteration {iteration}"
    # A task may call `execute` of other operators, or its own several times. Each call is work of its own.
    if operator.task_id != instance.task_id:
        name += f" {operator.task_id} {digest(stream.source, [table.given() for table in stream.tables or ()])}"
    key = (instance.id, instance.try_number, name)
    _execute_calls[key] += 1
    call = _execute_calls[key]
    return name if call == 1 else f"{name} call {call}"


def _tried_since(context: Context) -> datetime | None:
    """A time before which no earlier try of this task started, or None if this is its first."""
    run = context["dag_run"]
    if _was_cleared(context):  # clearing gave the run a new start
        return min(filter(None, (run.run_after, run.start_date)))
    return run.start_date if context["ti"].try_number > 1 else None


def _was_cleared(context: Context) -> bool:
    loop = context.get("loop")
    if loop and loop.trajectory > 1:
        return True
    return context["ti"].max_tries != (context["task"].retries or 0)


def templated_targets(unrendered: StreamSpec, rendered: StreamSpec) -> frozenset[str]:
    """The filtered tables whose target has a template in its name. A templated connection id is not part of it."""
    target = unrendered.target
    place = target.path if isinstance(target, Files) else f"{target.database} {target.schema}"
    if isinstance(target, Database) and is_duckdb_path(target.conn_id):
        place = str(target)
    source = unrendered.source
    origin = f"{source.database} {source.schema}" if isinstance(source, Database) else ""
    names = set()
    for before, after in zip(_filtered_tables(unrendered), _filtered_tables(rendered), strict=False):
        name = unrendered.target_name_of(before)
        has_varying_table = OWN_NAME in name and is_template(before.name)
        has_varying_origin = ("{database}" in name or "{schema}" in name) and is_template(origin)
        if is_template(place) or is_template(name) or has_varying_table or has_varying_origin:
            names.add(after.name)
    return frozenset(names)


def _filtered_tables(stream: StreamSpec) -> list[Table]:
    return [table for table in stream.tables or () if table.where or table.query]
