"""Which tables a stream reads, and what they are called in the target."""

import pytest

from airflow_streams_provider import ConfigError, Database, Table
from airflow_streams_provider.core.listing import Relation
from airflow_streams_provider.core.schema import TableName

from .outcomes import UPSERT, accepted, load, names, refused, silent, warned
from .support import ENGINES, plan
from .tables import SOURCE_SCHEMA, filled, history, table

SHOP = [table(name) for name in ("order_a", "order_b", "orderly", "user", "seen", "_streams_ledger")]


def relation(name, **fields):
    return Relation(TableName(SOURCE_SCHEMA, name), **fields)


def targets(made):
    return sorted(str(one.name) for one in accepted(made).tables)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["order_a", "order_b", "orderly", "user"]),
        ({"tables": ["USER", "seen"]}, ["seen", "user"]),
        ({"tables": "order_*"}, ["order_a", "order_b"]),
        ({"tables": "app.order_?"}, ["order_a", "order_b"]),
        ({"tables": "*"}, ["order_a", "order_b", "orderly", "user"]),
        ({"tables": ["orderly"], "exclude": "tmp_*"}, ["orderly"]),
        ({"tables": ["orderly", "user"], "exclude": "user"}, ["orderly"]),
        ({"tables": ["order*", Table("order_a", target_name="a")], "exclude": "*_b"}, ["a", "orderly"]),
        ({"tables": ["user", Table("user", target_name="twin")]}, ["twin", "user"]),
    ],
    ids=str,
)
def test_names_patterns_and_exclude_choose_tables(options, expected):
    assert (
        targets(plan(SHOP, [], "sqlite", listing={"relations": [relation("seen", kind="view")]}, **options)) == expected
    )


def test_a_table_takes_the_options_of_the_first_pattern_that_matches_it():
    made = plan(SHOP, tables=[Table("order_*", where="id = 1"), Table("order*", where="id = 2")])
    assert [load(made, name).read.where for name in ("order_a", "orderly")] == ["id = 1", "id = 2"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tables": "ordrs"}, "Did you mean 'orders'"),
        ({"tables": "x*"}, "nothing in"),
        ({"exclude": "orders"}, "No table"),
        ({"exclude": "odrers"}, "Did you mean 'orders'"),
        ({"full_refresh": "odrers"}, "full_refresh: nothing matches"),
        ({"tables": [Table("orders", columns=["idd"])]}, "no column 'idd'"),
        *(
            ({"tables": [Table("orders", **{option: "nope"})]}, f"{option} names no column 'nope'")
            for option in ("primary_key", "window", "cursor", "version")
        ),
        ({"tables": [Table("orders", types={"nope": "text"})]}, "types names no column 'nope'"),
        ({"tables": [Table("orders", columns=["n"], primary_key="id")]}, "which columns leaves out"),
        ({"tables": [Table("orders", target_name="_streams_ledger")]}, "reserved"),
        ({"tables": ["orders", Table("q", query="SELECT 1 AS a", target_name="orders")]}, "would share"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_selection_that_is_wrong_is_refused(options, message):
    for engine in ENGINES:
        with pytest.raises(ConfigError, match=message):
            plan([table("orders")], [], engine, **options)


@pytest.mark.parametrize(("columns", "message"), [("", "has no columns"), ("a integer, a integer", "the same name")])
def test_a_source_without_distinct_columns_is_refused(columns, message):
    with pytest.raises(ConfigError, match=message):
        plan([table("t", columns)])


def test_columns_come_in_the_order_given_and_as_the_source_spells_them():
    assert names(load(plan(tables=[Table("t", columns=["N", "id", "n"])])).columns) == ["n", "id"]


def test_schemas_are_kept_where_the_target_has_them_and_may_not_collide():
    source = [table("t"), table("sales.t")]
    assert targets(plan(source)) == ["dw.t", "sales.t"]
    assert targets(plan(source, tables="sales.*", to=Database("target", schema="dw"))) == ["dw.t"]
    assert targets(plan(source, listing={"schema": "sales"})) == ["sales.t"]
    for engine in ("sqlite", "mariadb"):
        with pytest.raises(ConfigError, match="would share"):
            plan(source, [], engine)


def test_a_target_name_may_have_a_schema():
    tables = [Table("t", target_name="raw.u")]
    assert plan(tables=tables).tables[0].name == ("raw", "u")
    assert plan(engine="sqlite", tables=tables).tables[0].name == ("", "raw.u")


def test_names_that_differ_in_case_collide_only_where_the_target_ignores_case():
    source = [table("t"), table("T")]
    assert targets(plan(source)) == ["dw.T", "dw.t"]
    with pytest.raises(ConfigError, match="would share"):
        plan(source, [], "sqlite")


def test_a_name_that_is_cut_warns_and_may_not_meet_another():
    short = "n" * 63
    first, second = f"{short}_eu", f"{short}_us"
    warned(plan([table(first)]), "whose names are shorter")
    with pytest.raises(ConfigError, match="would share"):
        plan([table(first), table(second)])
    target = [filled(short, history=history("another", 1, {"source_table": first}))]
    accepted(plan([table(first)], target, **UPSERT))
    refused(plan([table(first), table(second)], target, tables=[second], **UPSERT), "is cut to the same name")


def test_a_table_that_the_account_may_not_read_is_left_out_unless_it_is_named():
    source, listing = [table("a"), table("b")], {"relations": [relation("b", grant="GRANT b;", visible=False)]}
    assert targets(warned(plan(source, listing=listing), "app.b is left out.*GRANT b")) == ["dw.a"]
    with pytest.raises(ConfigError, match=r"may not read app\.b.*GRANT b"):
        plan(source, listing=listing, tables="b")


def test_a_parent_is_not_copied_without_the_tables_that_inherit_from_it():
    parent, heir = source = [table("t"), table("heir")]

    def find_children(tables, ignored):
        return {} if heir.name in ignored else {parent.name: [heir.name]}

    listing = {"find_children": find_children}
    with pytest.raises(ConfigError, match=r"inherit from it and are not selected: app\.heir"):
        plan(source, listing=listing, tables="t")
    assert targets(plan(source, listing=listing, exclude="heir")) == ["dw.t"]


def test_a_first_copy_of_a_whole_database_names_what_it_lacks():
    listing = {"relations": [relation("v", kind="view")], "routines": (TableName(SOURCE_SCHEMA, "f"),)}
    warned(plan(listing=listing), "Views are not copied: app.v", "Routines are not copied: app.f")
    silent(plan(listing=listing, tables="t"))
    silent(plan(None, [filled()], listing=listing, **UPSERT))
