"""Every schema policy, write mode and state of the target."""

from itertools import product

import pytest

from airflow_streams_provider import ConfigError, Table
from airflow_streams_provider.core.plan import Removal

from .outcomes import KEEP, ONE_DAY, action, destroys, load, outline, refused
from .support import SQL_ENGINES, plan
from .tables import DATED, KEY, existing, filled, history, table

POLICIES = ["fail_if_exists", "validate_existing", "create_missing_only", "drop_and_recreate", "evolve", "ignore"]
# Into a table with rows: the key, whether rows are inserted and updated, which are removed, and what is lost.
MODES = {
    "fail_if_not_empty": ((), True, False, None, []),
    "append": ((), True, False, None, []),
    "truncate_and_load": ((), True, False, None, ["t: all its rows"]),
    "upsert": (("id",), True, True, None, []),
    "replace": (("id",), True, True, None, []),
    "update": (("id",), False, True, None, []),
    "delete": (("id",), False, False, Removal.MATCHED, ["t: its rows whose keys the source holds"]),
    "replace_window": (
        ("id",),
        True,
        True,
        Removal.MISSING,
        ["t: its rows that the source lacks, within day from 2024-01-01 up to 2024-01-02"],
    ),
}
STATES = {
    "missing": [],
    "empty": [existing("t", DATED)],
    "filled": [filled("t", DATED)],
    "incompatible": [filled("t", f"{KEY}, day date")],
    "unfinished": [existing("t", DATED, unfinished=True, history=history("a run that failed"))],
    "ours": [existing("t", DATED, unfinished=True, history=history())],
}


def planned(mode, state, engine="postgres", **options):
    if mode == "replace_window":
        options |= {"tables": [Table("t", window="day")], **ONE_DAY}
    return plan([table("t", DATED)], STATES[state], engine, write_mode=mode, **options)


def refusal(policy, mode, state):
    has_rows = state in ("filled", "incompatible")
    if policy == "drop_and_recreate":
        return None
    if state == "missing":
        return "table is missing" if policy in ("validate_existing", "ignore") else None
    if policy == "fail_if_exists" and state not in ("unfinished", "ours"):
        return "The table exists"
    if state == "incompatible" and policy != "evolve" and mode != "delete":
        return "'n' is missing"
    return "has rows" if has_rows and mode == "fail_if_not_empty" else None


def expected_action(policy, state):
    if state == "missing":
        return "create"
    if policy == "drop_and_recreate" and state != "ours":
        return "recreate"
    return "evolve" if (policy, state) == ("evolve", "incompatible") else "keep"


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("policy", POLICIES)
def test_the_policy_and_the_mode_decide_the_outcome(policy, mode, state):
    for engine in SQL_ENGINES:
        # Oracle can neither roll a drop back nor swap tables.
        options = {"schema_policy": policy, "atomic": (engine, policy) != ("oracle", "drop_and_recreate")}
        if (policy, mode) == ("drop_and_recreate", "replace_window"):
            with pytest.raises(ConfigError, match="wipe its history"):
                planned(mode, state, engine, **options)
            continue
        made = planned(mode, state, engine, **options)
        if words := refusal(policy, mode, state):
            refused(made, words)
            continue
        assert action(made) == expected_action(policy, state), engine

        key, inserts, updates, removal, lost = MODES[mode]
        rules = load(made)
        assert (rules.key, rules.inserts, rules.updates, rules.removal) == (key, inserts, updates, removal), engine
        is_new = action(made) in ("create", "recreate")
        had_rows = state in ("filled", "incompatible")
        assert rules.empties == (mode == "truncate_and_load" and not is_new), engine
        assert rules.starts_empty == (is_new or rules.empties or not had_rows), engine
        if action(made) == "recreate":
            assert destroys(made) == ["t: the table and all its rows" if had_rows else "t: the table"], engine
        else:
            assert destroys(made) == (lost if had_rows else []), engine


@pytest.mark.parametrize(
    ("mode", "state", "expected"),
    [
        ("fail_if_not_empty", "missing", ["Create t", "Copy t", "AddConstraints t", "Analyze t"]),
        ("fail_if_not_empty", "empty", ["Copy t"]),
        ("fail_if_not_empty", "unfinished", ["Copy t", "AddConstraints t", "Analyze t"]),
        ("append", "filled", ["Copy t"]),
        ("truncate_and_load", "empty", ["Empty t", "Copy t"]),
        ("truncate_and_load", "filled", ["CheckShrink t", "Empty t", "Copy t"]),
        ("upsert", "missing", ["Create t", "Copy t", "AddConstraints t", "Analyze t"]),
        ("upsert", "empty", ["Copy t"]),
        ("upsert", "filled", ["Stage t", "Merge t"]),
        ("replace", "filled", ["Stage t", "Merge t"]),
        ("update", "empty", ["Stage t", "Merge t"]),
        ("update", "filled", ["Stage t", "Merge t"]),
        ("delete", "filled", ["Stage t", "Remove t"]),
        ("replace_window", "empty", ["Copy t"]),
        ("replace_window", "filled", ["Stage t", "Remove t", "Merge t"]),
    ],
)
def test_the_steps_of_each_mode(mode, state, expected):
    assert outline(planned(mode, state, **KEEP)) == expected


@pytest.mark.parametrize("policy", ["fail_if_exists", "validate_existing", "evolve", "ignore"])
def test_a_policy_that_lets_a_table_be_leaves_the_steps_to_the_mode(policy):
    """So the servers need not run each mode under each policy."""
    for engine, mode, state in product(["postgres", "mariadb", "sqlite"], MODES, ["missing", "empty", "filled"]):
        if not refusal(policy, mode, state):
            assert (
                planned(mode, state, engine, schema_policy=policy).steps == planned(mode, state, engine, **KEEP).steps
            )


def test_insert_is_another_name_for_append():
    assert planned("insert", "filled", **KEEP) == planned("append", "filled", **KEEP)
