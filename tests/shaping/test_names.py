"""`target_name`, `naming` and `rename` on real servers."""

import os
import re
import sqlite3
from random import Random

import pyarrow.parquet as pq
import pytest

from airflow_streams_provider import ConfigError, Files, Table
from airflow_streams_provider.core.schema import Column, TableName, TableSchema
from airflow_streams_provider.core.spec import StreamSpec
from airflow_streams_provider.core.sqlcolumns import ColumnUses
from airflow_streams_provider.core.types import integer
from airflow_streams_provider.operators.attempt import templated_targets
from tests.conformance.tables import make, on, refused
from tests.support.streams import KEEP, UPSERT, counts, run, stream, warnings

SOAK = bool(os.environ.get("STREAMS_SOAK"))
ENGINES = ["postgres", "mariadb", "sqlite", *(["mysql", "postgres18"] if SOAK else [])]
PAIRS = [("postgres", "postgres"), ("mariadb", "postgres"), ("sqlite", "mariadb"), ("sqlite", "sqlite")]
if SOAK:
    PAIRS = [(one, other) for one in ENGINES[:3] for other in ENGINES[:3]]
SNAKE = {"naming": "snake_case"}
EVOLVE = {"schema_policy": "evolve", "write_mode": "upsert"}

# Each is also a function, a type, a unit, a keyword or an option somewhere in the definitions below.
WORDS = ["lower", "date", "year", "text", "end", "zone", "time", "day", "btree", "fillfactor", "length", "Mixed Case"]
DEFINITIONS = {
    "postgres": [
        """CREATE TABLE t (id int PRIMARY KEY, {a} int, {b} int, {s} text, {d} timestamp,
            {g} int GENERATED ALWAYS AS ({a} * 2 + length({s})) STORED,
            CONSTRAINT u UNIQUE ({a}) INCLUDE ({b}) DEFERRABLE,
            CONSTRAINT c1 CHECK (CASE WHEN {a} > 0 THEN {b} ELSE {a} END <> 99 AND lower({s}) NOT LIKE 'date%'),
            CONSTRAINT c2 CHECK (extract(year FROM {d}) > {a} AND {d}::date < '2999-01-01'::timestamp AT TIME ZONE {s}),
            CONSTRAINT x EXCLUDE USING btree ({b} WITH =) WHERE ({a} IS DISTINCT FROM {b}),
            CONSTRAINT f FOREIGN KEY ({b}) REFERENCES t (id) ON DELETE SET NULL ({b}))""",
        """CREATE INDEX i ON t (lower({s}) text_pattern_ops, {a} DESC NULLS LAST, {s} COLLATE "C") INCLUDE ({d})
            WITH (fillfactor = 70) WHERE {b} IN (1, 2) AND trim({s}) <> ''""",
    ],
    "mariadb": [
        """CREATE TABLE t (id int PRIMARY KEY, {a} int, {b} int DEFAULT ({a} + 1), {s} varchar(9), {d} datetime,
            {g} int GENERATED ALWAYS AS ({a} * 2 + length({s})) STORED, UNIQUE KEY u ({a}, {s}(3)),
            CONSTRAINT c1 CHECK (CASE WHEN {a} > 0 THEN {b} ELSE {a} END <> 99 AND lower({s}) NOT LIKE 'date%'),
            CONSTRAINT c2 CHECK (timestampdiff(YEAR, {d}, {d} + INTERVAL {a} DAY) < year(CAST({d} AS date))))""",
    ],
    "sqlite": [
        """CREATE TABLE t (id integer PRIMARY KEY, {a} int, {b} int, {s} text, {d} text,
            {g} int GENERATED ALWAYS AS ({a} * 2 + length({s})) STORED,
            CONSTRAINT c1 CHECK (CASE WHEN {a} > 0 THEN {b} ELSE {a} END <> 99 AND lower({s}) NOT LIKE 'date%'),
            CONSTRAINT c2 CHECK (date({d}) > CAST({a} AS text) AND {b} IS NOT {a}))""",
        "CREATE INDEX i ON t (lower({s}) COLLATE NOCASE, {a} DESC) WHERE {b} IN (1, 2)",
    ],
}
DEFINITIONS |= {"mysql": DEFINITIONS["mariadb"], "postgres18": DEFINITIONS["postgres"]}


def whole_definition(db):
    if db.engine == "sqlite":
        statements = db.rows("SELECT sql FROM sqlite_master WHERE tbl_name = 't' ORDER BY name")
        return [re.sub(r'["\s]', "", sql) for (sql,) in statements]
    if db.engine != "postgres":
        return db.definition("t")
    return [
        db.definition("t"),
        db.rows(
            "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint "
            "WHERE conrelid = 't'::regclass AND contype <> 'n' ORDER BY 1"
        ),
        db.rows("SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = 't'::regclass"),
    ]


