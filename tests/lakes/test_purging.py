"""After a new mask or exclusion, a lake's user can go on with this product alone, and purge every old value."""

import pytest

from airflow_streams_provider import PolicyError, Table
from airflow_streams_provider.engines.lake.upkeep import Upkeep
from tests.cdc.replica import Replica
from tests.conformance.tables import try_task
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, run

from .interruptions import SOAK, in_the_soak, on_lakes, on_one_lake
from .test_upkeep import readable_contents

SECRET = "hunter2"
USERS = (
    "CREATE TABLE users (id integer PRIMARY KEY, secret varchar(80) NOT NULL, n integer)",
    f"INSERT INTO users VALUES (1, '{SECRET}a', 1), (2, '{SECRET}b', 2)",
)
HASH = {"mask": {"secret": "hash"}, "mask_key": "purge_key"}
EXCLUDE = {"exclude_columns": ["secret"]}
PARTITIONED = {"tables": [Table("users", partition_by="secret")]}


@pytest.fixture(autouse=True)
def mask_key(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_PURGE_KEY", f"generic://:{'k' * 32}@")


def traces(lake):
    """The files and folders that have the secret in their names, their bytes or their decoded contents."""
    return [
        path
        for path in lake.path.rglob("*")
        if SECRET in path.name or (path.is_file() and SECRET.encode() in path.read_bytes() + readable_contents(path))
    ]


def replicated(new_db, lake, **options):
    replica = Replica(new_db("mariadb").run(*USERS), new_db(lake))
    replica.options |= options
    replica.run()
    replica.run(f"UPDATE users SET secret = '{SECRET}c' WHERE id = 1", "DELETE FROM users WHERE id = 2")
    assert traces(replica.target)
    return replica


@on_lakes
@pytest.mark.parametrize("is_idle", [True, pytest.param(False, marks=in_the_soak)], ids=["later", "same run"])
@pytest.mark.parametrize("options", [PARTITIONED, {}] if SOAK else [PARTITIONED])
def test_cdc_purges_what_a_new_mask_replaced(new_db, lake, is_idle, options):
    replica = replicated(new_db, lake, **options)
    if is_idle:
        replica.run(**HASH)
        assert traces(replica.target)

    replica.run(**HASH, retention_days=0)

    assert not traces(replica.target)
    replica.run(f"INSERT INTO users VALUES (3, '{SECRET}d', 3)", **HASH)
    assert replica.stream(**HASH).verify()["equal"] and not traces(replica.target)


KEPT_ROWS = [
    (EXCLUDE, {}, 1),
    (HASH, {"write_mode": "history"}, 3),
    (HASH, {"soft_delete": "gone"}, 2),
    (EXCLUDE, {"write_mode": "history"}, 3),
    (HASH, {"soft_delete": "gone", **PARTITIONED}, 2),
    ({"mask": {"secret": "null"}}, {"soft_delete": "gone", "schema_policy": "evolve"}, 2),
]


@on_one_lake
@pytest.mark.parametrize(("rule", "options", "rows"), KEPT_ROWS if SOAK else KEPT_ROWS[:2])
def test_full_refresh_discards_the_values_that_no_copy_would_replace(new_db, lake, rule, options, rows):
    replica = replicated(new_db, lake, **options)
    with pytest.raises(PolicyError, match=r"Run once with full_refresh=.* to discard that column's values"):
        replica.run(**rule)

    replica.run(**rule, full_refresh=["users"], retention_days=0)

    assert not traces(replica.target)
    assert replica.target.value("SELECT count(*) FROM users") >= rows
    replica.run(f"INSERT INTO users VALUES (3, '{SECRET}d', 3)", **rule)
    assert replica.stream(**rule).verify()["equal"] and not traces(replica.target)


@in_the_soak
@on_lakes
@pytest.mark.parametrize("rule", [EXCLUDE, HASH])
def test_a_shard_goes_on_after_a_load_has_replaced_its_rows(new_db, lake, rule):
    options = {"shard": {"tenant": "a"}, "schema_policy": "evolve", "soft_delete": "gone"}
    replica = replicated(new_db, lake, **options)
    with pytest.raises(PolicyError, match="one load under truncate_and_load"):
        replica.run(**rule)

    run(replica.source, replica.target, **EXCLUDE, **REFRESH | {"schema_policy": "evolve"}, shard=options["shard"])
    replica.run(**rule, retention_days=0)

    assert replica.stream(**rule).verify()["equal"] and not traces(replica.target)


@on_lakes
@pytest.mark.parametrize("way", [REFRESH, RECREATE] if SOAK else [REFRESH])
@pytest.mark.parametrize("rule", [HASH, EXCLUDE] if SOAK else [HASH])
def test_a_load_is_offered_what_a_stream_can_do_and_that_purges(new_db, lake, way, rule):
    source, target = new_db("sqlite").run(*(sql.replace(" NOT NULL", "") for sql in USERS)), new_db(lake)
    run(source, target, **UPSERT)
    with pytest.raises(PolicyError, match=r"truncate_and_load.*drop_and_recreate") as refusal:
        run(source, target, **UPSERT, **rule)
    assert "empty the table" not in str(refusal.value)

    run(source, target, **way, **rule, retention_days=0)

    assert not traces(target)
    run(source, target, **UPSERT, **rule)


KEEPING_LOADS = [
    (UPSERT | {"tables": [Table("users", cursor="n")]}, REFRESH),
    (KEEP | {"write_mode": "history"}, RECREATE | {"write_mode": "history"}),
    (UPSERT | {"delete_missing": True, "soft_delete": "gone"}, REFRESH),
]


@on_one_lake
@pytest.mark.parametrize(("usual", "once"), KEEPING_LOADS)
def test_the_remedy_for_a_new_mask_works_whatever_rows_the_load_keeps(new_db, lake, usual, once):
    source, target = new_db("sqlite").run(*USERS), new_db(lake)
    run(source, target, **usual)
    with pytest.raises(PolicyError, match=r"a history needs drop_and_recreate\) and without cursor.* soft_delete"):
        run(source, target, **usual, **HASH)

    run(source, target, **once, **HASH, retention_days=0)

    run(source, target, **usual, **HASH)
    assert not traces(target)


@on_one_lake
def test_the_retry_of_a_load_that_died_before_its_purge_purges(new_db, lake, monkeypatch):
    source, target = new_db("sqlite").run(*USERS), new_db(lake)
    run(source, target, **KEEP)
    options = {**RECREATE, **HASH, "write_mode": "append", "retention_days": 0}
    with monkeypatch.context() as patch:
        patch.setattr(Upkeep, "run", lambda *_: None)
        try_task(source, target, options)
    assert traces(target)

    try_task(source, target, options, number=2)

    assert not traces(target)


def test_a_column_that_another_program_dropped_is_purged_from_our_files(new_db):
    replica = replicated(new_db, "iceberg")
    with replica.target.table("users").update_schema() as update:
        update.delete_column("secret")

    replica.run(**EXCLUDE, retention_days=0)

    assert not traces(replica.target)
    assert replica.target.all("users") == [(1, 1)]


@on_one_lake
def test_a_stream_that_may_not_alter_a_lake_asks_for_no_sql(new_db, lake):
    replica = replicated(new_db, lake)
    with pytest.raises(PolicyError, match=r"(?s)Add to .*users the column z.*full_refresh") as refusal:
        replica.run("ALTER TABLE users ADD z integer")
    assert "run on the target" not in str(refusal.value) and "--" not in str(refusal.value)
