"""Moves a MySQL database to PostgreSQL, with real booleans and enums, and names that need no quotes."""

from airflow.sdk import DAG

from airflow_streams_provider import StreamTaskGroup

# [START mysql_to_postgres]
with DAG("mysql_to_postgres"):
    StreamTaskGroup(
        group_id="rentals",
        source="rentals_mysql",
        target="rentals_postgres",
        naming="lower",
        type_map={"tinyint(1)": "boolean", "enum": "enum"},
        schema_policy="evolve",
        write_mode="truncate_and_load",
        verify_after=True,
    )
# [END mysql_to_postgres]
