"""What DDL on the source does to a replica."""

import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_streams_provider import DataError, PolicyError, Table
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.engines.mysql.binlog.dump import Dump
from airflow_streams_provider.transfer.cdc import log_consumer
from tests.conformance.workers import DURABLE, exit_code
from tests.migrations.playing import printed_statements
from tests.support.equality import assert_same
from tests.support.streams import warnings

from .replica import ITEMS, Replica, totals
from .test_histories import SOAK, task

RUN = None
PARENTS = ["CREATE TABLE p (id integer PRIMARY KEY)", "INSERT INTO p VALUES (1), (2)"]
CHILDREN = ["CREATE TABLE t (id integer PRIMARY KEY, p integer)", "INSERT INTO t VALUES (1, 1), (2, 2)"]
LINK = "ALTER TABLE t ADD CONSTRAINT link FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE"
NUMBERS = [
    "CREATE TABLE t (id integer PRIMARY KEY, a integer, d decimal(8, 3), CONSTRAINT one UNIQUE (a))",
    "INSERT INTO t VALUES (1, 1, 1.234), (2, 2, 2.345)",
]
MOODS = [
    "CREATE TYPE mood AS ENUM ('sad', 'glad')",
    "CREATE TYPE pair AS (m mood, n integer)",
    "CREATE TABLE t (id integer PRIMARY KEY, m mood DEFAULT 'sad', many mood[], p pair)",
    "INSERT INTO t VALUES (1, 'sad', '{sad,glad}', '(glad,1)'), (2, 'glad', NULL, NULL)",
]
PARTS = [
    "CREATE TABLE t (id integer PRIMARY KEY) PARTITION BY RANGE (id)",
    "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)",
    "INSERT INTO t VALUES (1)",
]
HIGH = ["CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20)", "INSERT INTO t VALUES (11)"]
LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n)"

