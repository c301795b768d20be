"""Equal values get equal hashes, whatever they are read from."""

import json
import os
from datetime import UTC, date, datetime, time
from decimal import Decimal
from random import Random
from uuid import UUID

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_streams_provider import ConfigError, Files, PolicyError, Table
from tests.shaping.masks import hashed, masked, use_key
from tests.shaping.replicas import KEY as CDC_KEY
from tests.shaping.replicas import ShapedReplica
from tests.support.streams import UPSERT

SOAK = os.environ.get("STREAMS_SOAK")
AN_ID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
# A column's canonical form, its literal, and its type in PostgreSQL, MySQL and SQLite.
COLUMNS = {
    "word": (" Zoë ", "' Zoë '", "text", "varchar(9)", "text"),
    "empty": ("", "''", "text", "text", "text"),
    "padded": ("ab", "'ab'", "char(5)", "char(5)", "char(5)"),
    "whole": ("42", "42", "int", "int(5) zerofill", "int"),
    "round": ("4200", "4200", "numeric(9,2)", "decimal(9,2)", "numeric"),
    "amount": ("-0.5", "'-0.50'", "numeric", "decimal(9,2)", "decimal_text"),
    "tiny": ("0.0000001", "'0.0000001'", "numeric(20,9)", "decimal(20,9)", "real"),
    "huge": ("15" + "0" * 21, "1.5e22", "float8", "double", "real"),
    "yes": ("1", "true", "boolean", "boolean", "boolean"),
    "id": (AN_ID, f"'{AN_ID.upper()}'", "uuid", None, "uuid_text"),
    "born": ("2024-02-29", "'2024-02-29'", "date", "date", "date"),
    "midnight": ("2024-02-29", "'2024-02-29 00:00:00'", "timestamp", "datetime(3)", "datetime"),
    "moment": ("2024-02-29 10:00:00.5", "'2024-02-29T10:00:00.500'", "timestamp", "datetime(6)", "datetime"),
    "instant": ("2024-02-29 08:00:00", "'2024-02-29 10:00:00+02:00'", "timestamptz", None, "timestamptz"),
    "clock": ("09:30:00", "'09:30'", "time", "time(3)", "time"),
    "bytes": (b"ab", "'ab'", "bytea", "varbinary(4)", "blob"),
    "label": ("b", "'b'", "grade", "enum('a','b')", "text"),
    "own": ("7.5", "7.5", "price", None, None),
    "address": ("10.0.0.1", "'10.0.0.1'", "inet", None, None),
    "absent": (None, "NULL", "text", "text", "text"),
}


@pytest.fixture(autouse=True)
def key(monkeypatch):
    use_key(monkeypatch)


def every_type(db):
    """Creates the table, and returns a statement for a row with a given key, and the canonical forms."""
    at = {"postgres": 2, "mariadb": 3, "mysql": 3, "sqlite": 4}[db.engine]
    columns = {name: row for name, row in COLUMNS.items() if row[at]}
    if db.engine == "postgres":
        db.run("CREATE TYPE grade AS ENUM ('a', 'b')", "CREATE DOMAIN price AS numeric(9,2)")
    db.run(f"CREATE TABLE t (n int PRIMARY KEY, {', '.join(f'c_{name} {row[at]}' for name, row in columns.items())})")
    insert = f"INSERT INTO t VALUES ({{}}, {', '.join(row[1] for row in columns.values())})"
    return insert.format, {f"c_{name}": row[0] for name, row in columns.items()}


def row_of(target, forms, n=1):
    return dict(zip(forms, target.rows(f"SELECT {', '.join(forms)} FROM t WHERE n = {n}")[0], strict=True))


def hashes(forms, *key):
    return {name: hashed(form, *key) for name, form in forms.items()}


ROUTES = [("postgres", None), ("mariadb", None), ("sqlite", None), ("postgres", "standard")]
ROUTES += [("mysql", None), ("mariadb", "standard"), ("postgres", "generic"), ("mariadb", "generic")] if SOAK else []


@pytest.mark.parametrize(("engine", "way"), ROUTES)
def test_each_database_gives_the_canonical_form(new_db, engine, way):
    source, target = new_db(engine), new_db("sqlite")
    insert, forms = every_type(source)
    source.run(insert(1)).switch_to(way)
    if way == "standard":  # it knows no type of an engine's or a user's own, and so refuses to hash one
        unknown = (
            ("c_address", "c_label", "c_own") if engine == "postgres" else ("c_whole", "c_yes", "c_label", "c_clock")
        )
        forms = {name: form for name, form in forms.items() if name not in unknown}
    stream = masked(source, target, tables=[Table("t", columns=["n", *forms])], mask={"c_*": "hash"})
    stream.run()
    assert row_of(target, forms) == hashes(forms)
    assert stream.verify()["equal"]


@pytest.mark.parametrize("engine", ["postgres", "mariadb", *(["mysql"] if SOAK else [])])
def test_a_logged_change_has_the_hashes_of_a_load(new_db, engine):
    source, target = new_db(engine), new_db("sqlite")
    insert, forms = every_type(source)
    replica = ShapedReplica(source, target, mask={"c_*": "hash"})
    try:
        replica.run(insert(1))
        assert replica.applies(insert(2)) == (1, 0, 0)
    finally:
        replica.stream().teardown()
    assert row_of(target, forms, 2) == row_of(target, forms, 1) == hashes(forms, CDC_KEY)


