"""SQL Server and Oracle, as far as they can be tested without a server."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import oracledb
import pyarrow as pa
import pytest
import sqlglot
from sqlglot import exp

from airflow_streams_provider import ConfigError, DataError, Stream
from airflow_streams_provider.connections import find_connection, source_for
from airflow_streams_provider.core import plan as p
from airflow_streams_provider.core.listing import Relation
from airflow_streams_provider.core.plan import Phase
from airflow_streams_provider.core.schema import Column, ForeignKey, TableName, TableSchema, index_on
from airflow_streams_provider.core.table_request import TableRequest
from airflow_streams_provider.core.types import DataType, Kind, integer
from airflow_streams_provider.engines.generic import bulk, state
from airflow_streams_provider.engines.generic.errors import kind_by_code
from airflow_streams_provider.engines.generic.lock_table import LockTable, lock_table_ddl
from airflow_streams_provider.engines.generic.vendors import vendor_for
from airflow_streams_provider.engines.values.conversion_errors import ConversionError
from airflow_streams_provider.engines.values.convert import LOOSE_TEXT, converter
from airflow_streams_provider.engines.values.forms import as_text
from airflow_streams_provider.transfer.cdc.keyed_changes import load_of_keys
from tests.support.own_servers import translated
from tests.support.samples import DATA
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, stream

from .transcript import SCHEMES, dialect_of, perform, plan, target_of

pytestmark = pytest.mark.generic
LANGUAGES = {"mssql": "tsql", "oracle": "oracle"}
# sqlglot has no grammar for these, and takes them as opaque commands or not at all. They follow the vendors' manuals.
BEYOND_SQLGLOT = {
    "mssql": r"SET (IDENTITY_INSERT|DATEFORMAT|LOCK_TIMEOUT|\w+ O(N|FF)$)|(SAVE|ROLLBACK) TRANSACTION \w+$|"
    r"DBCC CHECKIDENT|DECLARE @outcome int; EXEC|ALTER TABLE \S+ (DIS|EN)ABLE TRIGGER",
    "oracle": r"ALTER SESSION SET|SAVEPOINT \w+$|ALTER TABLE \S+ MODIFY \(",
}
SCHEMA = """
CREATE TABLE parent (
    id serial PRIMARY KEY, up integer REFERENCES parent ON DELETE CASCADE, code varchar(9) UNIQUE DEFAULT 'it''s',
    at timestamp NOT NULL DEFAULT now(), zoned timestamptz DEFAULT '2020-01-01 00:00:00+00',
    day date DEFAULT current_date, clock time, yes boolean DEFAULT true, big bigint CHECK (big > 0 AND yes),
    price numeric(9,2) DEFAULT 1.5, any_size numeric, ratio float8, note text, data bytea,
    token uuid, document jsonb, "a ""b]' c" smallint);
CREATE INDEX by_day ON parent (day DESC);
CREATE TABLE child (word text, n integer REFERENCES parent ON UPDATE CASCADE, at timestamp NOT NULL,
    PRIMARY KEY (word, n))
