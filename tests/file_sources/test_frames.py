"""DataFrames as a source, `transform`, and federated queries."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pandas as pd
import pyarrow as pa
import pytest

from airflow_streams_provider import ConfigError, DataError, Files, Query, Stream, Table
from airflow_streams_provider.engines.files.readers.csv import reader as csv_reader
from tests.support.streams import KEEP, REFRESH, UPSERT, counts, run


def test_nullable_and_zoned_dtypes_are_exact(db):
    frame = pd.DataFrame(
        {
            "big": pd.array([2**53 + 1, None], "Int64"),
            "ok": pd.array([True, None], "boolean"),
            "ratio": [0.1, float("nan")],
            "at": pd.to_datetime(["2024-01-01 09:00:00.000001", None]).tz_localize("Asia/Tokyo"),
            "label": pd.Categorical(["007", None]),
        },
        index=pd.Index([1, 2], name="id"),
    )
    run(frame, db, tables=["t"])
    first, second = db.all("t")
    assert (*first[:4], first[5]) == (1, 2**53 + 1, True, 0.1, "007")
    assert str(first[4]).removesuffix("+00:00") == "2024-01-01 00:00:00.000001"
    assert second == (2, None, None, None, None, None)


def test_python_objects_keep_their_values(pg):
    row = {"n": Decimal("1.10"), "huge": 10**30, "u": uuid4(), "doc": {"a": [1]}, "span": timedelta(days=-1, hours=1)}
    row |= {"day": date(2024, 1, 1), "raw": b"\0", "mixed": 1}
    for name, rows in {"frame": pd.DataFrame([row]), "records": [row]}.items():
        run(rows, pg, tables=[name])
        assert pg.all(name) == [tuple(row.values())]


def test_a_frame_is_checked_against_the_target(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 0)")
    with pytest.raises(DataError, match=r"row 2, column 'N': 2.5 would be rounded"):
        Stream(source=pd.DataFrame({"N": [1, 2.5], "id": [1, 2]}), target=db.id, tables="t", **UPSERT).run()
    run(pa.table({"N": [1.0, None], "id": [1, 2]}), db, tables="t", **UPSERT)
    assert db.all("t") == [(1, 1), (2, None)]


def test_a_frame_needs_a_name_and_shows_no_rows():
    frame = pd.DataFrame({"secret": ["hidden"]})
    with pytest.raises(ConfigError, match=r"tables=\['name'\]"):
        Stream(source=frame, target="dwh")
    assert "hidden" not in repr(Stream(source=frame, target="dwh", tables="t"))


def test_transform_reshapes_a_database_table(db, new_db):
    source = new_db("postgres").run(
        "CREATE TABLE t (id bigint PRIMARY KEY, big bigint, price numeric, name text, hidden text)",
        f"INSERT INTO t VALUES (1, {2**53 + 1}, 1.25, 'a', 'x'), (2, NULL, NULL, NULL, 'x'), (3, 0, 0, 'c', 'x')",
    )

    def reshape(frame):
        frame = frame[frame["id"] < 3].drop(columns="hidden")
        return frame.assign(price=frame["price"] * 2, shout=frame["name"].str.upper())

    for _ in range(2):
        run(source, db, transform=reshape, **UPSERT)
    assert [(*row[:2], row[2] and Decimal(row[2]), *row[3:]) for row in db.all("t")] == [
        (1, 2**53 + 1, 2.5, "a", "A"),
        (2, None, None, None, None),
    ]


def test_transform_reads_a_large_table_of_each_engine_whole(db, pg, new_db):
    db.run("CREATE TABLE big (id int, note text)").insert("big", [(n, "x" * 2000) for n in range(3000)])
    target = new_db("sqlite")
    for _ in range(2):
        run(db, target, transform=lambda frame: frame[["id"]], **REFRESH)
    assert target.rows("SELECT count(DISTINCT id) FROM big") == [(3000,)]


def test_transform_goes_batch_by_batch(pg, save, monkeypatch):
    monkeypatch.setattr(csv_reader, "_CHUNK_BYTES", 64)
    files, sizes = Files(save("id\n" + "".join(f"{n}\n" for n in range(100)))), []

    def doubled(frame):
        sizes.append(len(frame))
        return frame.assign(twice=frame["id"] * 2)

    run(files, pg, transform=doubled)
    assert (pg.all("t"), max(sizes) < 50) == ([(n, 2 * n) for n in range(100)], True)
    before = pg.contents()
    failures = {
        "ZeroDivisionError": lambda frame: 1 // (int(frame["id"].max()) < 99) and frame,
        "some batches only": lambda frame: frame.assign(twice=1) if frame["id"].max() > 50 else frame,
    }
    for problem, function in failures.items():
        with pytest.raises(DataError, match=problem):
            run(files, pg, transform=function, **REFRESH)
    assert pg.contents() == before


def test_transform_follows_the_sources_cursor(pg, new_db):
    source = new_db("sqlite").run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (3)")
    options = {"tables": [Table("t", cursor="id")], "transform": lambda frame: frame.assign(n=1), **UPSERT}
    assert [counts(run(source, pg, **options), "read") for _ in range(2)] == [(3,), (1,)]


def test_a_query_joins_databases_files_and_frames(pg, new_db, save):
    shop = new_db("mariadb").run(
        "CREATE TABLE orders (id int, customer int, total decimal(20, 2))",
        "INSERT INTO orders VALUES (1, 1, 12345678901234567.89), (2, 1, 0.01), (3, 2, 5), (4, 1, 7)",
    )
    pg.run(
        "CREATE TABLE customers (id int, rate numeric, since timestamptz)",
        "INSERT INTO customers VALUES (1, 10.5, '2024-01-01 08:00Z'), (2, 9, NULL)",
    )
    query = Query(
        "SELECT zip, sum(total) AS total, since, tier FROM o JOIN customers c ON c.id = o.customer "
        "JOIN zips z ON z.id = c.id JOIN tiers t ON t.id = c.id WHERE rate > 10 GROUP BY ALL; -- the end",
        inputs={
            "o": (shop.id, Table("orders", where="id < 4")),
            "customers": pg.id,
            "zips": Files(save("id,zip\n1,00501\n2,10001\n")),
            "tiers": pd.DataFrame({"id": [1, 2], "tier": ["gold", "tin"]}),
        },
    )
    for _ in range(2):
        run(query, pg, tables=["report"], **REFRESH)
    assert pg.all("report") == [("00501", Decimal("12345678901234567.90"), datetime(2024, 1, 1, 8, tzinfo=UTC), "gold")]


def test_a_wrong_query_is_refused(pg, save):
    path = save("id\n1\n")
    problems = {
        "SELECT nope FROM t": "nope",
        "SELECT id, id FROM t": "two columns named 'id'",
        f"SELECT * FROM read_csv('{path}')": "only its inputs",
    }
    for sql, problem in problems.items():
        with pytest.raises(ConfigError, match=problem):
            run(Query(sql, {"t": Files(path)}), pg, tables="t", **KEEP)
    assert pg.tables() == []


@pytest.mark.parametrize("origin", ["postgres", "mariadb", "sqlite"])
def test_values_pass_through_pandas_and_duckdb_unchanged(pg, new_db, origin):
    moment = "timestamp" if origin == "postgres" else "datetime(6)"
    source = new_db(origin).run(
        f"CREATE TABLE t (id int, n decimal(9, 2), f float8, ok boolean, d date, m {moment}, c time, s varchar(5))",
        "INSERT INTO t VALUES (1, 1.25, 0.1, true, '2024-01-31', '2024-01-31 10:00:00.5', '10:00:01', '007')",
        "INSERT INTO t (id) VALUES (2)",
    )
    run(source, pg)
    run(source, pg, tables=[Table("t", target_name="same")], transform=lambda frame: frame)
    run(Query("SELECT * FROM t", {"t": source.id}), pg, tables="joined")
    assert pg.all("same") == pg.all("t")
    # A MySQL time is a duration, which DuckDB gets as text.
    assert [row[:6] + row[7:] for row in pg.all("joined")] == [row[:6] + row[7:] for row in pg.all("t")]
