"""What is particular to PostgreSQL's log."""

import struct

import pytest

from airflow_streams_provider import ConfigError, PolicyError
from airflow_streams_provider.engines.changes import LogError
from airflow_streams_provider.engines.postgres.cdc.pgoutput import Decoder, position_at
from tests.values.specimens import assert_exact

from .replica import ITEMS, totals

LARGE = "(SELECT string_agg(md5(n::text || '{}'), '') FROM generate_series(1, 500) n)"


def test_a_table_without_an_identity_is_refused_before_it_is_published(from_postgres):
    is_18 = from_postgres.source.connection.info.server_version >= 180000
    remedy = r"Give it a primary key\." if is_18 else r"ALTER TABLE (public\.)?clicks REPLICA IDENTITY FULL;"
    with pytest.raises(PolicyError, match=remedy):
        from_postgres.run("CREATE TABLE clicks (page integer)", write_mode="append")
    assert from_postgres.publications() == []


def test_the_printed_fixes_are_enough_for_a_plain_account(from_postgres):
    source = from_postgres.source.run(ITEMS)
    account = source.account("GRANT SELECT ON items TO {user}")
    errors = from_postgres.stream(source=account).plan().errors

    source.run(*(error.rpartition("un: ")[2] for error in errors))

    assert len(errors) == 3
    from_postgres.run(source=account)
    from_postgres.follows("INSERT INTO items VALUES (1, 'a', 1)", source=account)


@pytest.mark.parametrize("target", ["postgres", "mariadb", "sqlite"])
@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_large_values_that_the_log_omits_are_kept(new_replica, target, identity):
    replica = new_replica("postgres", target)
    replica.follows(
        "CREATE TABLE docs (id integer PRIMARY KEY, n integer, body text NOT NULL, extra text)",
        f"ALTER TABLE docs REPLICA IDENTITY {identity}",
        f"INSERT INTO docs VALUES (1, 0, {LARGE.format('a')}, NULL), (2, 0, {LARGE.format('b')}, {LARGE.format('c')})",
    )
    replica.follows(
        *(
            "UPDATE docs SET n = 1",
            f"INSERT INTO docs VALUES (3, 0, {LARGE.format('d')}, NULL)",
            "UPDATE docs SET n = 2",
        ),
        *(
            "UPDATE docs SET id = 4 WHERE id = 3",
            "UPDATE docs SET id = 3 WHERE id = 2",
            "UPDATE docs SET id = 2 WHERE id = 1",
        ),
        *(f"UPDATE docs SET extra = {LARGE.format('e')} WHERE id = 2", "UPDATE docs SET n = 3"),
    )
    assert replica.target.value("SELECT min(length(body)) FROM docs") == 16_000


def test_an_idle_stream_lets_the_source_discard_its_log(from_postgres):
    from_postgres.start(tables=["items"])
    source = from_postgres.source.run("CREATE TABLE busy AS SELECT generate_series(1, 50000) n")
    reached = source.value("SELECT pg_current_wal_lsn()::text")

    from_postgres.run()

    slot = "pg_replication_slots WHERE database = current_database()"
    assert source.value(f"SELECT confirmed_flush_lsn >= '{reached}' FROM {slot}")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (["SELECT pg_drop_replication_slot('{}')"], "is gone"),
        (["SELECT pg_replication_slot_advance('{}', pg_current_wal_lsn())"], "past the stream's checkpoint"),
        (
            ["SELECT pg_drop_replication_slot('{}')", "SELECT pg_create_logical_replication_slot('{}', 'pgoutput')"],
            "past",
        ),
    ],
)
def test_a_lost_slot_stops_the_stream_until_a_full_refresh(from_postgres, damage, message):
    from_postgres.start()
    while from_postgres.source.value(
        "SELECT bool_or(active) FROM pg_replication_slots WHERE database = current_database()"
    ):
        pass
    ((slot,),) = from_postgres.slots()

    with pytest.raises(PolicyError, match=f"{message}.*full_refresh"):
        from_postgres.run("DELETE FROM items WHERE id = 1", *(sql.format(slot) for sql in damage))

    from_postgres.follows(full_refresh="*")
    assert totals(from_postgres.follows("DELETE FROM items WHERE id = 2")) == (0, 0, 0, 1)