"""
VALUES = {
    Kind.TEXT: "é😀'\\\n",
    Kind.BOOLEAN: True,
    Kind.INTEGER: 7,
    Kind.BYTES: b"\0'",
    Kind.DATE: "2024-01-02",
    Kind.TIME: "03:04:05",
    Kind.UUID: "0" * 32,
    **dict.fromkeys((Kind.TIMESTAMP, Kind.INSTANT), "2024-01-02 03:04:05.5"),
}
WINDOW = {"window_start": "2024-01-01", "window_end": "2024-01-02"}
JOBS = [
    (REFRESH, {}),
    ({**RECREATE, "atomic": False}, {}),
    ({**UPSERT, "delete_missing": True}, {"where": "at > '2020-01-01'"}),
    (UPSERT, {"version": "at"}),
    ({**KEEP, "write_mode": "replace_window", **WINDOW}, {"window": "at"}),
    *(({**KEEP, "write_mode": mode}, {}) for mode in ("append", "replace", "update", "delete")),
]


def values_of(column):
    return [VALUES.get(column.type.kind, "1.5")] * 2


@pytest.fixture(params=SCHEMES)
def vendor(request):
    return request.param


@pytest.fixture(scope="module")
def sources(new_shared_db):
    with closing(source_for(stream(new_shared_db("postgres").script(SCHEMA), "unused"))()) as source:
        names = [TableName("public", name) for name in ("parent", "child")]
        selected = [TableRequest(source=Relation(name), target=name) for name in names]
        source.open_snapshot(selected)
        return source.describe(selected)


def assert_all_parse(vendor, statements):
    for sql in dict.fromkeys(statements):
        if re.match(BEYOND_SQLGLOT[vendor], sql):
            continue
        (tree,) = sqlglot.parse(sql.replace(" RETURNING CLOB", ""), read=LANGUAGES[vendor])
        assert not tree.find(exp.Command), sql
        # sqlglot reads these in any dialect, and neither server does.
        bare = re.sub(r"""'(?:[^']|'')*'|"[^"]*"|\[[^\]]*\]""", "", sql)
        assert not re.search(
            r"\b(LIMIT \d|TRUE|FALSE|ADD COLUMN|RELEASE|IF NOT EXISTS)\b|\bAS [stcrq]\b|\w::\w", bare
        ), sql
        assert vendor != "mssql" or not re.search(r"(?<!\w)\([\w.]*, [\w.]*\) IN \(", bare), sql
        assert vendor != "oracle" or len(re.findall(r"\bSELECT\b", bare)) <= len(re.findall(r"\bFROM\b", bare)), sql


def test_every_statement_of_a_load_parses(vendor, sources):
    dialect = dialect_of(vendor)
    first = plan(dialect, sources)
    created = [table.target for table in first.tables]
    narrow = {
        "code": {"type": dialect.types.parse_type(dialect.types.bounded(Kind.TEXT, 2))},
        "day": {"nullable": False},
    }
    older = replace(created[0], columns=tuple(replace(c, **narrow.get(c.name, {})) for c in created[0].columns[:-1]))
    runs = [([], first)]
    runs += [(created, plan(dialect, sources, created, table, cascade=True, **options)) for options, table in JOBS]
    runs.append(([older], plan(dialect, sources[:1], [older], schema_policy="evolve", write_mode="upsert")))
    statements = []
    for existing, planned in runs:
        target = target_of(dialect, existing)
        perform(target, planned, values_of)
        target.commit()
        statements += target.session.statements
    assert_all_parse(vendor, statements)
    expected = ["MERGE INTO", "RANK()", "DROP TABLE", "FOREIGN KEY", "CREATE INDEX", "CHECK (", "DELETE"]
    expected += ["IDENTITY_INSERT", "ALTER COLUMN"] if vendor == "mssql" else ["LIMIT VALUE", "MODIFY", "PURGE"]
    assert [words for words in expected if words not in "\n".join(statements)] == []


def test_every_statement_of_a_history_parses(vendor, sources):
    dialect, options = (
        dialect_of(vendor),
        {**KEEP, "write_mode": "history", "delete_missing": True, "loaded_at": "seen"},
    )
    (table,) = plan(dialect, sources[1:], **options).tables
    planned = plan(dialect, sources[1:], [table.target], **options)
    assert planned.errors == []
    versions = planned.tables[0].load
    boundaries, copied = load_of_keys(versions, versions.staged_key, "ends"), replace(versions, stage="copied")
    partial = replace(copied, old_key=versions.key, left_out=("at",))
    statements = [
        sql for step in planned.steps if isinstance(step, p.Merge | p.Remove) for sql in dialect.statements(step)
    ]
    statements += [
        dialect.last_times_query(versions, dialect.written_table(versions), [dialect.has_staged_key(versions)]),
        dialect.stage_current_versions(partial, copied),
        dialect.stage_completed(partial, copied, versions),
        dialect.drop_replaced_deletes(versions, boundaries),
        *(dialect.stage_starts(versions, boundaries, earlier) for earlier in (None, copied)),
        dialect.close_at_first_boundary(versions, boundaries),
        dialect.insert_versions(versions, boundaries, versions.columns[2:3]),
        *dialect.take_back(versions, []),
    ]
    assert_all_parse(vendor, statements)


