"""The names that `target_name`, `naming` and `rename` give to tables, columns and what refers to them."""

from dataclasses import replace
from random import Random

import pytest

from airflow_streams_provider import ConfigError, Database, Table
from airflow_streams_provider.core.naming import respelled
from airflow_streams_provider.core.schema import Check, Index, IndexPart, TableName
from airflow_streams_provider.core.spec import StreamSpec
from airflow_streams_provider.core.sqlcolumns import ColumnUses

from .outcomes import UPSERT, accepted, load, refused, warned
from .support import ENGINES, plan
from .tables import KEY, filled, history, table

STREAM = "source to target"


@pytest.mark.parametrize(
    ("name", "wanted"),
    {
        "AppUser": "app_user",
        "eMail": "e_mail",
        "HTTPStatus": "http_status",
        "userIDs": "user_ids",
        "IDsSeen": "ids_seen",
        "ORDER_ID": "order_id",
        "Address2Line": "address2_line",
        "B2B": "b2b",
        "S3Bucket": "s3_bucket",
        " Order  Total ($) ": "order_total",
        "a - _b": "a_b",
        "__Meta__": "__meta__",
        "GrößeÄnderung": "größe_änderung",
        "ИмяКлиента": "имя_клиента",
        "顧客ID": "顧客_id",
        "ग्राहक नाम": "ग्राहक_नाम",
        "%": "%",
    }.items(),
)
def test_snake_case(name, wanted):
    assert respelled(name, "snake_case") == wanted


@pytest.mark.parametrize("style", ["lower", "snake_case"])
def test_a_respelled_name_is_never_empty_and_stays_as_it_is(style):
    random = Random(1)
    for _ in range(3000):
        letters = "aAsSZ19_ -.\"'$İẞΣǅℝⒶ顧\u0301" + chr(random.randrange(0x80, 0xD800))
        once = respelled("".join(random.choices(letters, k=random.randint(1, 8))), style)
        assert once
        assert respelled(once, style) == once


def targets(*args, **options):
    return [one.name for one in plan(*args, **options).tables]


def test_fields_name_each_table_and_only_their_values_are_respelled():
    source = [table("AppUser"), table("Sales.OpenLeads")]
    options = {"naming": "snake_case", "listing": {"database": "MyShop"}}
    assert targets(source, **options) == [("sales", "open_leads"), ("dw", "app_user")]
    assert targets(source, target_name="Raw_{table}", **options)[0] == ("sales", "Raw_open_leads")
    assert targets(source, target_name="{schema}_{table}", **options)[0] == ("dw", "sales_open_leads")
    assert targets(source, target_name="{database}.{table}", **options)[0] == ("my_shop", "open_leads")
    own = [Table("Sales.*", target_name="old_{table}"), "AppUser"]
    assert set(targets(source, tables=own, target_name="new_{table}", **options)) == {
        ("sales", "old_open_leads"),
        ("dw", "new_app_user"),
    }


@pytest.mark.parametrize("name", ["a.b", '"a"', '"a"."b"', "{schema}", "\\1"])
def test_the_value_of_a_field_is_only_text(name):
    source = [replace(table(), name=TableName("app", name))]
    assert targets(source, target_name="{table}") == [("dw", name)]
    assert targets(source, target_name="x.{table}_{schema}") == [("x", f"{name}_app")]


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("{tabel}", "no field {tabel}. Did you mean '{table}'"),
        ("{{ ds }}_{table!r}", "no field {table!r}"),
        ("raw_{table", "no field {table"),
        ("raw_{schema}", "would give every table the same name"),
    ],
)
def test_a_bad_template_is_refused_when_it_is_declared(name, problem):
    with pytest.raises(ConfigError) as caught:
        StreamSpec(source="a", target="b", target_name=name)
    assert problem in str(caught.value)


def test_jinja_is_rendered_first_and_its_result_is_checked():
    spec = StreamSpec(source="a", target=Database("b"), target_name="{{ prefix }}")
    assert spec.rendered(lambda v: "x_{table}" if v == "{{ prefix }}" else v).target_name == "x_{table}"
    with pytest.raises(ConfigError, match="every table the same name"):
        spec.rendered(lambda v: "x" if v == "{{ prefix }}" else v)


def test_tables_that_are_respelled_alike_are_refused_also_in_separate_tasks():
    with pytest.raises(ConfigError, match="would share"):
        plan([table("AppUser"), table("app_user")], naming="snake_case")
    target = [filled("app_user", history=history("another", 1, {"source_table": "AppUser"}))]
    accepted(plan([table("AppUser")], target, naming="snake_case", **UPSERT))
    options = {"tables": ["app_user"], "naming": "snake_case", **UPSERT}
    refused(plan([table("AppUser"), table("app_user")], target, **options), "respelled to the same name")
    accepted(plan([table("app_user")], target, **options))  # the source has renamed it
    target = [filled("app_user", history=history("another", 1, {"source_table": "AppUser", "from_query": True}))]
    refused(plan([table("app_user")], target, **options), "respelled to the same name")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "options",
    [
        {"naming": "snake_case"},
        {"tables": [Table("t", rename={"eMail": "id"})]},
        {"loaded_at": "at", "tables": [Table("t", rename={"eMail": "at"})]},
        {"shard": {"e_mail": "a"}},
        {"shard": {"at": "a"}, "loaded_at": "at"},
    ],
)
def test_columns_that_would_share_a_name_are_refused(engine, options):
    with pytest.raises(ConfigError, match=r"would both be named|shard"):
        plan([table("t", f"{KEY}, eMail text, e_mail text")], [], engine, **options)


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_names_that_are_equal_once_they_are_cut_are_refused(engine):
    rename = {"a": "n" * 70 + "a", "b": "n" * 70 + "b"}
    source = [table("t", f"{KEY}, a int, b int", engine=engine)]
    with pytest.raises(ConfigError, match="would both be named"):
        plan(source, [], engine, tables=[Table("t", rename=rename)])