def test_a_dbas_slot_and_publication_are_used_checked_and_kept(from_postgres):
    source, slot = from_postgres.source, from_postgres.source.name
    source.run(ITEMS, "CREATE PUBLICATION theirs WITH (publish = 'insert')")
    from_postgres.options |= {"slot": slot, "publication": "theirs"}
    with pytest.raises(PolicyError, match=r"(?s)no pgoutput slot.*leaves out some kinds.*lacks public\.items"):
        from_postgres.run()

    source.run(
        "DROP PUBLICATION theirs", "CREATE PUBLICATION theirs FOR ALL TABLES", "CREATE TABLE ignored (n integer)"
    )
    source.run(
        f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')", "INSERT INTO items VALUES (1, 'a', 1)"
    )
    from_postgres.options["tables"] = ["items"]

    assert totals(from_postgres.run()) == (1, 0, 0, 0)
    assert totals(from_postgres.run("INSERT INTO ignored VALUES (1)", "DELETE FROM items")) == (0, 0, 0, 1)
    assert from_postgres.stream().teardown() == ["checkpoint"]
    assert (from_postgres.slots(), from_postgres.publications()) == ([(slot,)], [("theirs",)])


def test_a_table_that_was_out_of_the_publication_is_copied_again(from_postgres):
    from_postgres.start()
    ((publication,),) = from_postgres.publications()
    report = from_postgres.follows(
        f"ALTER PUBLICATION {publication} DROP TABLE items", "DELETE FROM items WHERE id = 1"
    )
    assert totals(report) == (2, 0, 0, 0)


def test_partitions_arrive_under_their_table_even_when_one_is_truncated(from_postgres):
    from_postgres.follows(
        "CREATE TABLE parts (id integer PRIMARY KEY) PARTITION BY RANGE (id)",
        *(f"CREATE TABLE part{n} PARTITION OF parts FOR VALUES FROM ({n}0) TO ({n}9)" for n in (1, 2)),
    )
    report = from_postgres.follows(
        "INSERT INTO parts VALUES (10), (11), (20)", "UPDATE parts SET id = 21 WHERE id = 11"
    )
    assert totals(report)[0] == 0
    from_postgres.follows("TRUNCATE part2")
    assert from_postgres.target.all("parts") == [(10,)]


def test_a_deferred_foreign_key_of_the_source_may_be_immediate_in_the_target(from_postgres):
    tables = [
        "CREATE TABLE a (id integer PRIMARY KEY, code integer UNIQUE)",
        "CREATE TABLE b (id integer PRIMARY KEY REFERENCES a {})",
    ]
    from_postgres.target.run(*(sql.format("") for sql in tables))
    from_postgres.run(
        *(sql.format("DEFERRABLE INITIALLY DEFERRED") for sql in tables), "INSERT INTO a VALUES (1, 1), (2, 2)"
    )
    swap = [f"UPDATE a SET code = {code} WHERE id = {n}" for code, n in ((0, 1), (1, 2), (2, 1))]
    from_postgres.follows("BEGIN", *swap, "INSERT INTO b VALUES (3)", "INSERT INTO a VALUES (3, 3)", "COMMIT")
    assert from_postgres.target.all("b") == [(3,)]


def test_a_generated_column_that_the_target_cannot_compute_is_refused(new_replica):
    table = "CREATE TABLE t (id integer PRIMARY KEY, twice integer GENERATED ALWAYS AS (id * 2) STORED)"
    unlike = new_replica("postgres", "sqlite")
    with pytest.raises(PolicyError, match="leaves out the generated column 'twice'"):
        unlike.run(table)
    plan = unlike.stream().plan()
    assert "leaves out the generated column 'twice'" in str(plan)
    (finding,) = [finding for finding in plan.findings if finding["code"] == "generated_column_not_logged"]
    assert finding["column"] == "twice"
    assert finding["remedies"] == ["leave it out with columns"]
    alike = new_replica("postgres", "postgres")
    alike.run(table)
    alike.follows("INSERT INTO t VALUES (4)")


