"""Keep Delta tables within ten minutes of a PostgreSQL database, for any engine that reads the lake."""

from datetime import datetime

from airflow.sdk import DAG

from airflow_streams_provider import CdcApplyOperator, Files, Table

# [START lake_replica]
with DAG("lake_replica", schedule="*/10 * * * *", start_date=datetime(2027, 1, 1), max_active_runs=1):
    CdcApplyOperator(
        task_id="replicate",
        name="shop_lake",
        source="shop",
        target=Files("s3://lake/shop/", conn_id="lake", format="delta"),
        tables=["*", Table("orders", partition_by="month(ordered_at)")],
        schema_policy="evolve",
        retention_days=3,  # for how long an old version of a table can be read
        retries=2,
    )
# [END lake_replica]
