"""What pandas, Spark and table formats put in and around their files."""

import json
from datetime import date, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_streams_provider import ConfigError, DataError, Files, StreamError
from tests.file_sources.reading import read_text
from tests.support.streams import run

FRAME = pd.DataFrame({"a": [1, 2], "b": ["x", None]})
ROWS = [["a", "b"], ["1", "x"], ["2", None]]


def by_name(rows):
    return {name: values for name, *values in zip(*rows, strict=True)}


@pytest.mark.parametrize(
    ("orient", "options"),
    [
        ("records", None),
        ("columns", None),
        ("index", {"orient": "index"}),
        ("split", {"orient": "split"}),
        ("table", {"records": "data"}),
    ],
)
def test_json_from_pandas_is_read_or_names_its_option(save, orient, options):
    path = save(FRAME.to_json(orient=orient, **{"index": False} if orient == "table" else {}), "t.json")
    for option, value in (options or {}).items():
        with pytest.raises(ConfigError, match=f"{option}='{value}'"):
            read_text(path)
    assert read_text(path, **options or {}) == ROWS


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_the_row_labels_of_json_are_a_column(save, orient):
    path = save(FRAME.set_axis(["p", "q"]).to_json(orient=orient), "t.json")
    with pytest.raises(ConfigError, match=f"orient='{orient}'"):
        read_text(path)
    assert by_name(read_text(path, orient=orient)) == by_name(ROWS) | {"index": ["p", "q"]}


@pytest.mark.parametrize(
    ("document", "options", "expected"),
    [
        ({"count": 0, "results": []}, {"records": "results"}, [[]]),
        ({"result": {"errors": [], "rows": [{"a": 1}]}}, {"records": "result.rows"}, [["a"], ["1"]]),
        ({"a": [1, 2], "b": ["x", None]}, {"orient": "columns"}, ROWS),
        ({"a": 1, "b": {"c": 2}}, {"records": "."}, [["a", "b"], ["1", '{"c": 2}']]),
    ],
)
def test_an_object_that_may_hold_a_table_is_not_taken_for_a_row(save, document, options, expected):
    path, ((option, value),) = save(json.dumps(document), "t.json"), options.items()
    with pytest.raises(ConfigError, match=f"{option}='{value}'"):
        read_text(path)
    assert read_text(path, **options) == expected


def test_an_object_with_one_reading_needs_no_option(save):
    assert read_text(save('{"results": []}', "t.json")) == [[]]
    assert read_text(save('{"a": 1, "b": "x"}', "t.json")) == ROWS[:2]
    with pytest.raises(DataError, match="must be an object"):
        read_text(save(FRAME.to_json(orient="values"), "t.json"))


@pytest.mark.parametrize(
    ("index", "columns"),
    [
        (pd.RangeIndex(2), {}),
        (pd.Index([7, 3]), {}),
        (pd.Index([1, 2], name="a"), {}),
        (pd.RangeIndex(10, 0, -5, name="id"), {"id": ["10", "5"]}),
        (pd.Index(["p", "q"]), {"index": ["p", "q"]}),
        (pd.MultiIndex.from_tuples([("p", 5), ("q", 7)], names=[None, "n"]), {"level_0": ["p", "q"], "n": ["5", "7"]}),
        (pd.period_range("2024-01", periods=2, freq="M", name="month"), {"month": ["2024-01", "2024-02"]}),
    ],
)
def test_an_index_that_holds_data_is_a_column(pg, tmp_path, index, columns):
    frame = FRAME.set_axis(index)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=1)
    assert by_name(read_text(tmp_path / "t.parquet")) == by_name(ROWS) | columns
    for name, source in {"frame": frame, "arrow": pa.Table.from_pandas(frame)}.items():
        run(source, pg, tables=name)
        assert by_name([pg.columns(name), *pg.rows(f"SELECT * FROM {name}")]).keys() == {"a", "b", *columns}
        for column, values in columns.items():
            assert pg.value(f'SELECT array_agg("{column}"::text) FROM {name}') == values


def test_an_index_that_cannot_be_kept_is_refused(pg, tmp_path):
    clash = FRAME.set_axis(pd.Index([9, 3], name="a"))
    clash.to_parquet(tmp_path / "t.parquet")
    for source in (clash, Files(tmp_path / "t.parquet")):
        with pytest.raises(ConfigError, match="an index and a column named 'a'"):
            run(source, pg, tables="t")
    pq.write_table(pa.Table.from_pandas(FRAME.rename_axis("id"))[1:], tmp_path / "t.parquet")
    with pytest.raises(ConfigError, match="index 'id' has 2 labels"):
        read_text(tmp_path / "t.parquet")


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_timestamps_keep_their_value_in_any_position(pg, tmp_path, store_schema):
    def write(moments):
        lists = pa.ListArray.from_arrays(range(len(moments) + 1), moments)
        table = pa.table({"at": moments, "nested": pa.StructArray.from_arrays([lists], ["all"])})
        pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=store_schema)

    path, moments = tmp_path / "t.parquet", [datetime.max, datetime.min, datetime(2024, 1, 1), None]
    write(pa.array(moments))
    run(Files(path), pg)
    assert pg.rows("SELECT * FROM t") == [(at, {"all": [at and str(at)]}) for at in moments]
    write(pa.array([1000, 1001], pa.timestamp("ns")))
    for column in ("at", "nested"):
        with pytest.raises(DataError, match=f"'{column}'.*rounded to microseconds"):
            read_text(path, column_names=column)


