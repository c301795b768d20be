"""Firebird 3, for which the product has no code. The conformance suite runs on it too, in `make test-generic`."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

import airflow_streams_provider
from airflow_streams_provider import ConfigError, Database, DataError, PolicyError, Table
from airflow_streams_provider.core.schema import Column, TableName
from airflow_streams_provider.engines.generic import types
from airflow_streams_provider.engines.generic.value_checks import require_within_type
from airflow_streams_provider.engines.generic.vendors import standard
from tests.cdc.replica import Replica
from tests.conformance.tables import ITEMS, NEW, OLD, make, refused, rolled_back, try_task
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, counts, run, stream, warnings

pytestmark = pytest.mark.generic
thorough = pytest.mark.skipif(
    "not (os.environ.get('STREAMS_SOAK') or config.option.markexpr == 'generic')", reason="runs in make test-generic"
)
APPEND = {**KEEP, "write_mode": "append"}
EVOLVE = {"schema_policy": "evolve", "write_mode": "upsert"}
LETTERS = "aA é😀'\"\\%?:\n\t"
# A type in PostgreSQL, its extreme values, and a random one.
TYPES = {
    "boolean": ([True, False], lambda r: r.random() < 0.5),
    "smallint": ([-(2**15), 2**15 - 1], lambda r: r.randrange(-99, 99)),
    "bigint": ([-(2**63), 2**63 - 1], lambda r: r.getrandbits(60)),
    "numeric(18,4)": ([Decimal("-99999999999999.9999")], lambda r: Decimal(r.getrandbits(50)) / 10_000),
    "double precision": ([5e-324, 1.7976931348623157e308, 0.1 + 0.2], lambda r: r.uniform(-9, 9)),
    "varchar(8)": (["", "😀" * 8, "a ", " "], lambda r: "".join(r.choices(LETTERS, k=r.randrange(9)))),
    "text": (["", "é" * 70_000], lambda r: "".join(r.choices(LETTERS, k=r.randrange(99)))),
    "bytea": ([b"", b"\0", bytes(range(256)) * 300], lambda r: r.randbytes(r.randrange(9))),
    "date": ([date.min, date.max], lambda r: date.fromordinal(r.randrange(1, 3_000_000))),
    "timestamp(4)": (
        [datetime.min, datetime(9999, 12, 31, 23, 59, 59, 999_900)],
        lambda r: datetime.min + timedelta(microseconds=100 * r.getrandbits(51)),
    ),
}


@pytest.fixture
def firebird(new_db):
    return new_db("firebird")


@pytest.fixture
def postgres(new_db):
    return new_db("postgres")


def native(db, *statements):
    for sql in statements:
        db.native(sql)
    return db


def test_the_product_does_not_name_it():
    files = Path(airflow_streams_provider.__file__).parent.rglob("*.py")
    assert [path.name for path in files if "firebird" in path.read_text().lower()] == []


def test_every_type_goes_there_and_back_exactly_and_then_counts_as_unchanged(postgres, firebird, new_db):
    generator, size = random.Random(3), 20 * int(os.environ.get("STREAMS_SOAK", 1))
    columns = [[None, *ends, *(invent(generator) for _ in range(size))] for ends, invent in TYPES.values()]
    rows = list(zip(range(size), *columns, strict=False))
    make(postgres, rows, "id integer PRIMARY KEY, " + ", ".join(f"c{at} {of}" for at, of in enumerate(TYPES)))
    run(postgres, firebird, verify_after=True)
    assert firebird.all("t") == rows
    assert counts(run(postgres, firebird, **UPSERT), "written") == (0,)
    run(firebird, back := new_db("postgres"))
    assert back.all("t") == rows


def test_a_writer_with_only_a_snapshot_upserts_once_after_pre_sql_and_counts_its_rows(postgres, firebird, caplog):
    make(postgres, NEW), make(firebird, OLD)
    options = {**UPSERT, "pre_sql": "DELETE FROM t WHERE id = 4"}
    assert counts(try_task(postgres, firebird, options), "inserted", "updated") == (1, 1)
    assert (firebird.tables(), firebird.all("t")) == (["t"], NEW)
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
    assert firebird.native("SELECT count(*) FROM mon$attachments WHERE mon$system_flag = 0") == [(1,)]


def test_a_retried_append_writes_nothing_and_a_cursor_reads_only_what_is_new(firebird, new_db):
    at = [datetime(2024, 1, 1, 0, 0, 0, micro) for micro in (100, 200, 300)]
    make(firebird, [(1, at[0]), (2, at[1])], "id integer PRIMARY KEY, seen timestamp NOT NULL")
    options, target = {**APPEND, "tables": [Table("t", cursor="seen")]}, new_db("firebird")
    try_task(firebird, target, options)
    firebird.insert("t", [(3, at[2])])
    assert try_task(firebird, target, options, number=2)["tables"][0]["already_written"]
    assert counts(run(firebird, target, **options), "inserted") == (1,)
    assert target.all("t") == firebird.all("t")


def test_a_finer_time_is_announced_and_fails_instead_of_being_cut(postgres, firebird):
    make(postgres, [(1, datetime(2024, 1, 1, 0, 0, 0, 123_456))], "id integer PRIMARY KEY, seen timestamp")
    assert "keeps 4 digits of a second" in "\n".join(stream(postgres, firebird).plan().warnings)
    with pytest.raises(DataError, match=r"column 'seen'.*row id=1.*would be rounded"):
        run(postgres, firebird)
    assert firebird.all("t") == []
    run(postgres, firebird, tables=[Table("t", target_name="u", types={"seen": "varchar(26)"})])
    assert firebird.all("u") == [(1, "2024-01-01 00:00:00.123456")]


def test_a_level_that_the_dialect_cannot_set_is_refused_with_a_remedy_that_works(postgres, firebird):
    plain = firebird.register(extra={"streams_isolation": ""})
    make(postgres, NEW), make(firebird, OLD)
    with refused(postgres, "streams_isolation to one of: DEFAULT"):
        run(plain, postgres, **REFRESH)
    with refused(firebird, "streams_isolation"):
        run(postgres, plain, **REFRESH, verify_after=True)
    run(postgres, plain, **REFRESH)
    assert firebird.all("t") == NEW


@thorough
def test_its_own_types_arrive_exactly_here_and_elsewhere(firebird, postgres, new_db):
    columns = {
        "time": time(3, 4, 5, 123_400),
        "float": 0.25,
        "char(3)": "é  ",
        "varchar(4) character set octets": b"\xff\0",
        "char(2) character set octets": b"\xff\0",
        "varchar(4) character set win1251": "жук",
        "blob sub_type text character set win1251": "жук",
        "blob sub_type binary": b"\xff" * 70_000,
        "numeric(5)": Decimal(12_345),
    }
    listed = ", ".join(f"c{at} {of}" for at, of in enumerate(columns))
    native(firebird, f"CREATE TABLE t (id integer PRIMARY KEY, {listed}, twice COMPUTED BY (id * 2))")
    names = ", ".join(f"c{at}" for at in range(len(columns)))
    firebird.native(f"INSERT INTO t (id, {names}) VALUES (1{', ?' * len(columns)})", *columns.values())
    for target in (postgres, new_db("firebird")):
        run(firebird, target, verify_after=True)
        assert target.all("t") == [(1, *columns.values(), 2)]
        again = run(firebird, target, **UPSERT, triggers="fire")
        assert (counts(again, "written"), again["warnings"]) == ((0,), [])


@thorough
@pytest.mark.parametrize(
    ("declared", "value", "reason"),
    [
        ("numeric(4,2)", Decimal("300.99"), "out of range"),  # its precision is only the least
        ("varchar(3)", "a\0b", "NUL"),
        ("integer[2]", [1, 2], "CAST the column"),
    ],
)
def test_a_value_that_its_declared_type_does_not_promise_is_checked(firebird, postgres, declared, value, reason):
    native(firebird, f"CREATE TABLE t (id integer PRIMARY KEY, v {declared})").native(
        "INSERT INTO t VALUES (1, ?)", value
    )
    with rolled_back(postgres, f"column 'v'.*{reason}"):
        run(firebird, postgres)


@thorough
def test_what_it_has_no_type_for_travels_as_text(new_db, firebird):
    source = make(new_db("mariadb"), [(2**64 - 1, Decimal("1" * 25 + ".5"))], "id bigint unsigned KEY, d decimal(30,1)")
    assert warnings(run(source, firebird, verify_after=True)).count("travels as its text") == 2
    assert firebird.all("t") == [(str(2**64 - 1), "1" * 25 + ".5")]


@thorough
def test_an_instant_and_a_stamp_are_stored_in_utc(postgres, firebird):
    make(postgres, [(1, "2024-01-01 00:00+05:45"), (2, None)], "id integer PRIMARY KEY, seen timestamptz(0)")
    replica = Replica(postgres, firebird)
    target = firebird.register(extra={"read_committed": True})
    try:
        with refused(postgres, "READ COMMITTED"):
            replica.run(soft_delete="gone")
        replica.run(target=target, soft_delete="gone")
        replica.run("DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (3)", target=target, soft_delete="gone")
    finally:
        replica.stream(target=target).teardown()
    first, second, third = firebird.all("t")
    assert (first, third) == ((1, datetime(2023, 12, 31, 18, 15), None), (3, None, None))
    assert abs(second[2].replace(tzinfo=UTC) - datetime.now(UTC)) < timedelta(minutes=5)


@thorough
@pytest.mark.parametrize(
    ("declared", "before", "after"),
    [("varchar(5)", "a", "a "), ("blob sub_type text", "a ", "a"), ("blob", b"a", b"a\0"), ("folded", "a", "A")],
)
def test_a_change_that_its_comparison_overlooks_is_written(new_db, firebird, declared, before, after):
    native(firebird, "CREATE DOMAIN folded varchar(5) COLLATE unicode_ci")
    native(firebird, f"CREATE TABLE t (id integer PRIMARY KEY, v {declared})").insert("t", [(1, before)])
    source = make(
        new_db("sqlite"), [(1, after)], f"id integer PRIMARY KEY, v {'blob' if declared == 'blob' else 'text'}"
    )
    assert not stream(source, firebird).verify()["equal"]
    run(source, firebird, schema_policy="ignore", write_mode="upsert")
    assert firebird.all("t") == [(1, after)]


@thorough
def test_two_keys_that_it_takes_for_one_are_not_merged(postgres, firebird):
    native(firebird, "CREATE DOMAIN folded varchar(5) COLLATE unicode_ci", "CREATE TABLE c (id folded PRIMARY KEY)")
    native(firebird, "CREATE TABLE b (id varchar(5) CHARACTER SET octets PRIMARY KEY)").insert("b", [(b"a",)])
    make(firebird, [("a",)], "id varchar(5) PRIMARY KEY")
    make(postgres, [("A",)], "id varchar(5) PRIMARY KEY", "c"), make(postgres, [(b"a\0",)], "id bytea PRIMARY KEY", "b")
    make(postgres, [("a ",)], "id varchar(5) PRIMARY KEY")
    with refused(firebird, "collation"):
        run(postgres, firebird, **UPSERT, tables=["c"])
    for table in "tb":
        with pytest.raises(DataError):
            run(postgres, firebird, schema_policy="ignore", write_mode="upsert", tables=[table])
    assert (firebird.all("t"), firebird.all("b")) == ([("a",)], [(b"a",)])


@thorough
def test_awkward_and_long_names_go_there_and_back(postgres, firebird, new_db):
    long = "a_name_that_is_longer_than_31_bytes"
    tables, columns = ["order", "Mixed Case", 'q"%?:x', "größe", long], ["select", "Up", "a b?", "%s", "_x", long]
    for name in tables:
        make(postgres, [range(6)], ", ".join(f"{postgres.quote(c)} integer UNIQUE NOT NULL" for c in columns), name)
        postgres.run(*(f'CREATE INDEX ON {postgres.quote(name)} ("Up" DESC, "{c}")' for c in ("select", "_x")))
    run(postgres, firebird, verify_after=True)
    assert {table["rows_written"] for table in run(postgres, firebird, **UPSERT)["tables"]} == {0}
    run(firebird, back := new_db("postgres"))
    assert back.tables() == sorted(name[:31] for name in tables)
    assert [(list(back.columns(name)), back.all(name)) for name in back.tables()] == [
        ([name[:31] for name in columns], [tuple(range(6))])
    ] * len(tables)


@thorough
def test_names_in_quoted_lower_case_are_kept_and_two_spellings_of_one_are_refused(postgres, firebird):
    native(firebird, 'CREATE TABLE "t" ("id" integer PRIMARY KEY, "n" integer)', 'INSERT INTO "t" VALUES (1, 1)')
    run(firebird, postgres)
    run(postgres.run("UPDATE t SET n = 2"), firebird, **UPSERT)
    assert firebird.native('SELECT * FROM "t"') == [(1, 2)]
    with refused(postgres, 'both T and "t" exist'):
        run(native(firebird, "CREATE TABLE t (id integer)"), postgres, **REFRESH)
    with refused(postgres, 'both ID and "id" exist'):
        run(native(firebird, 'CREATE TABLE u (id integer, "id" integer)'), postgres, tables=["u"])


@thorough
def test_a_table_that_it_cannot_have_is_refused_before_any_other_is_touched(postgres, firebird):
    make(postgres, NEW), make(firebird, OLD)
    make(postgres, (), ", ".join(f"c{at} varchar(4000)" for at in range(5)), "wide")
    with pytest.raises(PolicyError, match=r"wide: .*can't be created.*types="):
        run(postgres, firebird, **RECREATE, atomic=False)
    assert (firebird.tables(), firebird.all("t")) == (["t"], OLD)
    with pytest.raises(ConfigError, match="has no schemas"):
        run(postgres, Database(firebird.id, schema="other"))


@thorough
def test_evolve_widens_what_it_can_and_refuses_the_rest_before_any_change(postgres, firebird):
    make(firebird, [(1, 1, "a")], f"{ITEMS} NOT NULL, s varchar(1)")
    make(postgres, [(1, None, "abc", 2**40)], "id integer PRIMARY KEY, n bigint, s varchar(3), more bigint")
    run(postgres, firebird, **EVOLVE)
    assert firebird.all("t") == postgres.all("t")
    postgres.run("ALTER TABLE t ALTER s TYPE text", "ALTER TABLE t ADD later integer")
    with refused(firebird, r"evolve can't change .*s to BLOB.*Alter the table"):
        run(postgres, firebird, **EVOLVE)


@thorough
def test_cdc_follows_new_wider_and_renamed_columns(new_db, firebird):
    replica = Replica(new_db("mariadb"), firebird)
    replica.start(target=firebird.register(extra={"read_committed": True}), schema_policy="evolve")
    replica.run("ALTER TABLE items ADD c integer", "UPDATE items SET id = 9, c = 1 WHERE id = 1")
    replica.run("ALTER TABLE items MODIFY c bigint", f"UPDATE items SET c = {2**40} WHERE id = 2")
    assert firebird.all("items") == replica.source.all("items")
    replica.run("ALTER TABLE items RENAME COLUMN c TO d", "UPDATE items SET d = 5 WHERE id = 3")
    assert firebird.rows("SELECT id, d FROM items ORDER BY id") == [(2, 2**40), (3, 5), (9, 1)]


@thorough
def test_a_recreation_says_what_it_may_lose_and_a_view_stops_it(postgres, firebird):
    make(postgres, NEW), make(firebird, OLD)
    assert "grants, policies and triggers" in warnings(run(postgres, firebird, **RECREATE, atomic=False))
    native(firebird, "CREATE VIEW v AS SELECT id FROM t")
    with refused(firebird, "view v"):
        run(postgres, firebird, **RECREATE, atomic=False)


@thorough
def test_a_bound_between_two_of_its_times_selects_exactly(firebird, new_db):
    rows = [(n, datetime(2024, 1, 1, 0, 0, 0, 100 * n)) for n in range(4)]
    make(firebird, rows, "id integer PRIMARY KEY, seen timestamp NOT NULL")
    target = make(new_db("firebird"), [(9, rows[0][1]), (8, rows[2][1])], "id integer PRIMARY KEY, seen timestamp")
    window = {"window_start": "2024-01-01 00:00:00.000001", "window_end": "2024-01-01 00:00:00.000201"}
    run(firebird, target, **KEEP, write_mode="replace_window", tables=[Table("t", window="seen")], **window)
    assert target.all("t") == [rows[1], rows[2], (9, rows[0][1])]


@thorough
def test_writers_that_waited_see_what_the_earlier_ones_committed(postgres, firebird):
    make(postgres, NEW), make(firebird)
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda _: run(postgres, firebird, **UPSERT), range(4)))
    assert (sorted(counts(report, "written") for report in reports), firebird.all("t")) == ([(0,)] * 3 + [(3,)], NEW)


@thorough
def test_a_key_of_several_columns_takes_the_partly_null_rows_that_the_source_has(postgres, firebird):
    make(postgres, rows := [(1, 1, None), (2, 1, None)], f"{ITEMS}, m integer, UNIQUE (n, m)")
    assert "copied as a plain index" in warnings(run(postgres, firebird))
    assert firebird.all("t") == rows


@thorough
def test_a_query_is_read_by_its_values(firebird, postgres):
    make(firebird, [(1, None), (2, "é" * 70_000)], "id integer PRIMARY KEY, s text")
    query = "SELECT id, s, id / 4.00 AS part, CAST('2024-01-02' AS date) AS d FROM t"
    run(firebird, postgres, tables=[Table("t", query=query)])
    assert postgres.all("t") == [
        (1, None, Decimal("0.25"), date(2024, 1, 2)),
        (2, "é" * 70_000, Decimal("0.5"), date(2024, 1, 2)),
    ]


def test_a_number_of_a_view_or_a_computed_column_keeps_its_fraction(firebird, postgres):
    make(firebird, [(1, Decimal("19.99"), 3)], "id integer PRIMARY KEY, price numeric(9,2), qty integer")
    native(firebird, "CREATE VIEW v AS SELECT id, price * qty AS total FROM t")
    native(firebird, "ALTER TABLE t ADD total COMPUTED BY (price * qty)")
    run(firebird, postgres, tables=["t", "v"])
    assert postgres.all("v") == postgres.rows("SELECT id, total FROM t") == [(1, Decimal("59.97"))]


@pytest.mark.parametrize(
    ("reflected", "held", "other"),
    [
        ("boolean", 1, 2),
        ("bigint", Decimal(59), Decimal("59.97")),
        ("smallint", 2**15 - 1, 2**15),
        ("numeric(9,2)", 1, date.min),
        ("real", 0.1, 1 / 3),
        ("double", 0.5, 2**53 + 1),
        ("varchar(2)", "é ", "é  "),
        ("blob", b"a", 3),
        ("date", date.min, datetime(2024, 1, 1, 12)),
        ("timestamp(3)", datetime(2024, 1, 1, microsecond=1000), datetime(2024, 1, 1, microsecond=100)),
    ],
)
def test_a_value_is_checked_against_its_reflected_type(reflected, held, other):
    column, table = Column("v", types.parse_type(reflected, types.STANDARD)), TableName("", "t")
    require_within_type([held, None], column, table)
    with pytest.raises(DataError, match=r"t, column 'v'.*with a query"):
        require_within_type([held, other], column, table)


@thorough
def test_a_wrongly_reflected_table_fails_the_read_and_a_query_reads_it(firebird, postgres):
    make(firebird, [(1, Decimal("59.97"))], "id integer PRIMARY KEY, v numeric(18,2)")
    native(firebird, "CREATE VIEW v AS SELECT id, v * 1 AS v FROM t")
    with pytest.MonkeyPatch.context() as patch:  # as with a driver that does not describe its values' classes
        patch.setattr(standard, "_result_type", lambda *_: None)
        with rolled_back(postgres, "column 'v'.*BIGINT.*with a query"):
            run(firebird, postgres, tables=["v"])
    run(firebird, postgres, tables=[Table("q", query="SELECT * FROM v")])
    assert postgres.all("q") == firebird.all("t")


@pytest.mark.parametrize(
    "key",
    [
        "hidden",
        pytest.param("varchar(9) COLLATE unicode", marks=thorough),
        pytest.param("varchar(9) CHARACTER SET iso8859_1 COLLATE de_de", marks=thorough),
    ],
)
def test_a_key_whose_collation_is_not_shown_to_be_exact_is_refused(postgres, firebird, key):
    native(firebird, "CREATE DOMAIN hidden varchar(9) COLLATE unicode")
    make(firebird, [("ab",)], f"id {key}, PRIMARY KEY (id)")
    make(postgres, [("a\N{SOFT HYPHEN}b",)], "id varchar(9) PRIMARY KEY")
    with refused(firebird, "would merge keys"):
        run(postgres, firebird, schema_policy="ignore", write_mode="delete")


@thorough
@pytest.mark.parametrize("clause", ["COLLATE ucs_basic", "CHARACTER SET win1252", "CHARACTER SET none"])
def test_a_key_that_is_compared_by_its_codes_is_written(postgres, firebird, clause):
    make(firebird, [("ab",)], f"id varchar(9) {clause}, PRIMARY KEY (id)")
    make(postgres, [("a\N{SOFT HYPHEN}b",)], "id varchar(9) PRIMARY KEY")
    assert counts(run(postgres, firebird, **UPSERT), "inserted") == (1,)


@pytest.mark.parametrize("of", ["varchar(9)", pytest.param("blob sub_type text", marks=thorough)])
def test_a_character_that_would_be_stored_as_another_fails_the_write(postgres, firebird, of):
    native(firebird, f"CREATE TABLE t (id integer PRIMARY KEY, v {of} CHARACTER SET sjis_0208)")
    make(postgres, [(1, "日本 a"), (2, "a~b")], "id integer PRIMARY KEY, v varchar(9)")
    with rolled_back(firebird, "t, column 'v'.*'~'"):
        run(postgres, firebird, **UPSERT)
    run(postgres, firebird, **UPSERT, tables=[Table("t", where="id = 1")])
    assert firebird.all("t") == [(1, "日本 a")]


@thorough
def test_a_char_is_verified_however_it_is_filled_and_is_loaded_back_trimmed(firebird, postgres):
    make(firebird, [("a", "é")], "id char(5) PRIMARY KEY, v char(8) CHARACTER SET none")
    run(firebird, postgres, verify_after=True)
    assert postgres.all("t") == [("a    ", "é")]
    trimmed = Table("t", query="SELECT RTRIM(id) AS id, v FROM t")
    assert counts(run(postgres, firebird, **UPSERT, tables=[trimmed]), "written") == (0,)


@thorough
def test_an_unbounded_decimal_is_announced_and_a_zero_changes_its_sign(postgres, firebird):
    make(postgres, [(1, 1, 0.0), (2, 2, 0.0)], "id integer PRIMARY KEY, d numeric, f double precision")
    assert "no limit on its digits, and becomes NUMERIC(18,6)" in warnings(run(postgres, firebird))
    assert counts(run(postgres.run("UPDATE t SET f = '-0' WHERE id = 1"), firebird, **UPSERT), "written") == (1,)
    assert [str(f) for _, _, f in firebird.all("t")] == ["-0.0", "0.0"]


@thorough
def test_a_hidden_collation_is_not_taken_for_that_of_the_source(firebird, new_db):
    source = make(new_db("firebird"), [("A",)], "id varchar(5) PRIMARY KEY")
    native(firebird, "CREATE DOMAIN folded varchar(5) COLLATE unicode_ci")
    with refused(make(firebird, [("a",)], "id folded PRIMARY KEY"), "would merge keys"):
        run(source, firebird, **UPSERT)
