"""Every built-in type, with its extreme values, into DuckDB and the lakes and back."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_streams_provider import DataError, Files, PolicyError, Table
from tests.cdc.replica import Replica
from tests.duckdb.test_values import KEPT, fill
from tests.support.databases import ANALYTIC, LAKES
from tests.support.streams import REFRESH, UPSERT, counts, run, stream, warnings
from tests.values.specimens import ARRAYS, RARE, SPECIMENS, assert_exact, create_specimens

from .interruptions import SOAK, in_the_soak, on_one_lake

# What a target's default type refuses: the source's type, the literal, the targets, and the type that holds it.
REFUSED = [
    ("integer[]", "'[0:1]={1,NULL}'", ANALYTIC, "text"),
    ("integer[]", "'{{1,2},{3,4}}'", ANALYTIC, "text"),
    ("timestamptz[]", "'{\"2024-01-01 00:00+05\",infinity}'", LAKES, "text"),
    ("time", "'24:00:00'", ["iceberg"], "time as string"),
    ("numeric(5,2)", "'NaN'", LAKES, "decimal as string"),
    ("numeric(5,2)[]", "'{1,NaN}'", LAKES, "list<decimal as string>"),
    ("date", "'infinity'", LAKES, "string"),
    ("date", "'0044-03-15 BC'", LAKES, "string"),
    ("timestamp", "'10000-01-01'", LAKES, "string"),
    ("timestamptz", "'-infinity'", LAKES, "string"),
]


def specimens(source_engine, target_engine):
    types = {native: list(literals) for native, literals in SPECIMENS[source_engine].items()}
    if source_engine == "postgres":
        rare = [(native, literal) for native, literal, _ in RARE["postgres"]]
        arrays = [(native, literal) for native in ARRAYS for literal in ARRAYS[native]]
        for native, literal in [*rare, *arrays]:
            types.setdefault(native, []).append(literal)
        for native, literal, targets, _ in REFUSED:
            is_refused = target_engine in targets or (native, literal) == ("numeric(5,2)", "'NaN'")
            if is_refused and literal in types.get(native, ()):
                types[native].remove(literal)
    if source_engine in ("mariadb", "mysql"):
        types["text"].append("'a\\0b'")
    return {native: literals for native, literals in types.items() if literals}


@pytest.mark.parametrize("target_engine", ANALYTIC)
@pytest.mark.parametrize("source_engine", ["postgres", "mariadb", "sqlite"] if SOAK else ["postgres"])
def test_every_type_arrives_counts_as_unchanged_and_comes_back_exactly(new_db, source_engine, target_engine):
    source, target, back = new_db(source_engine), new_db(target_engine), new_db(source_engine)
    create_specimens(source, types=specimens(source_engine, target_engine))

    run(source, target, verify_after=True)
    again = run(source, target, **UPSERT, fail_on_warning=True)
    run(target, back, verify_after=True)

    assert counts(again, "written") == (0,)
    assert_exact(source, back, spelled_alike=False)


@pytest.mark.parametrize("engine", ANALYTIC if SOAK else ["iceberg"])
def test_lists_go_back_into_the_arrays_that_they_came_from(new_db, engine):
    source, target, back = new_db("postgres"), new_db(engine), new_db("postgres")
    create_specimens(source, "t", ARRAYS)
    create_specimens(back, "t", ARRAYS, fill=False)
    run(source, target)
    source.run("UPDATE t SET c0 = '{7}' WHERE id = 2")
    assert not stream(source, target).verify()["equal"]
    assert counts(run(source, target, **UPSERT), "written") == (1,)

    chosen = {f"c{at}": native for at, native in enumerate(ARRAYS)}
    run(target, back, tables=[Table("t", types=chosen)], **REFRESH, verify_after=True)

    assert_exact(source, back)


@pytest.mark.parametrize("engine", LAKES)
def test_a_lake_gives_back_the_types_that_it_holds_as_strings(new_db, engine):
    source, lake, back = new_db("postgres"), new_db(engine), new_db("postgres")
    source.run("CREATE TABLE t (u uuid, j json, t time, n numeric, w numeric(50,2), i interval, b bit(3), a uuid[])")

    run(source, lake)
    run(lake, back)

    assert back.columns("t") == source.columns("t")


@pytest.mark.parametrize("engine", ANALYTIC if SOAK else ["iceberg"])
def test_a_value_that_the_type_lacks_is_refused_at_its_row_and_another_type_holds_it(new_db, engine):
    source, target = new_db("postgres"), new_db(engine)
    tables = []
    for at, (native, literal, targets, remedy) in enumerate(REFUSED):
        if engine in targets:
            create_specimens(source, f"t{at}", {native: ["NULL", literal]})
            with pytest.raises(DataError, match=f"t{at}, column 'c0' .*row id=2: .*types="):
                run(source, target, tables=[f"t{at}"])
            tables.append(Table(f"t{at}", types={"c0": remedy}))
    assert target.tables() == []

    run(source, target, tables=tables, verify_after=True)


@on_one_lake
def test_a_document_that_is_held_as_a_string_is_no_key(new_db, lake):
    source, lake = new_db("sqlite"), new_db(lake)
    source.run("CREATE TABLE t (id NUMERIC PRIMARY KEY)", "INSERT INTO t VALUES (9), (10)")

    with pytest.raises(PolicyError, match=r"'id' is json as string.*can't be a key.*decimal\(38,0\)"):
        run(source, lake, tables=[Table("t", types={"id": "json"})], **UPSERT)
    run(source, lake, tables=[Table("t", types={"id": "decimal(38,0)"})], **UPSERT)

    assert lake.all("t") == [(9,), (10,)]


@pytest.mark.parametrize("engine", LAKES)
def test_a_uuid_or_a_time_finds_its_row_in_any_spelling(new_db, engine):
    source, lake = new_db("sqlite"), new_db(engine)
    source.run("CREATE TABLE t (u UUID, at TIME, n INTEGER, PRIMARY KEY (u, at))")
    source.insert("t", [("123e4567-e89b-12d3-a456-426614174000", "09:30:00", 1)])
    run(source, lake)
    source.run("UPDATE t SET u = upper(replace(u, '-', '')), at = '9:30:00.000', n = 2")

    assert counts(run(source, lake, **UPSERT, verify_after=True), "inserted", "updated") == (0, 1)


@pytest.mark.parametrize("engine", LAKES)
def test_odd_column_names_arrive_unless_they_differ_only_by_case(new_db, engine):
    source, lake = new_db("postgres"), new_db(engine)
    source.run(
        'CREATE TABLE t ("i d" int PRIMARY KEY, "a.b" text, a int[], "x,""y""" text, "é😀" int, "1" int, "A" int)',
        "INSERT INTO t VALUES (1, 'p', '{1}', 'q', 2, 3, 4)",
    )
    with pytest.raises(PolicyError, match=r"only by case.*rename="):
        run(source, lake)
    tables = [Table("t", rename={"A": "big a"})]

    report = run(source, lake, tables=tables)
    source.run("UPDATE t SET \"a.b\" = 'r'")
    run(source, lake, tables=tables, **UPSERT, verify_after=True)

    assert lake.all("t") == [(1, "r", [1], "q", 2, 3, 4)]
    assert ("Spark" in warnings(report)) == (engine == "delta")