ON_BOTH = {
    "a dropped foreign key": [
        *PARENTS,
        *CHILDREN,
        LINK,
        RUN,
        "ALTER TABLE t DROP CONSTRAINT link",
        RUN,
        "DELETE FROM p",
    ],
    "a foreign key that comes after a delete": [
        *(*PARENTS, *CHILDREN, RUN, "DELETE FROM p WHERE id = 1", "INSERT INTO p VALUES (1)", LINK),
        "DELETE FROM p WHERE id = 2",
    ],
    "a foreign key that goes after a delete": [
        *(*PARENTS, *CHILDREN, LINK, RUN, "DELETE FROM p WHERE id = 1", "ALTER TABLE t DROP CONSTRAINT link"),
        "DELETE FROM p",
    ],
    "a foreign key that is away for a while": [
        *(*PARENTS, *CHILDREN, LINK, RUN, "ALTER TABLE t DROP CONSTRAINT link", "DELETE FROM p"),
        *("INSERT INTO p VALUES (1), (2)", LINK),
    ],
    "a child that is dropped and comes back": [
        *(*PARENTS, *CHILDREN, LINK, RUN, "DROP TABLE t", RUN, "DELETE FROM p", RUN, CHILDREN[0]),
    ],
    "a column that is dropped and added in a later run": [
        *(*NUMBERS, RUN, "ALTER TABLE t DROP COLUMN d", RUN, "ALTER TABLE t ADD COLUMN d decimal(8, 3)"),
    ],
    "a column that is added twice": [
        *(*NUMBERS, RUN, "ALTER TABLE t ADD COLUMN c integer", "UPDATE t SET c = 1", "ALTER TABLE t DROP COLUMN c"),
        "ALTER TABLE t ADD COLUMN c integer",
    ],
    "a column that is filled under another name": [
        *(*NUMBERS, RUN, "ALTER TABLE t ADD COLUMN c integer", "UPDATE t SET c = 1"),
        "ALTER TABLE t RENAME COLUMN c TO e",
    ],
    "a default that comes after its column": [
        *(*NUMBERS, RUN, "ALTER TABLE t ADD COLUMN c integer", "ALTER TABLE t ALTER c SET DEFAULT 5"),
    ],
    "a narrowed decimal": [*NUMBERS, RUN, "UPDATE t SET d = 9.876 WHERE id = 1", "{d decimal(8, 1)}"],
    "a number that becomes text": [*NUMBERS, RUN, "{a varchar(9)}", "INSERT INTO t VALUES (3, 'x', 0)"],
    "a key that becomes text": [*NUMBERS, RUN, "{id varchar(9)}", "INSERT INTO t VALUES ('x', 3, 0)"],
    "a dropped unique constraint": [
        *NUMBERS,
        RUN,
        "ALTER TABLE t DROP CONSTRAINT one",
        "INSERT INTO t VALUES (3, 1, 0)",
    ],
}
ON_POSTGRES = {
    "exchanged labels": [
        *MOODS,
        RUN,
        *(f"ALTER TYPE mood RENAME VALUE '{a}' TO '{b}'" for a, b in (("sad", "x"), ("glad", "sad"), ("x", "glad"))),
    ],
    "a renamed label": [*MOODS, RUN, "UPDATE t SET m = 'sad'", "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"],
    "a new field": [
        *MOODS,
        RUN,
        "ALTER TYPE pair ADD ATTRIBUTE s text",
        "INSERT INTO t (id, p) VALUES (3, '(sad,1,x)')",
    ],
    "a domain that loses its check": [
        *(
            "CREATE DOMAIN few AS integer NOT NULL CONSTRAINT small CHECK (VALUE < 9)",
            "CREATE TABLE t (id integer PRIMARY KEY, n few)",
        ),
        *("INSERT INTO t VALUES (1, 1)", RUN, "ALTER DOMAIN few DROP CONSTRAINT small", "INSERT INTO t VALUES (2, 10)"),
        *(RUN, "ALTER DOMAIN few DROP NOT NULL", "INSERT INTO t VALUES (3, NULL)"),
    ],
    "a partition that comes and goes": [*PARTS, RUN, *HIGH, "DROP TABLE high"],
    "a partition with another identity for a while": [
        *(*PARTS, "ALTER TABLE t ADD b integer NOT NULL DEFAULT 0", "CREATE UNIQUE INDEX by_b ON low (b)", RUN),
        *("ALTER TABLE low REPLICA IDENTITY USING INDEX by_b", "UPDATE t SET id = 5"),
        "ALTER TABLE low REPLICA IDENTITY DEFAULT",
    ],
    "an identity that is drawn again": [
        "CREATE TABLE t (id integer PRIMARY KEY, n integer GENERATED ALWAYS AS IDENTITY)",
        *("INSERT INTO t VALUES (1)", RUN, "UPDATE t SET n = DEFAULT"),
    ],
    "a partition that its own transaction truncates": [*PARTS, RUN, "BEGIN", *HIGH, "TRUNCATE high", "COMMIT"],
    "a partition that its own savepoint truncates": [
        *(*PARTS, RUN, "BEGIN", "SAVEPOINT s", *HIGH, "TRUNCATE high", "COMMIT", "INSERT INTO t VALUES (13)"),
    ],
    "a partition that its own savepoint truncates and fills again": [
        *(*PARTS, RUN, "BEGIN", "SAVEPOINT s", *HIGH, "TRUNCATE high", "INSERT INTO t VALUES (12)", "COMMIT"),
    ],
    "a partition that its own transaction truncates and fills again": [
        *(*PARTS, RUN, "BEGIN", *HIGH, "TRUNCATE high", "INSERT INTO t VALUES (12)", "COMMIT"),
    ],
    "a column under the name of one that was dropped long ago": [
        *(*NUMBERS, RUN, "ALTER TABLE t DROP a", RUN, "ALTER TABLE t RENAME d TO a", "UPDATE t SET a = 1"),
        "ALTER TABLE t RENAME a TO d",
    ],
    "a new partition that is truncated": [*PARTS, RUN, *HIGH, "TRUNCATE high"],
    "swapped tables with a value that the log leaves out": [
        *(f"CREATE TABLE {name} (id integer PRIMARY KEY, n integer, body text)" for name in "tu"),
        *(f"INSERT INTO t VALUES (1, 1, {LARGE})", RUN, "UPDATE t SET n = 2"),
        *(f"ALTER TABLE {a} RENAME TO {b}" for a, b in ("tx", "ut", "xu")),
    ],
    "another primary key": [
        *(
            *NUMBERS,
            RUN,
            "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, d)",
            "INSERT INTO t VALUES (1, 3, 0)",
        ),
    ],
}
ON_MYSQL = {
    "a new formula": [
        *(
            "CREATE TABLE t (id integer PRIMARY KEY, a integer, g integer AS (a * 2) STORED)",
            "INSERT INTO t (id, a) VALUES (1, 1)",
        ),
        *(RUN, "ALTER TABLE t MODIFY g integer AS (a * 3) STORED"),
    ],
    "bytes that are read in another character set": [
        *(
            "CREATE TABLE t (id integer PRIMARY KEY, a varchar(20) CHARSET latin1)",
            "INSERT INTO t VALUES (1, x'c3a9')",
            RUN,
        ),
        *("ALTER TABLE t MODIFY a varbinary(20)", "ALTER TABLE t MODIFY a varchar(20) CHARSET utf8mb4"),
    ],
    "a renamed label": [
        *("CREATE TABLE t (id integer PRIMARY KEY, m enum('sad', 'glad'))", "INSERT INTO t VALUES (1, 'glad')", RUN),
        *("ALTER TABLE t MODIFY m enum('blue', 'glad')", "INSERT INTO t VALUES (2, 'blue')"),
    ],
    "NULLs that a lenient session fills in": [
        *(*NUMBERS, "UPDATE t SET d = NULL", RUN, "SET sql_mode = ''", "ALTER TABLE t MODIFY d decimal(8, 3) NOT NULL"),
        "SET sql_mode = 'ANSI_QUOTES'",
    ],
    "a parent that is emptied with the checks off": [
        *(*PARENTS, *CHILDREN, LINK, RUN, "SET foreign_key_checks = 0", "TRUNCATE p"),
    ],
    "an orphan that is written with the checks off": [
        *(*PARENTS, *CHILDREN, LINK, RUN, "SET foreign_key_checks = 0", "INSERT INTO t VALUES (3, 3)"),
    ],
    "an orphan that a copy finds": [
        *(*PARENTS, *CHILDREN, LINK, RUN, "SET foreign_key_checks = 0", "INSERT INTO t VALUES (3, 3)"),
        *(f"ALTER TABLE {table} ADD c integer DEFAULT 1" for table in "pt"),
    ],
    "a parent that has other columns for a while": [
        "CREATE TABLE p (id integer PRIMARY KEY, code integer UNIQUE)",
        "CREATE TABLE t (id integer PRIMARY KEY, p integer, FOREIGN KEY (p) REFERENCES p (code) ON DELETE CASCADE)",
        *(RUN, "DROP TABLE t, p", *PARENTS, "DELETE FROM p", "ALTER TABLE p ADD code integer", CHILDREN[0]),
        *("CREATE TABLE other (id integer PRIMARY KEY)", RUN),
    ],
    "a foreign key that has lost its index": [
        *("CREATE TABLE p (id integer PRIMARY KEY, u integer UNIQUE)", "INSERT INTO p VALUES (1, 1), (2, 2)"),
        *(*CHILDREN, LINK.replace("(id)", "(u)"), RUN, "SET foreign_key_checks = 0", "ALTER TABLE p DROP INDEX u"),
        *("SET foreign_key_checks = 1", "DELETE FROM p WHERE id = 1"),
    ],
    "DDL that is kept out of the log": [*NUMBERS, RUN, "SET sql_log_bin = 0", "ALTER TABLE t ADD c integer DEFAULT 7"],
}


