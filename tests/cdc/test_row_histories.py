"""Seeded histories of key changes, handovers and cascades give one result, however they fall into runs."""

import os
import random
from contextlib import suppress

import pytest

from tests.support.databases import ANALYTIC, DRIVER_ERRORS
from tests.support.equality import assert_same

from .replica import Replica, totals

SEEDS = range(1 + int(os.environ.get("STREAMS_SOAK", "0")))
ANALYTIC_ROUTES = [("mariadb", "duckdb")]
if len(SEEDS) > 1:
    ANALYTIC_ROUTES = [(source, target) for source in ("postgres", "mariadb") for target in ANALYTIC]
FOLLOWS = "ON DELETE CASCADE ON UPDATE CASCADE"
SCHEMA = (
    "CREATE TABLE teams (id integer PRIMARY KEY, code integer NOT NULL UNIQUE, body text)",
    "CREATE TABLE people (id integer PRIMARY KEY, team integer, body text, "
    f"FOREIGN KEY (team) REFERENCES teams (id) {FOLLOWS})",
    "CREATE TABLE badges (person integer, n integer, body text, PRIMARY KEY (person, n), "
    f"FOREIGN KEY (person) REFERENCES people (id) {FOLLOWS})",
    "CREATE TABLE desks (id integer PRIMARY KEY, person integer, body text, "
    "FOREIGN KEY (person) REFERENCES people (id) ON DELETE SET NULL ON UPDATE SET NULL)",
    "CREATE TABLE rooms (code integer, n integer, body text, PRIMARY KEY (code, n), "
    f"FOREIGN KEY (code) REFERENCES teams (code) {FOLLOWS})",
    "CREATE TABLE nodes (id integer PRIMARY KEY, up integer, body text, "
    f"FOREIGN KEY (up) REFERENCES nodes (id) {FOLLOWS})",
)
COLUMNS = {"teams": ("id", "code"), "people": ("id", "team"), "badges": ("person", "n"), "desks": ("id", "person")}
COLUMNS |= {"rooms": ("code", "n"), "nodes": ("id", "up")}


FIRST_ROWS = [f"INSERT INTO {table} VALUES (1, 1, ''), (2, 2, ''), (3, 1, '')" for table in COLUMNS]
FIRST_ROWS[0] = "INSERT INTO teams VALUES (1, 1, ''), (2, 2, ''), (3, 3, '')"


def key_of(table, row):
    return row[:2] if "n" in COLUMNS[table] else row[:1]


def statement(chance):
    """It may break a constraint, and is then left out."""
    table = chance.choice(list(COLUMNS))
    (first, second), (a, b, c) = COLUMNS[table], (chance.randint(1, 6) for _ in range(3))
    # PostgreSQL keeps a long value out of line, and out of the log while it does not change.
    body = chance.randbytes(chance.choice([2, 3000])).hex()
    one = f"{first} = {a}" + (f" AND n = {c}" if second == "n" else "")
    choices = {
        f"INSERT INTO {table} VALUES ({a}, {b}, '{body}')": 20,
        f"UPDATE {table} SET {first} = {b} WHERE {one}": 8,
        f"UPDATE {table} SET {second} = {b} WHERE {one}": 5,
        f"UPDATE {table} SET body = '{body}' WHERE {one}": 3,
        f"DELETE FROM {table} WHERE {one}": 3,
        f"TRUNCATE TABLE {chance.choice(['badges', 'desks'])}": 0.2,
    }
    return chance.choices(list(choices), list(choices.values()))[0]


class Model:
    """What soft_delete should hold, from the source's rows before and after each statement."""

    def __init__(self, source, keeping_old_keys):
        self.source, self.keeping_old_keys = source, keeping_old_keys
        self.live = {table: {} for table in COLUMNS}
        self.stamped = {table: {} for table in COLUMNS}

    def note(self, sql):
        for table, before in self.live.items():
            now = {key_of(table, row): row for row in self.source.all(table)}
            gone = {key: row for key, row in before.items() if key not in now}
            if not sql.startswith("UPDATE") or table in self.keeping_old_keys:
                self.stamped[table] |= gone
            self.stamped[table] = {key: row for key, row in self.stamped[table].items() if key not in now}
            self.live[table] = now

    def rows(self, table):
        live, stamped = self.live[table].values(), self.stamped[table].values()
        return {*((*row, False) for row in live), *((*row, True) for row in stamped)}


def play(source, chance, statements, after_each=bool):
    for _ in range(statements):
        with suppress(*DRIVER_ERRORS):
            source.run(sql := statement(chance))
            after_each(sql)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_target_ends_equal_without_a_copy(replica, seed):
    chance = random.Random(f"{replica.source.engine} {replica.target.engine} {seed}")
    replica.options |= {"foreign_keys": seed % 3 < 2, "cascade": seed % 2 == 1}
    replica.run(*SCHEMA, *FIRST_ROWS)
    replica.target.run(*(f"ALTER TABLE {table} ADD COLUMN note integer" for table in COLUMNS))
    for statements in (200, 60):
        play(replica.source, chance, statements)
        assert totals(replica.run())[0] == 0
        assert_same(replica.source, replica.target)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("route", ANALYTIC_ROUTES, ids="-".join)
def test_a_target_that_enforces_no_key_ends_equal_without_a_copy(new_replica, route, seed):
    test_the_target_ends_equal_without_a_copy(new_replica(*route), seed)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "route",
    [
        ("postgres", "postgres", True),
        ("postgres", "sqlite", False),
        ("mariadb", "postgres", False),
        ("mariadb", "mariadb", True),
        *((*route, False) for route in ANALYTIC_ROUTES if len(SEEDS) > 1),
    ],
    ids=lambda route: "-".join(route[:2]),
)
def test_soft_delete_gives_one_result_however_changes_fall_into_runs(new_db, route, seed):
    source, target, foreign_keys = route
    chance, source = random.Random(f"{route} {seed}"), new_db(source).run(*SCHEMA, *FIRST_ROWS)
    often, once = (Replica(source, new_db(target)) for _ in range(2))
    for replica in (often, once):
        replica.options |= {"soft_delete": "gone", "foreign_keys": foreign_keys}
        replica.run()
    model = Model(source, {"teams", "people", "nodes"} if foreign_keys else set())
    model.note("INSERT")

    def after_each(sql):
        model.note(sql)
        if chance.random() < (1 if seed % 4 == 3 else 0.02):
            often.run()

    play(source, chance, 220, after_each)

    assert any(model.stamped.values())
    for replica in (often, once):
        assert totals(replica.run())[0] == 0
        for table in COLUMNS:
            found = {(*row[:-1], row[-1] is not None) for row in replica.target.all(table)}
            assert found == model.rows(table), table


@pytest.mark.parametrize("target", ["postgres", "sqlite"])
def test_deleted_rows_free_their_values_in_an_index_of_the_live_ones(new_replica, target):
    replica = new_replica("mariadb", target)
    replica.start(soft_delete="gone")
    replica.target.run("CREATE UNIQUE INDEX live ON items (name) WHERE gone IS NULL")

    replica.run(
        *("UPDATE items SET name = 'gold' WHERE id = 1", "DELETE FROM items WHERE id = 1"),
        *("INSERT INTO items VALUES (4, 'gold', 4)", "DELETE FROM items WHERE id = 4"),
        "UPDATE items SET name = 'gold' WHERE id = 2",
    )

    rows = replica.target.rows("SELECT id, name, gone IS NULL FROM items ORDER BY id")
    assert rows == [(1, "gold", False), (2, "gold", True), (3, None, True), (4, "gold", False)]
