"""A planted secret, and the key, show nowhere: in no target, log, error, plan, report, rejects or temporary file."""

import gzip
import logging
import os
import tempfile
import traceback
from pathlib import Path
from random import Random

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from airflow.sdk import DAG

from airflow_streams_provider import Files, LoadOperator, StreamError, StreamTaskGroup, Table
from airflow_streams_provider.core.job import Job
from tests.shaping.masks import KEY, SECRET, hashed, masked, use_key
from tests.support.streams import RECREATE
from tests.surfaces.conftest import metadata, run_dag  # noqa: F401

SOAK = os.environ.get("STREAMS_SOAK")
RULES = [{"mask": {"v": "hash"}}, {"mask": {"v": "null"}}, {"exclude_columns": ["v"]}]


def printed(error):
    """The error with all its causes, also those that Python would not print."""
    texts = []
    while error:
        texts += [*traceback.format_exception(error), repr(vars(error))]
        error = error.__cause__ or error.__context__
    return "".join(texts)


@pytest.fixture
def outputs(new_db, tmp_path, monkeypatch, caplog):
    """Plans, runs and verifies a stream, and fails if the secret or the key shows. Returns all that was said."""
    use_key(monkeypatch)
    caplog.set_level(logging.DEBUG, "airflow_streams_provider")
    out = tmp_path / "out"
    out.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(out))

    def of(source, target=None, **options):
        target = target or new_db("sqlite")
        if options.get("max_bad_rows"):
            options["rejects"] = Files(out / "rejects.csv")
        stream = masked(source, target, report_to=Files(f"{out}/"), **RECREATE, **options)
        said = []
        for command in (stream.plan, stream.run, stream.verify):
            try:
                result = command()
                said += [str(result), repr(result)]
            except StreamError as error:
                said.append(printed(error))
        said += [caplog.text, repr(target.state()), *(path.read_text() for path in out.rglob("*.*"))]
        text = "\n".join(said)
        assert not [line for line in text.splitlines() if SECRET in line.lower() or KEY in line]
        return text

    return of


DEFINITIONS = {
    "postgres": (
        f"CREATE TYPE word AS ENUM ('{SECRET}')",
        f"CREATE TABLE t (n int PRIMARY KEY, v word NOT NULL DEFAULT '{SECRET}' CHECK (v = '{SECRET}'))",
        f"COMMENT ON COLUMN t.v IS 'such as {SECRET}'",
        f"CREATE INDEX partial ON t (n) WHERE v = '{SECRET}'",
        "CREATE INDEX covering ON t (n) INCLUDE (v)",
        "CREATE UNIQUE INDEX plain ON t (v enum_ops)",
    ),
    "mariadb": (
        f"CREATE TABLE t (n int PRIMARY KEY, v enum('{SECRET}') DEFAULT '{SECRET}' COMMENT '{SECRET}', "
        f"KEY (v), CHECK (v = '{SECRET}'))",
    ),
    "sqlite": (
        f"CREATE TABLE t (n int PRIMARY KEY, v text DEFAULT '{SECRET}' CHECK (v = '{SECRET}'))",
        f"CREATE INDEX computed ON t (v = '{SECRET}')",
    ),
}


@pytest.mark.parametrize("engine", DEFINITIONS)
def test_no_definition_shows_a_value(new_db, outputs, engine):
    source, target = new_db(engine), new_db(engine)
    source.run(*DEFINITIONS[engine], "INSERT INTO t (n) VALUES (1)")
    for rule, rest in zip(RULES, [(hashed(SECRET),), (None,), ()], strict=True):
        assert "'equal': True" in outputs(source, target, **rule)
        assert target.all("t") == [(1, *rest)]


FAILING = {
    "postgres": "CAST(v AS int) > 0",
    "mariadb": "v REGEXP concat('(', v) OR n + 9223372036854775807 > 0",
    "sqlite": "json_extract('{}', v) > 0",
}