def test_constraints_that_are_respelled_alike_get_distinct_names():
    checks = Check("PositiveN", "n > 0"), Check("positive_n", "n > 1"), Check("A" + "Bc" * 31, "n > 2")
    (planned,) = plan([replace(table(), checks=checks)], naming="snake_case").tables
    names = [check.name for check in planned.target.checks]
    assert len(set(names)) == 3
    assert all(len(name) <= 63 and name.startswith(("positive_n", "a_bc_bc")) for name in names)


@pytest.mark.parametrize(
    ("engine", "sql", "wanted"),
    [
        ("postgres", "(lower(lower) = 'lower'::text)", "(lower(\"L\") = 'lower'::text)"),
        ("postgres", "(EXTRACT(year FROM date) > year)", '(EXTRACT(year FROM "D") > "Y")'),
        ("postgres", "((date)::date < year::interval year)", '(("D")::date < "Y"::interval year)'),
        ("postgres", "((a).date OPERATOR(date.<) date)", '(("b").date OPERATOR(date.<) "D")'),
        ("postgres", "f(year => a, date => b)", 'f(year => "b", date => "a")'),
        (
            "postgres",
            "USING date (a lower) INCLUDE (b) WITH (year='1')",
            'USING date ("b" lower) INCLUDE ("a") WITH (year=\'1\')',
        ),
        ("postgres", "XMLELEMENT(NAME date, a)", None),
        ("mariadb", "timestampdiff(YEAR,`a`,`date`) > `year`", "timestampdiff(YEAR,`b`,`D`) > `Y`"),
        ("sqlite", "A > [b] AND CAST(`date` AS date) IS Year", '"b" > "a" AND CAST("D" AS date) IS "Y"'),
        ("sqlite", 'a <> "y"', None),  # the text "y" would become a column
        ("mssql", "datepart(year,[date])>[year]", "datepart(year,[D])>[Y]"),
        ("oracle", "a > 0", None),
    ],
)
def test_only_what_is_certainly_a_column_is_renamed(engine, sql, wanted):
    names = {"a": "b", "b": "a", "lower": "L", "date": "D", "year": "Y"}
    source = replace(table("t", ", ".join(f"{name} int" for name in names)), engine=engine)
    assert ColumnUses(sql, source).renamed(names) == wanted


def test_the_warning_names_the_cause_for_which_a_definition_is_left_out():
    source = table("t", f"{KEY}, a int check (a > 0), b int as (a + 1), date int")
    index = Index("i", (IndexPart(expression="XMLELEMENT(NAME date, id)"),))
    source = [replace(source, indexes=(*source.indexes, index))]
    warned(
        plan(source, tables=[Table("t", columns=["id", "date"])]),
        "check t_a_check is left out: it uses the column 'a', which is not copied",
    )
    warned(plan(source, tables=[Table("t", types={"a": "bigint"})]), "'a', which gets another type")
    warned(plan(source, tables=[Table("t", rename={"date": "d"})]), "index i is left out: it may use a column that is")


SYNC = {**UPSERT, "delete_missing": True}
THREE = f"{KEY}, a int, b int"


@pytest.mark.parametrize("engine", ["postgres", "mariadb", "sqlite", "mssql"])
def test_a_filter_follows_swapped_names(engine):
    def scope(where, **options):
        tables = [Table("t", where=where, **options)]
        return load(plan([table("t", THREE)], [filled("t", THREE)], engine, tables=tables, **SYNC)).scope.where

    assert scope('"a" = 1 AND "b" < 5', rename={"a": "b", "b": "a"}) == scope('"b" = 1 AND "a" < 5')


@pytest.mark.parametrize(
    ("where", "options"),
    [
        ("a = 1", {"mask": {"a": "null"}}),
        ("a = 1", {"exclude_columns": "a", "rename": {"b": "a", "user": "b"}}),
        ("user = 'x'", {"rename": {"user": "b", "b": "user"}}),
    ],
)
def test_a_filter_is_not_proven_by_a_column_that_holds_other_values(where, options):
    columns = f"{THREE}, user int"
    tables = [Table("t", where=where, **options)]
    refused(plan([table("t", columns)], [filled("t", columns)], tables=tables, **SYNC), "can't evaluate exactly")


def test_a_source_column_may_move_only_if_all_rows_are_written_again():
    def moving(table_options=None, **options):
        last_run = {"stream": STREAM, "source_table": "t"}  # as 0.2.0 wrote it
        target = [filled("t", THREE, history=history("another", 1, last_run))]
        tables = [Table("t", rename={"a": "b", "b": "a"}, **table_options or {})]
        return plan([table("t", THREE)], target, tables=tables, **UPSERT | options)

    moved = "have the source's 'a' in column 'a', and this run would put it in 'b'"
    refused(moving(), moved)
    refused(moving(), "Run once with the earlier names and then rename 'a' to 'b'")
    refused(moving(full_refresh="t"), moved)
    refused(moving({"version": "a"}, delete_missing=True), "truncate_and_load without delete_missing")
    refused(moving({"cursor": "id"}), "truncate_and_load without the cursor")
    refused(moving({"where": "id > 2"}, delete_missing=True), moved)
    refused(moving(delete_missing=True, soft_delete="gone", schema_policy="evolve"), moved)
    accepted(moving(delete_missing=True))
    accepted(moving({"query": "SELECT * FROM t"}, delete_missing=True))
    accepted(moving(write_mode="truncate_and_load"))