def test_every_statement_of_the_ledger_and_of_applying_changes_parses(vendor, sources):
    dialect = dialect_of(vendor)
    created = [table.target for table in plan(dialect, sources).tables]
    target = target_of(dialect, created)
    parent, child = (replace(t.load, stage="doomed") for t in plan(dialect, sources, created, **UPSERT).tables)
    (key,), writer = child.target.foreign_keys, target.change_writer()
    key = replace(key, on_delete="CASCADE", on_update="CASCADE")
    moved, wanted = replace(parent, old_key=parent.key), load_of_keys(parent, parent.key, "wanted")
    with pytest.raises(DataError), writer.begin([key]), writer.undoing_on_error():
        (
            writer.count_present(moved),
            writer.stage_with_old_values(moved, replace(parent, stage="all")),
            writer.drop_temporary_tables(child),
        )
        writer.drop_restaged(moved, parent), writer.check_updates([moved, child], [key], as_one=True)
        writer.read_children(wanted, pa.record_batch({"0": [1]}), key, child, child.key, 9)
        writer.unmatched_references(key, child, parent, 9)
        target.execute(p.Remove(Phase.WRITE, (load_of_keys(parent, parent.key, "gone"),), False, (), (key,)))
        for soft_delete in (None, "at"):
            gone = replace(child, removal=p.Removal.MATCHED, exact_keys=True, soft_delete=soft_delete)
            target.execute(p.Remove(Phase.WRITE, (gone,), False, (key,)))
        raise DataError
    target.execute(p.CheckReferences(Phase.WRITE, (key,))), list(target.tables_with_rows(created))
    ledger = target.ledger(name := target.ledger_name(None))
    ledger.get(None, None), ledger.get(["a"], ["b"]), ledger.put({("a", "b"): "c"})
    lock_table = LockTable(target.session, name)
    lock_table.lock([name])
    lock_table.check_still_held()
    assert_all_parse(vendor, [*target.session.statements, dialect.ledger_ddl(name), lock_table_ddl(dialect, name)])


def test_every_question_to_the_catalog_and_every_read_parses(vendor):
    known = vendor_for(vendor)
    config = known.config
    dialect = dialect_of(vendor)
    session = target_of(dialect).session
    name = TableName("shop", "it's")
    known.probe(session)
    known.check_snapshots(session)
    state.grant_to_see_references(session, name)
    state.missing_rights(session, [name])
    known.query_types(session, "SELECT 'a' AS b FROM c", SimpleNamespace(description=[]))
    templates = [config.column_types_query, config.checks_query, config.triggers_query, config.pin_table_query]
    templates += [config.use_schema, config.attachments_query, config.sequences_query]
    templates += config.trigger_switch or ()
    columns = tuple(
        Column(f"c{at}", dialect.types.parse_type(native))
        for at, native in enumerate([*dialect.types.known, "xml", "sql_variant"])
    )
    read = p.Read(TableSchema(name, dialect.engine, columns), columns, where="c0 = 1")
    statements = [dialect.fill(sql, name, trigger=dialect.quote("on")) for sql in filter(None, templates)]
    statements += [config.identity_query, config.references_query, f"SELECT * FROM ({config.relations_query}) r"]
    statements += [known.lock_query(name), *config.session_settings, dialect.select(read), dialect.count(read, 1)]
    statements += session.statements
    assert_all_parse(vendor, filter(None, statements))