@pytest.mark.parametrize("engine", FAILING)
def test_a_source_servers_error_is_not_quoted(new_db, outputs, engine):
    source = new_db(engine).run("CREATE TABLE t (n int PRIMARY KEY, v text)", f"INSERT INTO t VALUES (1, '{SECRET}')")
    ways = [{}, {"transform": lambda rows: rows}, {"parallelism": 2}]
    for options in ways if SOAK or engine == "postgres" else ways[:1]:
        assert "is not shown" in outputs(source, tables=[Table("t", where=FAILING[engine])], **RULES[0], **options)
    assert "is not shown" in outputs(source, new_db(engine), tables=[Table("t", where=FAILING[engine])], **RULES[2])
    query = f"SELECT n, v, {FAILING[engine]} AS c FROM t"
    assert "is not shown" in outputs(source, tables=[Table("t", query=query)], **RULES[0])
    if engine == "postgres":
        source.switch_to("standard")
        assert "is not shown" in outputs(source, tables=[Table("t", query=query)], **RULES[0])


def test_a_transforms_error_is_not_quoted(outputs):
    def transform(rows):
        return rows.assign(n=int(rows["v"][0]))

    said = outputs([{"n": 1, "v": SECRET}], tables=["t"], transform=transform, **RULES[0])
    assert "transform raised ValueError" in said


def test_a_bad_row_of_a_database_is_listed_with_its_masks(new_db, outputs):
    source = new_db("sqlite").run("CREATE TABLE t (n int, v text)").insert("t", [(1, SECRET), ("x", SECRET)])
    assert f'""n"": ""x"", ""v"": ""{hashed(SECRET)}' in outputs(source, max_bad_rows=1, **RULES[0])


GOOD_CSV = "n,v\n1,a\n2,b\n"
GOOD_JSON = '{"n": 1, "v": "a"}\n'
FILES = [
    ("csv", f"{GOOD_CSV}3,{SECRET},extra\n"),
    ("csv", f'{GOOD_CSV}3,"{SECRET}"x\n'),
    ("csv", f"{GOOD_CSV}x,{SECRET}\n"),
    ("csv", f"{GOOD_CSV}{SECRET},3\n"),
    ("csv", f"n,v\n1,10\n2,20\n3,30\n4,{SECRET}\n"),
    ("csv", f"{GOOD_CSV}3,'{SECRET}'\n4,{SECRET}\\n\n"),
    ("csv", f"1,{SECRET}@example.com\n"),
    ("csv", f"{SECRET}@example.com,x\n"),
    ("csv", f"{GOOD_CSV}3,{SECRET}\udcff\n"),
    ("jsonl", f'{GOOD_JSON}{{"n": 2, "v": "{SECRET}" x}}\n'),
    ("jsonl", f'{GOOD_JSON}"{SECRET}"\n'),
    ("jsonl", f'{GOOD_JSON}{{"n": "x", "v": "{SECRET}"}}\n'),
    ("jsonl", f'{GOOD_JSON}{{"n": 2, "v": {{"{SECRET}": 1, "{SECRET}": 2}}}}\n'),
    ("json", f'[{GOOD_JSON}, {{"n": 2, "v": {SECRET}}}]'),
]


@pytest.mark.parametrize("at", range(len(FILES)))
def test_no_bad_line_or_cell_is_quoted(outputs, tmp_path, at):
    extension, text = FILES[at]
    path = tmp_path / f"t.{extension}"
    path.write_bytes(text.encode(errors="surrogateescape"))
    for rule in RULES if SOAK else [RULES[at % 3]]:
        for limit in (0, 5):
            assert outputs(Files(path), tables=[Table("t", types={"n": "integer"})], max_bad_rows=limit, **rule)


@pytest.mark.parametrize("seed", range(60 if SOAK else 3))
def test_no_damaged_file_is_quoted(outputs, tmp_path, seed):
    random = Random(seed)
    extension, head, line = random.choice([("csv", "n,v\n", "{},{}\n"), ("jsonl", "", '{{"n": {}, "v": "{}"}}\n')])
    rows = [line.format(n, SECRET) for n in range(8)]
    for at in random.sample(range(1, 8), 3):
        cut = random.randrange(len(rows[at]))
        rows[at] = rows[at][:cut] + random.choice(['"', ",", "\n", "\\", "\0", "{", ""]) + rows[at][cut + 1 :]
    path = tmp_path / f"t.{extension}"
    path.write_text(head + "".join(rows))
    tables = [Table("t", columns=["n", "v"], types={"n": "integer"})]
    assert outputs(Files(path), tables=tables, max_bad_rows=random.choice([0, 9]), **random.choice(RULES))


