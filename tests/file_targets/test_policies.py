"""The policies, on every kind of store."""

import json
import shutil
from zoneinfo import ZoneInfo

import pytest

from airflow_streams_provider import ConfigError, DataError, Files, Table
from tests.conformance.tables import try_task
from tests.support.streams import KEEP, RECREATE, REFRESH, counts, run, stream, warnings

from .exports import ALL, APPEND, files, ids, leftovers, unchanged, window


def test_each_policy_does_to_a_folder_what_it_does_to_a_table(db, store):
    out = files(store)
    with unchanged(store, "missing in the target"):
        run(db, out, schema_policy="validate_existing")
    assert counts(run(db, out), "written") == (6,)
    assert ids(store) == ALL
    with unchanged(store, "fail_if_exists"):
        run(db, out)
    with unchanged(store, "fail_if_not_empty"):
        run(db, out, **KEEP)

    assert run(db, out, schema_policy="validate_existing", write_mode="append")["warnings"] == []
    assert ids(store) == sorted(ALL * 2)
    db.run("DELETE FROM t WHERE id > 2")
    assert counts(run(db, out, **REFRESH), "written", "deleted") == (2, 12)
    assert ids(store) == [1, 2]

    db.run("ALTER TABLE t ADD extra INTEGER")
    with unchanged(store, "'extra' is missing"):
        run(db, out, **APPEND)
    run(db, out, **RECREATE)
    assert [content.splitlines()[0] for content in store.data().values()] == [b'"id","at","note","extra"']
    assert stream(db, out).status()[0]["last_run"]["rows_written"] == 2
    assert not leftovers(store)


def test_a_window_replaces_its_partitions_and_no_others(db, store):
    out = files(store, partition_by="day(at)")
    run(db, out, **window("01", "04"))
    first_day = {path: content for path, content in store.data().items() if path.startswith("t/at_day=2026-01-01/")}
    db.run("DELETE FROM t WHERE id IN (1, 3, 5, 6)")

    assert counts(run(db, out, **window("02", "04")), "written", "deleted") == (1, 4)
    assert ids(store) == [1, 2, 4]
    assert ids(store, "t/at_day=2026-01-02/") == [4]
    assert first_day and first_day.items() <= store.data().items()
    with unchanged(store, "covers part of a partition"):
        run(db, out, **window("01 06:00", "02"))


def test_only_our_own_files_are_deleted(db, store):
    theirs = {"t/part-00000.csv": b"id\n99\n", "t/README.txt": b"keep", "t/old/a.csv": b"id\n98\n", "other.csv": b"x"}
    for path, content in theirs.items():
        store.put(path, content)
    with unchanged(store, "fail_if_not_empty"):
        run(db, files(store), **KEEP)
    for options in (APPEND, REFRESH, RECREATE):
        assert "no stream wrote" in warnings(run(db, files(store), **options))
        assert theirs.items() <= store.data().items()
        assert ids(store) == [*ALL, 98, 99]


def test_a_retry_adds_nothing_twice_and_a_failure_changes_nothing(db, store):
    for number in (1, 2):
        report = try_task(db, files(store), APPEND, number=number)
    assert report["tables"][0]["already_written"]
    assert ids(store) == ALL

    db.run("CREATE TABLE u (id INTEGER)", "INSERT INTO u VALUES (1), ('one')", "DELETE FROM t WHERE id = 1")
    with unchanged(store, "u, column 'id'.*row 2", DataError):
        run(db, files(store), **REFRESH)


def test_names_stay_inside_the_root(new_db, store, tmp_path):
    db = new_db("sqlite")
    names = ["../x", "/x", "..", "a*[b]", "é" * 200]
    for name in names:
        db.run(f"CREATE TABLE {db.quote(name)} (id INTEGER, k TEXT)").insert(name, [(1, "../../y"), (2, "")])
    for _ in range(2):
        run(db, files(store, partition_by="k"), **REFRESH)

    paths = [path.split("/") for path in store.data()]
    assert len({table for table, _, _ in paths}) == len(names)
    assert {partition for _, partition, _ in paths} == {"k_value=%2E.%2F..%2Fy", "k_value="}
    assert ids(store, "") == [1] * 5 + [2] * 5
    assert set(tmp_path.iterdir()) <= {store.disk}


def test_a_path_with_an_extension_is_one_file(db, store):
    out = Files(f"{store.path}/report.csv", conn_id=store.conn_id)
    run(db, out)
    db.run("DELETE FROM t WHERE id > 1")
    run(db, out, **REFRESH)
    assert store.data() == {"report.csv": b'"id","at","note"\n1,2026-01-01 01:00:00,"note 1"\n'}
    with unchanged(store, "can't be added to a single file"):
        run(db, out, **APPEND)
    store.put("theirs.csv", b"id\n")
    with unchanged(store, "not written by a stream"):
        run(db, Files(f"{store.path}/theirs.csv", conn_id=store.conn_id), **RECREATE)