@pytest.mark.parametrize("seed", range(8) if SOAK else [2])
@on(*ENGINES)
def test_a_renamed_copy_is_defined_as_the_copy_of_a_table_with_those_names(new_db, engine, seed):
    random = Random(seed)
    old, new = random.sample(WORDS, 5), random.sample(WORDS, 5)

    def copy_of(names, **options):
        source, target = new_db(engine), new_db(engine)
        spelled = (name if engine == "sqlite" and name.isalpha() else source.quote(name) for name in names)
        fields = dict(zip("absdg", spelled, strict=True))
        source.run(*(sql.format(**fields) for sql in DEFINITIONS[engine]))
        tables = [Table("t", **options)]
        assert "left out" not in warnings(run(source, target, tables=tables))
        assert not warnings(run(source, target, tables=tables, **UPSERT))
        return whole_definition(target)

    assert copy_of(old, rename=dict(zip(old, new, strict=True))) == copy_of(new)


FORMS = [
    *("{} + {}", "{} LIKE {}", "{} NOT GLOB {}", "{} IS NOT {}", "{} AND NOT {}", "{} NOT BETWEEN {} AND {}"),
    *("({})", "-({})", "{} ISNULL", "{} NOT NULL", "{} IN ({}, 2)", "abs({})", "like({}, {})", "{} COLLATE nocase"),
    *("CAST({} AS text)", "CAST({} AS big int)", "CASE {} WHEN {} THEN {} END", "CASE WHEN {} THEN {} ELSE {} END"),
]
SQLITE_WORDS = ["a", "B", "like", "glob", "end", "abs", "text", "int", "nocase", "true", "desc", "zone", "user", "big"]


def test_a_rewritten_expression_has_the_same_value():
    random, db, rewritten = Random(0), sqlite3.connect(":memory:"), 0

    def expression(depth):
        if depth:
            form = random.choice(FORMS)
            return form.format(*(expression(random.randrange(depth)) for _ in range(form.count("{}"))))
        return random.choice(["{}", "{}", "{}", '"{}"', "[{}]", "`{}`", "'{}'"]).format(random.choice(SQLITE_WORDS))

    def values(sql, names, rows):
        db.execute("DROP TABLE IF EXISTS t")
        db.execute(f"CREATE TABLE t ({', '.join(f'[{name}]' for name in names)})")
        db.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(names))})", rows)
        return db.execute(f"SELECT {sql} FROM t").fetchall()

    rounds = 10000 if SOAK else 500
    for _ in range(rounds):
        old, new = random.sample(SQLITE_WORDS, 11), random.sample(SQLITE_WORDS, 11)
        table = TableSchema(TableName("", "t"), "sqlite", tuple(Column(name, integer("int", 64)) for name in old))
        sql, rows = expression(3), [random.choices(range(4), k=len(old)) for _ in range(6)]
        try:
            wanted = values(sql, old, rows)
        except sqlite3.OperationalError:  # it uses a column that this table lacks
            continue
        if renamed := ColumnUses(sql, table).renamed(dict(zip(old, new, strict=True))):
            assert values(renamed, new, rows) == wanted, (sql, renamed)
            rewritten += 1
    assert rewritten > rounds / 4


def test_a_check_that_names_its_table_holds_under_another_name(new_db):
    source, target = make(new_db("sqlite"), columns="n int CHECK (t.n > 0.5)"), new_db("sqlite")
    run(source.run('CREATE INDEX i ON t (n) WHERE "t".n > 1'), target, target_name="raw_{table}")
    assert len(target.indexes("raw_t")) == 1
    with pytest.raises(sqlite3.IntegrityError):
        target.insert("raw_t", [(0,)])


def shop(db):
    statements = (
        'CREATE TABLE "AppUser" ("UserID" integer PRIMARY KEY, "eMail" varchar(40), "XMin" integer, "A" integer, '
        '"B" integer, CONSTRAINT "PositiveA" CHECK ("A" > 0))',
        'CREATE UNIQUE INDEX "IX_eMail" ON "AppUser" ("eMail", "XMin")',
        'CREATE TABLE "Order Line" ("LineID" integer PRIMARY KEY, "UserID" integer, '
        'CONSTRAINT "FK_User" FOREIGN KEY ("UserID") REFERENCES "AppUser" ("UserID"))',
    )
    db.run(*(sql.replace('"', db.quote("x")[0]) for sql in statements))
    db.insert("AppUser", [(1, "a", 0, 1, 2), (2, "b", 0, 2, 1), (3, "c", 0, 1, 1)])
    return db.insert("Order Line", [(1, 3)])