def test_no_workbook_parquet_file_or_frame_is_quoted(outputs, tmp_path):
    book = openpyxl.Workbook()
    for row in (["n", "v"], [1, "a"], ["#DIV/0!", SECRET]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert "holds an error" in outputs(Files(tmp_path / "t.xlsx"), max_bad_rows=1, **RULES[0])

    rows = pa.table({"n": ["1", "x"], "v": [SECRET] * 2})
    pq.write_table(rows, tmp_path / "t.parquet")
    options = {"tables": [Table("t", types={"n": "integer"})], "max_bad_rows": 1, **RULES[0]}
    for source in (Files(tmp_path / "t.parquet"), rows):
        assert "1 bad row set aside" in outputs(source, **options)
    (tmp_path / "t.parquet.gz").write_bytes(gzip.compress((tmp_path / "t.parquet").read_bytes()))
    assert "temporary file" in outputs(Files(tmp_path / "t.parquet.gz"), **options)
    assert "Error" in outputs([{"n": 1, "v": SECRET + "\udcff"}], tables=["t"], **RULES[0])


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_no_logged_change_is_quoted(new_db, outputs, engine):
    source, target = new_db(engine), new_db("postgres")
    source.run(
        "CREATE TABLE t (v varchar(40) PRIMARY KEY, n int, w text)", f"INSERT INTO t VALUES ('a', 1, '{SECRET}')"
    )
    options = {"mode": "cdc", "name": target.name, "exclude_columns": ["w"], **RULES[0]}
    options["tables"] = [Table("t", types={"n": "smallint"}, where="w <> ''")]
    try:
        assert "'equal': True" in outputs(source, target, **options)
        source.run(f"UPDATE t SET v = '{SECRET}'")
        assert "'equal': True" in outputs(source, target, **options)
        source.run("UPDATE t SET n = 70000")
        assert "70000" in outputs(source, target, **options)
        assert target.all("t") == [(hashed(SECRET), 1)]
    finally:
        masked(source, target, **options).teardown()


def test_the_key_is_in_no_object_and_no_frame(new_db, monkeypatch):
    use_key(monkeypatch)
    source = new_db("sqlite").run("CREATE TABLE t (n int, v text)").insert("t", [("x", SECRET)])
    stream = masked(source, new_db("postgres"), **RULES[0])
    runner = stream.runner()
    with pytest.raises(StreamError) as failed:
        runner.run(Job(stream))
    with_locals = traceback.TracebackException.from_exception(failed.value, capture_locals=True)
    text = "".join(with_locals.format()) + repr(runner.plans)
    assert KEY not in text
    assert SECRET not in text


@pytest.mark.skipif(not SOAK, reason="Airflow takes long to start")
@pytest.mark.xdist_group("dag_test")
def test_nothing_shows_in_airflow(new_db, run_dag, monkeypatch, tmp_path, capfd):  # noqa: F811
    use_key(monkeypatch)
    source, target = new_db("postgres"), new_db("postgres")
    source.run("CREATE TABLE t (v text PRIMARY KEY, n int)", "CREATE TABLE u (n int)").insert("t", [(SECRET, 1)])
    options = {"stream": masked(source, target, report_to=f"{tmp_path}/", **RULES[0], **RECREATE)}
    with DAG("masked") as dag:
        StreamTaskGroup("g", split=True, verify_after=True, **options)
        LoadOperator(task_id="bad", tables=[Table("t", target_name="bad", where=FAILING["postgres"])], **options)
        LoadOperator.partial(task_id="each", target_name="each_{table}", **options).expand(tables=["t", "u"])
    done = run_dag(dag)
    assert [name for name, state in done.states.items() if state != "success"] == ["bad"]
    assert target.all("t") == target.all("each_t") == [(hashed(SECRET), 1)]
    home = Path(os.environ["AIRFLOW_HOME"])  # it has the logs, and the database with all XComs
    files = [path.read_bytes() for folder in (home, tmp_path) for path in folder.rglob("*") if path.is_file()]
    text = repr([files, capfd.readouterr(), done.results, target.state()])
    assert "is not shown" in text
    assert SECRET not in text
    assert KEY not in text
