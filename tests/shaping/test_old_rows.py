"""A table that keeps old rows has no rule that those, or later rows, could break."""

import pytest

from airflow_streams_provider import PolicyError, Table
from airflow_streams_provider.transfer import split
from tests.conformance.test_parallel import Split
from tests.support.databases import ANALYTIC
from tests.support.streams import UPSERT, counts, run, warnings

from .histories import HISTORY, SOAK, story, versions
from .replicas import ShapedReplica, cases

MIRROR = {**UPSERT, "delete_missing": True, "schema_policy": "evolve"}
SOFT = {**MIRROR, "soft_delete": "gone"}
VERSIONS = {**MIRROR, "write_mode": "history"}
ENGINES = cases(["sqlite", "postgres", *ANALYTIC], ["mariadb", "mysql", "postgres18", "standard"])
TABLE = "CREATE TABLE t (id integer PRIMARY KEY, n integer NOT NULL)"
ROWS = "INSERT INTO t (id, n) VALUES (1, 1), (2, 5)"
WITH_FORMULA = "CREATE TABLE t (id integer PRIMARY KEY, n integer, g integer GENERATED ALWAYS AS (10 / n) STORED)"


@pytest.mark.parametrize("engine", ENGINES)
def test_a_marked_row_comes_back_whatever_its_version(new_db, engine):
    source, target = new_db("sqlite").run(TABLE, ROWS), new_db(engine)
    options = {**SOFT, "tables": [Table("t", version="n")], "verify_after": True}
    run(source, target, **options)
    run(source.run("DELETE FROM t WHERE id = 2"), target, **options)
    run(source.run("INSERT INTO t VALUES (2, 2)", "UPDATE t SET n = 0 WHERE id = 1"), target, **options)
    assert target.all("t") == [(1, 1, None), (2, 2, None)]


@pytest.mark.parametrize("engine", cases(["sqlite", "postgres"], ["mariadb", "mysql", "postgres18"]))
@pytest.mark.parametrize("options", cases([VERSIONS], [SOFT]), ids=lambda options: options["write_mode"])
def test_a_formula_does_not_outlive_its_column(new_db, engine, options):
    source, target = new_db(engine).run(WITH_FORMULA, ROWS), new_db(engine)
    run(source, target, **options)
    source.run("ALTER TABLE t DROP COLUMN g", "DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3, 0), (4, 1)")
    run(source, target, **options)
    assert target.rows("SELECT id, g FROM t ORDER BY id") == [(1, 10), (2, 2), (3, None), (4, None)]


def test_a_table_that_gains_soft_delete_keeps_its_formula(new_db):
    source, target = new_db("sqlite").run(WITH_FORMULA, ROWS), new_db("sqlite")
    run(source, target, **MIRROR)
    run(source.run("UPDATE t SET n = 2 WHERE id = 1"), target, **SOFT)
    assert target.all("t") == [(1, 2, 5, None), (2, 5, 2, None)]


@pytest.mark.skipif(not SOAK, reason="left to the soak")
def test_cdc_leaves_no_gaps_in_a_column_that_a_load_filled(new_db):
    source, target = new_db("postgres").run(WITH_FORMULA, ROWS), new_db("postgres")
    run(source, target, **VERSIONS)
    replica = ShapedReplica(source, target, write_mode="history")
    with pytest.raises(PolicyError, match=r"'g'.* again with the source's formula"):
        replica.run()
        replica.run("UPDATE t SET n = 2")
    assert target.rows("SELECT id, g FROM t ORDER BY id") == [(1, 10), (2, 2)]
    target.run("ALTER TABLE t DROP g, ADD g integer GENERATED ALWAYS AS (10 / n) STORED")
    replica.run("UPDATE t SET n = 2")
    assert target.rows("SELECT g FROM t WHERE _valid_to IS NULL") == [(5,), (5,)]