@pytest.mark.parametrize(("from_engine", "to_engine"), PAIRS)
def test_keys_checks_and_a_filtered_delete_follow_the_names(new_db, from_engine, to_engine):
    source, target = shop(new_db(from_engine)), new_db(to_engine)
    options = {"target_name": "raw_{table}", **SNAKE, **UPSERT, "delete_missing": True}
    rename = {"A": "b", "B": "a", "XMin": "xmin"}
    run(source, target, tables=["*", Table("AppUser", rename=rename)], verify_after=True, **options)
    assert sorted(target.tables()) == ["raw_app_user", "raw_order_line"]
    assert [name.rstrip("_") for name in target.columns("raw_app_user")] == ["user_id", "e_mail", "xmin", "b", "a"]
    assert len(target.foreign_keys("raw_order_line")) == 1
    assert any("ix_e_mail" in index for index in target.indexes("raw_app_user"))
    with pytest.raises(Exception, match="positive_a"):
        target.run("UPDATE raw_app_user SET b = 0")

    source.run(f"DELETE FROM {source.quote('AppUser')} WHERE {source.quote('UserID')} < 3")
    where = "a = 1" if from_engine == "mariadb" else '"A" = 1'
    part = stream(source, target, tables=[Table("AppUser", rename=rename, where=where)], **options)
    assert not part.verify()["equal"]
    assert counts(part.run(), "deleted") == (1,)
    assert [row[0] for row in target.all("raw_app_user")] == [2, 3]
    assert part.verify()["equal"]


@on("postgres", "mariadb", "sqlite")
def test_the_fields_name_the_database_and_the_schema(new_db, engine):
    source, target = make(new_db(engine)), new_db("sqlite")
    run(source, target, target_name="{database}.{schema}.{table}")
    database = source.path.stem if engine == "sqlite" else source.name
    assert target.tables() == [f"{database}.{'public' if engine == 'postgres' else database}.t"]


def test_a_serial_column_and_a_not_valid_check_follow_the_names(new_db):
    source, target = new_db("postgres"), new_db("postgres")
    source.run(
        'CREATE TABLE "T" ("Id" serial PRIMARY KEY, "ParentId" int)',
        'INSERT INTO "T" ("ParentId") VALUES (-1), (9)',
        'ALTER TABLE "T" ADD CONSTRAINT "IsPositive" CHECK ("ParentId" > 0) NOT VALID',
        'ALTER TABLE "T" ADD CONSTRAINT "ToParent" FOREIGN KEY ("ParentId") REFERENCES "T" NOT VALID',
    )
    for _ in range(2):
        run(source, target, write_mode="truncate_and_load", **KEEP, **SNAKE)
    assert target.rows("INSERT INTO t (parent_id) VALUES (1) RETURNING id") == [(3,)]
    assert target.value("SELECT pg_get_serial_sequence('t', 'id')").islower()


def test_a_changed_name_is_refused_until_all_rows_get_it(new_db):
    source, target = make(new_db("sqlite"), [(1, 10), (2, 20)]), new_db("sqlite")

    def load(name, **options):
        return run(source, target, tables=[Table("t", cursor="id", rename={"n": name})], **EVOLVE, **options)

    load("first")
    with refused(target, "have the source's 'n' in column 'first'"):
        load("second")
    run(source, target, tables=[Table("t", rename={"n": "second"})], delete_missing=True, **EVOLVE)
    source.run("UPDATE t SET n = n + 1")
    with refused(target, "have the source's 'n' in column 'second'"):
        load("first")
    target.run("ALTER TABLE t RENAME second TO third")
    load("third")
    assert target.rows("SELECT id, third FROM t") == [(1, 11), (2, 21)]


