"""A lake as a source, with files that other programs wrote."""

import json
from datetime import UTC, date, datetime
from urllib.parse import quote
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from airflow_streams_provider import DataError, PolicyError, StreamError, Table
from airflow_streams_provider.engines.lake.read import LakeSource
from tests.support.databases import LAKES
from tests.support.streams import UPSERT, counts, run, stream, warnings

NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)


@pytest.fixture(params=LAKES)
def lake(request, new_db):
    return new_db(request.param).run(
        "CREATE TABLE t (id integer PRIMARY KEY, x double, note text)",
        "INSERT INTO t VALUES (1, 1, 'one'), (2, 'NaN', 'two')",
        "INSERT INTO t VALUES (3, 9, NULL)",
    )


@pytest.fixture
def delta(new_db):
    return new_db("delta")


@pytest.fixture
def copy(new_db):
    return new_db("sqlite")


def add_file(folder, name, rows, **options):
    """Commits a file that deltalake's own writer would not make. It has no statistics."""
    pq.write_table(rows, folder / name, store_schema=False, **options)
    size = (folder / name).stat().st_size
    added = {"path": quote(name), "partitionValues": {}, "size": size, "modificationTime": 0, "dataChange": True}
    version = DeltaTable(folder).version() + 1
    (folder / f"_delta_log/{version:020}.json").write_text(json.dumps({"add": added}))


def test_where_and_columns_choose_rows_and_nan_is_not_pruned(lake, copy):
    options = {"tables": [Table("t", where="t.x > 5", columns=["id", "note"])]}
    run(lake, copy, **options)

    assert copy.all("t") == [(2, "two"), (3, None)]
    assert stream(lake, copy, **options).verify()["tables"][0]["equal"]


def test_a_query_joins_tables_and_reaches_nothing_else(lake, copy, tmp_path):
    lake.run("CREATE TABLE u (id integer, tag uuid)", f"INSERT INTO u VALUES (3, '{UUID(int=7)}')")
    run(lake, copy, tables=[Table("both", query="SELECT sum(id) AS n, any_value(tag) AS tag FROM T JOIN u USING (id)")])
    assert [(int(n), tag) for n, tag in copy.all("both")] == [(3, str(UUID(int=7)))]

    (tmp_path / "other.csv").write_text("a\n1\n")
    with pytest.raises(PolicyError, match="disabled"):
        run(lake, copy, tables=[Table("other", query=f"SELECT * FROM read_csv('{tmp_path}/other.csv')")])


def test_a_cursor_reads_only_new_rows_and_warns_of_late_commits(lake, copy):
    options = {**UPSERT, "tables": [Table("t", cursor="id", columns=["id", "note"])]}
    run(lake, copy, **options)
    lake.run("INSERT INTO t VALUES (4, 4, 'four')")

    report = run(lake, copy, **options)

    assert counts(report, "inserted") == (1,) and counts(report, "read") < (3,)
    assert "may commit in any order" in warnings(report)


def test_a_commit_during_the_run_is_not_seen(lake, copy, monkeypatch):
    read = LakeSource.read
    monkeypatch.setattr(LakeSource, "read", lambda *given: lake.run("DELETE FROM t") and read(*given))

    run(lake, copy, tables=[Table("t", columns=["id"])])

    assert copy.all("t") == [(1,), (2,), (3,)]


def test_a_key_that_another_program_has_repeated_is_refused(lake, new_db):
    lake.write("t", lake.arrow("t").slice(0, 1), "append")

    with pytest.raises(DataError, match="several source rows have the key"):
        run(lake, new_db("delta"))


def test_partition_columns_come_from_the_log_and_survive_a_rewrite(delta, new_db):
    rows = {"id": [1, 2, 3], "place": ["a/b=c [*]?'", None, "%20"], "day": [date(2026, 1, 2)] * 3, "n": [0, 0, 0]}
    write_deltalake(delta.folder("t"), pa.table(rows), partition_by=["place", "day"])

    run(pa.table({"id": [1, 2], "n": [7, 8]}), delta, **UPSERT, tables=[Table("t", primary_key="id")])
    run(delta, other := new_db("iceberg"))

    assert other.arrow("t").sort_by("id").to_pydict() == rows | {"n": [7, 8, 0]}


def test_old_and_odd_files_are_read_as_the_table_defines_them(delta, new_db):
    first = {"id": [1], "at": [NOON], "file_row_number": ["a"], "rowid": [5], "later": [True]}
    write_deltalake(delta.folder("t"), pa.table(first))
    old = pa.table({"file_row_number": [b"b", b"c"], "AT": [NOON] * 2, "id": pa.array([2, 3], pa.int32())})
    add_file(delta.folder("t"), "id=9 [a-z]*'?.parquet", old, use_deprecated_int96_timestamps=True)

    run(pa.table({"id": [3], "rowid": [6]}), delta, **UPSERT, tables=[Table("t", primary_key="id")])
    run(delta, other := new_db("delta"))

    assert [tuple(row.values()) for row in other.arrow("t").sort_by("id").to_pylist()] == [
        (1, NOON, "a", 5, True),
        (2, NOON, "b", None, None),
        (3, NOON, "c", 6, None),
    ]


def test_a_nested_column_is_read_as_json(delta, copy):
    write_deltalake(delta.folder("t"), pa.table({"id": [1, 2], "n": [0, 0], "s": [{"a": [1]}, None]}))

    run(delta, copy)

    assert [(id, n, s and json.loads(s)) for id, n, s in copy.all("t")] == [(1, 0, {"a": [1]}), (2, 0, None)]


def test_a_missing_file_is_an_error_and_not_fewer_rows(lake, copy):
    max(lake.folder("t").rglob("*.parquet"), key=lambda path: path.stat().st_mtime_ns).unlink()

    with pytest.raises(StreamError, match="data files is missing"):
        run(lake, copy, tables=[Table("t", columns=["id"])])
