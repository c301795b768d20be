"""A stream that has run gets other names or types for its columns."""

from itertools import permutations

import pytest

from airflow_streams_provider import PolicyError, Table
from airflow_streams_provider.core.placements import renamed_in_target
from tests.conformance.tables import make, refused
from tests.support.databases import ANALYTIC, LAKES
from tests.support.streams import run, stream, warnings

from .replicas import ShapedReplica, cases, hashed

COLUMNS = "id integer PRIMARY KEY, a integer, b integer"
ROWS = [(1, 1, 10), (2, 2, 20)]
EVOLVE = {"schema_policy": "evolve", "write_mode": "upsert"}
SWAP = {"a": "b", "b": "a"}
CHAIN = {"a": "b", "b": "c"}
STEPS = {"swap": [("a", "spare"), ("b", "a"), ("spare", "b")], "chain": [("b", "c"), ("a", "b")]}
MOVES = {"swap": SWAP, "chain": CHAIN}
TARGETS = cases(["sqlite", *ANALYTIC], ["postgres", "mariadb"])


def rename_in(db, steps):
    db.run(*(f"ALTER TABLE t RENAME COLUMN {old} TO {new}" for old, new in steps))


def test_the_order_of_columns_shows_a_renaming_only_once_it_is_done():
    for new_names in permutations("abcde", 3):
        moves = {old: new for old, new in zip("abc", new_names, strict=True) if old != new}
        before = ["id", "a", "own", "b", "c"]
        assert renamed_in_target(moves, before, before) == set()
        assert renamed_in_target(moves, before, [*before, "d", "e"]) == set()
        assert renamed_in_target(moves, before, [moves.get(name, name) for name in before if name != "own"]) == {*moves}


@pytest.mark.parametrize("engine", TARGETS)
@pytest.mark.parametrize(
    ("table_options", "options"),
    [
        ({"version": "a"}, {"delete_missing": True}),
        ({}, {"full_refresh": "t"}),
        *cases([], [({"where": "id > 1"}, {"full_refresh": "t"}), ({"cursor": "id"}, {})]),
    ],
)
def test_a_swap_is_refused_while_a_row_could_keep_its_values(new_db, engine, table_options, options):
    source, target = make(new_db("sqlite"), ROWS, COLUMNS), new_db(engine)
    run(source, target, **EVOLVE)
    with refused(target, "have the source's 'a' in column 'a'"):
        run(source, target, tables=[Table("t", rename=SWAP, **table_options)], **EVOLVE, **options)
    run(source, target, tables=[Table("t", rename=SWAP)], schema_policy="evolve", write_mode="truncate_and_load")
    run(source, target, tables=[Table("t", rename=SWAP, **table_options)], **EVOLVE, **options)
    assert target.rows("SELECT id, b, a FROM t ORDER BY id") == ROWS


@pytest.mark.parametrize("engine", TARGETS)
@pytest.mark.parametrize("kind", MOVES)
@pytest.mark.parametrize("mode", ["load", "cdc"])
def test_a_history_goes_on_once_its_columns_are_renamed(new_db, engine, kind, mode):
    source, target = make(new_db("mariadb" if mode == "cdc" else "sqlite"), ROWS, COLUMNS), new_db(engine)
    options = {"name": source.name, "schema_policy": "evolve", "write_mode": "history"}
    options |= {"mode": "cdc"} if mode == "cdc" else {}
    moves = MOVES[kind]

    def go(rename):
        return run(source, target, tables=[Table("t", rename=rename)], **options)

    go({})
    source.run("UPDATE t SET b = 11 WHERE id = 1")
    offers_rename = mode == "cdc" or engine not in LAKES  # a load offers a lake no remedy that takes SQL
    with refused(target, "Rename 'a' to 'b' in the target" if offers_rename else "Go back to the earlier name"):
        go(moves)
    rename_in(target, STEPS[kind])
    go(moves)
    go(moves)
    assert sorted(target.rows(f"SELECT id, b, {moves['b']} FROM t")) == [(1, 1, 10), (1, 1, 11), (2, 2, 20)]
    with refused(target, "Rename 'b' to 'a' in the target" if offers_rename else "Go back to the earlier name"):
        go({})