@on_one_lake
def test_a_cursor_on_a_number_that_is_held_as_a_string_goes_by_its_value(new_db, lake):
    source, lake, copy = new_db("sqlite"), new_db(lake), new_db("sqlite")
    source.run("CREATE TABLE t (id INTEGER PRIMARY KEY, n NUMERIC)", "INSERT INTO t VALUES (1, 9), (2, -10)")
    options = {**UPSERT, "tables": [Table("t", cursor="n")]}
    run(source, lake)
    run(lake, copy, **options)
    source.run("INSERT INTO t VALUES (3, 10)")
    run(source, lake, **UPSERT)

    assert counts(run(lake, copy, **options, verify_after=True), "inserted") == (1,)


@in_the_soak
@pytest.mark.parametrize("target_engine", ANALYTIC)
@pytest.mark.parametrize("source_engine", ["postgres", "mariadb"])
def test_every_type_arrives_through_the_log(new_db, source_engine, target_engine):
    source, target = new_db(source_engine), new_db(target_engine)
    rows = create_specimens(source, types=specimens(source_engine, target_engine), fill=False)
    replica = Replica(source, target)
    replica.run()
    try:
        replica.run(*(f"INSERT INTO specimens VALUES {row}" for row in rows))
        replica.run("UPDATE specimens SET id = id + 100 WHERE id < 4", "UPDATE specimens SET c0 = NULL")

        assert stream(source, target).verify()["equal"]
    finally:
        replica.stream().teardown()


@in_the_soak
@pytest.mark.parametrize("engine", LAKES)
def test_duckdbs_own_types_arrive(new_db, engine):
    source, lake = new_db("duckdb"), new_db(engine)
    fill(source, {native: [f"'{value}'" for value in values] for native, values in KEPT.items()})
    unusual = {"DATE": "string", "TIMESTAMP": "string", "TIMESTAMPTZ": "string", "TIMESTAMP_S": "string"}
    unusual |= {"TIME": "time as string", "DATE[]": "list<string>"}
    tables = [Table("t", types={f"c{at}": unusual[native] for at, native in enumerate(KEPT) if native in unusual})]

    run(source, lake, tables=tables, verify_after=True)
    run(lake, new_db("duckdb"), verify_after=True)
    run(lake, new_db("postgres"), verify_after=True)

    assert counts(run(source, lake, tables=tables, **UPSERT), "written") == (0,)


@pytest.mark.parametrize("engine", ANALYTIC if SOAK else ["delta"])
def test_a_files_types_arrive_and_its_lists_are_json_unless_a_list_is_chosen(new_db, engine, tmp_path):
    target, path = new_db(engine), tmp_path / "t.parquet"
    columns = {
        "id": pa.array([2**64 - 1], pa.uint64()),
        "nested": [{"a": [1]}],
        "as_json": [["a", None]],
        "as_list": [[0.1, None]],
        "fixed": pa.array([b"ab"], pa.binary(2)),
    }
    pq.write_table(pa.table(columns), path)
    options = {"tables": [Table("t", types={"as_list": "double[]"}, primary_key="id")], "verify_after": True}

    run(Files(str(path)), target, **options)
    again = run(Files(str(path)), target, **options, **UPSERT)

    assert counts(again, "written") == (0,)
    assert target.all("t") == [(2**64 - 1, '{"a": [1]}', '["a", null]', [0.1, None], b"ab")]


@in_the_soak
@pytest.mark.parametrize("engine", LAKES)
def test_another_reader_finds_lists_of_every_kind(new_db, engine):
    source, lake = new_db("postgres"), new_db(engine)
    create_specimens(source, "t", ARRAYS)

    run(source, lake)

    assert lake.arrow("t").sort_by("id")["c0"].to_pylist() == [[], [1, None, -(2**31)], None]
