"""Shards in Doris, which overwrites and deletes by its table's one key."""

import pytest

from tests.conformance.tables import make, refused, try_task
from tests.doris.conftest import cluster, doris, running_cluster  # noqa: F401
from tests.support.streams import KEEP, REFRESH, UPSERT, run

A, B = {"tenant": "a"}, {"tenant": "b"}


@pytest.fixture
def source(new_db):
    return make(new_db("sqlite"), [(1, 1), (2, 2)])


def test_keyed_modes_stay_in_the_shard_and_a_refresh_is_refused(source, doris):  # noqa: F811
    for shard in (A, B):
        run(source, doris, shard=shard, **UPSERT)
    run(source.run("UPDATE t SET n = 9"), doris, shard=A, **UPSERT)
    run(source.run("DELETE FROM t WHERE id = 1"), doris, shard=A, write_mode="delete", **KEEP)

    assert sorted(doris.all("t")) == [("a", 1, 9), ("b", 1, 1), ("b", 2, 2)]
    with refused(doris, "can't delete one shard's rows"):
        run(source, doris, shard=A, **REFRESH)


def test_a_unique_key_without_the_shard_is_refused(source, doris):  # noqa: F811
    doris.make([(1, "b", 7)], "id bigint NOT NULL, tenant varchar(64) NOT NULL, n bigint NULL")
    with refused(doris, r"matched by \(id\), which lacks tenant"):
        run(source, doris, shard=A, **KEEP)


def test_one_task_may_append_two_shards(new_db, doris):  # noqa: F811
    source = make(new_db("sqlite"), [(1, 1)], "id integer, n integer")
    for tenant in "abc":
        try_task(source, doris, {"shard": {"tenant": tenant}, "write_mode": "append", **KEEP})
    assert sorted(doris.all("t")) == [("a", 1, 1), ("b", 1, 1), ("c", 1, 1)]
