"""The example that merges tenants runs under Airflow, and its CDC streams run at the same time."""

import os
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from airflow_streams_provider import StreamError
from tests.support.databases import ANALYTIC
from tests.support.streams import run, stream
from tests.surfaces.conftest import connect, metadata, run_dag  # noqa: F401
from tests.surfaces.test_examples import example  # noqa: F401

from .test_shards import SHOP, fill_shop, shop_of

pytestmark = pytest.mark.xdist_group("dag_test")
SOAK = bool(os.environ.get("STREAMS_SOAK"))
CDC = {"mode": "cdc", "name": "tenants", "schema_policy": "evolve"}


@pytest.fixture
def tenants(new_db, connect):  # noqa: F811
    """On MariaDB, since the test's PostgreSQL has ten replication slots in all."""
    names = [f"tenant_{number:02}" for number in range(1, 21 if SOAK else 3)]
    return {name: connect(name, new_db("mariadb").run(*SHOP)) for name in names}


def changed(tenants, seed):
    return {name: fill_shop(db, Random(f"{name}{seed}")) for name, db in tenants.items()}


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("dag_id", "target"), [("merge_tenants", "dwh"), ("merge_tenants_cdc", "replica")])
def test_the_example_merges_its_tenants(example, run_dag, tenants, new_db, connect, dag_id, target):  # noqa: F811
    merged, dag = connect(target, new_db("postgres")), example("merge_tenants", dag_id)
    everyone, first = {"tenants": list(tenants)}, {"tenants": ["tenant_01"]}
    expected = changed(tenants, 1)
    assert run_dag(dag, run_conf=everyone).state == "success"
    expected["tenant_01"] = changed(tenants, 2)["tenant_01"]

    assert run_dag(dag, run_conf=first).state == "success"

    assert {name: shop_of(merged, name) for name in tenants} == expected
    assert merged.foreign_keys("orders") == [
        ("FOREIGN KEY (tenant, customer) REFERENCES customers(tenant, id) ON DELETE CASCADE",)
    ]
    if target == "replica":
        assert run_dag(example("merge_tenants", "retire_tenants"), run_conf=first).state == "success"
        checkpoints = merged.value("SELECT count(*) FROM _streams_ledger WHERE entry = 'stream'")
        assert checkpoints == len(tenants) - 1


ROUTES = [("mariadb", "postgres", 20 if SOAK else 3), *(("mariadb", into, 3) for into in ANALYTIC)]
if SOAK:
    ROUTES += [
        ("postgres", "mariadb", 3),
        ("postgres", "postgres", 3),
        ("mariadb", "mariadb", 8),
        ("mariadb", "sqlite", 4),
    ]


@pytest.mark.parametrize(("origin", "into", "count"), ROUTES)
def test_cdc_streams_of_one_name_start_and_run_at_the_same_time(new_db, origin, into, count):
    sources, target = {f"t{number}": new_db(origin).run(*SHOP) for number in range(count)}, new_db(into)
    streams = [stream(source, target, shard={"tenant": name}, **CDC) for name, source in sources.items()]
    try:
        for seed in range(2):
            expected = changed(sources, seed)
            with ThreadPoolExecutor(count) as pool:
                list(pool.map(lambda one: one.run(), streams))
            assert {name: shop_of(target, name) for name in sources} == expected

        target.run("DELETE FROM orders WHERE tenant = 't0'")
        streams[0].replace(full_refresh=["*"]).run()
        assert {name: shop_of(target, name) for name in sources} == expected
        assert [len(table["positions"]) for table in streams[1].status()] == [1, 1]
    finally:
        for one in streams:
            one.teardown()


@pytest.mark.parametrize("shard", [{"tenant": "a"}, {"region": "a"}, {}], ids=str)
def test_a_second_cdc_stream_may_not_claim_the_rows_of_a_shard(new_db, shard):
    source, target = new_db("mariadb").run(*SHOP), new_db("sqlite")
    run(source, target, shard={"tenant": "a"}, **CDC)

    with pytest.raises(StreamError, match="It is written by the CDC stream"):
        run(source, target, shard=shard, **CDC | {"name": "another"})
