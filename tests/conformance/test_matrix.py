"""Schema policies, write modes and states of the target, on servers. tests/planner decides every combination."""

import os
from itertools import product

import pytest

from airflow_streams_provider import Table
from tests.support.databases import ANALYTIC, ENGINES
from tests.support.own_servers import OWN
from tests.support.streams import run

from .features import ENFORCED_KEYS, has
from .tables import NEW, OLD, make, refused

POLICIES = ["fail_if_exists", "validate_existing", "create_missing_only", "drop_and_recreate", "evolve", "ignore"]
COLUMNS = "id integer NOT NULL PRIMARY KEY, n integer, day date"
UNDER_WINDOW = {"window_start": "2024-01-01", "window_end": "2024-01-02"}
INTO_FILLED = {
    "fail_if_not_empty": "has rows",
    "append": [(0, 0), *NEW],
    "truncate_and_load": NEW,
    "upsert": [*NEW, (4, -4)],
    "replace": [*NEW, (4, -4)],
    "update": [(2, 20), (3, 30), (4, -4)],
    "delete": [(4, -4)],
    "replace_window": NEW,
}


STATES = ["missing", "empty", "filled", "incompatible"]


def needs_a_server(policy, mode, state):
    """Each other combination is refused like one of these, or has the same steps."""
    if mode == "upsert":
        return True
    if state == "incompatible":
        return policy == "evolve" or (policy, mode) == ("create_missing_only", "delete")
    return policy == "create_missing_only" or (policy, state) == ("drop_and_recreate", "filled")


def combinations():
    every = list(product(POLICIES, INTO_FILLED, STATES))
    return every if os.environ.get("STREAMS_SOAK") else [case for case in every if needs_a_server(*case)]


def dated(rows):
    return [(*row, "2024-01-01") for row in rows]


def expected(policy, mode, state):
    """The rows that the target ends with, or words of the refusal."""
    into_empty = [] if mode in ("update", "delete") else NEW
    if policy == "drop_and_recreate":
        return "wipe its history" if mode == "replace_window" else into_empty
    if state == "missing":
        return "is missing" if policy in ("validate_existing", "ignore") else into_empty
    if policy == "fail_if_exists":
        return "The table exists"
    if state == "incompatible" and policy != "evolve" and mode != "delete":
        return "'n' is missing"
    return into_empty if state == "empty" else INTO_FILLED[mode]


@pytest.fixture(scope="module")
def origin(new_shared_db):
    return make(new_shared_db("postgres"), dated(NEW), COLUMNS)


@pytest.fixture(scope="module", params=[*ENGINES, *ANALYTIC, *OWN])
def shared_target(request, new_shared_db):
    return new_shared_db(request.param)


@pytest.mark.parametrize(("policy", "mode", "state"), combinations())
def test_the_policy_and_the_mode_decide_the_outcome(origin, shared_target, policy, mode, state):
    target = shared_target.run("DROP TABLE IF EXISTS t", "DROP TABLE IF EXISTS _streams_ledger")
    old = dated([(0, 0)] if mode == "append" else OLD)
    if state == "incompatible":
        make(target, [(key, day) for key, _, day in old], "id integer NOT NULL PRIMARY KEY, day date")
    elif state != "missing":
        make(target, old if state == "filled" else [], COLUMNS)
    options = {"schema_policy": policy, "write_mode": mode}
    if mode == "replace_window":
        options |= {"tables": [Table("t", window="day")], **UNDER_WINDOW}
    outcome = expected(policy, mode, state)

    if isinstance(outcome, str):
        with refused(target, outcome):
            run(origin, target, **options)
        return
    (report,) = run(origin, target, **options)["tables"]
    assert report["rows_read"] == 3
    assert target.tables() == ["t"]
    assert target.indexes("t") if has(target, ENFORCED_KEYS) else target.key("t") == ["id"]
    if state == "incompatible" and mode == "delete":
        assert target.rows("SELECT id FROM t") == [(key,) for key, _ in outcome]
        return
    if state == "incompatible":  # a row that is not written has nothing in the added column
        outcome = [row if row in NEW else (row[0], None) for row in outcome]
    assert target.rows("SELECT id, n FROM t ORDER BY id") == outcome