def spelled(replica, statement):
    """`{column type}` gives a column of t a new type."""
    retyping = (
        "ALTER TABLE t ALTER \\1 TYPE \\2" if replica.source.engine == "postgres" else "ALTER TABLE t MODIFY \\1 \\2"
    )
    return re.sub(r"^\{(\w+) (.*)\}$", retyping, statement)


def play(replica, history):
    replica.options["schema_policy"] = "evolve"
    for statement in [*history, RUN]:
        if statement is RUN:
            report = replica.follows()
        else:
            replica.source.run(spelled(replica, statement))
    assert totals(replica.follows()) == (0, 0, 0, 0)
    return report


def routes(histories, *sources):
    """Each history into one target by turns, and in a soak into all."""
    targets = ("postgres", "mariadb", "sqlite")
    return [
        pytest.param(history, source, target, id=f"{name}-{source}-{target}")
        for at, (name, history) in enumerate(histories.items())
        for turn, source in enumerate(sources)
        for target in (targets if SOAK else [targets[(at + turn) % 3]])
    ]


@pytest.mark.parametrize(
    ("history", "source", "target"),
    [*routes(ON_BOTH, "postgres", "mariadb"), *routes(ON_POSTGRES, "postgres"), *routes(ON_MYSQL, "mariadb")],
)
def test_under_evolve_the_replica_follows(new_replica, history, source, target):
    play(new_replica(source, target), history)


