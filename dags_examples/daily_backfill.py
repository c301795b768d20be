"""Loads one day in each run. Backfill any days, in any order and several at once: no row is doubled or lost."""

from datetime import UTC, datetime

from airflow.sdk import DAG, CronDataIntervalTimetable

from airflow_streams_provider import LoadOperator, Table

# [START daily_backfill]
with DAG(
    "daily_backfill",
    schedule=CronDataIntervalTimetable("@daily", timezone="UTC"),  # a plain cron string gives no interval
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    default_args={"retries": 2},
):
    LoadOperator(
        task_id="orders",
        source="shop",
        target="dwh",
        tables=[Table("orders", window="ordered_at")],
        schema_policy="create_missing_only",
        write_mode="replace_window",
    )
# [END daily_backfill]
