"""Which engine a connection gets."""

import json
from contextlib import closing

import pytest

from airflow_streams_provider import ConfigError, Database
from tests.conformance.tables import NEW, OLD, make
from tests.support.streams import UPSERT, run

pytestmark = pytest.mark.generic


def target_of(conn_id):
    """The name of the target's class, and whether it may use the database's bulk protocol."""
    from airflow_streams_provider.connections import target_for  # Airflow must not be imported before its home is set

    with closing(target_for(Database(conn_id))()) as target:
        return type(target).__name__, target.session.endpoint.uses_bulk_protocol


@pytest.fixture
def unregistered(monkeypatch):
    """Airflow's own hooks then stand for those of other providers."""
    from airflow_streams_provider.connections import databases

    monkeypatch.setattr(databases, "BY_TYPE", {})


@pytest.mark.parametrize(
    ("engine", "extra", "expected"),
    [
        ("postgres", {}, ("PostgresTarget", True)),
        ("postgres", {"streams_engine": "generic"}, ("PostgresTarget", False)),
        ("postgres", {"streams_engine": "standard"}, ("StandardTarget", False)),
        ("mariadb", {"streams_engine": "generic"}, ("MySqlTarget", False)),
        ("mariadb", {"streams_engine": "standard", "client": "mysql-connector-python"}, ("StandardTarget", False)),
    ],
)
def test_the_extras_choose_the_engine(target, extra, expected):
    assert target_of(target.register(extra=extra)) == expected


def test_an_engine_with_one_way_refuses_the_extra(new_db):
    with pytest.raises(ConfigError, match="sqlite takes no streams_engine"):
        target_of(new_db("sqlite").register(extra={"streams_engine": "generic"}))


@pytest.mark.parametrize(
    ("engine", "expected"), [("postgres", ("PostgresTarget", True)), ("mariadb", ("MySqlTarget", False))]
)
def test_another_providers_hook_with_our_driver_gets_the_databases_own_engine(source, target, expected, unregistered):
    run(make(source, NEW), make(target, OLD), **UPSERT)
    assert (target_of(target.id), target.all("t")) == (expected, [*NEW, (4, -4)])
    with pytest.raises(ConfigError, match="has no log to read"):
        run(source, target, **UPSERT, mode="cdc", name=target.name)


@pytest.mark.parametrize("engine", ["mariadb"])
def test_another_providers_hook_with_another_driver_gets_standard_sql_only_if_asked(source, target, unregistered):
    extra = {"client": "mysql-connector-python"}
    with pytest.raises(ConfigError, match=r"reaches mysql through .* streams_engine to standard"):
        target_of(target.register(extra=extra))
    other_driver = target.register(extra=extra | {"streams_engine": "standard"})
    run(make(source, NEW), other_driver)
    assert (target_of(other_driver)[0], target.all("t")) == ("StandardTarget", NEW)


def test_a_type_without_a_database_hook_is_refused(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_MAIL", json.dumps({"conn_type": "smtp"}))
    with pytest.raises(ConfigError, match="'smtp', which has no database hook"):
        target_of("mail")
