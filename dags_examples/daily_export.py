"""Exports a table to Parquet, a folder per day. Each run, or backfill, replaces its own day and no other."""

from datetime import UTC, datetime

from airflow.sdk import DAG, CronDataIntervalTimetable

from airflow_streams_provider import Files, LoadOperator, Table

# [START daily_export]
with DAG(
    "daily_export",
    schedule=CronDataIntervalTimetable("@daily", timezone="UTC"),
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    default_args={"retries": 2},
):
    LoadOperator(
        task_id="orders",
        source="shop",
        target=Files("s3://lake/shop", conn_id="lake", format="parquet", partition_by="day(ordered_at)"),
        tables=[Table("orders", window="ordered_at")],
        schema_policy="create_missing_only",
        write_mode="replace_window",
    )
# [END daily_export]
