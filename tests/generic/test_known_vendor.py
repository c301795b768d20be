"""The paths that only a known vendor takes through the generic engine, on a real server. See known_vendor.py."""

import pytest

from airflow_streams_provider import Database
from airflow_streams_provider.engines.generic import connect
from tests.conformance.tables import NEW, OLD, make, refused, rolled_back
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, counts, run
from tests.values.specimens import assert_exact

from .known_vendor import KnownVendor
from .test_keeping import assert_sequence_follows_the_sources
from .test_values import create_standard_specimens

pytestmark = pytest.mark.generic


@pytest.fixture(autouse=True)
def known_vendor(monkeypatch):
    monkeypatch.setattr(connect, "vendor_for", lambda _: KnownVendor())


@pytest.fixture
def source(new_db):
    return new_db("postgres").switch_to("standard")


@pytest.fixture
def target(new_db):
    return new_db("postgres").switch_to("standard")


def test_values_arrive_exactly_as_constants_and_then_count_as_unchanged(source, target):
    create_standard_specimens(source)
    run(source, target)
    assert_exact(source, target, spelled_alike=False)
    assert counts(run(source, target, **UPSERT), "written") == (0,)


def test_a_keyed_load_needs_no_table_of_its_own_but_the_ledger(source, target):
    report = run(make(source, NEW), make(target, OLD), **UPSERT, delete_missing=True)
    assert (target.all("t"), counts(report, "inserted", "updated", "deleted")) == (NEW, (1, 1, 1))
    assert target.every_table() == ["_streams_ledger", "t"]


def test_tables_that_refer_to_each_other_are_created_in_a_new_schema_refreshed_and_recreated(source, target):
    make(source, (), "id integer PRIMARY KEY, up integer REFERENCES t")
    source.run("INSERT INTO t VALUES (1, 3), (2, NULL), (3, 2)")  # a parent comes in a later statement than its child
    make(source, [(7, 3)], "id integer PRIMARY KEY, parent integer REFERENCES t", "child")
    for options in ({}, REFRESH, RECREATE):
        run(source, Database(target.id, schema="copy"), **options)
        assert target.rows("SELECT * FROM copy.t ORDER BY id") == source.all("t")
        assert target.value("SELECT count(*) FROM pg_constraint WHERE contype = 'f'") == 2


def test_a_failed_recreation_is_rolled_back_with_its_ddl(source, target):
    make(source, NEW), make(target, OLD)
    with rolled_back(target, "check_sql"):
        run(source, target, **RECREATE, check_sql="SELECT false")


def test_a_sequence_ends_where_the_sources_stands_and_never_goes_back(source, target):
    assert_sequence_follows_the_sources(source, target)


def test_a_drop_that_would_lose_what_is_attached_is_refused_by_name(source, target):
    make(source, NEW), make(target, OLD).run("CREATE POLICY own ON t USING (n > 0)")
    with refused(target, "policy own.*cascade=True"):
        run(source, target, **RECREATE)


def test_a_missing_right_is_refused_with_its_grant(source, target):
    make(source, NEW), make(target, OLD)
    account = target.account("GRANT ALL ON SCHEMA public TO {user}", "GRANT SELECT, INSERT ON t TO {user}")
    with refused(target, f'GRANT DELETE ON "public"."t" TO {target.user};'):
        run(source, account, **KEEP, write_mode="truncate_and_load")
