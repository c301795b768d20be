"""Arrays arrive as lists, and lists go back into arrays or into JSON."""

import json
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_streams_provider import DataError, Files, Table
from airflow_streams_provider.core.types import DataType, Kind
from airflow_streams_provider.core.value_rules import ValueRules
from airflow_streams_provider.engines.lake.iceberg.types import IcebergTypes
from airflow_streams_provider.engines.postgres import types as postgres_types
from airflow_streams_provider.engines.values.conversion_errors import ConversionError
from airflow_streams_provider.engines.values.convert import LOOSE_TEXT, converter
from airflow_streams_provider.engines.values.stored import from_stored, to_stored
from airflow_streams_provider.transfer.verify.normalize import Normalizer
from tests.support.streams import KEEP, RECREATE, REFRESH, run, stream, warnings

from .specimens import ARRAYS, assert_exact, create_specimens

TYPES = IcebergTypes()
JSON = DataType(Kind.JSON, "json")
PIECES = ["", " ", ",", '"', "\\", "{", "}", "NULL", "null", "a", "é😀", "\n", "\v", "\0", "[", "+00"]
ELEMENTS = {
    "string": lambda rng: "".join(rng.choices(PIECES, k=rng.randrange(5))),
    "boolean": lambda rng: rng.random() < 0.5,
    "long": lambda rng: rng.randrange(-(2**63), 2**63) >> rng.randrange(64),
    "double": lambda rng: rng.choice(
        [-0.0, 1e15, 1e23, float("inf"), rng.uniform(-1, 1) * 10 ** rng.randrange(-30, 30)]
    ),
    "float": lambda rng: rng.uniform(-1, 1) * 10 ** rng.randrange(-30, 30),
    "decimal(30,12)": lambda rng: Decimal(rng.randrange(-(10**25), 10**25) >> rng.randrange(90)).scaleb(-12),
    "binary": lambda rng: rng.randbytes(rng.randrange(4)),
    "date": lambda rng: date.fromordinal(rng.randrange(1, 3_652_059)),
    "time": lambda rng: time(rng.randrange(24), 0, rng.randrange(60), rng.choice([0, 10, 500_000])),
    "timestamptz": lambda rng: datetime(rng.randrange(1, 10_000), 1, 1, 0, 0, 0, rng.choice([0, 120]), UTC),
    "uuid": lambda rng: UUID(int=rng.getrandbits(128)).bytes,
}


def generated_lists(element, seed):
    rng = random.Random(seed)
    of = TYPES.parse_type(f"list<{element}>")
    rows = [
        None if rng.random() < 0.1 else [None if rng.random() < 0.2 else ELEMENTS[element](rng) for _ in range(size)]
        for size in rng.choices(range(5), k=200)
    ]
    stored = TYPES.stored_type(of)
    lists = pa.array(rows, pa.list_(pa.binary(16))).cast(stored) if element == "uuid" else pa.array(rows, stored)
    return of, lists[rng.randrange(9) :]


def normal(array, source, target, *, of_source):
    return Normalizer(source=source, target=target, of_source=of_source, rules=ValueRules())(array).to_pylist()


@pytest.mark.parametrize("element", ELEMENTS)
def test_generated_lists_survive_their_text_and_json(element):
    for seed in range(3):
        of, lists = generated_lists(element, seed)

        text = from_stored(lists, of)
        documents = converter(of, JSON)(text)

        assert repr(to_stored(text[3:], of, lists.type).to_pylist()) == repr(lists[3:].to_pylist())
        assert converter(LOOSE_TEXT, of)(text) == text
        assert converter(JSON, of)(documents) == text
        assert normal(text, of, JSON, of_source=True) == normal(documents, of, JSON, of_source=False)
        if element in ("string", "long", "boolean"):
            assert [document and json.loads(document) for document in documents.to_pylist()] == lists.to_pylist()


def test_verify_tells_lists_apart_that_differ_in_the_least():
    of = TYPES.parse_type("list<string>")
    lists = [
        "{}",
        '{""}',
        "{NULL}",
        '{"NULL"}',
        "{a,b}",
        '{"a,b"}',
        "{b,a}",
        '{"a ",b}',
        "{{a,b}}",
        "[0:1]={a,b}",
        None,
    ]

    assert len(set(normal(pa.array(lists), postgres_types.parse_type("text[]"), of, of_source=True))) == len(lists)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("{{1},{2}}", "several dimensions"),
        ("[[1], [2]]", "several dimensions"),
        ("[0:0]={1}", "does not start at index 1"),
        ("{1,}", "neither an array nor"),
        ('{"1}', "neither an array nor"),
        ("", "neither an array nor"),
        ("{1,1.5}", "element that would be rounded"),
        ("[2147483648]", "element that is out of range"),
    ],
)
def test_text_that_is_no_list_of_the_type_is_refused_at_its_row(text, reason):
    fit = converter(LOOSE_TEXT, TYPES.parse_type("list<int>"))
    assert fit(pa.array(["{ 1 , null }", "[]"])).to_pylist() == ["{1,NULL}", "{}"]
    with pytest.raises(ConversionError, match=reason) as caught:
        fit(pa.array(["{1,2}", None, "{}", text]))
    assert caught.value.position == 3