def test_a_window_a_key_and_a_version_go_by_the_sources_names(new_db, tmp_path):
    source, target = new_db("postgres"), new_db("postgres")
    make(
        source, [(1, 1, "2027-01-01"), (1, 2, "2027-01-01"), (2, 1, "2027-01-02")], '"Id" int, "Rev" int, "OnDay" date'
    )
    window = {"window_start": "2027-01-01", "window_end": "2027-01-02", "write_mode": "replace_window", **KEEP, **SNAKE}
    tables = [Table("t", primary_key="Id", version="Rev", window="OnDay")]
    run(source, target, tables=tables, **window)
    target.run("INSERT INTO t VALUES (8, 1, '2027-01-01'), (9, 1, '2027-01-02')")
    assert not warnings(run(source, target, tables=tables, verify_after=True, **window))
    assert target.rows("SELECT id, rev FROM t ORDER BY id") == [(1, 2), (9, 1)]

    folder = Files(f"{tmp_path}/", partition_by="day(on_day)")
    for _ in range(2):
        run(source, folder, tables=[Table("t", window="OnDay")], verify_after=True, **window)
    (part,) = tmp_path.glob("t/on_day_day=2027-01-01/*.parquet")
    assert pq.ParquetFile(part).read(["id", "rev"]).to_pydict() == {"id": [1, 1], "rev": [1, 2]}


@pytest.mark.parametrize("streams_engine", [None, "generic"])
def test_swapped_names_hold_in_a_parallel_load_and_in_the_generic_engine(new_db, streams_engine):
    rows = [(n, -n) for n in range(1, 301)]
    source, target = make(new_db("postgres"), rows, "id int PRIMARY KEY, n int CHECK (n < 0)"), new_db("postgres")
    if streams_engine:
        source.switch_to(streams_engine)
        target.switch_to(streams_engine)
    tables = [Table("t", rename={"id": "n", "n": "id"})]
    for _ in range(2):
        run(source, target, tables=tables, target_name="{database}", parallelism=2, verify_after=True, **UPSERT)
    assert target.rows(f"SELECT n, id FROM {target.quote(source.name)} ORDER BY n") == rows


def test_write_sql_marks_have_the_targets_names(new_db):
    source, target = make(new_db("sqlite"), [(1, 10)]), make(new_db("sqlite"))
    tables = [Table("t", rename={"id": "n", "n": "id"})]
    run(source, target, tables=tables, write_sql="INSERT INTO t (id, n) VALUES (:id, :n)")
    assert target.all("t") == [(10, 1)]


def test_a_file_takes_the_types_of_the_columns_that_it_goes_into(new_db, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "AIRFLOW_CONN_NAMES_KEY", '{"conn_type": "generic", "password": "0123456789abcdef0123456789abcdef"}'
    )
    target = make(new_db("postgres"), columns="row_id int PRIMARY KEY, a text, b date, pin varchar(64)", name="my_rows")
    path = tmp_path / "My Rows.jsonl"
    tables = [Table("*", primary_key="RowID", rename={"a": "b", "b": "a"}, types={"b": "text"}, mask={"Pin": "hash"})]
    load = stream(Files(str(path)), target, tables=tables, mask_key="names_key", loaded_at="at", **SNAKE, **EVOLVE)
    path.write_text(f'{{"RowID": 1, "a": "2027-01-31", "b": 1.50, "Pin": "{"x" * 80}"}}\n')
    load.run()
    assert target.rows("SELECT row_id, a, b::text, length(pin) FROM my_rows") == [(1, "1.50", "2027-01-31", 64)]
    assert load.verify()["equal"]
    path.write_text("")
    assert counts(load.run(), "read") == (0,)
    with pytest.raises(ConfigError, match="the source has no schema"):
        run(Files(str(path)), target, target_name="{schema}_{table}")


def test_cdc_names_a_table_that_it_finds_later(new_db):
    source, target = new_db("mariadb"), new_db("sqlite")
    options = {"mode": "cdc", "name": target.name, "target_name": "raw_{table}", "schema_policy": "evolve", **SNAKE}
    run(shop(source), target, **options)
    source.run("CREATE TABLE NewOne (OneID int PRIMARY KEY)", "INSERT INTO NewOne VALUES (7)")
    source.run("UPDATE AppUser SET eMail = 'new' WHERE UserID = 1")
    run(source, target, **options)
    assert target.rows("SELECT one_id FROM raw_new_one") == [(7,)]
    assert target.value("SELECT e_mail FROM raw_app_user WHERE user_id = 1") == "new"


@pytest.mark.parametrize(
    ("target_name", "table", "varies"),
    [
        ("{table}_{{ ds }}", Table("t", where="x"), True),
        ("{table}_{{ ds }}", Table("t", where="x", target_name="fixed"), False),
        ("raw_{table}", Table("t", where="x"), False),
        ("raw_{table}", Table("t_{{ ds }}", where="x"), True),
        (None, Table("t_{{ ds }}", where="x", target_name="{schema}_all"), False),
    ],
)
def test_a_backfill_may_replace_only_a_table_whose_name_varies(target_name, table, varies):
    spec = StreamSpec(source="a", target="b", target_name=target_name, tables=[table])
    assert bool(templated_targets(spec, spec)) is varies
