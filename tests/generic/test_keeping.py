"""What a copy or a drop must not lose: where a sequence stands, and what is attached to a table."""

import pytest

from tests.conformance.tables import NEW, OLD, make, refused
from tests.support.streams import RECREATE, UPSERT, run, warnings

pytestmark = pytest.mark.generic
AUTOINCREMENT = {"postgres": "serial", "mariadb": "integer AUTO_INCREMENT"}


def issue(db):
    db.run("INSERT INTO t (n) VALUES (0)")
    issued = db.value("SELECT max(id) FROM t")
    db.run(f"DELETE FROM t WHERE id = {issued}")
    return issued


def assert_sequence_follows_the_sources(source, target):
    make(source, (), f"id {AUTOINCREMENT[source.engine]} PRIMARY KEY, n integer").run("INSERT INTO t (n) VALUES (1)")
    assert issue(source) == 2
    run(source, target)
    assert issue(target) == 3
    assert [issue(source) for _ in range(3)] == [3, 4, 5]
    run(source, target, **UPSERT)
    assert issue(target) == 6
    run(source, target, **UPSERT)
    assert issue(target) == 7


@pytest.mark.parametrize("engine", AUTOINCREMENT)
def test_a_sequence_ends_where_the_sources_stands_and_never_goes_back(source, target):
    assert_sequence_follows_the_sources(source.switch_to("generic"), target.switch_to("generic"))


def test_a_source_that_does_not_tell_where_its_sequence_stands_says_so(new_db):
    source = make(new_db("postgres"), NEW, "id serial PRIMARY KEY, n integer").switch_to("standard")
    assert "does not tell the position of its sequence" in warnings(run(source, new_db("postgres")))


def test_a_target_whose_sequence_cannot_be_moved_says_so(new_db):
    target = make(new_db("postgres"), (), "id serial PRIMARY KEY, n integer").switch_to("standard")
    assert "is not moved past the rows" in warnings(run(make(new_db("sqlite"), NEW), target, **UPSERT))


@pytest.mark.parametrize(
    ("engine", "attach", "names"),
    [
        (
            "postgres",
            "CREATE PUBLICATION feed FOR TABLE t",  # the engine puts policies and grants back
            ["publication feed"],
        ),
        ("mariadb", "ALTER TABLE t ADD SYSTEM VERSIONING", ["system versioning"]),
    ],
)
def test_a_drop_that_would_lose_what_is_attached_is_refused_by_name(source, target, attach, names):
    make(source, NEW), make(target, OLD).run(attach).switch_to("generic")
    with refused(target, "cascade=True") as caught:
        run(source, target, **RECREATE)
    assert [name for name in names if name not in str(caught.value)] == []
    assert names[0] in warnings(run(source, target, **RECREATE, cascade=True))


def test_a_recreation_by_plain_statements_keeps_policies_and_grants(new_db):
    target = make(new_db("postgres"), OLD).switch_to("generic")
    target.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY", "CREATE POLICY own ON t USING (n > 0)")
    target.run("GRANT SELECT (id) ON t TO PUBLIC")
    run(make(new_db("postgres"), NEW), target, **RECREATE)
    assert target.rows("SELECT relrowsecurity, polname FROM pg_class c JOIN pg_policy ON polrelid = c.oid") == [
        (True, "own")
    ]
    assert target.value("SELECT has_column_privilege('public', 't', 'id', 'SELECT')")
