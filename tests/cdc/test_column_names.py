"""A column rule may give a column another name in the target, and CDC must then find it there."""

from dataclasses import replace

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.core import job

from .replica import totals


@pytest.mark.parametrize("source", ["postgres", "mariadb"])
def test_changes_and_ddl_reach_columns_that_have_other_names_in_the_target(new_replica, monkeypatch, source):
    usual_rules = job.column_rules

    def with_prefix(*arguments):
        return [*usual_rules(*arguments), lambda column: replace(column, name=f"x_{column.name}")]

    monkeypatch.setattr(job, "column_rules", with_prefix)
    replica = new_replica(source, "postgres")
    replica.start(schema_policy="evolve", tables=[Table("items", primary_key="id")])
    report = replica.run(
        "UPDATE items SET id = 4, name = 'four' WHERE id = 1",
        "ALTER TABLE items ADD COLUMN note varchar(9)",
        "UPDATE items SET note = 'new' WHERE id = 2",
        "DELETE FROM items WHERE id = 3",
    )
    assert totals(report) == (0, 0, 2, 1)
    report = replica.run("ALTER TABLE items DROP COLUMN amount", "INSERT INTO items VALUES (5, 'five', NULL)")
    assert totals(report) == (0, 1, 0, 0)
    rows = replica.target.rows("SELECT x_id, x_name, x_note FROM items ORDER BY 1")
    assert rows == [(2, "two", "new"), (4, "four", None), (5, "five", None)]
