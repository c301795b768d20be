"""soft_delete in loads."""

import pytest

from airflow_streams_provider import PolicyError, Table
from tests.conformance.features import FOREIGN_KEYS, has
from tests.support.databases import ANALYTIC
from tests.support.streams import UPSERT, counts, run, stream, warnings

from .test_loaded_at import ROWS, TABLE, TARGETS, TIMED, written_by

MIRROR = {**UPSERT, "delete_missing": True}
SOFT = {**MIRROR, "soft_delete": "gone"}


@pytest.fixture
def source(new_db):
    return new_db("sqlite").run(TABLE, ROWS)


def live(target, table="t"):
    return [key for (key,) in target.rows(f"SELECT id FROM {table} WHERE gone IS NULL ORDER BY id")]


@pytest.mark.parametrize("engine", TARGETS)
def test_a_missing_row_is_marked_once_and_restored_when_it_comes_back(source, new_db, engine):
    target = new_db(engine)

    def after(*statements):
        return written_by(lambda: run(source.run(*statements), target, **SOFT, **TIMED), target), live(target)

    after()
    assert after("DELETE FROM t WHERE id < 3", "INSERT INTO t VALUES (5, 'a')") == ([1, 2, 5], [3, 4, 5])
    assert after() == ([], [3, 4, 5])
    assert after("INSERT INTO t VALUES (2, 'b')") == ([2], [2, 3, 4, 5])


def test_evolve_adds_the_column_and_warns_of_the_unique_keys_that_the_table_has(source, new_db):
    target = new_db("postgres")
    run(source, target, **MIRROR)
    with pytest.raises(PolicyError, match=r"needs a nullable column 'gone'.*evolve"):
        run(source.run("DELETE FROM t WHERE id = 1"), target, **SOFT)
    report = run(source, target, **SOFT | {"schema_policy": "evolve"}, max_shrink=0.3)
    assert "the unique key (v) will refuse a new row" in warnings(report)
    assert (counts(report, "deleted"), live(target), len(target.all("t"))) == ((1,), [2, 3, 4], 4)


def test_the_guards_count_live_rows_and_nothing_is_destroyed(source, new_db):
    target = new_db("sqlite")
    run(source, target, **SOFT)
    protected = target.register(extra={"streams_protected": True})
    run(source.run("DELETE FROM t WHERE id > 2"), protected, **SOFT)
    run(source, protected, **SOFT, max_shrink=0.1)
    source.run("DELETE FROM t")
    with pytest.raises(PolicyError, match="source has no rows"):
        run(source, target, **SOFT)
    run(source, target, **SOFT, allow_empty=True)
    assert counts(run(source, target, **SOFT), "deleted") == (0,)
    source.run(ROWS)
    loss = "its rows that the source lacks"
    assert loss in str(stream(source, target, **MIRROR).plan())
    assert loss not in str(stream(source, target, **SOFT).plan())


@pytest.mark.parametrize("engine", [*TARGETS[:3], *ANALYTIC])
def test_marked_rows_keep_their_references_beside_tables_of_other_modes(source, new_db, engine):
    target, child = new_db(engine), "(id integer PRIMARY KEY, t integer REFERENCES t (id) ON DELETE CASCADE)"
    for table in ("child", "log"):
        source.run(f"CREATE TABLE {table} {child}", f"INSERT INTO {table} VALUES (1, 1), (2, 2)")
    options = {**SOFT, "tables": ["t", "child", Table("log", write_mode="truncate_and_load")]}
    run(source, target, **options)
    run(source.run(*(f"DELETE FROM {table} WHERE id = 1" for table in ("log", "child", "t"))), target, **options)
    assert (live(target), live(target, "child"), target.all("log")) == ([2, 3, 4], [2], [(2, 2)])
    assert len(target.all("child")) == 2
    assert bool(target.foreign_keys("child")) == has(target, FOREIGN_KEYS)