def test_harmless_migrations_copy_nothing(from_each):
    report = play(
        from_each,
        [
            *(*PARENTS, "CREATE TABLE t (id integer PRIMARY KEY, p integer, s varchar(5), old integer NOT NULL)"),
            *("INSERT INTO t VALUES (1, 1, 'a', 0), (2, 2, 'b', 0)", RUN),
            *("ALTER TABLE t ADD COLUMN c integer", "UPDATE t SET c = id", "ALTER TABLE t ALTER c SET DEFAULT 0"),
            *("CREATE UNIQUE INDEX by_c ON t (c)", "{s varchar(50)}", "ALTER TABLE t DROP COLUMN old", LINK),
            *(f"INSERT INTO t VALUES (3, 2, '{'x' * 50}', 3)", "DELETE FROM p WHERE id = 1"),
            "DROP INDEX by_c" if from_each.source.engine == "postgres" else "DROP INDEX by_c ON t",
        ],
    )
    assert totals(report)[0] == 0


@pytest.mark.parametrize("between", [[], ["RELEASE s"], ["COMMIT", "BEGIN"]], ids=["savepoint", "after it", "later"])
def test_a_new_partition_that_is_filled_copies_nothing(from_postgres, between):
    create, *fill = HIGH
    history = [*PARTS, RUN, "BEGIN", "SAVEPOINT s", create, *between, *fill, "COMMIT"]
    assert totals(play(from_postgres, history))[0] == 0


def test_a_counter_that_is_widened_keeps_its_zero_and_a_new_one_does_not(from_mysql):
    counted = ["CREATE TABLE t (id integer PRIMARY KEY)", "INSERT INTO t VALUES (0), (5)", RUN]
    assert totals(play(from_mysql, [*counted, "{id integer AUTO_INCREMENT}"]))[0] == 2
    zero = "UPDATE t SET id = 0 WHERE id = 5"
    assert totals(play(from_mysql, [zero, "{id bigint NOT NULL AUTO_INCREMENT}"])) == (0, 0, 1, 0)


def test_a_timestamp_is_copied_only_if_its_nulls_may_be_filled(new_replica):
    replica = new_replica("mariadb", "postgres")
    table = ["CREATE TABLE t (id integer PRIMARY KEY, at timestamp NULL)", "INSERT INTO t VALUES (1, NULL)", RUN]
    assert totals(play(replica, [*table, "ALTER TABLE t MODIFY at timestamp NULL COMMENT 'seen'"]))[0] == 0
    fill = ["SET explicit_defaults_for_timestamp = OFF", "ALTER TABLE t MODIFY at timestamp COMMENT 'was NULL '"]
    assert totals(play(replica, fill))[0] == 1
    assert replica.target.value("SELECT count(at) FROM t") == 1