@pytest.mark.parametrize("body", [b"Z", b"I\0\0\0\1N\0\1t\xff\xff\xff\xff", b"C\0", b"R\0\0\0\1public"])
def test_an_unknown_or_damaged_message_stops_the_stream_after_the_commits_before_it(body):
    commit = b"C" + struct.pack("!BQQq", 0, 10, 20, 0)
    messages = [b"w" + bytes(24) + message for message in (commit, body)]
    batches = Decoder({}, lambda _: (), position_at(1, "")).decode(
        bytearray(b"".join(messages)), list(map(len, messages))
    )

    assert [found.position.rank for found in next(batches).commits] == [20]
    with pytest.raises(LogError):
        next(batches)


def test_nan_and_infinity_arrive(from_postgres):
    from_postgres.run("CREATE TABLE t (day date PRIMARY KEY, n numeric(5, 2), at timestamptz)")
    from_postgres.run("INSERT INTO t VALUES ('infinity', 1, now()), ('2027-01-01', 'NaN', '0044-03-15 BC')")
    from_postgres.run("DELETE FROM t WHERE day = 'infinity'", "INSERT INTO t VALUES ('2027-01-02', 2, '-infinity')")
    assert_exact(from_postgres.source, from_postgres.target)


PARTS = "CREATE TABLE parts (id integer PRIMARY KEY, n integer DEFAULT 0) PARTITION BY RANGE (id)"
LOOSE = "CREATE TABLE loose (id integer NOT NULL, n integer)"
ATTACH = "ALTER TABLE parts ATTACH PARTITION loose FOR VALUES FROM (10) TO (20)"
FILL = "INSERT INTO loose VALUES (11, 1)"


@pytest.mark.parametrize(
    ("before", "statements"),
    [
        ([], [LOOSE, FILL, ATTACH]),
        ([], ["BEGIN", LOOSE, "SAVEPOINT s", FILL, "RELEASE s", ATTACH, "COMMIT"]),
        (
            [],
            [
                f"{LOOSE} PARTITION BY HASH (id)",
                "CREATE TABLE leaf PARTITION OF loose FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
                FILL,
                ATTACH,
            ],
        ),
        ([LOOSE, ATTACH], ["ALTER TABLE parts DETACH PARTITION loose", FILL, ATTACH]),
    ],
    ids=["filled", "in one transaction", "with partitions of its own", "attached again"],
)
def test_rows_that_come_with_an_attached_partition_are_copied(from_postgres, before, statements):
    from_postgres.follows(PARTS, *before)
    assert totals(from_postgres.follows(*statements))[0] == 1
    assert totals(from_postgres.follows("INSERT INTO parts VALUES (12)")) == (0, 1, 0, 0)


def test_a_partition_whose_rows_are_all_in_the_log_takes_no_new_copy(from_postgres):
    from_postgres.follows(PARTS)
    created = "CREATE TABLE born PARTITION OF parts FOR VALUES FROM (0) TO (10)"
    assert totals(from_postgres.follows("BEGIN", created, "INSERT INTO parts VALUES (1)", "COMMIT"))[0] == 0
    assert totals(from_postgres.follows(LOOSE, ATTACH))[0] == 0
    assert totals(from_postgres.follows(FILL)) == (0, 1, 0, 0)


def test_a_child_table_must_be_selected_or_excluded(from_postgres):
    from_postgres.source.run(ITEMS, "CREATE TABLE child () INHERITS (items); INSERT INTO child VALUES (1, 'a', 1)")
    with pytest.raises(ConfigError, match=r"not selected: public\.child"):
        from_postgres.run(tables=["items"])

    for _ in range(2):
        from_postgres.run(tables=["items"], exclude=["child"])
    assert from_postgres.target.all("items") == []