def test_chinook_for_sql_server_keeps_its_types_there_and_has_them_in_oracle(vendor):
    if not (path := DATA / "chinook/Chinook_SqlServer.sql").exists():
        pytest.skip("chinook is not in STREAMS_SAMPLE_DATA")
    origin, target, tables = dialect_of("mssql"), target_of(dialect := dialect_of(vendor)), []
    for name, body in re.findall(
        r"CREATE TABLE \[dbo\]\.\[(\w+)\]\s*\((.*?)\n\);", path.read_text("utf-8-sig"), re.DOTALL
    ):
        declared = re.findall(r"^\s*\[(\w+)\] (\w+(?:\([\d,]+\))?)", body, re.MULTILINE)
        columns = tuple(Column(column, origin.types.parse_type(native), nullable=False) for column, native in declared)
        key = index_on("", re.findall(r"\[(\w+)\]", body.partition("PRIMARY KEY")[2]), primary=True)
        tables.append(TableSchema(TableName("dbo", name), origin.engine, columns, (key,)))
    planned = plan(dialect, tables)
    perform(target, planned, lambda column: ["2024-01-02"] * 2 if column.type.base else values_of(column))
    assert_all_parse(vendor, target.session.statements)
    invoice = next(table.target for table in planned.tables if table.name.name == "Invoice").by_name
    natives = [invoice[name].type.native for name in ("InvoiceId", "InvoiceDate", "BillingCity", "Total")]
    assert (len(tables), planned.warnings) == (11, [])
    assert (
        natives
        == {
            "mssql": ["INT", "DATETIME", "NVARCHAR(40)", "NUMERIC(10,2)"],
            "oracle": ["NUMBER(10,0)", "TIMESTAMP(3)", "NVARCHAR2(40)", "NUMBER(10,2)"],
        }[vendor]
    )


@pytest.mark.parametrize(
    ("vendor", "native", "fits", "fails", "reason"),
    [
        ("mssql", "nvarchar(2)", "😀", "a😀", "too long"),
        ("mssql", "varchar(9)", "a", "é", "ascii lacks"),
        ("mssql", "datetime", "2024-01-02 03:04:05.997", "2024-01-02 03:04:05.999", "rounded"),
        ("mssql", "datetime", "1753-01-01", "1752-12-31", "out of range"),
        ("mssql", "smalldatetime", "2079-06-06 23:59", "2079-06-07", "out of range"),
        ("mssql", "smalldatetime", "1900-01-01", "2024-01-02 03:04:05", "rounded"),
        ("mssql", "datetime2(3)", "2024-01-02 03:04:05.123", "2024-01-02 03:04:05.1234", "rounded"),
        ("mssql", "tinyint", "255", "-1", "out of range"),
        ("mssql", "float", "1.5", "NaN", "not a finite number"),
        ("oracle", "NVARCHAR2(9)", " ", "", "stored as NULL"),
        ("oracle", "BLOB", "a", "", "stored as NULL"),
        ("oracle", "DATE", "2024-01-02 03:04:05", "2024-01-02 03:04:05.5", "rounded"),
        ("oracle", "NUMBER", "0.000" + "1" * 38, "1." + "1" * 38, "rounded"),
        ("oracle", "FLOAT(10)", "1234000", "12345", "rounded"),
        ("oracle", "NUMBER(3,0)", "-999", "1000", "out of range"),
    ],
)
def test_a_value_that_the_server_would_change_fails(vendor, native, fits, fails, reason):
    with pytest.raises(ConversionError, match=reason) as caught:
        converter(LOOSE_TEXT, dialect_of(vendor).types.parse_type(native))(pa.array([fits, None, fails]))
    assert caught.value.position == 2


def test_declared_types_do_not_vouch_for_what_only_these_servers_lack(vendor):
    to = dialect_of(vendor).types.parse_type("NVARCHAR(2)" if vendor == "mssql" else "NVARCHAR2(2)")
    with pytest.raises(ConversionError, match="too long"):
        converter(DataType(Kind.TEXT, "", length=2), to)(pa.array(["😀😀"]))


