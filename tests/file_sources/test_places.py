"""Which files make which tables, and the surfaces that name them."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

from airflow_streams_provider import ConfigError, Files, PolicyError, StreamError, Table
from airflow_streams_provider.cli import app
from tests.support.streams import KEEP, REFRESH, UPSERT, counts, run, stream, warnings


def test_a_glob_and_a_folder_are_one_table(pg, save, tmp_path):
    save("id,n\n1,1\n", "in/orders_1.csv"), save("N;ID\n2,5;2\n", "in/orders_2.csv")
    save("x", "in/README.md"), save("x", "in/_SUCCESS"), save("x", "in/.orders_3.csv")
    run(Files(tmp_path / "in/orders_*.csv"), pg)
    assert "README.md" in warnings(run(Files(tmp_path / "in"), pg))
    run(tmp_path / "in/orders_1.csv", pg, tables=["sales.first"])
    assert pg.all("orders") == pg.all("in") == [(1, 1), (2, 2.5)]
    assert pg.rows("SELECT * FROM sales.first") == [(1, 1)]


def test_a_folder_of_folders_is_several_tables(pg, save, tmp_path):
    save("id\n1\n", "a/x.csv"), save('{"id": 2}', "b/day=2024-01-02/x.jsonl"), save("id\n3\n", "c/x.csv")
    run(Files(tmp_path), pg, exclude="c")
    assert (pg.tables(), pg.all("a"), str(pg.all("b")[0][1])) == (["a", "b"], [(1,)], "2024-01-02")


def test_files_that_differ_are_not_mixed_in_silence(pg, save, tmp_path):
    save("id,a\n1,x\n", "t/one.csv"), save("id,b\n2,y\n", "t/two.csv")
    with pytest.raises(ConfigError, match=r"two\.csv lacks the column 'a'"):
        run(Files(tmp_path / "t"), pg)
    run(Files(tmp_path / "t"), pg, tables=[Table("t", columns=["id"])])
    run(Files(tmp_path / "t"), pg, tables=["one", "two"])
    assert (pg.all("t"), pg.all("two")) == ([(1,), (2,)], [(2, "y")])
    save("id\n3\n", "t/old/three.csv")
    with pytest.raises(ConfigError, match="both data files and folders"):
        run(Files(tmp_path / "t"), pg)


def test_a_missing_file_may_be_retried_and_an_empty_one_is_refused(pg, save, tmp_path):
    pg.run("CREATE TABLE t (id int)", "INSERT INTO t VALUES (1)")
    with pytest.raises(StreamError, match="no data file") as missing:
        run(Files(tmp_path / "t.csv"), pg, **REFRESH)
    assert not isinstance(missing.value, PolicyError)
    for empty in (save("id\n"), save("[]", "t.json")):
        with pytest.raises(PolicyError, match="would empty the target"):
            run(Files(empty), pg, **REFRESH)
    with pytest.raises(ConfigError, match="Set format"):
        run(Files(save("id\n2\n", "t.dat")), pg, **REFRESH)
    run(Files(tmp_path / "t.dat", format="csv"), pg, **REFRESH)
    assert pg.all("t") == [(2,)]


def test_filters_windows_and_cursors_apply_to_files(pg, save):
    files = Files(save("id,at\n1,2024-01-01 10:00\n2,2024-01-02 10:00\n10,2024-01-03 10:00\n"))
    run(files, pg, tables=[Table("filtered", where='id > 9 OR day("at") = 1', columns=["id"])])
    window = {"window_start": "2024-01-02", "window_end": "2024-01-03", "write_mode": "replace_window"}
    run(files, pg, tables=[Table("windowed", window="at")], **KEEP, **window)
    assert (pg.all("filtered"), pg.value("SELECT array_agg(id) FROM windowed")) == ([(1,), (10,)], [2])
    for cursor in ("id", "at"):
        following = stream(files, pg, tables=[Table(f"by_{cursor}", cursor=cursor, primary_key="id")], **UPSERT)
        assert [counts(following.run(), "read") for _ in range(2)] == [(3,), (1,)]
    with pytest.raises(ConfigError, match="nope"):
        run(files, pg, tables=[Table("t", where="nope = 1")])


def test_copy_takes_paths_and_reading_options(pg, save):
    path = save("id;name\n1;Zoë\n".encode("cp1252"))
    result = CliRunner().invoke(app, ["copy", str(path), pg.id, "--set", "source.encoding=cp1252"])
    assert (result.exit_code, pg.all("t")) == (0, [(1, "Zoë")])


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"format": "cvs"}, "Did you mean 'csv'"),
        ({"delimeter": ";"}, "Did you mean 'delimiter'"),
        ({"encoding": "ansi9"}, "unknown"),
        ({"path": "sftp://me:secret@host/t.csv"}, "^(?!.*secret).*password"),
    ],
)
def test_a_wrong_option_fails_when_it_is_declared(options, problem):
    with pytest.raises(ConfigError, match=problem):
        Files(**{"path": "t.csv"} | options)


def test_declaring_files_imports_no_reader():
    script = (
        "import sys; from airflow_streams_provider import Files, Query, Stream;"
        "Stream(source=Query('SELECT 1', {'t': Files('s3://b/t.csv')}), target=Files('out'), tables='t');"
        "print({'pandas', 'pyarrow', 'duckdb', 'fsspec'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
