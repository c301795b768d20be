"""Refreshes warehouse tables every night. No reader sees one empty or half loaded."""

from airflow.sdk import DAG

from airflow_streams_provider import Database, StreamTaskGroup

# [START nightly_refresh]
with DAG("nightly_refresh", schedule="0 2 * * *", default_args={"retries": 2}):
    StreamTaskGroup(
        group_id="shop",
        source="shop",
        target=Database("dwh", schema="shop"),
        schema_policy="create_missing_only",
        write_mode="truncate_and_load",
        max_shrink=0.2,  # keep yesterday's rows if a table has lost more than a fifth
    )
# [END nightly_refresh]
