"""Stops a load before any write when the source's schema no longer matches the target's."""

from airflow.sdk import DAG

from airflow_streams_provider import LoadOperator, SchemaPolicyOperator, Stream

# [START drift_gate]
shop = Stream(
    source="shop",
    target="dwh",
    schema_policy="validate_existing",
    write_mode="upsert",
    fail_on_warning=True,  # also stop for a difference that would lose nothing
)

with DAG("drift_gate", schedule="@daily"):
    gate = SchemaPolicyOperator(task_id="gate", stream=shop, phase="validate")
    gate >> LoadOperator(task_id="load", stream=shop)
# [END drift_gate]