def test_a_date_in_sparks_old_calendar_is_refused(tmp_path):
    def write(day):
        table = pa.table({"day": [day]}, metadata={"org.apache.spark.version": "2.4.8"})
        pq.write_table(table, tmp_path / "t.parquet")
        return tmp_path / "t.parquet"

    assert read_text(write(date(1582, 10, 15)))[1] == ["1582-10-15"]
    with pytest.raises(DataError, match="Julian calendar"):
        read_text(write(date(1500, 1, 1)))


def test_null_values_apply_in_every_format(tmp_path):
    frame = pd.DataFrame({"a": [1, -999], "b": ["n/a", "x"]})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.json", orient="records")
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    for format in ("parquet", "json", "csv", "xlsx"):
        assert read_text(tmp_path / f"t.{format}", null_values=["n/a", "-999"])[1:] == [["1", None], [None, "x"]]


@pytest.fixture
def parts(tmp_path):
    def write(**values):
        for name, value in values.items():
            (path := tmp_path / "t" / name).parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table({"v": [value]}), path)

    return write


def commit(save, version, *actions):
    """Adds the fields that Delta requires, and that don't matter here."""
    required = {
        "add": {"partitionValues": {}, "size": 1, "modificationTime": 0, "dataChange": True},
        "remove": {"dataChange": True},
        "protocol": {"minWriterVersion": 2},
        "metaData": {"id": "t", "format": {"provider": "parquet", "options": {}}, "configuration": {}},
    }
    if version == 0 and "protocol" not in actions[0]:
        actions = ({"protocol": {"minReaderVersion": 1}}, *actions)
    whole = [{kind: required[kind] | fields for kind, fields in action.items()} for action in actions]
    save("\n".join(map(json.dumps, whole)), f"t/_delta_log/{version:020}.json")


def with_features(*names):
    listed = {"readerFeatures": names, "writerFeatures": names}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **listed}}


def schema(**types):
    fields = [{"name": name, "type": of, "nullable": True, "metadata": {}} for name, of in types.items()]
    columns = json.dumps({"type": "struct", "fields": fields})
    return {"metaData": {"schemaString": columns, "partitionColumns": ["p"] if "p" in types else []}}


def test_a_delta_table_has_the_columns_and_types_of_its_log(pg, save, parts, tmp_path):
    def loaded():
        pg.run("DROP TABLE IF EXISTS t")
        run(Files(tmp_path / "t"), pg)
        return pg.columns("t"), pg.all("t")

    parts(**{"p=1.1/0.parquet": 1, "p=1.10/0.parquet": 2})
    pq.write_table(pa.table({"V": [2], "n": [5]}), tmp_path / "t/p=1.10/0.parquet")
    files = [{"path": f"p={p}/0.parquet", "partitionValues": {"p": p}} for p in ("1.1", "1.10")]
    commit(save, 0, schema(p="string", v="long"), {"add": files[0]})
    commit(save, 1, schema(p="string", v="long", n="integer", price="decimal(5,2)"), {"add": files[1]})
    columns = {"p": "text", "v": "bigint", "n": "integer", "price": "numeric(5,2)"}
    assert loaded() == (columns, [("1.1", 1, None, None), ("1.10", 2, 5, None)])
    commit(save, 2, *({"remove": file} for file in files))
    assert loaded() == (columns, [])
    for file in files:  # as VACUUM does
        (tmp_path / "t" / file["path"]).unlink()
    assert read_text(tmp_path) == [list(columns)]
    commit(save, 3, with_features("variantType"), schema(v="variant"))
    with pytest.raises(ConfigError, match="Delta table with the type variant"):
        read_text(tmp_path / "t")


def test_a_delta_table_is_read_through_its_log(save, parts, tmp_path):
    parts(**{"p=a%20b/0.parquet": "old", "p=a%20b/1.parquet": "new", "p=a%20b/2.parquet": "never committed"})
    old, new = ({"path": f"p=a%2520b/{n}.parquet", "partitionValues": {"p": "a b"}} for n in range(2))
    commit(save, 0, {"protocol": {"minReaderVersion": 1}}, schema(v="string", p="string"), {"add": old})
    commit(save, 1, {"remove": old}, {"add": new})
    for path in ("", "t", "t/**/*.parquet", "t/p=a%20b"):
        assert read_text(tmp_path / path) == [["v", "p"], ["new", "a b"]]
    commit(save, 2, {"add": {"path": "gone.parquet", "partitionValues": {"p": "a"}}})
    with pytest.raises(StreamError, match=r"gone\.parquet is missing"):
        read_text(tmp_path / "t")
    commit(save, 2, with_features("deletionVectors"))
    with pytest.raises(ConfigError, match="Delta table with deletionVectors"):
        read_text(tmp_path / "t")
    (tmp_path / f"t/_delta_log/{0:020}.json").unlink()
    with pytest.raises(ConfigError, match="early commits are gone"):
        read_text(tmp_path / "t")


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi"), ("_spark_metadata/0", "Spark")],
)
def test_a_table_with_another_log_is_refused(save, parts, tmp_path, marker, kind):
    parts(**{"data/0.parquet": "deleted"})
    save("{}", f"t/{marker}")
    for path in ("t", "t/data", "t/data/*.parquet"):
        with pytest.raises(ConfigError, match=kind):
            read_text(tmp_path / path)