def narrow_text(vendor, page):
    """The type varchar(9), on a server that answers with this code page or character set."""
    session = SimpleNamespace(
        dialect=dialect_of(vendor), is_true=bool, rows=lambda _: [("any", page)], value=lambda _: page
    )
    return vendor_for(vendor).probe(session).types.parse_type("varchar(9)", "any")


@pytest.mark.parametrize(
    ("vendor", "western", "cyrillic", "greek", "rare"),
    [("mssql", 1252, 1251, 1253, (9, 10)), ("oracle", "WE8ISO8859P15", "CL8MSWIN1251", "EL8ISO8859P7", "XY")],
)
def test_a_text_is_checked_against_the_code_page_that_the_server_names(vendor, western, cyrillic, greek, rare):
    assert converter(LOOSE_TEXT, narrow_text(vendor, western))(pa.array(["é"])).to_pylist() == ["é"]
    assert converter(LOOSE_TEXT, narrow_text(vendor, cyrillic))(pa.array(["ж"])).to_pylist() == ["ж"]
    for pages in ((cyrillic, greek), rare):
        with pytest.raises(ConversionError, match="lacks"):
            converter(*(narrow_text(vendor, page) for page in pages))(pa.array(["ж"]))


def test_a_new_column_in_sql_server_holds_the_characters_of_another_code_page():
    table = TableSchema(TableName("dbo", "t"), "generic mssql", (Column("s", narrow_text("mssql", 1251)),))
    assert plan(dialect_of("mssql"), [table]).tables[0].target.columns[0].type.native == "nvarchar(9)"


def test_sql_server_prints_a_variant_by_its_base_type_and_lists_tables_without_locks():
    dialect = dialect_of("mssql")
    assert "CONVERT(nvarchar(max), CAST([v] AS float), 3)" in dialect.selected(
        Column("v", dialect.types.parse_type("sql_variant"))
    ).replace('"v"', "[v]")
    config = dialect.config
    queries = [config.relations_query, config.references_query, config.column_types_query]
    queries += [config.checks_query, config.triggers_query]
    assert re.findall(r"sys\.objects(?! (?:\w )?WITH \(READUNCOMMITTED\))", " ".join(queries)) == []


def test_oracle_reads_a_long_as_it_is_and_gives_its_copy_a_lob():
    dialect = dialect_of("oracle")
    columns = (Column("a", dialect.types.parse_type("LONG")), Column("b", dialect.types.parse_type("LONG RAW")))
    planned = plan(dialect, [TableSchema(TableName("hr", "t"), dialect.engine, columns)])
    assert list(map(dialect.selected, columns)) == ['"A"', '"B"']
    assert [column.type.native for column in planned.tables[0].target.columns] == ["NCLOB", "BLOB"]


def test_oracle_gets_no_unique_key_that_would_refuse_two_partly_null_rows():
    columns = (Column("a", integer("", 32), nullable=False), Column("b", integer("", 32)))
    table = TableSchema(TableName("", "t"), "sqlite", columns, (replace(index_on("i", "ab"), unique=True),))
    planned = plan(dialect_of("oracle"), [table])
    assert [index.unique for index in planned.tables[0].target.indexes] == [False]
    assert "copied as a plain index" in planned.warnings[0]


def test_a_seventh_digit_of_a_second_is_not_dropped_on_the_way_to_another_engine():
    convert = converter(dialect_of("mssql").types.parse_type("datetime2"), DataType(Kind.TIMESTAMP, "", scale=6))
    assert as_text(convert(pa.array(["2024-01-02 03:04:05.1234560"]))).to_pylist() == ["2024-01-02 03:04:05.123456"]
    with pytest.raises(ConversionError, match="rounded"):
        convert(pa.array(["2024-01-02 03:04:05.1234567"]))


