"""A stream goes on from the last of its commits that a table provably contains."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from airflow_streams_provider import PolicyError, Table
from tests.conformance.tables import NEW, make, try_task
from tests.support.streams import KEEP, UPSERT, run, stream

from .interruptions import SOAK, in_the_soak, on_lakes, roll_back, version_of


class Follower:
    def __init__(self, new_db, lake, mode="cursor"):
        self.source = new_db("mariadb" if mode == "cdc" else "sqlite").run("CREATE TABLE t (id bigint PRIMARY KEY)")
        self.target = new_db(lake)
        options = {"mode": "cdc", "tables": ["t"]} if mode == "cdc" else {"tables": [Table("t", cursor="id")]}
        self.stream = stream(self.source, self.target, name=self.target.name, **options, **UPSERT)
        self.ids = []

    def gains(self, *ids):
        """Returns the target's version after a run, which must leave it with all of the source's rows."""
        self.source.insert("t", [(id,) for id in ids])
        self.ids += ids
        self.rows_read = self.stream.run()["tables"][0]["rows_read"]
        assert sorted(id for (id,) in self.target.all("t") if id > 0) == self.ids
        return version_of(self.target, "t")

    def go_to(self, version):
        roll_back(self.target, "t", version)

    def other_program_writes(self, id):
        append(self.target, {"id": [id]})
        return version_of(self.target, "t")


def append(target, columns):
    target.write("t", pa.table(columns, target.arrow("t").schema), "append")


def forget_history(target):
    table = target.table("t")
    if target.engine == "iceberg":
        table.maintenance.expire_snapshots().by_ids([each.snapshot_id for each in table.snapshots()[:-1]]).commit()
        return
    table.create_checkpoint()
    for commit in sorted(target.folder("t").glob("_delta_log/*.json"))[:-1]:
        commit.unlink()


@on_lakes
@pytest.mark.parametrize("mode", ["cursor", "cdc"] if SOAK else ["cursor"])
def test_no_rollback_loses_rows(new_db, lake, mode):
    follower = Follower(new_db, lake, mode)
    first, second = follower.gains(1), follower.gains(2)
    follower.go_to(first)
    follower.gains(3, 4, 5)
    follower.go_to(second)  # which undoes the rollback
    follower.gains(6)

    theirs = follower.other_program_writes(-1)
    ours = follower.gains(7, 8)
    assert follower.rows_read <= 3
    follower.gains(9, 10)
    follower.go_to(ours)
    follower.other_program_writes(-2)
    follower.gains(11)
    follower.go_to(theirs)
    follower.gains(12)
    assert mode == "cdc" or follower.rows_read == 7


@on_lakes
def test_a_rollback_is_noticed_after_a_copy_that_changed_nothing(new_db, lake):
    follower = Follower(new_db, lake, "cdc")
    first = follower.gains(1)
    follower.gains(2)
    options = {"mode": "cdc", "tables": ["t"], "full_refresh": ["t"], **UPSERT}
    run(follower.source, follower.target, name=follower.target.name, **options)
    follower.go_to(first)
    follower.gains()


@pytest.mark.parametrize("remedy", ["undo", "drop"])
def test_an_iceberg_rollback_past_a_change_of_columns_is_refused(new_db, remedy):
    source = new_db("postgres").run("CREATE TABLE t (id bigint PRIMARY KEY, v integer)").insert("t", [(1, 10)])
    target = new_db("iceberg")
    options = {"tables": [Table("t", cursor="id")], "write_mode": "upsert", "schema_policy": "evolve"}
    loading = stream(source, target, name=target.name, **options)
    loading.run()
    before = version_of(target, "t")
    source.run("ALTER TABLE t ALTER v TYPE numeric(20, 2)").insert("t", [(2, 20)])
    loading.run()
    after = version_of(target, "t")
    roll_back(target, "t", before)
    append(target, {"id": [-1], "v": [None]})  # so the current snapshot has the newer schema
    for attempt in (loading.run, lambda: run(target, new_db("sqlite"), tables=["t"])):
        with pytest.raises(PolicyError, match=f"before a change of its columns.*snapshot {after}"):
            attempt()

    if remedy == "undo":
        roll_back(target, "t", after)
    else:
        target.catalog.drop_table(target.table("t").name())
    loading.run()
    assert sorted(tuple(row.values()) for row in target.arrow("t").to_pylist()) == [(1, 10), (2, 20)]


@on_lakes
def test_a_cursor_starts_over_if_the_history_is_gone(new_db, lake):
    follower = Follower(new_db, lake)
    first = follower.gains(1, 2)
    follower.gains(3, 4)
    follower.go_to(first)
    follower.other_program_writes(-1)
    forget_history(follower.target)
    follower.gains(5)
    assert follower.rows_read == 5


@on_lakes
def test_an_append_that_may_be_in_the_table_is_not_repeated(new_db, lake):
    source, target = make(new_db("sqlite"), NEW, "id integer NOT NULL, n integer"), new_db(lake)
    options = KEEP | {"write_mode": "append"}
    began = datetime.now(UTC)
    try_task(source, target, options)
    append(target, {"id": [-1], "n": [0]})
    forget_history(target)
    with pytest.raises(PolicyError, match="may have appended its rows"):
        try_task(source, target, options, number=2, tried_since=began)


@in_the_soak
@on_lakes
def test_our_clean_up_keeps_the_history_that_spares_a_copy(new_db, lake):
    follower = Follower(new_db, lake, "cdc")
    follower.gains(1, 2)
    follower.stream = stream(
        follower.source,
        follower.target,
        name=follower.target.name,
        mode="cdc",
        tables=["t"],
        retention_days=0,
        **UPSERT,
    )
    for id in (3, 4):
        follower.gains(id)
        follower.other_program_writes(-id)
        for _ in range(2):
            follower.gains()
            assert follower.rows_read == 0
