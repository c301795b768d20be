"""A translated check accepts the rows that the source's does. Any other is left out, with a warning."""

from itertools import product

import pytest

from tests.support.databases import DRIVER_ERRORS
from tests.support.streams import KEEP, run, warnings

COLUMNS = "n smallint, m smallint, d decimal(6,2), big decimal(30,20), s varchar(9) {exact}, day date, flag boolean"
EXACT = {"mariadb": "COLLATE utf8mb4_nopad_bin", "mysql": "COLLATE utf8mb4_0900_bin"}
PROBES = {
    "n": ["NULL", "-1", "0", "3", "300"],
    "m": ["NULL", "0", "300"],
    "d": ["NULL", "0", "0.5", "9", "10.01"],
    "big": ["0", "0.1", "1"],
    "s": ["NULL", "''", "'a'", "'A'", "'a '", "'it''s'", "'ééé'"],
    "day": ["NULL", "'2019-12-31'", "'2020-01-01'"],
    "flag": ["NULL", "'1'", "'0'"],
}
# Each check, and the columns that it reads.
CARRIED = {
    "n > -1": "n",
    "n BETWEEN 0 AND 3": "n",
    "n NOT BETWEEN 0 AND 3": "n",
    "n IN (0, 3)": "n",
    "n NOT IN (0, 3)": "n",
    "n * m >= 0": "n m",
    "n - (m - 1) <> 1": "n m",
    "NOT (n > 0 AND m > 0) OR n = m": "n m",
    "(n IS NULL) <> (m IS NULL)": "n m",
    "coalesce(n, 0) > 0": "n",
    "(n > 0) IS TRUE": "n",
    "d > 0.5 AND d <= 10": "d",
    "d < 1e1": "d",
    "big > 0": "big",
    "s <> ''": "s",
    "s IN ('a', 'it''s')": "s",
    "s NOT IN ('a', '')": "s",
    "{length}(s) <= 3": "s",
    "day >= '2020-01-01'": "day",
    "flag OR n IS NOT NULL": "flag n",
    "flag = FALSE": "flag",
}
LEFT_OUT = ["s > 'a'", "s LIKE 'a%'", "n / 2 > 0", "lower(s) = s", "abs(n) % 2 = 1", "round(d) > 1"]


def accepts(db, table, columns, values):
    try:
        db.run(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(values)})")
    except DRIVER_ERRORS:
        return False
    return True


def create(db, checks):
    length = "length" if db.engine == "sqlite" else "char_length"
    columns = COLUMNS.format(exact=EXACT.get(db.engine, ""))
    for at, check in enumerate(checks):
        db.run(f"CREATE TABLE t{at} ({columns}, CONSTRAINT rule{at} CHECK ({check.format(length=length)}))")


ROUTES = [(a, b) for a, b in product(["postgres", "mariadb", "sqlite"], repeat=2) if a != b]
ROUTES += [("mysql", "postgres"), ("postgres", "mysql")]


@pytest.mark.parametrize(("source_engine", "target_engine"), ROUTES)
def test_a_translated_check_accepts_the_same_rows(new_db, source_engine, target_engine):
    source, target = new_db(source_engine), new_db(target_engine)
    create(source, [*CARRIED, *LEFT_OUT])

    said = warnings(run(source, target))

    assert [check for at, check in enumerate([*CARRIED, *LEFT_OUT]) if f"rule{at} has no" in said] == LEFT_OUT
    assert run(source, target, **KEEP, fail_on_warning=True)["warnings"] == []
    differences = []
    for at, (check, names) in enumerate(CARRIED.items()):
        columns = names.split()
        for values in product(*(PROBES[name] for name in columns)):
            overflows = source_engine == "postgres" and "*" in check and values == ("300", "300")
            if not overflows and accepts(source, f"t{at}", columns, values) != accepts(
                target, f"t{at}", columns, values
            ):
                differences.append((check, values))
    assert differences == []


@pytest.mark.parametrize(
    ("source_engine", "target_engine", "column", "check", "value"),
    [
        ("mariadb", "postgres", "s varchar(9) COLLATE utf8mb4_general_ci", "s IN ('a')", "'A'"),
        ("mariadb", "postgres", "s varchar(9)", "length(s) = 2", "'é'"),
        ("postgres", "sqlite", "s numeric", "s > 0.1", "0.10000000000000000001"),
        ("postgres", "mariadb", "s real", "s = '0.1'::real", "0.1"),
        ("postgres", "mariadb", "s char(3)", "s = 'a'", "'a'"),
        ("sqlite", "postgres", "s datetime", "s > '2020-01-01'", "'2020-01-01 00:00:00'"),
    ],
)
def test_a_check_that_would_refuse_the_sources_rows_is_left_out(
    new_db, source_engine, target_engine, column, check, value
):
    source, target = new_db(source_engine), new_db(target_engine)
    source.run(f"CREATE TABLE t ({column}, CONSTRAINT rule CHECK ({check}))", f"INSERT INTO t VALUES ({value})")

    assert "check rule has no translation" in warnings(run(source, target))
    assert len(target.all("t")) == 1