@pytest.mark.parametrize(
    ("of_files", "options", "message"),
    [
        *(({}, {"write_mode": mode}, "by key") for mode in ("upsert", "replace", "update", "delete")),
        ({}, {"tables": [Table("t", cursor="at")]}, "a cursor matches rows by key"),
        ({}, {"pre_sql": "DELETE FROM t"}, "run no SQL"),
        ({}, {"check_sql": "SELECT 1"}, "run no SQL"),
        ({}, {"write_sql": "INSERT INTO t VALUES (?, ?, ?)"}, "run no SQL"),
        ({}, window("01", "02"), r"partition_by='day\(at\)'"),
        ({"partition_by": "month(at)"}, window("01", "02"), "covers part"),
        ({"partition_by": "day(at)"}, window("01", "02") | {"full_refresh": "t"}, "full_refresh"),
        ({"partition_by": "day(att)"}, {}, "Did you mean 'at'"),
        ({"partition_by": "day(note)"}, {}, "Choose a date"),
        ({"partition_by": "dya(at)"}, {}, "Did you mean 'day'"),
        ({"compression": "snappy"}, {}, "takes no compression snappy"),
        ({"encoding": "cp1252"}, {}, "encoding can't apply"),
        ({}, {"tables": [Table("t", types={"id": "bigitn"})]}, "Did you mean 'bigint'"),
    ],
)
def test_what_files_cannot_do_is_refused_and_leaves_not_even_a_folder(db, local, of_files, options, message):
    with unchanged(local, message):
        run(db, files(local, **of_files), **options)
    assert not local.disk.exists()


def test_cdc_into_files_is_refused_before_it_holds_anything_on_the_source(new_db, local):
    db = new_db("postgres").run("CREATE TABLE t (id int PRIMARY KEY)")
    with unchanged(local, "CDC"):
        run(db, files(local), mode="cdc", name="t", **KEEP)
    assert db.rows("SELECT 1 FROM pg_replication_slots WHERE database = current_database()") == []


def test_files_of_another_kind_may_replace_a_table_but_not_join_it(db, local):
    run(db, files(local))
    for other in (files(local, "jsonl"), files(local, partition_by="day(at)"), files(local, delimiter=";")):
        with unchanged(local, "Its files are csv, and this run writes"):
            run(db, other, **APPEND)
    db.run("ALTER TABLE t ADD extra INTEGER")
    with unchanged(local, "can't evolve"):
        run(db, files(local), schema_policy="evolve", write_mode="append")
    run(db, files(local, "jsonl"), schema_policy="evolve", write_mode="truncate_and_load")
    ((path, content),) = local.data().items()
    assert path.endswith(".jsonl") and "extra" in json.loads(content.splitlines()[0])


def test_an_empty_or_shrunken_source_does_not_replace_the_files(db, local):
    run(db, files(local))
    db.run("DELETE FROM t WHERE id > 1")
    with unchanged(local, "from 6 rows to 1"):
        run(db, files(local), **REFRESH, max_shrink=0.5)
    db.run("DELETE FROM t")
    with unchanged(local, "allow_empty"):
        run(db, files(local), **REFRESH)
    run(db, files(local), **REFRESH, allow_empty=True)
    assert list(local.data().values()) == [b'"id","at","note"\n']


def test_a_column_that_the_source_lost_is_written_as_null(db, local):
    run(db, files(local))
    run(db, files(local), **APPEND, tables=[Table("t", columns=["note", "id"], where="id = 1")])
    assert b'"id","at","note"\n1,,"note 1"\n' in local.data().values()


def test_a_folder_that_was_deleted_is_a_missing_table(db, local):
    run(db, files(local))
    shutil.rmtree(local.disk / "t")
    run(db, files(local))
    assert ids(local) == ALL


def test_phases_in_separate_tasks_and_a_plan_that_writes_nothing(db, local):
    assert "create the table" in str(stream(db, files(local)).plan())
    assert not local.disk.exists()
    for phase in ("validate", "create", "write", "finalize"):
        try_task(db, files(local), {}, [phase], task=phase)
    assert ids(local) == ALL
    assert stream(db, files(local)).status()[0]["finished"]


def test_an_instants_day_is_that_of_the_dags_zone(new_db, local):
    db = new_db("postgres").run(
        "CREATE TABLE t (id int, at timestamptz)",
        "INSERT INTO t VALUES (1, '2026-01-01 22:59Z'), (2, '2026-01-01 23:00Z'), (3, NULL)",
    )
    out, berlin = files(local, partition_by="day(at)"), ZoneInfo("Europe/Berlin")
    try_task(db, out, {}, timezone=berlin)
    try_task(db, out, window("02", "03"), timezone=berlin, run="later")
    assert [ids(local, f"t/at_day={day}/") for day in ("2026-01-01", "2026-01-02", "NULL")] == [[1], [2], [3]]
    with unchanged(local, "in Europe/Berlin, and this run writes"):
        run(db, out, **window("02", "03"))


def test_a_link_out_of_the_root_is_refused(db, local, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    local.disk.mkdir()
    (local.disk / "t").symlink_to(outside)
    with pytest.raises(ConfigError, match="leads outside"):
        run(db, files(local), **APPEND)
    assert not list(outside.iterdir())


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 3}, "later release"), ({"files": {"t/../x": 1}}, "damaged")]
)
def test_a_manifest_that_cannot_be_trusted_is_refused(db, local, change, message):
    run(db, files(local))
    path = local.disk / "_streams_ledger/t.manifest"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with unchanged(local, message):
        run(db, files(local), **REFRESH)


def test_without_atomic_the_files_go_first(db, local):
    run(db, files(local))
    db.run("DELETE FROM t WHERE id > 1")
    try_task(db, files(local), {**REFRESH, "atomic": False}, ["truncate"], task="truncate")
    assert ids(local) == []
    try_task(db, files(local), {**REFRESH, "atomic": False}, ["write"], task="write")
    assert ids(local) == [1]


def test_a_protected_connection_refuses_to_delete_files(db, local, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_GUARDED", json.dumps({"conn_type": "fs", "extra": {"streams_protected": True}}))
    run(db, out := Files(local.path, conn_id="guarded"))
    with unchanged(local, "streams_protected"):
        run(db, out, **REFRESH)
