"""Upserts the rows that changed since the last run. Trigger it with `full_refresh` to read a table afresh."""

from airflow.sdk import DAG, Param

from airflow_streams_provider import LoadOperator, Stream, Table

# [START hourly_upsert]
TABLES = ["customers", "orders"]

with DAG(
    "hourly_upsert",
    schedule="@hourly",
    params={"full_refresh": Param([], type="array", items={"type": "string", "enum": TABLES})},
):
    LoadOperator(
        task_id="changes",
        stream=Stream(
            source="shop",
            target="dwh",
            tables=[Table(name, cursor="updated_at") for name in TABLES],
            schema_policy="create_missing_only",
            write_mode="upsert",
            full_refresh="{{ params.full_refresh }}",
        ),
    )
# [END hourly_upsert]
