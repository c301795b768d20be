"""What holds for every plan, checked on generated inputs."""

import os
from collections import Counter

import pytest

from airflow_streams_provider import StreamError
from airflow_streams_provider.core import plan as p

from .generator import case, shaped_case
from .outcomes import names, tables_in
from .support import ANALYTIC, LAKES, SQL_ENGINES, plan

MATCHING_KEYS = (*SQL_ENGINES, *ANALYTIC)
SEEDS = 1000 * int(os.environ.get("STREAMS_SOAK", "1"))
pytestmark = pytest.mark.xdist_group("planner")  # so that one worker makes the plans


@pytest.fixture(scope="module")
def plans():
    """The seed, the arguments and the plan of each case. Any exception but a `StreamError` fails."""
    made = []
    for seed in range(SEEDS * 3 // 2):
        try:
            arguments = case(seed) if seed < SEEDS else shaped_case(seed)
            made.append((seed, arguments, plan(**arguments)))
        except StreamError:
            continue
    return made


@pytest.fixture(scope="module")
def runnable(plans):
    """The plans without errors, for targets that change rows with SQL."""
    return [(seed, given, made) for seed, given, made in plans if not made.errors and given["engine"] in MATCHING_KEYS]


def losing_rows(given, made):
    """The tables with rows that a step drops, empties, replaces or deletes from."""
    losers = set()
    for step in made.steps:
        match step:
            case p.Drop() | p.Empty() | p.RemoveFiles():
                losers.update(tables_in(step))
            case p.Publish():
                losers.update(names(swap.table for swap in step.swaps if swap.retired))
            case p.Remove():
                losers.update(names(load for load in step.loads if not load.soft_delete))
    return losers & {one.like.name.name for one in given["target"] if one.rows}


def positions(made, *kinds):
    """For each table, where the steps of these kinds stand. Copies into temporary tables don't count."""
    found = {}
    for position, step in enumerate(made.steps):
        if isinstance(step, kinds) and not getattr(step, "temporary", False):
            for name in tables_in(step):
                found.setdefault(name, []).append(position)
    return found


def test_the_cases_reach_every_kind_of_step_and_many_refusals(plans, runnable):
    kinds = Counter(type(step).__name__ for _, _, made in runnable for step in made.steps)
    expected = {"CheckShrink", "Drop", "Create", "Restore", "Alter", "CreateStaging", "Publish", "Empty", "Copy"}
    expected |= {"FillStaging", "Merge", "Remove", "CheckReferences", "SwitchTriggers", "AdvanceSequences"}
    expected |= {"RunSql", "WriteSql", "AddConstraints", "Analyze", "RemoveFiles", "Reshape"}
    assert expected <= kinds.keys()
    assert len(plans) > SEEDS * 0.85
    assert SEEDS * 0.25 < len(runnable) < SEEDS * 0.6


def test_planning_twice_gives_equal_plans(plans):
    for seed, _, made in plans[:200]:
        assert plan(**case(seed)) == made, seed


def test_a_protected_connection_loses_nothing(plans):
    for seed, given, made in plans:
        if made.errors or not given["state"].get("protected"):
            continue
        if "soft_delete" not in given:
            assert made.destroys == (), seed
        if given["engine"] in MATCHING_KEYS:
            assert not losing_rows(given, made), seed
            assert not any(isinstance(step, p.Drop | p.Empty | p.RunSql | p.WriteSql) for step in made.steps), seed


def test_whatever_a_step_destroys_is_listed(runnable):
    for seed, given, made in runnable:
        listed = {table.name for table, _ in made.destroys}
        for name in losing_rows(given, made) - listed:
            assert any(f"{name}, which refers to it" in what for _, what in made.destroys), (seed, name)


def test_an_unselected_table_loses_rows_only_with_cascade(runnable):
    for seed, given, made in runnable:
        if not given.get("cascade"):
            assert losing_rows(given, made) <= set(names(made.tables)), seed
            assert not any(step.foreign_keys for step in made.steps if isinstance(step, p.Drop)), seed


def test_a_table_that_would_be_wiped_is_guarded_unless_that_is_waived(runnable):
    for seed, given, made in runnable:
        waived = given.get("allow_empty") or given.get("structure_only") or given.get("mode") == "cdc"
        if waived or any(table.allow_empty or table.window for table in given["tables"]):
            continue
        guarded = positions(made, p.CheckShrink)
        for table in made.tables:
            wiped = table.action == "recreate" or (table.load and table.load.empties)
            mirrored = table.load and table.load.removal is p.Removal.MISSING
            assert (table.name.name in guarded) == bool(table.had_rows and (wiped or mirrored)), seed


def test_guards_come_before_every_other_step(runnable):
    for seed, _, made in runnable:
        is_guard = [isinstance(step, p.CheckShrink) for step in made.steps]
        assert is_guard == sorted(is_guard, reverse=True), seed


def test_the_phases_follow_each_other(runnable):
    order = list(p.Phase)
    for seed, _, made in runnable:
        phases = [order.index(step.phase) for step in made.steps if not isinstance(step, p.FillStaging)]
        assert phases == sorted(phases), seed


def standing_keys(made):
    """The foreign keys between two loaded tables that stand while rows are written, but for those of a cycle."""
    loaded = {table.name for table in made.tables if table.load}
    renewed = {table.name for table in made.tables if table.is_new}
    keys = [key for table in made.tables if table.found for key in table.found.foreign_keys]
    keys += [key for table in made.tables if table.is_new for key in table.built.foreign_keys]
    links = {(key.table.name, key.parent.name) for key in keys if {key.table, key.parent} <= loaded}
    ancestors = set(links)
    for _ in made.tables:
        ancestors |= {(child, far) for child, near in ancestors for other, far in links if other == near}
    kept = set(names(loaded - renewed))
    return [(child, parent) for child, parent in links if (parent, child) not in ancestors and {child, parent} <= kept]


def test_parents_are_written_before_their_children(runnable):
    compared = 0
    for seed, _, made in runnable:
        written = positions(made, p.Copy, p.Merge)
        for child, parent in standing_keys(made):
            if child in written and parent in written:
                assert max(written[parent]) < min(written[child]), seed
                compared += 1
    assert compared > 30


def test_children_lose_rows_before_their_parents(runnable):
    for seed, _, made in runnable:
        removed = positions(made, p.Remove)
        emptied = [names(step.deleted) for step in made.steps if isinstance(step, p.Empty)]
        for child, parent in standing_keys(made):
            if child in removed and parent in removed:
                assert max(removed[child]) < max(removed[parent]), seed
            for order in emptied:
                if child in order and parent in order:
                    assert order.index(child) < order.index(parent), seed


def test_each_load_reads_the_source_once(runnable):
    for seed, _, made in runnable:
        reads = Counter()
        for step in made.steps:
            if isinstance(step, p.Copy) and step.load.filled_staging:
                continue
            if isinstance(step, p.Copy | p.FillStaging | p.WriteSql):
                reads.update(tables_in(step))
        assert reads == Counter(names(table for table in made.tables if table.load)), seed


def test_rows_are_staged_before_they_are_merged(runnable):
    for seed, _, made in runnable:
        staged = set()
        for step in made.steps:
            if isinstance(step, p.FillStaging) or (isinstance(step, p.Copy) and step.temporary):
                staged.update(tables_in(step))
            elif isinstance(step, p.Merge):
                assert set(tables_in(step)) <= staged, seed
            elif isinstance(step, p.Remove):
                assert set(names(load for load in step.loads if load.key)) <= staged, seed


def test_a_key_that_no_index_guards_is_checked_unless_it_cannot_repeat(runnable):
    straight = 0
    for seed, given, made in runnable:
        for step in made.steps if given["engine"] in ANALYTIC else ():
            if isinstance(step, p.Copy) and not step.temporary and step.load.target.key:
                load, source = step.load, step.load.read.table
                key = [load.source_names[name] for name in load.target.key if name != "_valid_from"]
                is_checked_in_its_files = given["engine"] in LAKES and load.may_repeat_keys and load.key
                assert load.starts_empty, seed
                assert is_checked_in_its_files or (source.is_unique(key) and not source.loose), seed
                straight += 1
            for load in step.loads if isinstance(step, p.Merge) else ():
                if load.inserts and load.target.key and not load.starts_empty:
                    assert load.skips_present or load.refuses_present, seed
                assert set(load.target.key) - {"_valid_from"} in (set(), set(load.key)), seed
    assert straight > 20


def test_a_swap_publishes_every_table_in_one_step_and_touches_none_before(runnable):
    for seed, given, made in runnable:
        if published := [step for step in made.steps if isinstance(step, p.Publish)]:
            assert given["engine"] in ("mariadb", "mysql"), seed
            assert [sorted(tables_in(step)) for step in published] == [sorted(names(made.tables))], seed
            assert not positions(made, p.Drop, p.Create, p.Alter, p.Empty, p.Remove), seed


def test_triggers_that_are_turned_off_are_turned_on_again(runnable):
    for seed, _, made in runnable:
        switches = [step.on for step in made.steps if isinstance(step, p.SwitchTriggers)]
        assert switches in ([], [False, True]), seed


def test_work_that_an_earlier_try_committed_is_not_done_again(runnable):
    for seed, _, made in runnable:
        done = set(names(table for table in made.tables if table.done))
        assert not done & positions(made, p.Copy, p.Merge, p.Remove, p.Drop, p.CheckShrink).keys(), seed


def test_evolve_takes_no_column_away_and_makes_none_required(runnable):
    for seed, _, made in runnable:
        for table in made.tables:
            if table.action == "evolve":
                assert table.found.by_name.keys() <= table.target.by_name.keys(), seed
                assert all(after.nullable for before, after in table.changes if before and before.nullable), seed
