"""A hook that lacks something that the engine needs works all the same, or is refused with the cause and a remedy."""

import json

import duckdb
import pytest
from firebird.driver import core

from airflow_streams_provider import ConfigError
from tests.conformance.tables import NEW, make
from tests.support.streams import run

pytestmark = pytest.mark.generic


@pytest.fixture
def other(new_db):
    return make(new_db("sqlite"), NEW)


@pytest.fixture
def hook():
    from firebird_hook import FirebirdHook  # Airflow must not be imported before its home is set

    return FirebirdHook


@pytest.mark.parametrize(
    ("dialect", "message"),
    [
        ("duckdb+missing", "dialect duckdb.missing can't be loaded.*Install it"),
        # This dialect expects another kind of connection than the hook opens.
        ("postgresql+psycopg", r"get_conn\(\) must open a DB-API connection of the kind.*as files"),
    ],
)
def test_a_dialect_that_does_not_fit_the_hook_is_refused_at_either_end(
    other, hook, tmp_path, monkeypatch, dialect, message
):
    path = str(tmp_path / "a.duckdb")
    duckdb.connect(path).execute("CREATE TABLE u (id integer)").close()
    monkeypatch.setattr(hook, "get_conn", lambda _: duckdb.connect(path))
    settings = {"conn_type": hook.conn_type, "host": path, "extra": {"streams_dialect": dialect}}
    monkeypatch.setenv("AIRFLOW_CONN_DUCK", json.dumps(settings))
    for ends in (("duck", other), (other, "duck")):
        with pytest.raises(ConfigError, match=f"Connection 'duck'.*{message}"):
            run(*ends)


@pytest.mark.parametrize("get_uri", [lambda _: "DSN=shop;PWD=hunter2", lambda _: None, None])
def test_a_hook_without_a_url_is_told_its_dialect(other, new_db, hook, monkeypatch, get_uri):
    monkeypatch.setattr(hook, "get_uri", get_uri)
    target = new_db("firebird")
    with pytest.raises(ConfigError, match="Set its extra streams_dialect") as caught:
        run(other, target)
    assert "hunter2" not in str(caught.value)
    if get_uri is None:
        run(other, target.register(extra={"streams_dialect": "firebird"}))
        assert target.all("t") == NEW


@pytest.mark.parametrize("part", ["executemany", "fetchall", "rowcount", "description"])
def test_a_driver_that_lacks_a_part_is_refused_by_its_name(other, new_db, monkeypatch, part):
    target = new_db("firebird")
    with monkeypatch.context() as patch, pytest.raises(ConfigError, match=f"{part}.*DB-API"):
        patch.delattr(core.Cursor, part)
        run(other, target)
    assert target.tables() == []
