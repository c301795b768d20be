"""No plan reaches the rows of another shard."""

import os
import re
from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from airflow_streams_provider import ConfigError, StreamError, Table
from airflow_streams_provider.core import plan as p
from airflow_streams_provider.core.planning.strategies import emptying
from airflow_streams_provider.core.schema import IndexPart
from airflow_streams_provider.core.spec import StreamSpec

from .generator import case
from .outcomes import APPEND, MIRROR, REFRESH, UPSERT, accepted, destroys, refused
from .support import SQL_ENGINES, _dialect, plan
from .tables import ITEMS, KEYLESS, existing, filled, table

SEEDS = 400 * int(os.environ.get("STREAMS_SOAK", "1"))
SHARD = {"tenant": "t01"}


def shared(like, *, keys=True, foreign_keys=True, column="tenant varchar(64) not null"):
    """The table with a shard's column, which leads its keys unless told otherwise."""
    like = replace(like, columns=(*table("t", column, engine=like.engine).columns, *like.columns))
    if keys:
        like = replace(like, indexes=tuple(replace(i, parts=(IndexPart("tenant"), *i.parts)) for i in like.indexes))
    if foreign_keys:
        links = tuple(
            replace(key, columns=("tenant", *key.columns), parent_columns=("tenant", *key.parent_columns))
            for key in like.foreign_keys
        )
        like = replace(like, foreign_keys=links)
    return like


def sharded_case(seed):
    given, random = case(seed), Random(seed)
    if given.get("schema_policy") == "drop_and_recreate":
        given["schema_policy"] = "create_missing_only"
    for option in ("pre_sql", "write_sql"):  # the user's own SQL can do anything
        given.pop(option, None)
    if given["engine"] == "files" and random.random() < 0.7:  # most other layouts are refused beside the old files
        del given["to"]
    target = []
    for one in given["target"]:
        like = shared(one.like, keys=random.random() < 0.9, foreign_keys=random.random() < 0.8)
        target.append(replace(one, like=like) if random.random() < 0.97 else one)
    given["state"]["empty_shards"] = {one.like.name.name for one in target if random.random() < 0.2}
    return given | {"target": target, "shard": SHARD}


@pytest.fixture(scope="module")
def runnable():
    made = []
    for seed in range(SEEDS):
        try:
            given = sharded_case(seed)
            made.append((seed, given, plan(**given)))
        except StreamError:
            continue
    return [(seed, given, one) for seed, given, one in made if not one.errors]


@pytest.mark.xdist_group("planner")
def test_every_statement_that_changes_rows_names_the_shard(runnable):
    verbs = Counter()
    for seed, given, made in runnable:
        if given["engine"] not in SQL_ENGINES:
            continue
        dialect = _dialect(given["engine"], None)
        new = {one.name for one in made.tables if one.action == "create"}
        for step in made.steps:
            assert not isinstance(step, p.Drop), seed
            assert not isinstance(step, p.Publish) or {swap.table.name for swap in step.swaps} <= new, seed
            if not isinstance(step, p.Empty | p.Merge | p.Remove):
                continue
            for sql in "\n".join(dialect.statements(step)).splitlines():
                assert "TRUNCATE" not in sql, seed
                if verb := re.search(r"\b(DELETE|UPDATE|MERGE)\b", sql):
                    plain = re.sub(r'["`\[\]]|\bN(?=\')', "", sql).lower()
                    assert re.search(r"tenant = 't01'|t\.tenant = s\.tenant|\(t\.tenant, .*\) in \(", plain), (
                        seed,
                        sql,
                    )
                    verbs[type(step).__name__, verb[1]] += 1
    assert min(verbs[kind] for kind in [("Empty", "DELETE"), ("Remove", "DELETE"), ("Merge", "UPDATE")]) > 5


@pytest.mark.xdist_group("planner")
def test_no_delete_sets_off_a_foreign_key_that_lacks_the_shard(runnable):
    for seed, given, made in runnable:
        deleted = {one.name.name for step in made.steps if isinstance(step, p.Empty) for one in step.deleted}
        removals = [load for step in made.steps if isinstance(step, p.Remove) for load in step.loads]
        deleted |= {load.name.name for load in removals if not load.soft_delete}
        for key in (key for one in given["target"] if not one.unfinished for key in one.like.foreign_keys):
            if key.cascades and key.parent.name in deleted:
                assert ("tenant" in key.columns, key.on_delete) == (True, "CASCADE"), seed


