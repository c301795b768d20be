"""Each test runs on the tuned engines, and again with the generic engine in their place."""

import os
import zlib
from contextlib import closing

import pytest

from airflow_streams_provider import PolicyError
from tests.support.databases import ENGINES, Db, PostgresDb
from tests.support.own_servers import OWN

from .features import (
    ANY_HANDOVER,
    ATOMIC_DROP,
    CYCLES,
    ENUM_LABELS,
    LATE_CHECKS,
    LOAD_DATA,
    SEEN_TRIGGERS,
    SHARED_SQL,
    SWAPS,
)

# The engines that the generic one runs on, and the features that it lacks there.
LACKS = {
    "postgres": {ANY_HANDOVER},
    "mariadb": {SWAPS, LOAD_DATA, ENUM_LABELS},
    "firebird": {ANY_HANDOVER, ATOMIC_DROP, CYCLES, LATE_CHECKS, SEEN_TRIGGERS, SHARED_SQL},
    "mssql": {ANY_HANDOVER, CYCLES, SHARED_SQL},
    "oracle": {ANY_HANDOVER, ATOMIC_DROP, CYCLES, SHARED_SQL},
    "standard": {ANY_HANDOVER, ATOMIC_DROP, CYCLES, SHARED_SQL},
}


def pytest_generate_tests(metafunc):
    if not metafunc.module.__name__.endswith("test_parallel"):  # the generic engine has one writer
        ways = [pytest.param(None, id="tuned"), pytest.param("generic", marks=pytest.mark.generic)]
        metafunc.parametrize("way", ways, indirect=True)


def _engine_of(item):
    return item.callspec.params.get("engine") or item.callspec.params.get("shared_target", "postgres")


def pytest_collection_modifyitems(config, items):
    def applies(item):
        if "way" not in getattr(item, "fixturenames", ()) or not hasattr(item, "callspec"):
            return True
        engine, generic = _engine_of(item), item.callspec.params.get("way")
        if engine == "firebird":  # tests/generic has its quick cases
            return generic and bool(os.environ.get("STREAMS_SOAK") or config.option.markexpr == "generic")
        if engine == "standard" and not os.environ.get("STREAMS_SOAK"):  # it runs a fixed share
            return generic and zlib.crc32(item.nodeid.encode()) % 6 == 0
        return engine in LACKS if generic else engine not in OWN

    items[:] = filter(applies, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Many tests recreate a table among other things. Where that can't be atomic, its refusal is the right end."""
    try:
        return (yield)
    except (PolicyError, AssertionError) as error:
        if "can't roll back a drop" in str(error) and ATOMIC_DROP in LACKS.get(_engine_of(item), ()):
            pytest.skip(f"needs {ATOMIC_DROP}")
        raise


@pytest.fixture(params=[*ENGINES, *OWN])
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def spare_databases(places):
    yield (spares := [])
    if not spares:
        return
    with closing(PostgresDb("postgres", places["postgres"])) as last:
        for name in spares:
            last.administer(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(autouse=True)
def way(request, monkeypatch, spare_databases):
    monkeypatch.setattr(PostgresDb, "spares", spare_databases)
    monkeypatch.setattr(Db, "switched_to", getattr(request, "param", None))
    for mark in request.node.iter_markers("needs") if Db.switched_to else ():
        if mark.args[0] in LACKS[_engine_of(request.node)]:
            pytest.skip(f"needs {mark.args[0]}")
    return Db.switched_to