def test_sql_server_matches_no_key_that_ends_in_a_space(sources):
    dialect = dialect_of("mssql")
    created = plan(dialect, sources[1:]).tables[0].target
    planned = plan(dialect, sources[1:], [created], **UPSERT)
    with pytest.raises(DataError, match=r"column 'word'.*row word='a '.*ends in a space"):
        perform(target_of(dialect), planned, lambda column: ["a", "a "] if column.name == "word" else values_of(column))


def test_sql_server_gets_at_most_1000_rows_a_statement_with_no_line_joined():
    dialect = dialect_of("mssql")
    batch = pa.record_batch([pa.array(["a\\\nb'", *["x"] * 1000, None])], ["s"])
    first, second = bulk.inserts(dialect.config, "", batch, [Column("s", dialect.types.parse_type("nvarchar(9)"))])
    assert (first.count("),(") + 1, second) == (1000, "(N'x'),(NULL)")
    assert first.replace("\\\n", "", 1).startswith("(N'a\\\nb''')")  # as the server reads it


def test_sql_server_rounds_no_bound_of_a_window_and_matches_a_cursor_in_its_own_steps():
    dialect = dialect_of("mssql")
    bounds = ["2024-01-02 03:04:00", "2024-01-02 03:04:05.007000", "2024-01-02 03:04:05.123456"]
    assert [dialect.constant(bound, dialect.types.parse_type("datetime")) for bound in bounds] == [
        "N'2024-01-02 03:04:00'",
        "N'2024-01-02 03:04:05.007'",
        "CAST(N'2024-01-02 03:04:05.123456' AS datetime2)",
    ]


def test_a_foreign_key_keeps_only_the_actions_that_the_server_takes(vendor):
    def table(name, *parents):
        here, columns = TableName("", name), (Column(c, integer("", 32), nullable=False) for c in ("id", *parents))
        keys = (ForeignKey("", here, (to,), TableName("", to), ("id",), "CASCADE", "CASCADE") for to in parents)
        return TableSchema(here, "sqlite", tuple(columns), (index_on("", ["id"], primary=True),), tuple(keys))

    planned = plan(dialect_of(vendor), [table("a", "a"), table("b", "a"), table("c", "a", "b")])
    actions = [(key.on_delete, key.on_update) for one in planned.tables for key in one.target.foreign_keys]
    kept, lost = "CASCADE", "NO ACTION"
    assert actions == ([(kept, lost)] * 4 if vendor == "oracle" else [(one, one) for one in (lost, kept, kept, lost)])
    assert len(planned.warnings) == 4


def test_oracle_names_in_upper_case_what_needs_no_quotes():
    dialect = dialect_of("oracle")
    names = ["orders", "ORDERS", "Orders", "select", "a b"]
    assert [dialect.quote(dialect.identifiers.fit(name)) for name in names] == [
        '"ORDERS"',
        '"ORDERS"',
        '"Orders"',
        '"select"',
        '"a b"',
    ]
    assert dialect.quote(dialect.identifiers.known_as("id")) == '"id"'


def test_oracle_refuses_a_drop_that_it_could_not_undo(sources):
    dialect = dialect_of("oracle")
    created = [table.target for table in plan(dialect, sources).tables]
    assert "can't roll back a drop" in str(plan(dialect, sources, created, **RECREATE).errors)


