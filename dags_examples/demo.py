"""The DAGs that `make demo` runs."""

from airflow.sdk import DAG

from airflow_streams_provider import CdcApplyOperator, LoadOperator, StreamTaskGroup

# [START demo]
with DAG("demo_load"):
    # The defaults, fail_if_exists and fail_if_not_empty, never touch a table that is there.
    StreamTaskGroup(group_id="shop", source="shop", target="dwh")

with DAG("demo_upsert"):
    LoadOperator(task_id="upsert", source="shop", target="dwh", write_mode="upsert")
# [END demo]

# [START changes]
with DAG("demo_changes"):
    CdcApplyOperator(
        task_id="apply",
        target="dwh",
        tables=["customers"],
        changes=[
            {"op": "insert", "id": 1002, "name": "Customer 1002"},
            {"op": "update", "id": 1, "name": "The first customer"},
            {"op": "delete", "id": 1001},
        ],
    )
# [END changes]

# [START duckdb]
with DAG("demo_duckdb"):
    # `analytics` is a duckdb connection. A path such as "shop.duckdb" works too.
    StreamTaskGroup(group_id="shop", source="shop", target="analytics", verify_after=True)
# [END duckdb]