def test_ddl_on_other_tables_and_a_strict_not_null_copy_nothing(from_mysql):
    others = ["CREATE TABLE t_tmp (id integer)", "DROP TABLE t_tmp", "DROP TABLE IF EXISTS mysql.t", "REPAIR TABLE t"]
    assert totals(play(from_mysql, [*NUMBERS, RUN, *others, "{a integer NOT NULL}"])) == (0, 0, 0, 0)


def test_tables_whose_names_differ_only_in_case_or_accents_are_followed(new_replica):
    replica = new_replica("mariadb", "postgres")
    replica.follows(*(f"CREATE TABLE {name} (id integer PRIMARY KEY)" for name in "eEé"))
    replica.follows("INSERT INTO e VALUES (1)", "INSERT INTO E VALUES (2)", "INSERT INTO é VALUES (3)")


def test_a_key_in_a_collation_that_the_target_lacks_is_followed(new_replica):
    replica = new_replica("mysql", "mariadb")
    replica.follows("CREATE TABLE t (k varchar(5) PRIMARY KEY)", "INSERT INTO t VALUES ('a')")
    replica.follows("UPDATE t SET k = 'A'")


def test_a_constraint_of_the_targets_own_outlives_the_copy_that_it_looks_like(from_each):
    from_each.options["schema_policy"] = "evolve"
    from_each.run(*NUMBERS)
    from_each.target.run("CREATE UNIQUE INDEX mine ON t (a)")
    from_each.run("ALTER TABLE t DROP CONSTRAINT one")
    from_each.run()
    assert [" mine " in sql for sql in from_each.target.indexes("t") if "pkey" not in sql] == [True]


def test_a_new_label_copies_nothing(from_postgres):
    added = ["ALTER TYPE mood ADD VALUE 'calm' BEFORE 'glad'", "INSERT INTO t VALUES (3, 'calm', '{calm}', '(calm,1)')"]
    assert totals(play(from_postgres, [*MOODS, RUN, *added])) == (0, 1, 0, 0)


def test_a_retyped_column_keeps_its_place_its_rules_and_what_only_the_target_has(from_each):
    from_each.options["schema_policy"] = "evolve"
    from_each.run(
        "CREATE TABLE t (id integer PRIMARY KEY, a varchar(9) NOT NULL UNIQUE, z integer)",
        "INSERT INTO t VALUES (1, '7', 0)",
    )
    from_each.target.run(
        "ALTER TABLE t ADD note text DEFAULT 'mine'", "ALTER TABLE t ADD CONSTRAINT mine CHECK (z < 9)"
    )
    retype = (
        "ALTER a TYPE integer USING a::integer"
        if from_each.source.engine == "postgres"
        else "MODIFY a integer NOT NULL"
    )

    from_each.follows(f"ALTER TABLE t {retype}")

    assert from_each.target.all("t") == [(1, 7, 0, "mine")]
    assert len(from_each.target.indexes("t")) == 2
    assert from_each.target.value(
        "SELECT attnotnull FROM pg_attribute WHERE attrelid = 't'::regclass AND attname = 'a'"
    )
    with pytest.raises(DataError, match="mine"):
        from_each.run("INSERT INTO t VALUES (2, 8, 9)")


def test_a_column_of_the_targets_own_makes_way_for_a_new_one_of_its_name(replica):
    replica.start(schema_policy="evolve")
    replica.target.run("ALTER TABLE items ADD COLUMN note integer", "CREATE INDEX mine ON items (note)")
    replica.target.run("UPDATE items SET note = id")

    report = replica.follows("ALTER TABLE items ADD COLUMN note varchar(9)", "UPDATE items SET note = 'x' WHERE id = 1")

    assert replica.target.rows("SELECT note_old_1, note FROM items ORDER BY id") == [(1, "x"), (2, None), (3, None)]
    assert "is now 'note_old_1'" in warnings(report) and len(replica.target.indexes("items")) == 2


def test_a_statement_is_read_in_its_clients_character_set(from_mysql):
    from_mysql.run("CREATE TABLE größe (id integer PRIMARY KEY)", "INSERT INTO größe VALUES (1)")
    client = from_mysql.source.connect()
    client.set_character_set("latin1")
    client.query("TRUNCATE größe".encode("latin1"))
    client.close()
    assert totals(from_mysql.follows()) == (0, 0, 0, 0)


