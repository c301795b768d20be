"""A finding offers only what this stream can do, and has not done already."""

import re
from pathlib import Path

import pytest

import airflow_streams_provider
from airflow_streams_provider import DataError, Files, Stream, StreamError, Table
from airflow_streams_provider.core.advice import Advisor
from airflow_streams_provider.core.remedies import FOR_A_BAD_VALUE, Remedy

from .generator import case
from .outcomes import EVOLVE, KEEP, RECREATE, REFRESH
from .support import plan
from .tables import ITEMS, existing, filled, table

CDC = {"mode": "cdc", "name": "replica"}
# After these, the same finding may rightly come again: another mode has other needs, and evolve can't do everything.
OPEN_ENDED = {"write_mode", "schema_policy"}


def finding(made, code):
    (found,) = (one for one in made.findings if one.code == code)
    return found


def offered(made, code):
    return [remedy.action for remedy in finding(made, code).remedies]


@pytest.fixture(scope="module")
def generated():
    made = []
    for seed in range(600):
        try:
            arguments = case(seed)
            made.append((seed, arguments, plan(**arguments)))
        except StreamError:
            continue
    return made


@pytest.mark.xdist_group("remedies")
def test_every_finding_has_a_code_and_one_about_a_column_names_it(generated):
    findings = [one for _, _, made in generated for one in made.findings]
    assert len({one.code for one in findings}) > 40
    for one in findings:
        assert re.fullmatch(r"[a-z]+(_[a-z]+)*", one.code), one
        assert one.column or not one.problem.startswith("Column "), one


@pytest.mark.xdist_group("remedies")
def test_setting_what_a_finding_advises_ends_that_finding(generated):
    followed = 0
    for seed, arguments, made in generated:
        for one in made.findings:
            for remedy in one.remedies:
                if remedy.sets and not remedy.sets.keys() & OPEN_ENDED:
                    assert any(arguments.get(name) != value for name, value in remedy.sets.items()), (seed, one)
                    after = plan(**arguments | remedy.sets)
                    assert one not in after.findings or "initial_load" in remedy.sets, (seed, one)
                    followed += 1
    assert followed > 50


def test_a_finding_has_its_code_column_and_remedies_as_data():
    made = plan([table()], [existing("t", "id integer primary key")], **KEEP)
    assert (finding(made, "column_missing").column, str(finding(made, "column_missing").table)) == ("n", "dw.t")
    assert made.errors == [
        "dw.t: Column 'n' is missing in the target. Add it, leave it out with columns, or use evolve."
    ]


def test_evolve_is_not_advised_where_it_is_set_or_the_target_cannot_evolve():
    narrow = [existing("t", "id integer primary key, n smallint")]
    assert "use evolve" in offered(plan([table()], narrow, **KEEP), "column_too_narrow")
    assert "use evolve" not in offered(plan([table()], narrow, "doris", **KEEP), "column_too_narrow")
    assert "use evolve" not in offered(plan([table()], narrow, **EVOLVE, phases=["write"]), "column_too_narrow")


def test_only_modes_that_the_target_takes_are_advised():
    def modes(engine, **arguments):
        made = plan([table()], [filled()], engine, **KEEP, **arguments)
        return [remedy.sets["write_mode"] for remedy in finding(made, "table_not_empty").remedies]

    assert modes("postgres") == ["upsert", "append", "truncate_and_load"]
    assert modes("files") == ["append", "truncate_and_load"]
    assert modes("postgres", state={"protected": True}) == ["upsert", "append"]


def test_a_drop_is_not_advised_for_a_table_that_is_read_by_cursor():
    source, target = [table()], [filled()]
    assert len(offered(plan(source, target), "table_exists")) == 2
    by_cursor = plan(source, target, tables=[Table("t", cursor="id")], write_mode="upsert")
    assert offered(by_cursor, "table_exists") == ["use create_missing_only to keep it"]


def test_atomic_is_not_advised_where_it_would_be_refused():
    target = [filled("t", ITEMS, schema={"transactional": False}, found={"swappable": False})]
    assert "set atomic=False" in offered(plan([table()], target, "mariadb", **REFRESH), "table_not_transactional")
    readable = plan([table()], target, "mariadb", **REFRESH, keep_readable=True)
    assert offered(readable, "table_not_transactional") == ["convert it to InnoDB"]


def test_a_full_refresh_by_another_mode_is_not_advised_under_cdc():
    target = [filled("t", ITEMS, found={"dependants": ("view v",)})]
    assert len(offered(plan([table()], target, **RECREATE), "drop_loses_object")) == 2
    assert offered(plan([table()], target, **RECREATE, **CDC), "drop_loses_object") == ["set cascade=True to let it go"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({}, "Correct the value, leave the row out with where, cast it in a query, or use max_bad_rows."),
        (CDC, "Correct the value and use full_refresh, or leave the row out with where."),
        ({"source": Files("in.csv")}, "Correct the value, leave the row out with where, or use max_bad_rows."),
        (
            {"write_mode": "upsert", "delete_missing": True},
            "Correct the value, leave the row out with where, or cast it in a query.",
        ),
    ],
)
def test_an_error_keeps_the_remedies_that_the_stream_can_follow(options, advice):
    more = Remedy("cast it in a query", uses="query"), Remedy("use max_bad_rows", uses="max_bad_rows")
    error = DataError("It is too long.", remedies=[*FOR_A_BAD_VALUE, *more])
    error.keep_remedies(Advisor(Stream(**{"source": "a", "target": "b"} | options)).allows)
    assert str(error) == f"It is too long. {advice}"


def test_every_option_that_a_remedy_leaves_to_the_user_can_be_advised():
    """A misspelled option would be left out in silence."""
    sources = Path(airflow_streams_provider.__file__).parent.rglob("*.py")
    options = {name for path in sources for name in re.findall(r'uses="(\w+)"', path.read_text())}
    assert {"where", "types", "max_bad_rows"} <= options
    advisor = Advisor(Stream(source="a", target="b", tables=[Table("t", cursor="id")], write_mode="upsert"))
    assert [name for name in options if not advisor.allows(Remedy("do it", uses=name))] == []
