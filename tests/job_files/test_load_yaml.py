import pytest
from airflow.sdk import DAG

from airflow_streams_provider import ConfigError, Files, Stream, StreamTaskGroup, Table
from tests.support.streams import run


@pytest.fixture
def ends(new_db):
    source = new_db("sqlite").run("CREATE TABLE t (id INTEGER, v TEXT)").insert("t", [(2, "new"), (3, "new")])
    return source, new_db("sqlite")


@pytest.mark.parametrize(
    ("method", "rows"),
    [
        ("", [(1, "old"), (2, "new"), (3, "new")]),
        ("write_method: replace", [(1, "old"), (2, "new"), (3, "new")]),
        ("write_method: update", [(1, "old"), (2, "new")]),
        ("write_method: delete", [(1, "old")]),
        ("write_method: TRUNCATE_AND_LOAD", [(2, "new"), (3, "new")]),
    ],
)
def test_each_method_with_a_key(ends, write, method, rows):
    source, target = ends
    target.run("CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT)").insert("t", [(1, "old"), (2, "old")])
    Stream.from_file(write(f"{method}\nprimary_key: id", "load.yaml"), source=source.id, target=target.id).run()
    assert target.all("t") == rows


@pytest.mark.parametrize("method", ["insert", "append"])
def test_insert_and_append_add_rows_to_a_table_that_they_create(ends, write, method):
    source, target = ends
    for _ in range(2):
        Stream.from_file(write(f"write_method: {method}", "any.yml"), source=source.id, target=target.id).run()
    assert len(target.all("t")) == 4


def test_from_a_shell_the_key_becomes_that_of_a_new_table(command, write, new_db):
    path, target = write("primary_key: [a, b]", "load.yaml"), new_db("postgres")
    assert "--source" in command("run", path).err
    for value in ("x", "y"):
        write(f"a,b,v\n1,2,{value}\n", "data.csv")
        assert command("run", path, "--source", "data.csv", "--target", target.id, "-t", "t").status == 0
    assert target.all("t") == [(1, 2, "y")]
    assert "(a, b)" in target.indexes("t")[0]


def test_a_task_group_takes_the_ends_beside_the_file(write):
    with DAG("load_yaml") as dag:
        tables = ["t", Table("u", primary_key="own")]
        StreamTaskGroup.from_file(write("primary_key: id", "load.yaml"), source="a", target="b", tables=tables)
    stream = dag.get_task("load.write")._build_stream()
    assert [table.primary_key for table in stream.tables] == [("id",), ("own",)]
    assert (stream.schema_policy, stream.write_mode) == ("create_missing_only", "upsert")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("write_methd: append", "Did you mean 'write_method'"),
        ("write_method: upsrt", "Did you mean 'upsert'"),
        ("write_method: [append]", "one word, not a list"),
        ("write_method: # append", "has no value"),
        ("primary_key: {a: b}", "primary_key"),
        ("write_method:append", "keys and values"),
    ],
)
def test_a_mistake_is_named(write, text, message):
    with pytest.raises(ConfigError, match=f"load.yaml: .*{message}"):
        Stream.from_file(write(text, "load.yaml"), source="a", target="b")


def test_our_own_format_takes_files_at_either_end(ends, write, tmp_path):
    source, target = ends
    out = f"{{files: {{path: {tmp_path}/out, format: jsonl, partitionBy: v, maxFileBytes: 5000}}}}"
    export = Stream.from_file(
        write(f"source: {{connections: [connectionId: {source.id}]}}\ntarget: {{spec: {out}}}", "a.yaml")
    )
    assert export.target == Files(tmp_path / "out", format="jsonl", partition_by="v", max_file_bytes=5000)
    run(source, export.target)
    back = f"source: {{connections: [files: {{path: {tmp_path}/out}}]}}\ntarget: {{id: {target.id}}}"
    Stream.from_file(write(back, "b.yaml")).run()
    assert target.all("t") == source.all("t")