@pytest.mark.parametrize("in_pieces", [False, True])
def test_rows_that_the_binlog_rolls_back_do_not_arrive(new_replica, monkeypatch, in_pieces):
    def one_by_one(self, events=Dump.events):
        return ((data, spans[at : at + 1]) for data, spans in events(self) for at in range(len(spans) or 1))

    if in_pieces:
        monkeypatch.setattr(Dump, "events", one_by_one)
    replica = new_replica("mariadb", "postgres")
    replica.start()
    report = replica.follows(
        *("BEGIN", "INSERT INTO items (id) VALUES (4)", "SAVEPOINT s", "CREATE TEMPORARY TABLE scratch (n integer)"),
        *("INSERT INTO items (id) VALUES (5)", "ROLLBACK TO s", "INSERT INTO items (id) VALUES (6)", "COMMIT"),
    )
    assert totals(report)[0] == (5 if in_pieces else 0)


STOPS = {
    "a retyped column": ["{a varchar(9)}", "INSERT INTO t VALUES (4, 'x', 0)"],
    "a new column": ["ALTER TABLE t ADD COLUMN c integer", "INSERT INTO t VALUES (4, 4, 0, 4)"],
    "a dropped constraint": ["ALTER TABLE t DROP CONSTRAINT one", "INSERT INTO t VALUES (4, 1, 0)"],
}


@pytest.mark.parametrize("way_on", ["statements", "full_refresh"])
@pytest.mark.parametrize(("statements", "source", "target"), routes(STOPS, "postgres", "mariadb"))
def test_other_policies_stop_at_the_commit_before_and_print_the_way_on(new_replica, statements, source, target, way_on):
    replica = new_replica(source, target)
    replica.run(*NUMBERS)
    definition = replica.target.definition("t")
    replica.source.run("INSERT INTO t VALUES (3, 3, 0)", *(spelled(replica, sql) for sql in statements))

    with pytest.raises(PolicyError, match="stands at the commit before") as stop:
        replica.run()

    assert [row[0] for row in replica.target.all("t")] == [1, 2, 3] and replica.target.definition("t") == definition
    if way_on == "statements":
        first = str(stop.value).partition("After the next run")[0]
        replica.target.run(*printed_statements(first))
    replica.follows(full_refresh=["t"] if way_on == "full_refresh" else [])
    replica.follows("DELETE FROM t WHERE id = 1")


@pytest.mark.parametrize("policy", ["validate_existing", "ignore", "evolve"])
def test_a_target_of_ones_own_design_is_left_as_it_is(new_replica, policy):
    replica = new_replica("postgres", "sqlite")
    replica.target.run("CREATE TABLE t (id TEXT PRIMARY KEY, n INTEGER UNIQUE CHECK (n > 0), note TEXT DEFAULT 'mine')")
    definition = replica.target.definition("t")
    replica.options["schema_policy"] = policy
    replica.run("CREATE TABLE t (id text PRIMARY KEY, n integer)", "INSERT INTO t VALUES ('a', 1)")

    replica.follows("INSERT INTO t VALUES ('b', 2)")
    replica.follows(full_refresh=["t"])
    with pytest.raises(DataError, match="a constraint that only the target has"):
        replica.run("INSERT INTO t VALUES ('c', 2)")

    assert replica.target.definition("t") == definition


def test_a_stream_that_follows_the_log_follows_ddl_too(from_each, monkeypatch):
    monkeypatch.setattr(log_consumer, "_CATALOG_CHECK_SECONDS", 0.1)
    from_each.options["schema_policy"] = "evolve"
    from_each.run(*NUMBERS)
    runner = (stream := from_each.stream(follow=600)).runner()
    migrations = {  # with what shows that each has arrived
        "c = 1": ["ALTER TABLE t ADD c integer", "UPDATE t SET c = id"],
        "d = 1.2": ["{d decimal(8, 1)}"],
        "a::text = 'x'": ["{a varchar(9)}", "UPDATE t SET a = 'x' WHERE id = 1"],
    }
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runner.run, Job(stream))
        try:
            for condition, statements in migrations.items():
                from_each.source.run(*(spelled(from_each, sql) for sql in statements))
                while "c" not in from_each.target.columns("t") or not from_each.target.rows(
                    f"SELECT 1 FROM t WHERE {condition}"
                ):
                    assert not running.done(), running.result()
                    time.sleep(0.02)
        finally:
            runner.cancel()
    from_each.follows()


