"""Keep a replica within five minutes of its source, with no other service."""

from datetime import datetime, timedelta

from airflow.sdk import DAG, Param

from airflow_streams_provider import CdcApplyOperator, CdcTeardownOperator, Stream

# [START replica]
shop_replica = Stream(
    mode="cdc",
    name="shop_replica",
    source="shop",
    target="replica",
    schema_policy="evolve",
    max_seconds=100,
    max_lag=timedelta(minutes=5),
    full_refresh="{{ params.full_refresh }}",
)

with DAG(
    "replica",
    schedule="*/2 * * * *",
    start_date=datetime(2027, 1, 1),
    max_active_runs=1,
    params={"full_refresh": Param([], type="array", items={"type": "string", "pattern": r"^[\w.*]+$"})},
):
    CdcApplyOperator(task_id="replicate", stream=shop_replica, retries=2)

# A slot that nothing reads keeps the source's log for ever, so run this when the replica is retired.
with DAG("retire_replica", params={"full_refresh": []}):
    CdcTeardownOperator(task_id="release", stream=shop_replica)
# [END replica]
