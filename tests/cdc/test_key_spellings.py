"""Seeded changes to a few keys, each of which the source spells in several ways, such as 1.0 and 1.00."""

import os
import random

import pytest

from airflow_streams_provider import Table

SOAK = int(os.environ.get("STREAMS_SOAK", "0"))
# By the key's type: the spellings of each key.
KEYS = {
    "numeric": [[f"{n}", f"{n}.0", f"{n}.00"] for n in (0, 1, 10)],
    "float8": [["0", "-0"], ["1"], ["2"]],
    "interval": [["1 mon", "30 days"], ["1 day", "24:00:00"], ["2 days", "48:00:00"]],
    "bpchar": [[letter, f"{letter} "] for letter in "abc"],
    "varchar(5)": [[letter, letter.upper(), f"{letter} "] for letter in "abc"],  # in MariaDB
}
MODES = {
    "upsert": ({}, "1 = 1"),
    "soft": ({"soft_delete": "gone"}, "gone IS NULL"),
    "history": ({"write_mode": "history"}, "_valid_to IS NULL"),
    "filter": ({}, "1 = 1"),
}
CASES = [("numeric", "duckdb", "soft"), ("numeric", "duckdb", "history")]
CASES += [("numeric", "postgres", "soft"), ("numeric", "sqlite", "filter")]
if SOAK:
    CASES = [(of, to, mode) for of in KEYS for to in ("duckdb", "postgres", "mariadb", "sqlite") for mode in MODES]
    CASES += [(of, to, mode) for of in ("numeric", "float8") for to in ("delta", "iceberg") for mode in MODES]


def change(chance, keys, part, rows):
    """A statement, which is also applied to `rows`: the part's values by the number of the key."""
    at, other = chance.randrange(3), chance.randrange(3)
    key, value = f"'{chance.choice(keys[at])}'", chance.choice([1, 1, 1, 2])
    if at not in rows:
        rows[at] = value
        return f"INSERT INTO t VALUES ({part}, {key}, {value})"
    del rows[at]
    if chance.random() < 0.4:
        return f"DELETE FROM t WHERE part = {part} AND k = {key}"
    other = at if other in rows else other
    rows[other] = value
    return f"UPDATE t SET k = '{chance.choice(keys[other])}', v = {value} WHERE part = {part} AND k = {key}"


@pytest.mark.parametrize(("of", "to", "mode"), CASES)
def test_a_key_is_one_row_in_all_its_spellings(new_replica, of, to, mode):
    replica = new_replica("mariadb" if of == "varchar(5)" else "postgres", to)
    keys, (options, live), chance = KEYS[of], MODES[mode], random.Random(SOAK)
    parts = [{} for _ in range(25)]
    fitted = {("numeric", "mariadb"): "decimal(9,2)", ("bpchar", "mariadb"): "varchar(5)"}.get((of, to))
    table = Table("t", types={"k": fitted} if fitted else {}, where="v = 1" if mode == "filter" else None)
    replica.options |= {"tables": [table], **options}
    replica.run(f"CREATE TABLE t (part int, k {of}, v int, PRIMARY KEY (part, k))")

    def number(key):
        if of in ("numeric", "float8"):
            return [float(spellings[0]) for spellings in keys].index(float(key))
        return next(at for at, spellings in enumerate(keys) if key.replace("month", "mon") in spellings)

    text = "CAST(k AS text)" if of == "interval" and to in ("postgres", "duckdb") else "k"
    done = [[] for _ in parts]
    for _ in range(3):
        statements = []
        for part, rows in enumerate(parts):
            added = [change(chance, keys, part, rows) for _ in range(chance.choice([2, 4, 9]))]
            statements += added
            done[part].append(added)
        replica.run(*statements)
        found = replica.target.rows(f"SELECT part, {text}, v FROM t WHERE {live}")
        for part, rows in enumerate(parts):
            held = sorted((number(key), v) for at, key, v in found if at == part)
            assert held == sorted(row for row in rows.items() if mode != "filter" or row[1] == 1), str(done[part])


@pytest.mark.parametrize(("of", "before", "after"), [("numeric", "1.0", "1.00"), ("interval", "1 mon", "30 days")])
def test_a_key_whose_new_spelling_came_with_a_copy_can_be_deleted(new_replica, of, before, after):
    replica = new_replica("postgres", "postgres")
    replica.run(f"CREATE TABLE t (k {of} PRIMARY KEY, v int)", f"INSERT INTO t VALUES ('{before}', 1)")
    replica.run(f"UPDATE t SET k = '{after}'", full_refresh=["t"])
    replica.run("DELETE FROM t")
    assert replica.target.all("t") == []
