"""What `evolve` gives the rows that a table has. It is the same as in PostgreSQL."""

import pytest

from airflow_streams_provider import DataError, PolicyError, Table
from tests.cdc.replica import Replica
from tests.support.databases import ANALYTIC, LAKES
from tests.support.streams import KEEP, run, warnings

from .interruptions import SOAK, in_the_soak
from .test_rows import ids_by_file

DEFAULTS = [
    "text NOT NULL DEFAULT 'it''s'",
    "text DEFAULT ''",
    "integer DEFAULT -1",
    "boolean NOT NULL DEFAULT true",
    "numeric(6,2) DEFAULT 1.5",
    "numeric DEFAULT 1.50",
    "float8 DEFAULT 'NaN'",
    "real DEFAULT 0.1",
    "char(3) DEFAULT 'a'",
    "date DEFAULT '2026-01-02'",
    "time DEFAULT '03:04:05.6'",
    "timestamp DEFAULT '2026-01-02 03:04:05.6'",
    "timestamptz DEFAULT '2026-01-02 03:04:05+02'",
    "interval DEFAULT '1 mon 2 days 3 hours'",
    "uuid DEFAULT '00000000-0000-0000-0000-000000000001'",
    r"bytea DEFAULT '\x00ff'",
    "bit(3) DEFAULT B'101'",
    """jsonb DEFAULT '{"a": 1}'""",
    "inet DEFAULT '10.0.0.1'",
    "text[] NOT NULL DEFAULT '{}'",
    "numeric(50,2) DEFAULT 1.5",
]
TABLE = ("CREATE TABLE t (id integer PRIMARY KEY, z integer NOT NULL)", "INSERT INTO t VALUES (1, 1), (2, 2)")
ADD = "ALTER TABLE t ADD d text NOT NULL DEFAULT 'dd'"


@pytest.mark.parametrize("engine", ANALYTIC)
def test_old_rows_get_the_constant_default_of_a_new_column(new_db, engine):
    source, target = new_db("postgres").run(*TABLE), new_db(engine)
    options = {"schema_policy": "evolve", "write_mode": "append", "tables": [Table("t", cursor="id")]}
    run(source, target, **options)
    columns = DEFAULTS if engine == "duckdb" else [*DEFAULTS, "integer[] DEFAULT '{1,2}'"]
    source.run(*(f"ALTER TABLE t ADD c{number} {column}" for number, column in enumerate(columns)))

    run(source.run("INSERT INTO t VALUES (3, 3)"), target, **options)

    old, _, new = (row[2:] for row in target.rows("SELECT * FROM t ORDER BY id"))
    assert list(map(repr, old)) == list(map(repr, new))
    assert None not in old
    assert "defaults to" not in str(warnings(run(source, target, **options)))


@pytest.mark.parametrize("engine", ANALYTIC if SOAK else ["delta"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"write_mode": "history"}, ["dd", "dd"]),
        ({"write_mode": "upsert", "shard": {"shop": 1}}, ["dd", None]),
        ({"write_mode": "upsert", "mask": {"d": "null"}}, [None, None]),
    ],
)
def test_a_default_makes_no_version_and_passes_no_shard_or_mask(new_db, engine, options, expected):
    source, target = new_db("postgres").run(*TABLE), new_db(engine)
    run(source, target, schema_policy="evolve", **(options | {"mask": {}}))

    run(source.run(ADD, "DELETE FROM t WHERE id = 2"), target, schema_policy="evolve", **options)

    assert target.rows("SELECT d FROM t ORDER BY id") == [(value,) for value in expected]


@in_the_soak
@pytest.mark.parametrize("engine", ANALYTIC)
@pytest.mark.parametrize(
    "options",
    [{"write_mode": "history"}, {"soft_delete": "gone"}, {"write_mode": "append"}, {"shard": {"shop": 1}}, {}],
)
def test_cdc_gives_old_rows_what_it_does_in_postgres(new_db, engine, options):
    found = []
    for target in map(new_db, ("postgres", engine)):
        replica = Replica(new_db("postgres").run(*TABLE), target)
        replica.start(schema_policy="evolve", **options)
        if options.get("write_mode") != "append":
            replica.run("DELETE FROM t WHERE id = 2")
        replica.run(ADD, "INSERT INTO t VALUES (3, 3)")
        replica.run("ALTER TABLE t DROP z", "INSERT INTO t VALUES (4)")
        found.append(sorted(target.rows("SELECT id, z, d FROM t"), key=str))
        replica.stream().teardown()

    assert found[0] == found[1]
    assert (4, None, "dd") in found[1]


@pytest.mark.parametrize("engine", LAKES)
@pytest.mark.parametrize("change", ["DROP z", "ALTER z DROP NOT NULL"])
def test_not_null_is_lifted_and_no_file_rewritten(new_db, engine, change):
    source, lake = new_db("postgres").run(*TABLE), new_db(engine)
    run(source, lake)
    before = ids_by_file(lake)
    source.run(f"ALTER TABLE t {change}", "INSERT INTO t VALUES (3)")
    with pytest.raises(PolicyError, match="evolve"):
        run(source, lake, **KEEP, write_mode="upsert")
    with pytest.raises((DataError, PolicyError), match="evolve"):
        run(source, lake, schema_policy="ignore", write_mode="upsert")

    run(source, lake, schema_policy="evolve", write_mode="upsert")

    assert lake.rows("SELECT id, z FROM t ORDER BY id") == [(1, 1), (2, 2), (3, None)]
    assert before.items() < ids_by_file(lake).items()


@pytest.mark.parametrize("engine", ANALYTIC if SOAK else ["delta"])
@pytest.mark.parametrize(("where", "kept"), [("n > 2", [1, 2, 5, 6]), ("n = 2", [1, 3, 4, 5, 6, 7])])
def test_a_filter_compares_a_decimal_that_is_stored_as_text_by_its_value(new_db, engine, where, kept):
    source, target = new_db("postgres").run("CREATE TABLE t (id integer PRIMARY KEY, n numeric)"), new_db(engine)
    source.run("INSERT INTO t VALUES (1, -30), (2, 2.00), (3, 10), (4, 2.01), (5, 0.3), (6, NULL), (7, 'NaN')")
    run(source, target)
    options = {"write_mode": "upsert", "delete_missing": True, "allow_empty": True}

    run(source.run("DELETE FROM t"), target, **KEEP, **options, tables=[Table("t", where=where)])

    assert target.rows("SELECT id FROM t ORDER BY id") == [(number,) for number in kept]