@pytest.mark.xdist_group("planner")
def test_files_and_doris_replace_nothing_but_the_shard(runnable):
    removals = 0
    for seed, given, made in runnable:
        for step in made.steps if given["engine"] not in SQL_ENGINES else ():
            if isinstance(step, p.RemoveFiles):
                assert [(column.name, value) for column, value in step.scope.equal] == [("tenant", "t01")], seed
                removals += 1
            elif isinstance(step, p.Publish):
                assert not any(swap.retired for swap in step.swaps), seed
            elif isinstance(step, p.Copy) and given["engine"] == "doris":
                assert "tenant" in (step.load.target.key or ["tenant"]), seed
                assert not step.load.empties and step.load.removal in (None, p.Removal.MATCHED), seed
    assert removals


def test_the_invariant_catches_a_strategy_that_forgets_the_shard(monkeypatch):
    monkeypatch.setattr(emptying, "_truncatable", lambda work, wanted: set(wanted))
    refused(plan(target=[filled(shared(table()))], shard=SHARD, **REFRESH), "also those of other shards")


def test_the_losses_name_the_shard_and_an_empty_shard_has_none():
    target = [filled(shared(table()))]
    made = accepted(plan(target=target, shard=SHARD, **REFRESH))
    assert destroys(made) == ["t: all its rows, in the shard tenant='t01'"]
    assert destroys(plan(target=target, shard=SHARD, state={"empty_shards": {"t"}}, **REFRESH)) == []


@pytest.mark.parametrize("policy", ["create_missing_only", "evolve", "ignore"])
def test_a_table_without_the_shards_column_is_refused(policy):
    refused(
        plan(target=[filled()], shard=SHARD, schema_policy=policy, write_mode="append"), "column 'tenant' is missing"
    )


@pytest.mark.parametrize(
    ("column", "reason"),
    [("tenant varchar(64) case-insensitive", "case-insensitive"), ("tenant integer", "can't hold 't01'")],
)
def test_a_column_that_could_merge_shards_is_refused(column, reason):
    like = shared(table(engine="mariadb"), column=column)
    target = filled(like, column_fields={"tenant": {"folding": like.columns[0].folding}})
    refused(plan(target=[target], engine="mariadb", shard=SHARD, **APPEND), reason)


def test_rows_are_not_matched_by_a_key_of_the_target_that_lacks_the_shard():
    target = [filled(shared(table(), keys=False))]
    refused(plan([table("t", KEYLESS)], target, shard=SHARD, **UPSERT), r"matched by \(id\), which lacks tenant")
    accepted(plan(target=target, shard=SHARD, **REFRESH))


@pytest.mark.parametrize("options", [REFRESH, MIRROR])
def test_not_even_cascade_follows_a_foreign_key_that_lacks_the_shard(options):
    notes = shared(table("notes", f"{ITEMS} references t on delete cascade"), foreign_keys=False)
    made = plan(target=[filled(shared(table())), filled(notes)], shard=SHARD, cascade=True, **options)
    refused(made, "notes: Its foreign key .* lacks tenant")


def test_a_shard_does_not_drop_a_table_that_a_failed_run_left():
    left = existing(shared(table("t", "id integer primary key, n smallint")), unfinished=True)
    made = refused(plan(target=[left], shard=SHARD, **UPSERT), "Column 'n' is smallint")
    assert not any(isinstance(step, p.Drop) for step in made.steps)


@pytest.mark.parametrize("options", [REFRESH, MIRROR])
def test_doris_refuses_the_modes_that_swap_a_whole_table(options):
    target = [filled(shared(table()))]
    refused(plan(target=target, engine="doris", shard=SHARD, **options), "can't delete one shard's rows")
    accepted(plan(target=target, engine="doris", shard=SHARD, **UPSERT))


def test_a_windows_index_serves_although_the_shard_leads_it():
    like = shared(table("t", f"{ITEMS}, day date indexed"))
    window = {"write_mode": "replace_window", "window_start": "2024-01-01", "window_end": "2024-01-02"}
    source = [table("t", f"{ITEMS}, day date indexed")]
    made = plan(source, [filled(like)], shard=SHARD, tables=[Table("t", window="day")], **UPSERT | window)
    assert accepted(made).warnings == []


@pytest.mark.parametrize("shard", [{"tenant": "a "}, {"tenant": "a\0"}, {"tenant": 2**63}, {"a": 1, "A": 2}], ids=repr)
def test_a_shard_that_no_table_could_keep_apart_is_refused(shard):
    with pytest.raises(ConfigError, match="shard"):
        StreamSpec(source="source", target="target", shard=shard)


def test_two_spellings_of_one_shard_share_their_state_and_two_shards_do_not():
    shards = [{"a": 1, "b": "x"}, {"B": "x", "a": "1"}, {"a": 1, "b": "X"}, {}]
    one, same, other, whole = (StreamSpec(source="s", target="t", name="n", shard=shard).state_name for shard in shards)
    assert (one == same, len({one, other, whole}), whole) == (True, 3, "n")
