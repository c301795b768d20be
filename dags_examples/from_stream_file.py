"""Runs a stream file, which `airflow-streams plan` and `run` take too."""

from airflow.sdk import DAG

from airflow_streams_provider import StreamTaskGroup

# [START from_stream_file]
with DAG("from_stream_file", schedule="@daily"):
    StreamTaskGroup.from_file("streams/shop.yaml", retries=2)
# [END from_stream_file]
