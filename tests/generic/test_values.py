"""Every built-in type, with its extreme values, by plain statements and through the generic engine."""

import pytest

from airflow_streams_provider import DataError, Table
from tests.support.streams import UPSERT, counts, run, stream
from tests.values.specimens import RARE, SPECIMENS, assert_exact, create_specimens
from tests.values.test_specimens import test_large_values_and_lone_columns_arrive  # noqa: F401

pytestmark = pytest.mark.generic
ROUTES = ["postgres*-postgres*", "postgres*-mariadb*", "mariadb*-postgres*", "mariadb*-mariadb*"]
ROUTES += ["postgres*-postgres", "mariadb*-sqlite", "postgres-postgres*", "sqlite-mariadb*"]


@pytest.fixture(params=ROUTES)
def route(request, new_db):
    """A star marks an end whose rows move by plain statements."""
    return [new_db(end.rstrip("*")).switch_to("generic" if "*" in end else None) for end in request.param.split("-")]


def test_every_type_arrives_exactly_and_then_counts_as_unchanged(route):
    source, target = route
    create_specimens(source)
    run(source, target)
    assert_exact(source, target, spelled_alike=False)
    again = run(source, target, **UPSERT, fail_on_warning=True)
    assert (counts(again, "written"), again["warnings"]) == ((0,), [])
    assert stream(source, target).verify()["equal"]
    target.run("DELETE FROM specimens WHERE id > 1")
    run(source, target, **UPSERT)
    assert_exact(source, target, spelled_alike=False)
    run(source, target, tables=[Table("queried", query="SELECT * FROM specimens")])
    source.run("ALTER TABLE specimens RENAME TO queried")
    assert_exact(source, target, spelled_alike=False)


@pytest.mark.parametrize("route", ROUTES[:4], indirect=True)
def test_a_rare_value_arrives_or_fails_naming_table_column_and_row(route):
    source, target = route
    for at, (native, literal, _) in enumerate(RARE[source.engine]):
        create_specimens(source, table := f"rare{at}", {native: ["NULL", literal]})
        try:
            run(source, target, tables=[table])
        except DataError as error:
            assert source.engine != target.engine and all(part in str(error) for part in (table, "'c0'", "row id=2"))
        else:
            assert_exact(source, target, table, spelled_alike=False)


def create_standard_specimens(source):
    standard = ["boolean", "smallint", "bigint", "decimal(38,10)", "double precision", "text", "varchar(8)", "bytea"]
    standard += ["date", "timestamp", "timestamptz", "uuid"]
    create_specimens(source, types={native: SPECIMENS["postgres"][native] for native in standard})
    # In some zone, these are beyond Python's years.
    source.run("DELETE FROM specimens WHERE c10 NOT BETWEEN '0002-01-01' AND '9998-01-01'")


def test_a_database_of_which_we_know_nothing_keeps_standard_types_exact(new_db):
    source, target = (new_db("postgres").switch_to("standard") for _ in range(2))
    create_standard_specimens(source)
    source.connection.execute(f"ALTER DATABASE {source.name} SET datestyle = ISO")
    source.connection.execute(f"ALTER DATABASE {source.name} SET extra_float_digits = 1")
    run(source, target)
    assert_exact(source, target)
    assert counts(run(source, target, **UPSERT), "written") == (0,)