def test_oracles_driver_knows_the_types_and_errors_that_we_name(sources):
    dialect = dialect_of("oracle")
    table = plan(dialect, sources).tables[0].target
    columns = [table.by_name[name] for name in ("code", "note", "data", "ratio", "price")]
    short, long = ("a", "é", b"a", 1.5, "1"), ("a", "é" * 1001, b"a" * 1001, 1.5, "1")
    runs = list(dialect.binding_runs(columns, [short, ("a", None, None, None, None), long, short]))
    assert list(map(len, runs)) == [2, 1, 1]
    assert [dialect.input_sizes(columns, run) for run in runs[:2]] == [
        [*(getattr(oracledb, f"DB_TYPE_{name}") for name in ("NVARCHAR", *lobs, "BINARY_DOUBLE")), None]
        for lobs in (("NVARCHAR", "RAW"), ("NCLOB", "BLOB"))
    ]
    described = [("a", oracledb.DB_TYPE_NUMBER, 9, None, 0, -127), ("b", oracledb.DB_TYPE_TIMESTAMP_TZ, 23, None, 0, 6)]
    described.append(("c", oracledb.DB_TYPE_VARCHAR, 4000, 4000, None, None))
    assert vendor_for("oracle").query_types(None, "", SimpleNamespace(description=described)) == [
        "NUMBER",
        "TIMESTAMP(9) WITH TIME ZONE",
        "VARCHAR2(4000 CHAR)",
    ]
    error = oracledb.IntegrityError(oracledb._Error("ORA-00001: unique constraint violated", code=1))
    assert kind_by_code(error, dialect.config) is DataError


@pytest.mark.parametrize(("vendor", "sent"), [("mssql", b"\x12\x01"), ("oracle", b"(SERVICE_NAME=shop)")])
def test_the_real_hook_and_driver_dial_the_url_and_a_hang_up_is_retried(vendor, sent, command):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:

        def greeting():
            with listener, listener.accept()[0] as client:
                heard = b""
                while sent not in heard and (data := client.recv(4096)):
                    heard += data
                return heard

        heard, url = pool.submit(greeting), f"{vendor}://me:hunter2@127.0.0.1:{listener.getsockname()[1]}/shop"
        listener.settimeout(60)
        ended = command("copy", url, "copy.db")
        assert sent in heard.result()
    assert (ended.status, "try again" in ended.err, "hunter2" in ended.err) == (1, True, False)


@pytest.mark.parametrize(
    ("url", "path", "expected"),
    [
        (
            "sqlserver://h:14;databaseName=d;password={a;}}};encrypt=true;trustServerCertificate=true",
            "d.dbo.t",
            ("mssql", "h", 14, "d", "a;}", {"encryption": "require"}),
        ),
        ("oracle:thin:@h:15:XE", "XE.HR.T", ("oracle", "h", 15, None, "p", {"sid": "XE"})),
        ("oracle:thin:u/q@//h/pdb.example", "HR.T", ("oracle", "h", None, None, "q", {"service_name": "pdb.example"})),
        ("sqlserver://h;encrypt=true", "t", "check the server's certificate"),
        ("sqlserver://h;integratedSecurity=true", "t", "not supported"),
        ("oracle:thin:@tcps://h/x?wallet_location=w", "t", "must be jdbc:oracle"),
    ],
)
def test_a_seatunnel_url_becomes_a_connection(tmp_path, url, path, expected):
    (job := tmp_path / "job.conf").write_text(
        f'source {{ Jdbc {{ url = "jdbc:{url}", user = u, password = p, table_path = "{path}" }} }}\n'
        'sink { Jdbc { url = "jdbc:sqlite:x.db", generate_sink_sql = true } }'
    )
    if isinstance(expected, str):
        with pytest.raises(ConfigError, match=expected):
            Stream.from_file(job)
        return
    read = Stream.from_file(job)
    found = find_connection(read.source.conn_id)
    assert (found.conn_type, found.host, found.port, found.schema, found.password, found.extra_dejson) == expected
    assert read.tables[0].name == ".".join(path.split(".")[-2:])


def test_the_conformance_suite_speaks_the_servers_language(vendor):
    sql = translated("""CREATE TABLE "t" (id integer PRIMARY KEY, "a b" varchar(9) DEFAULT 'é', s text)""", vendor)
    assert (
        sql
        == {
            "mssql": "CREATE TABLE t (id INTEGER PRIMARY KEY, [a b] NVARCHAR(9) DEFAULT N'é', s nvarchar(max))",
            "oracle": """CREATE TABLE t (id number(10) PRIMARY KEY, "a b" NVARCHAR2(9) DEFAULT N'é', s nclob)""",
        }[vendor]
    )
