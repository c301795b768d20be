"""Constant columns don't cost a load its unparsed path."""

from datetime import UTC, datetime
from uuid import UUID

import pytest

from airflow_streams_provider.engines.values.convert import BatchConverter
from tests.support.streams import KEEP, run

TENANT = "5d9f1c1e-0000-4000-8000-00000000002a"


@pytest.fixture
def parses_nothing(monkeypatch):
    monkeypatch.setattr(BatchConverter, "__call__", lambda *_: pytest.fail("the rows were parsed"))


def with_items(db, extra="integer"):
    db.run(f"CREATE TABLE t (id integer PRIMARY KEY, secret date, extra {extra})")
    return db.run("INSERT INTO t VALUES (1, '2020-01-01', NULL), (2, NULL, NULL)")


@pytest.mark.parametrize(
    ("engine", "switch", "extra"),
    [
        ("postgres", None, "integer"),
        ("postgres", None, "point"),  # which takes COPY's text format
        ("postgres", "generic", "integer"),
        ("sqlite", None, "integer"),
    ],
)
def test_the_source_selects_the_constants(new_db, parses_nothing, engine, switch, extra):
    source, target = with_items(new_db(engine).switch_to(switch), extra), new_db(engine).switch_to(switch)
    before = datetime.now(UTC).replace(microsecond=0)

    run(source, target, shard={"tenant": "it's \\n", "part": -7}, loaded_at="seen", mask={"secret": "null"})

    rows = target.rows("SELECT tenant, part, id, secret, seen FROM t ORDER BY id")
    assert [row[:4] for row in rows] == [("it's \\n", -7, 1, None), ("it's \\n", -7, 2, None)]
    assert before <= datetime.fromisoformat(str(rows[0][4])) <= datetime.now(UTC)


def test_a_constant_takes_the_type_of_the_targets_column(new_db, parses_nothing):
    source, target = with_items(new_db("postgres")), new_db("postgres")
    target.run(
        "CREATE DOMAIN code AS varchar(2)",
        "CREATE TYPE tier AS ENUM ('free', 'paid')",
        "CREATE TABLE t (a uuid, b smallint, c code, d tier, id integer, secret date, extra integer)",
    )

    run(source, target, shard={"a": TENANT, "b": "7", "c": "eu", "d": "paid"}, **KEEP)

    assert target.rows("SELECT DISTINCT a, b, c, d FROM t") == [(UUID(TENANT), 7, "eu", "paid")]
