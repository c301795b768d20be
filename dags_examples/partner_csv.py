"""Loads a partner's daily CSV from S3. When the file is bad, empty or cut short, yesterday's rows stay."""

from airflow.sdk import DAG

from airflow_streams_provider import Files, LoadOperator, Stream, Table

# [START partner_csv]
with DAG("partner_csv", schedule="@daily"):
    LoadOperator(
        task_id="prices",
        stream=Stream(
            source=Files("s3://partner/prices/{{ ds }}.csv", conn_id="partner_s3"),
            target="dwh",
            tables=[Table("prices", primary_key="sku")],
            schema_policy="create_missing_only",
            write_mode="truncate_and_load",
            max_shrink=0.5,
        ),
    )
# [END partner_csv]
