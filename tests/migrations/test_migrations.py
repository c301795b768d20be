"""Under `evolve`, a CDC stream follows any history of migrations and row changes.

STREAMS_SEEDS=7 or 0-99,205 chooses the seeds. With STREAMS_SHRINK=1, a failing history is cut down to the statements
that matter, which takes a minute or two.
"""

import os
from dataclasses import replace

import pytest

from airflow_streams_provider.transfer.cdc.recovery import Recovery
from airflow_streams_provider.transfer.cdc.tracker import TableTracker
from tests.support.databases import ANALYTIC

from .playing import HistoryError, Route, play
from .shrinking import shrink


def seeds(usual, soak):
    if chosen := os.environ.get("STREAMS_SEEDS"):
        spans = [span.split("-") for span in chosen.split(",")]
        return [seed for span in spans for seed in range(int(span[0]), int(span[-1]) + 1)]
    return range(soak if os.environ.get("STREAMS_SOAK") else usual)


def check(new_db, seed, test, **how):
    try:
        play(new_db, seed, **how)
    except HistoryError as error:
        shown = shrink(error) if os.environ.get("STREAMS_SHRINK") else error
        shown.add_note(f"-- To shrink it: STREAMS_SHRINK=1 STREAMS_SEEDS={seed} pytest tests/migrations -k {test}")
        raise shown from shown.__cause__


@pytest.mark.parametrize("seed", seeds(usual=12, soak=2000))
def test_the_target_equals_the_source_after_any_history(new_db, seed):
    check(new_db, seed, "any_history")


@pytest.mark.parametrize("seed", seeds(usual=4, soak=200))
def test_harmless_migrations_copy_nothing(new_db, seed):
    check(new_db, seed, "harmless", harmless=True)


@pytest.mark.parametrize("seed", seeds(usual=4, soak=400))
def test_without_evolve_each_stop_gives_a_way_on(new_db, seed):
    way_on = ["statements", "statements", "full_refresh"][seed // 6 % 3]
    check(new_db, seed, "way_on", route=replace(Route.of(seed), way_on=way_on))


@pytest.mark.parametrize("seed", seeds(usual=2, soak=600))
def test_a_shaped_stream_follows_or_stops_and_loses_nothing(new_db, seed):
    route = Route.of(seed)
    shaping = ["history", "shard", "named"][(seed + seed // 6) % 3]
    route = replace(route, shaping=shaping, soft_delete=route.soft_delete and shaping != "history")
    check(new_db, seed, "shaped", route=route, harmless=seed % 5 == 4)


@pytest.mark.parametrize("seed", seeds(usual=0, soak=240))
def test_duckdb_and_the_lakes_follow_too(new_db, seed):
    shaping = [None, None, "history", "shard"][seed // 6 % 4]
    route = replace(Route.of(seed), target=ANALYTIC[seed % 3], shaping=shaping)
    route = replace(route, soft_delete=route.soft_delete and shaping != "history")
    check(new_db, seed, "lakes", route=route, harmless=seed % 5 == 4)


@pytest.mark.parametrize("first_seed", [0, 1], ids=["postgres", "mariadb"])
def test_histories_leave_wrong_rows_once_the_new_copy_is_switched_off(new_db, monkeypatch, first_seed):
    def problem(seed):
        try:
            play(new_db, seed)
        except HistoryError as error:
            return error.problem
        return ""

    monkeypatch.setattr(TableTracker, "record_unlogged_change", lambda *_: None)
    monkeypatch.setattr(Recovery, "_suspects", lambda *_: [])  # the copy that mends a refused change
    assert any("the rows differ" in problem(seed) for seed in range(first_seed, 24, 2))