def test_arrays_are_lists_in_parquet_and_come_back_as_arrays(new_db, tmp_path):
    source, back, export = new_db("postgres"), new_db("postgres"), Files(f"{tmp_path}/")
    create_specimens(source, "t", ARRAYS)

    run(source, export, verify_after=True)
    run(export, back, verify_after=True)

    written = pq.read_table(tmp_path / "t").sort_by("id")
    assert all(pa.types.is_list(of) for of in written.schema.types[1:])
    assert written["c0"].to_pylist()[:3] == [[], [1, None, -(2**31)], None]
    assert written["c1"][0].as_py() == ["", None, "NULL", "a\\b", "\t", '{"a",}', "é😀"]
    assert_exact(source, back, spelled_alike=False)
    back.run("DROP TABLE t")
    create_specimens(back, "t", ARRAYS, fill=False)
    run(export, back, **REFRESH, verify_after=True)
    assert_exact(source, back)
    assert json.loads((tmp_path / "_streams_ledger/t.manifest").read_text())["format"] == 2


@pytest.mark.parametrize("engine", ["sqlite", "mariadb"])
def test_lists_are_json_in_a_database_without_arrays(new_db, tmp_path, engine):
    source, target, export = new_db("postgres"), new_db(engine), Files(f"{tmp_path}/")
    create_specimens(source, "t", ARRAYS)
    run(source, export)

    run(export, target, verify_after=True)
    run(export, target, **REFRESH, verify_after=True)

    assert target.rows("SELECT c0 FROM t WHERE id < 4 ORDER BY id") == [("[]",), ("[1, null, -2147483648]",), (None,)]


@pytest.mark.parametrize("literal", ["{{1,2},{3,4}}", "[0:1]={1,2}"])
def test_an_array_that_is_no_list_is_refused_and_can_be_kept_as_text(new_db, tmp_path, literal):
    source, export = new_db("postgres"), Files(f"{tmp_path}/")
    create_specimens(source, "t", {"int[]": ["'{1}'", f"'{literal}'"]})

    with pytest.raises(DataError, match=r"t, column 'c0' .*row.* 'text' in types="):
        run(source, export)
    run(source, export, tables=[Table("t", types={"c0": "text"})], verify_after=True)

    assert pq.read_table(tmp_path / "t")["c0"].to_pylist() == ["{1}", literal, None]


def test_an_export_of_release_0_2_keeps_its_arrays_as_text_until_it_is_created_again(new_db, tmp_path):
    source, back, export = new_db("postgres"), new_db("postgres"), Files(f"{tmp_path}/")
    source.run("CREATE TABLE t (id int, tags int[])", "INSERT INTO t VALUES (2, '{{1},{2}}')")
    (tmp_path / "t").mkdir()
    (tmp_path / "_streams_ledger").mkdir()
    pq.write_table(pa.table({"id": pa.array([1], pa.int32()), "tags": ["{1,NULL}"]}), tmp_path / "t/part-0.parquet")
    manifest = tmp_path / "_streams_ledger/t.manifest"
    encoding = {"format": "parquet", "compression": "snappy", "delimiter": "", "header": True}
    old = {"format": 1, "entry": "t", "columns": [["id", "integer"], ["tags", "text"]], "encoding": encoding}
    manifest.write_text(json.dumps(old | {"layout": "parquet", "files": {"t/part-0.parquet": 1}}))

    report = run(source, export, **KEEP, write_mode="append")
    source.run("INSERT INTO t VALUES (1, '{1,NULL}')")
    assert stream(source, export).verify()["equal"]
    run(export, back)

    assert back.all("t") == [(1, "{1,NULL}"), (2, "{{1},{2}}")]
    assert json.loads(manifest.read_text())["format"] == 1
    assert "is text in the target, where the source's type maps to integer[]" in warnings(report)
    source.run("DELETE FROM t WHERE id = 2")
    run(source, export, **RECREATE, verify_after=True)
    assert pq.read_table(tmp_path / "t")["tags"].to_pylist() == [[1, None]]


@pytest.mark.parametrize("element", ELEMENTS)
def test_a_batch_may_have_no_rows_or_no_elements(element):
    of = TYPES.parse_type(f"list<{element}>")
    stored = TYPES.stored_type(of)
    for texts in ([], [None], ["{}"], ["{}", None, "{NULL}"]):
        text = pa.array(texts, pa.string())
        assert from_stored(to_stored(converter(LOOSE_TEXT, of)(text), of, stored), of) == text
        assert converter(JSON, of)(converter(of, JSON)(text)) == text


def test_postgres_prints_generated_lists_as_we_do(new_db):
    server = new_db("postgres")
    for element in ELEMENTS:
        of, lists = generated_lists(element, seed=3)
        ours = [text.replace("\0", "\x01") for text in from_stored(lists, of).drop_null().to_pylist()]
        array = postgres_types.map_type(of)
        quoted = ", ".join(f"({at}, $${text}$$::{array})" for at, text in enumerate(ours))

        printed = server.rows(f"SELECT a::text FROM (VALUES {quoted}) v (n, a) ORDER BY n")

        assert [text for (text,) in printed] == ours