OBJECTS = {
    "word": " Zoë ",
    "whole": 42,
    "round": 4200.0,
    "amount": Decimal("-0.50"),
    "yes": True,
    "id": UUID(AN_ID),
    "born": date(2024, 2, 29),
    "midnight": datetime(2024, 2, 29),
    "moment": datetime(2024, 2, 29, 10, 0, 0, 500_000),
    "clock": time(9, 30),
    "absent": None,
}


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "xlsx", "records"])
def test_each_file_gives_the_canonical_form_also_into_an_existing_table(new_db, tmp_path, kind):
    row = {"n": 1} | {f"c_{name}": value for name, value in OBJECTS.items()} | {"c_long": "x" * 99}
    forms = {f"c_{name}": COLUMNS[name][0] for name in OBJECTS} | {"c_long": "x" * 99}
    portable = row | {"c_id": AN_ID}
    path = tmp_path / f"t.{kind}"
    if kind == "csv":
        path.write_text(",".join(row) + "\n" + ",".join("" if v is None else str(v) for v in row.values()) + "\n")
    elif kind == "jsonl":
        path.write_text(json.dumps(row | {"c_amount": -0.5}, default=str))
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist([portable]), path)
    elif kind == "xlsx":
        book = openpyxl.Workbook()
        book.active.append(list(row))
        book.active.append(list(portable.values()))
        book.save(path)
    target = new_db("sqlite")
    source = [row] if kind == "records" else Files(path)
    stream = masked(source, target, tables=[Table("t", primary_key="n")], mask={"c_*": "hash"}, **UPSERT)
    for _ in range(2):
        stream.run()
        assert row_of(target, forms) == hashes(forms)
    assert stream.verify()["equal"]


@pytest.mark.parametrize("seed", range(10 if SOAK else 1))
def test_generated_numbers_and_moments_agree_on_all_routes(new_db, seed):
    random = Random(seed)
    rows, expected = [], []
    for n in range(200):
        number = Decimal(random.randint(-999, 999) * random.choice([0, 1, 10, 1000])).scaleb(-random.randint(0, 9))
        seconds = random.randint(0, 10**4) * random.choice([86400, 60, 1])
        moment = datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)
        moment = moment.replace(microsecond=random.choice([0, 0, 1, 120_000]))
        rows.append((n, number, float(number), moment))
        digits = format(number.normalize(), "f")
        clock = f"{moment:%H:%M:%S.%f}".rstrip("0").rstrip(".")
        day = f"{moment.date()} {clock}".removesuffix(" 00:00:00")
        expected.append((n, hashed(digits), hashed(digits), hashed(day)))
    sources = [[dict(zip("nabc", row, strict=True)) for row in rows]]
    for engine, types in {"postgres": "timestamp", "mariadb": "datetime(6)", "sqlite": "datetime"}.items():
        db = new_db(engine).run(f"CREATE TABLE t (n int, a decimal(20,9), b double precision, c {types})")
        sources.append(db.insert("t", [(n, format(a, "f"), b, str(c)) for n, a, b, c in rows]))
    for source in sources:
        target = new_db("sqlite")
        masked(source, target, tables=["t"], mask=dict.fromkeys("abc", "hash")).run()
        assert target.all("t") == expected


def test_a_column_of_sqlite_hashes_each_value_as_it_is_stored(new_db):
    source, target = new_db("sqlite"), new_db("sqlite")
    source.run("CREATE TABLE t (n int, v)", "INSERT INTO t VALUES (1,42),(2,42.0),(3,'42.0'),(4,x'00ff'),(5,NULL)")
    masked(source, target, mask={"v": "hash"}).run()
    assert [v for _, v in target.all("t")] == list(map(hashed, ["42", "42", "42.0", b"\0\xff", None]))


def test_a_transform_keeps_the_hash_of_a_char(new_db):
    source, target = new_db("postgres"), new_db("sqlite")
    source.run("CREATE TABLE t (n int, v char(5))", "INSERT INTO t VALUES (1, 'ab')")
    masked(source, target, mask={"v": "hash"}, transform=lambda frame: frame).run()
    assert target.all("t") == [(1, hashed("ab"))]


def test_a_type_with_no_one_form_is_refused(new_db):
    source, target = new_db("postgres"), new_db("sqlite")
    source.run("CREATE TABLE t (n int, c1 jsonb, c2 real, c3 interval, c4 int[], c5 bit(3), c6 money)")
    with pytest.raises(ConfigError) as refused:
        masked(source, target, mask={"c?": "hash"}).run()
    assert str(refused.value).count("can't be hashed") == 6
    source.run("INSERT INTO t VALUES (1, '{}', 1, '1 day', '{1}', '101', 1)")
    masked(source, target, mask={"c?": "null"}).run()
    assert target.all("t") == [(1, *[None] * 6)]


def test_a_file_whose_column_is_read_in_another_way_than_before_is_refused(new_db, tmp_path):
    target, path = new_db("sqlite"), tmp_path / "t.csv"

    def deliver(text, **options):
        path.write_text(f"n,v\n{text}")
        tables = [Table("t", primary_key="n")]
        masked(Files(path, **options), target, name="t", tables=tables, mask={"v": "hash"}, **UPSERT).run()

    for text in ("1,42.50\n", "2,7\n", "3,\n"):
        deliver(text)
    with pytest.raises(PolicyError, match=r"are read as text.*null_values"):
        deliver("4,42.50\n5,n/a\n")
    deliver("4,42.50\n5,n/a\n", null_values=["n/a"])
    assert [v for _, v in target.all("t")] == list(map(hashed, ["42.5", "7", None, "42.5", None]))


def test_a_short_key_is_refused_and_not_shown(new_db, monkeypatch):
    use_key(monkeypatch, "tooshort")
    with pytest.raises(ConfigError, match="at least 16 characters") as refused:
        masked([{"v": "a"}], new_db("sqlite"), tables=["t"], mask={"v": "hash"}).run()
    assert "tooshort" not in str(refused.value)
