import pytest

from airflow_streams_provider import Table
from tests.support.streams import KEEP, REFRESH, UPSERT, run, stream, warnings

from .features import (
    CONSTRAINTS,
    ENFORCED_KEYS,
    FOREIGN_KEYS,
    KNOWN_CATALOG,
    LENGTHS,
    SEEN_TRIGGERS,
    SHARED_SQL,
    TRIGGERS,
    needs,
)
from .tables import ITEMS, NEW, OLD, make, on, on_mysqls, on_postgres, on_servers, on_sqlite, refused, rolled_back

KEY = "id integer NOT NULL PRIMARY KEY"
EVOLVE = {"schema_policy": "evolve", "write_mode": "upsert"}
# Each case shows that an engine reads one more thing from its catalog. tests/planner has the other differences.
ERRORS = {
    "incompatible type": (ITEMS, f"{KEY}, n date", "'n' is .* and the source needs"),
    "narrower type": (f"{KEY}, n numeric(12,4)", f"{KEY}, n numeric(12,2)", "'n' is .* and the source needs"),
    "not null": (ITEMS, f"{ITEMS} NOT NULL", "NOT NULL in the target"),
    "required extra column": (ITEMS, f"{ITEMS}, x integer NOT NULL", "NOT NULL with no default"),
    "no key in the target": (ITEMS, "id integer NOT NULL, n integer", "key"),
}
WARNINGS = {
    "wider type": (f"{KEY}, n varchar(5)", f"{KEY}, n varchar(9)", "'n' is .* maps to"),
    "nullable": (f"{ITEMS} NOT NULL", ITEMS, "nullable in the target"),
    "default": (f"{ITEMS} DEFAULT 1", f"{ITEMS} DEFAULT 2", "defaults to"),
    "primary key": (ITEMS, "id integer NOT NULL, n integer", "primary key is missing"),
    "index": (f"{ITEMS} UNIQUE", ITEMS, "unique index .* is missing in"),
    "check": (ITEMS, f"{ITEMS}, CHECK (n > 0)", "check .* is only in"),
    "foreign key": (f"{ITEMS}, FOREIGN KEY (n) REFERENCES t (id)", ITEMS, "foreign key .* is missing in"),
}

# An engine without the feature has nothing to compare.
FEATURES = {
    "no key in the target": ENFORCED_KEYS,
    "wider type": LENGTHS,
    "default": CONSTRAINTS,
    "primary key": ENFORCED_KEYS,
    "index": ENFORCED_KEYS,
    "check": CONSTRAINTS,
    "foreign key": FOREIGN_KEYS,
}


def cases(names):
    return [pytest.param(name, marks=needs(FEATURES[name]) if name in FEATURES else ()) for name in names]


@pytest.fixture
def typed(new_db):
    """A source whose declared types are a promise."""
    return new_db("postgres")


