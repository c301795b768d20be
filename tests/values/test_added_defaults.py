"""Rows that an append has copied get a new column's default as the source's rows have it."""

import pytest

from airflow_streams_provider import Table
from tests.support.streams import run, warnings

DEFAULTS = {
    "padded": "char(3) DEFAULT 'a'",
    "scaled": "numeric(5, 2) DEFAULT 1.5",
    "plain": "varchar(3) DEFAULT 'a'",
}


@pytest.mark.parametrize(
    ("out_of", "into"),
    [
        ("postgres", "mariadb"),
        ("postgres", "sqlite"),
        ("mariadb", "postgres"),
        ("sqlite", "postgres"),
        ("mariadb", "duckdb"),
        ("mariadb", "delta"),
    ],
)
def test_old_rows_have_the_value_that_later_ones_are_copied_with(new_db, out_of, into):
    source, target = new_db(out_of), new_db(into)
    options = {"schema_policy": "evolve", "write_mode": "append"}
    source.run("CREATE TABLE t (id integer PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    run(source, target, **options)
    source.run(*(f"ALTER TABLE t ADD {name} {of}" for name, of in DEFAULTS.items()), "INSERT INTO t (id) VALUES (2)")
    run(source, target, **options, tables=[Table("t", where="id = 2")])
    old, new = target.all("t")
    assert old[1:] == new[1:]
    assert "default" not in warnings(run(source, target, schema_policy="validate_existing", write_mode="upsert"))
