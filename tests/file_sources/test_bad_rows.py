"""A bad row is named and changes nothing, or is set aside."""

import csv
import json

import pytest

from airflow_streams_provider import ConfigError, DataError, Files, Stream, Table
from airflow_streams_provider.engines.files.readers.csv import reader as csv_reader
from tests.support.streams import KEEP, REFRESH, counts, run, warnings

TABLE = "CREATE TABLE t (id int NOT NULL, note varchar(9), day date)"
START = 'Title\n\nid,note,day\n1,"two\nlines",2024-01-01\n\n'
BAD = {
    "x,a,2024-01-01": "column 'id': 'x' is not a number",
    "0x10,a,2024-01-01": "column 'id': '0x10' is not a number",
    "1.5,a,2024-01-01": "column 'id': '1.5' would be rounded",
    ",a,2024-01-01": "column 'id': The value is missing",
    "2,far too long,2024-01-01": "column 'note': 'far too long' is too long",
    "2,a,2024-02-30": "column 'day': '2024-02-30' is not a real date",
    "2,a": "2 values, and the header 3",
    "2,a,2024-01-01,more": "4 values, and the header 3",
    '2,"open,2024-01-01': "not closed",
}


def test_a_bad_row_is_named_and_changes_nothing(db, save):
    before = db.run(TABLE, "INSERT INTO t VALUES (9, 'kept', NULL)").contents()
    for row, problem in BAD.items():
        with pytest.raises(DataError, match=rf"t\.csv, line 7.*{problem}"):
            run(Files(save(f'{START}{row}\n3,"b",2024-01-02\n')), db, **REFRESH)
        assert db.contents() == before


@pytest.mark.parametrize("chunk_bytes", [16, 2**21])
def test_bad_rows_are_set_aside_with_their_reasons(db, save, tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(csv_reader, "_CHUNK_BYTES", chunk_bytes)
    source, rejects = Files(save(START + "\n".join(BAD) + "\n3,b,2024-01-02\n")), tmp_path / "out/bad.csv"
    with pytest.raises(DataError, match="more bad rows than max_bad_rows=8"):
        run(source, db.run(TABLE), **KEEP, max_bad_rows=8)
    assert db.all("t") == []

    report = run(source, db, **KEEP, max_bad_rows=9, rejects=rejects)

    assert [row[0] for row in db.all("t")] == [1, 3]
    assert counts(report, "read", "written", "rejected") == (11, 2, 9)
    assert "9 bad rows set aside" in warnings(report)
    listed = {row["position"]: row for row in csv.DictReader(rejects.read_text().splitlines())}
    for line, problem in enumerate(BAD.values(), 7):
        assert problem.rpartition(": ")[2] in listed[f"line {line}"]["reason"]
    assert json.loads(listed["line 7"]["row"]) == {"id": "x", "note": "a", "day": "2024-01-01"}
    assert listed["line 13"]["row"] == "2,a"


def test_a_file_of_only_bad_rows_does_not_empty_the_table(pg, save):
    pg.run(TABLE, "INSERT INTO t VALUES (9)")
    with pytest.raises(DataError, match="every row is bad"):
        run(Files(save("id,note,day\nx,,\n")), pg, **REFRESH, max_bad_rows=5, allow_empty=True)
    assert pg.all("t") == [(9, None, None)]


def test_rows_of_a_database_can_be_set_aside_too(pg, new_db, tmp_path):
    source = new_db("sqlite").run("CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 1), (2, 'x')")
    run(source, pg, max_bad_rows=1, rejects=str(tmp_path / "bad.jsonl"))
    assert pg.all("t") == [(1, 1)]
    bad = json.loads((tmp_path / "bad.jsonl").read_text())
    assert (bad["position"], bad["column"]) == ("row id=2", "n")


@pytest.mark.parametrize(
    ("native", "values", "option"),
    [
        ("date", ["13/01/2024", "01/13/2024", "01/02/2024"], "day_first"),
        ("numeric", ["1.5", "2,5", "1.234"], "decimal"),
    ],
)
def test_a_guess_is_not_kept_by_setting_aside_the_rows_against_it(pg, save, native, values, option):
    path = save("id;v\n" + "".join(f"1;{value}\n" for value in values))
    with pytest.raises(ConfigError, match=f"'{values[2]}'.*{option}="):
        run(Files(path), pg.run(f"CREATE TABLE t (id int, v {native})"), **KEEP, max_bad_rows=5)


def test_a_missing_key_is_a_bad_row(pg, save):
    with pytest.raises(DataError, match="line 3, column 'id'"):
        run(Files(save("id,n\n1,1\n,2\n")), pg, tables=[Table("t", primary_key="id")])
    assert pg.tables() == []


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"rejects": "bad.csv"}, "needs max_bad_rows"),
        ({"rejects": "bad.txt", "max_bad_rows": 1}, ".csv or .jsonl"),
        ({"rejects": "t.csv", "max_bad_rows": 1}, "overwrite the source"),
        ({"max_bad_rows": 1, "write_mode": "upsert", "delete_missing": True}, "would delete"),
        ({"mode": "cdc", "name": "n"}, "log of a database"),
    ],
)
def test_options_that_disagree_are_refused(options, problem):
    with pytest.raises(ConfigError, match=problem):
        Stream(source=Files("t.csv"), target="dwh", **options)