@pytest.mark.parametrize("route", [("postgres", "mariadb"), ("mariadb", "postgres")], ids="-".join)
def test_a_run_that_is_killed_while_it_follows_ddl_is_finished_by_the_next(new_replica, route):
    for point in range(0, 999, 4 if SOAK else 37):
        replica = new_replica(*route)
        replica.options["schema_policy"] = "evolve"
        replica.run(*NUMBERS)
        changes = [
            "ALTER TABLE t ADD c integer DEFAULT 7",
            "{d decimal(8, 1)}",
            "{id varchar(9)}",
            "DELETE FROM t WHERE a = 1",
        ]
        replica.source.run(*(spelled(replica, sql) for sql in changes))
        with task(replica, (DURABLE, point, signal.SIGKILL)) as process:
            finished = exit_code(process) == 0

        replica.follows("INSERT INTO t VALUES ('x', 3, 0, 0)")

        replica.stream().teardown()
        if finished:
            break
    assert point > 0


def test_soft_delete_loses_no_value_to_a_new_type_or_key(from_postgres):
    from_postgres.options |= {"schema_policy": "evolve", "soft_delete": "gone"}
    from_postgres.run("CREATE TABLE t (id integer PRIMARY KEY, a text)", "INSERT INTO t VALUES (1, '1')")

    report = from_postgres.run(
        "INSERT INTO t VALUES (2, 'x')",
        "DELETE FROM t WHERE id = 2",
        "ALTER TABLE t ALTER a TYPE integer USING a::integer",
    )
    aside = re.search(r"kept in the column '(\w+)'", warnings(report))[1]
    assert from_postgres.target.rows(f"SELECT id, a, {aside} FROM t ORDER BY 1") == [(1, 1, "1"), (2, None, "x")]

    report = from_postgres.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a)")
    archive = re.search(r"kept in (\S+)\.", warnings(report))[1]
    assert from_postgres.target.rows(f"SELECT id FROM {archive} ORDER BY 1") == [(1,), (2,)]
    assert from_postgres.target.rows("SELECT id, a FROM t") == [(1, 1)]


def test_a_change_to_a_column_that_is_left_out_copies_nothing(from_each):
    from_each.options["tables"] = [Table("t", columns=["id", "a"])]
    from_each.run(*NUMBERS)
    report = from_each.run(
        spelled(from_each, "{d decimal(8, 1)}"), "ALTER TABLE t ADD c integer DEFAULT 1", "DELETE FROM t"
    )
    assert totals(report) == (0, 0, 0, 2)


def test_a_table_has_one_stream(new_replica, new_db):
    first = new_replica("postgres", "postgres")
    first.start()
    second = Replica(new_db("postgres"), first.target)
    second.options |= {"name": "second", "initial_load": False}
    refusal = f"items: It is written by the CDC stream '{first.target.name}'.*target_name.*tear the other down"

    with pytest.raises(PolicyError, match=refusal):
        second.run(ITEMS)

    assert re.search(refusal, second.stream().plan().errors[0]) and second.slots() == []
    assert_same(first.source, first.target)
    first.stream().teardown()
    assert totals(second.run()) == (0, 0, 0, 0)


def test_a_first_copy_into_a_filled_table_names_the_ways_on(from_postgres):
    from_postgres.target.run(ITEMS, "INSERT INTO items VALUES (9, 'mine', 0)")
    with pytest.raises(PolicyError, match=r"first copy needs an empty one.*full_refresh.*initial_load=False"):
        from_postgres.start()
    from_postgres.follows(full_refresh=["items"])