def test_a_marked_row_excludes_no_other(new_db):
    source = new_db("postgres").run(
        "CREATE TABLE t (id integer PRIMARY KEY, r int4range, EXCLUDE USING gist (r WITH &&))",
        "INSERT INTO t VALUES (1, '[1,5)')",
    )
    target, older = new_db("postgres"), new_db("postgres")
    run(source, older, **MIRROR)
    assert "the exclusion constraint t_r_excl will refuse" in warnings(run(source, older, **SOFT))
    run(source, target, **SOFT)
    run(source.run("UPDATE t SET id = 2"), target, **SOFT)
    assert target.rows("SELECT id, gone IS NULL FROM t ORDER BY id") == [(1, False), (2, True)]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_history_goes_on_past_a_dropped_not_null_column(new_db, engine):
    source, target = new_db("sqlite").run(TABLE, ROWS), new_db(engine)
    run(source, target, **VERSIONS)
    run(source.run("ALTER TABLE t DROP COLUMN n", "INSERT INTO t VALUES (3)"), target, **VERSIONS)
    assert story(target, "t", "id", "n") == [(1, 1, True), (2, 5, True), (3, None, True)]


@pytest.mark.parametrize("engine", cases(["sqlite"], ["postgres", "mariadb"]))
def test_a_mark_with_a_default_is_refused(new_db, engine):
    source, target = new_db("sqlite").run(TABLE, ROWS), new_db(engine)
    create = "CREATE TABLE t (id bigint PRIMARY KEY, n bigint, gone timestamp NULL DEFAULT {})"
    with pytest.raises(PolicyError, match=r"each new row for deleted.*(?i:drop its default)"):
        run(source, target.run(create.format("CURRENT_TIMESTAMP")), **SOFT)
    run(source, target.run("DROP TABLE t", create.format("NULL")), **SOFT)
    assert target.all("t") == [(1, 1, None), (2, 5, None)]


@pytest.mark.parametrize(
    ("engine", "seconds"), cases([("postgres", "timestamptz(0)")], [("mariadb", "datetime"), ("mysql", "datetime")])
)
def test_a_delete_leaves_a_gap_in_columns_of_whole_seconds(new_db, engine, seconds):
    source = new_db("sqlite").run(TABLE, "INSERT INTO t VALUES (2, 5)")
    target = new_db(engine).run(
        f"CREATE TABLE t (id bigint, n bigint, _valid_from {seconds} NOT NULL, _valid_to {seconds} NULL, "
        "PRIMARY KEY (id, _valid_from))",
        "INSERT INTO t VALUES (1, 1, '2037-01-01', NULL), (2, 5, '2037-01-01', NULL)",
    )
    run(source, target, **VERSIONS)
    run(source.run("DELETE FROM t", "INSERT INTO t VALUES (1, 1)"), target, **VERSIONS)
    first, again, other = versions(target, "t", "id", "n")
    assert first.end < again.start == other.end


def test_a_trigger_sees_one_update_and_one_insert_for_a_new_version(new_db):
    source, target = new_db("sqlite").run(TABLE, ROWS), new_db("sqlite")
    run(source, target, **HISTORY)
    target.run("CREATE TABLE seen (event text, n integer)")
    for event in ("INSERT", "UPDATE"):
        body = f"INSERT INTO seen VALUES ('{event}', new.n)"
        target.run(f"CREATE TRIGGER on_{event} AFTER {event} ON t BEGIN {body}; END")
    report = run(source.run("UPDATE t SET n = 2 WHERE id = 1"), target, **HISTORY, triggers="fire")
    assert counts(report, "inserted", "updated") == (0, 1)
    assert sorted(target.all("seen")) == [("INSERT", 2), ("UPDATE", 1)]


@pytest.mark.parametrize("engine", cases(["postgres"], ["mariadb"]))
def test_a_split_load_keeps_a_history_under_other_names(new_db, engine, monkeypatch):
    monkeypatch.setattr(split, "ROWS_PER_PART", 10)
    source, target = new_db("postgres"), new_db(engine)
    source.run('CREATE TABLE "OrderLine" ("LineId" integer PRIMARY KEY, "UnitPrice" integer)')
    source.insert("OrderLine", [(key, 1) for key in range(30)]).run("ANALYZE")
    options = {**HISTORY, "delete_missing": True, "naming": "snake_case"}
    run(source, target, **options)
    source.run(
        'UPDATE "OrderLine" SET "UnitPrice" = 2 WHERE "LineId" = 0', 'DELETE FROM "OrderLine" WHERE "LineId" = 1'
    )
    Split(source, target, **options).divide().write().publish()
    found = story(target, "order_line", "line_id", "unit_price")
    assert found == [(0, 1, False), (0, 2, True), (1, 1, False), *((key, 1, True) for key in range(2, 30))]