def test_renaming_a_column_does_not_hide_that_it_got_a_mask(new_db):
    replica = ShapedReplica(make(new_db("mariadb"), ROWS, COLUMNS), new_db("sqlite"), write_mode="history")
    replica.run()
    replica.options["tables"] = [Table("t", rename={"a": "z"}, mask={"a": "hash"})]
    rename_in(replica.target, [("a", "z")])
    with pytest.raises(PolicyError, match="'z' may hold unmasked values"):
        replica.run()
    replica.target.run("UPDATE t SET z = NULL")
    replica.run()
    assert replica.target.rows("SELECT z FROM t WHERE id = 1 AND _valid_to IS NULL") == [(hashed(1),)]


def test_a_move_is_noticed_after_other_writes(new_db):
    source, target = make(new_db("sqlite"), ROWS, COLUMNS), new_db("sqlite")
    run(source, target, name="one", **EVOLVE)
    run(source, target, name="one", tables=[Table("t", columns=["id"])], **EVOLVE)
    run(source, target, name="two", **EVOLVE)
    with refused(target, "have the source's 'a' in column 'a'"):
        run(source, target, name="one", tables=[Table("t", rename=SWAP)], **EVOLVE)
    assert "placements" not in stream(source, target, name="two").status()[0]["last_run"]


def test_a_column_that_kept_its_case_is_not_given_to_another(new_db):
    source, target = make(new_db("sqlite"), [(1, 5)], 'id integer PRIMARY KEY, "Val" integer'), new_db("postgres")
    run(source, target, **EVOLVE)
    assert "'Val' keeps its name" in str(warnings(run(source, target, naming="lower", **EVOLVE)))
    source.run("ALTER TABLE t ADD z integer")
    with refused(target, "have the source's 'Val' in column 'Val'"):
        run(source, target, tables=[Table("t", rename={"z": "Val"})], naming="lower", **EVOLVE)


def test_a_source_table_may_take_its_respelled_name(new_db):
    source, target = make(new_db("sqlite"), ROWS, COLUMNS, name="AppUser"), new_db("sqlite")
    run(source, target, naming="snake_case", **EVOLVE)
    source.run("ALTER TABLE AppUser RENAME TO app_user", "DELETE FROM app_user WHERE id = 2")
    run(source, target, naming="snake_case", delete_missing=True, **EVOLVE)
    assert target.all("app_user") == ROWS[:1]


@pytest.mark.parametrize(("first", "then"), cases([({}, {"enum": "enum"})], [({"enum": "enum"}, {})]))
def test_the_ends_of_a_foreign_key_keep_one_type(new_db, first, then):
    replica = ShapedReplica(new_db("mariadb"), new_db("postgres"), type_map=first)
    replica.run(
        "CREATE TABLE p (k enum('a', 'b') PRIMARY KEY)",
        "CREATE TABLE t (id integer PRIMARY KEY, k enum('a', 'b'), FOREIGN KEY (k) REFERENCES p (k))",
        "INSERT INTO p VALUES ('a')",
        "INSERT INTO t VALUES (1, 'a')",
    )
    replica.options["type_map"] = then
    replica.copies("INSERT INTO p VALUES ('b')")
    assert replica.applies("INSERT INTO t VALUES (2, 'b')") == (1, 0, 0)
    assert replica.target.rows("SELECT id, k::text FROM t JOIN p USING (k) ORDER BY id") == [(1, "a"), (2, "b")]
    assert replica.target.value("SELECT count(*) FROM pg_constraint WHERE contype = 'f'") == 1


@pytest.mark.parametrize("where", cases(["f = 0"], ["not f", "f is not true", "f = 1"]))
def test_a_filter_on_an_integer_that_became_a_boolean_is_verified(new_db, where):
    source = make(new_db("mariadb"), [(1, 1), (2, 0)], "id integer PRIMARY KEY, f tinyint(1)")
    target, options = new_db("postgres"), {"type_map": {"tinyint(1)": "boolean"}, **EVOLVE}
    run(source, target, **options)
    assert stream(source, target, tables=[Table("t", where=where)], **options).verify()["equal"]
