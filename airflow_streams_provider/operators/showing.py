"""Shows a task's outcome in Airflow: its report, its metrics and its assets."""

from typing import TYPE_CHECKING

from airflow.sdk import Context

from ..core.job import Job
from ..page.outcome import Outcome
from ..reports import optional, page_of, place_of_try, store
from . import assets, link, metrics
from .attempt import iteration_of

if TYPE_CHECKING:
    from .base import StreamOperator


def show(operator: "StreamOperator", outcome: Outcome, job: Job, context: Context) -> None:
    instance = context["ti"]
    with optional("send metrics"):
        metrics.measure(outcome, instance.dag_id, instance.task_id)
    if report_to := job.spec.report_to:
        names = {"dag_id": instance.dag_id, "run_id": instance.run_id, "task_id": instance.task_id}
        names |= {} if instance.map_index in (None, -1) else {"map_index": str(instance.map_index)}
        if iteration := iteration_of(context):
            names["iteration"] = str(iteration)
        names |= {"attempt": str(instance.try_number)}
        outcome.about = {"DAG": instance.dag_id, "Run": instance.run_id}
        outcome.about |= {"Task": str(job.attempt.task), "Try": names["attempt"]}
        with optional("store the report"):
            store(place_of_try(report_to, names), page_of([outcome]))
        with optional("link the report"):
            link.keep(page_of([outcome], with_values=False), instance, iteration)  # rows never travel through XCom
            operator.has_page, operator.iteration = True, iteration
    if not outcome.error:
        with optional("emit asset events"):
            assets.announce(outcome, job, context)