def add_trigger(db, when):
    make(db, columns="id integer", name="log")
    action = "INSERT INTO log VALUES (NEW.id)"
    if db.engine == "postgres":
        db.run(f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {action}; RETURN NEW; END'")
    body = "EXECUTE FUNCTION f()" if db.engine == "postgres" else f"BEGIN {action}; END"
    db.run(f"CREATE TRIGGER noted {when} INSERT ON t FOR EACH ROW {body}")


@pytest.mark.parametrize("case", cases(ERRORS))
def test_a_difference_that_could_lose_data_is_refused(typed, target, case):
    ours, theirs, message = ERRORS[case]
    make(typed, [(1, 1)], ours), make(target, columns=theirs)
    with refused(target, message):
        run(typed, target, **UPSERT)


@pytest.mark.parametrize("case", cases(WARNINGS))
def test_a_harmless_difference_warns_unless_warnings_are_made_errors(typed, target, case):
    ours, theirs, message = WARNINGS[case]
    make(typed, [(1, "1")], ours), make(target, columns=theirs)
    with refused(target, f"{message}.*fail_on_warning"):
        run(typed, target, **KEEP, fail_on_warning=True)
    assert run(typed, target, **KEEP)["warnings"]
    assert target.value("SELECT count(*) FROM t") == 1


@on_sqlite
def test_all_errors_of_all_tables_come_at_once(source, target):
    for name in "abc":
        make(source, NEW, name=name)
    make(target, columns=KEY, name="a"), make(target, OLD, name="b")
    with refused(target, "(?s)2 problems.*a: Column 'n'.*b: The table has rows"):
        run(source, target, **KEEP)


@needs(SEEN_TRIGGERS)
def test_a_table_that_we_created_validates_without_a_warning(source, target):
    make(source, [(1, 1, "a")], f"{ITEMS} DEFAULT 3, s varchar(9) NOT NULL UNIQUE, CHECK (n > 0)")
    run(source, target)
    assert run(source, target, **UPSERT, fail_on_warning=True)["warnings"] == []


@on("mariadb", "mysql", "sqlite")
def test_a_collation_that_merges_keys_refuses_a_keyed_mode_and_warns_otherwise(typed, target):
    folding = "NOCASE" if target.engine == "sqlite" else "utf8mb4_general_ci"
    make(typed, [("a",)], "id varchar(5) PRIMARY KEY")
    make(target, columns=f"id varchar(5) COLLATE {folding} NOT NULL PRIMARY KEY")
    with refused(target, "collation"):
        run(typed, target, **UPSERT)
    assert "collation" in warnings(run(typed, target, **KEEP))


@on_servers
def test_a_before_trigger_is_refused_until_it_is_accepted(source, target):
    make(source, NEW), add_trigger(make(target), "BEFORE")
    with refused(target, "noted runs before each row"):
        run(source, target, **REFRESH)
    run(source, target, **REFRESH, triggers="fire")
    run(source, target, **REFRESH, triggers="fire")
    assert (target.all("t"), len(target.all("log"))) == (NEW, 6)


@needs(SHARED_SQL)
@needs(TRIGGERS)
def test_an_after_trigger_fires_with_a_warning(source, target):
    make(source, NEW), add_trigger(make(target), "AFTER")
    assert "noted will fire" in warnings(run(source, target, **UPSERT))
    assert len(target.all("log")) == 3


@on_postgres
@needs(KNOWN_CATALOG)
def test_a_disabled_trigger_is_off_only_for_the_write(source, target):
    make(source, NEW), add_trigger(make(target), "BEFORE")
    run(source, target, **UPSERT, triggers="disable")
    assert target.insert("t", [(9, 9)]).all("log") == [(9,)]


@on_mysqls
def test_a_trigger_that_cannot_be_disabled_is_refused(source, target):
    make(source, NEW), add_trigger(make(target), "AFTER")
    with refused(target, "can't disable"):
        run(source, target, **UPSERT, triggers="disable")


def test_evolve_adds_widens_and_relaxes_and_keeps_the_rest(typed, target):
    make(typed, [(1, None, "long text", 5)], f"{ITEMS}, s varchar(20), added integer NOT NULL")
    make(target, [(2, 2, "ab", 7)], f"{ITEMS} NOT NULL, s varchar(2), own integer")
    assert run(typed, target, **EVOLVE)["tables"][0]["action"] == "evolve"
    assert target.all("t") == [(1, None, "long text", None, 5), (2, 2, "ab", 7, None)]
    assert run(typed, target, **EVOLVE)["tables"][0]["action"] == "keep"


@on_sqlite
def test_evolve_alters_nothing_when_another_column_is_incompatible(typed, target):
    make(typed, [(1, 1, 1)], f"{ITEMS}, added integer"), make(target, columns=f"{KEY}, n date")
    with refused(target, "'n' is"):
        run(typed, target, **EVOLVE)


@needs(SEEN_TRIGGERS)
def test_ignore_compares_nothing_and_still_checks_each_value(typed, target):
    make(typed, [(1, "ab")], f"{KEY}, s text"), make(target, columns=f"{KEY}, s varchar(2) NOT NULL")
    assert run(typed, target, schema_policy="ignore")["warnings"] == []
    typed.insert("t", [(2, None)])
    with rolled_back(target):
        run(typed, target, schema_policy="ignore", write_mode="upsert")


@on_servers
def test_a_query_is_judged_by_its_values(source, target):
    make(source, [(1, 1), (2, 70_000)]), make(target, columns=f"{KEY}, n smallint NOT NULL")
    with rolled_back(target, "'n'"):
        run(source, target, **KEEP, tables=[Table("t", query="SELECT id, n FROM t")])
    run(source, target, **KEEP, tables=[Table("t", query="SELECT id, n FROM t WHERE id = 1")])
    assert target.all("t") == [(1, 1)]


def test_a_plan_changes_nothing_and_says_what_would_be_destroyed(source, target):
    make(source, NEW), make(target, OLD)
    before = target.state()
    assert stream(source, target, **REFRESH).plan().tables[0]["destroys"] == ["all its rows"]
    assert target.state() == before


@needs(SEEN_TRIGGERS)
def test_a_column_that_types_made_boolean_validates_without_a_warning(source, target):
    options = {**UPSERT, "tables": [Table("t", types={"n": "boolean"})], "fail_on_warning": True}
    run(make(source, [(1, 1)]), target, **options)
    assert run(source, target, **options)["warnings"] == []


@on_postgres
def test_a_function_in_the_target_does_not_stand_in_for_a_built_in_one(source, target):
    make(source, [(1, 1)], f"{ITEMS} CHECK (abs(n) = 1)")
    run(source, target.run("CREATE FUNCTION abs(integer) RETURNS integer LANGUAGE sql RETURN 7"))
    assert target.all("t") == [(1, 1)]
