"""Merges 20 tenant databases into one set of tables with foreign keys: by nightly loads, or by CDC."""

from datetime import datetime

from airflow.sdk import DAG, Param, task

from airflow_streams_provider import CdcApplyOperator, CdcTeardownOperator, LoadOperator, Stream

# [START merge_tenants]
TENANTS = [f"tenant_{number:02}" for number in range(1, 21)]  # connection ids
PARAMS = {"tenants": Param(TENANTS, type="array", items={"enum": TENANTS}, uniqueItems=True)}

# Each mapped task has one of the tenants as its source, and that is its shard too.
TENANT = "{{ task.source }}"
merged = Stream(source=TENANT, target="dwh", shard={"tenant": TENANT}, schema_policy="evolve")


@task
def tenants(params):
    return params["tenants"]


with DAG("merge_tenants", schedule="@daily", start_date=datetime(2027, 1, 1), params=PARAMS):
    mirrored = merged.replace(write_mode="upsert", delete_missing=True)
    LoadOperator.partial(task_id="load", stream=mirrored, map_index_template=TENANT, retries=2).expand(source=tenants())
# [END merge_tenants]

# [START merge_tenants_cdc]
followed = merged.replace(mode="cdc", name="tenants", target="replica", write_mode="upsert", max_seconds=100)

with DAG(
    "merge_tenants_cdc", schedule="*/5 * * * *", start_date=datetime(2027, 1, 1), params=PARAMS, max_active_runs=1
):
    CdcApplyOperator.partial(task_id="replicate", stream=followed, map_index_template=TENANT).expand(source=tenants())

# A slot that nothing reads keeps the source's log for ever, so run this for a tenant that leaves.
with DAG("retire_tenants", params=PARAMS):
    CdcTeardownOperator.partial(task_id="release", stream=followed).expand(source=tenants())
# [END merge_tenants_cdc]
