"""Copies a whole MySQL database and a whole PostgreSQL database, with their keys, indexes and sequences."""

from airflow.sdk import DAG

from airflow_streams_provider import StreamTaskGroup

# [START copy_databases]
with DAG("copy_databases"):
    StreamTaskGroup(group_id="sakila", source="sakila_mysql", target="sakila_copy")
    StreamTaskGroup(group_id="pagila", source="pagila_postgres", target="pagila_copy")
# [END copy_databases]
