"""Lands a database of several schemas for dbt: one schema of snake_case tables, with no secrets, and with history."""

from airflow.sdk import DAG

from airflow_streams_provider import Database, StreamTaskGroup, Table

# [START land_for_dbt]
with DAG("land_for_dbt", schedule="@hourly", default_args={"retries": 2}):
    StreamTaskGroup(
        group_id="app",
        source="app",
        target=Database("dwh", schema="landing"),
        tables=["crm.*", "billing.*", Table("crm.Customers", write_mode="history")],
        target_name="raw_{schema}_{table}",  # billing.InvoiceLines becomes raw_billing_invoice_lines
        naming="snake_case",
        exclude_columns=["password*"],
        mask={"*email*": "hash"},
        mask_key="mask_key",  # a connection whose password is the key
        loaded_at="_loaded_at",
        schema_policy="evolve",
        write_mode="upsert",
        delete_missing=True,
        verify_after=True,
    )
# [END land_for_dbt]
