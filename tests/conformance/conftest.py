"""Each test runs in up to three ways.

- tuned: on each database's own engine. DuckDB, Delta and Iceberg have no other way.
- plain: on the same engines, with rows moved by plain statements (the extra streams_engine=generic).
- generic: on the generic engine, as SQL Server and Oracle are. PostgreSQL then stands for an unknown database.
"""

import os
import zlib
from contextlib import closing

import pytest

from airflow_streams_provider import PolicyError
from tests.support.databases import ANALYTIC, ENGINES, Db, PostgresDb
from tests.support.own_servers import OWN

from .features import ATOMIC_DROP, LACKS

WAYS = [
    pytest.param(None, id="tuned"),
    pytest.param("generic", id="plain"),
    pytest.param("standard", id="generic", marks=pytest.mark.generic),
]
STANDARD_SHARE = 5  # `make test` runs one in so many of the cases on "standard"


def pytest_generate_tests(metafunc):
    if not metafunc.module.__name__.endswith("test_parallel"):  # the generic engine has one writer
        metafunc.parametrize("way", WAYS, indirect=True)


def _engine_of(item):
    return item.callspec.params.get("engine") or item.callspec.params.get("shared_target", "postgres")


def _lacks(item):
    """The features that the case's engine lacks, in the way in which it runs."""
    way = item.callspec.params.get("way") if hasattr(item, "callspec") else None
    if way is None:
        return LACKS.get(_engine_of(item), set()) if hasattr(item, "callspec") else set()
    if way == "generic":
        return LACKS["plain"]
    engine = _engine_of(item)
    return LACKS[engine if engine in OWN else "standard"]


def pytest_collection_modifyitems(config, items):
    runs_all = bool(os.environ.get("STREAMS_SOAK")) or config.option.markexpr == "generic"
    cases = [item for item in items if "way" in getattr(item, "fixturenames", ()) and hasattr(item, "callspec")]
    tests_with_standard = {item.function for item in cases if _engine_of(item) == "standard"}

    def applies(item):
        engine = _engine_of(item)
        way = item.callspec.params.get("way")
        if way is None:
            return engine not in OWN
        if way == "generic":
            return engine in ("postgres", "mariadb")
        if engine == "postgres":  # a test that is written for PostgreSQL has no case on "standard"
            return item.function not in tests_with_standard
        if engine == "standard":
            return runs_all or zlib.crc32(item.nodeid.encode()) % STANDARD_SHARE == 0
        if engine == "firebird":  # tests/generic has its quick cases
            return runs_all
        return engine in OWN

    left_out = {item for item in cases if not applies(item)}
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Many tests recreate a table among other things. Where that can't be atomic, its refusal is the right end."""
    try:
        return (yield)
    except (PolicyError, AssertionError) as error:
        if "can't roll back a drop" in str(error) and ATOMIC_DROP in _lacks(item):
            pytest.skip(f"needs {ATOMIC_DROP}")
        raise


@pytest.fixture(params=[*ENGINES, *ANALYTIC, *OWN])
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def spare_databases(places):
    spares = []
    yield spares
    if not spares:
        return
    with closing(PostgresDb("postgres", places["postgres"])) as last:
        for name in spares:
            last.administer(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(autouse=True)
def way(request, monkeypatch, spare_databases):
    """The value of the extra streams_engine on every connection to PostgreSQL and MySQL."""
    monkeypatch.setattr(PostgresDb, "spares", spare_databases)
    monkeypatch.setattr(Db, "switched_to", getattr(request, "param", None))
    for mark in request.node.iter_markers("needs"):
        if mark.args[0] in _lacks(request.node):
            pytest.skip(f"needs {mark.args[0]}")
    return Db.switched_to
