"""The part of a table that a window reads and replaces."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from airflow_streams_provider import ConfigError, Table
from airflow_streams_provider.core.plan import Removal

from .outcomes import KEEP, MIRROR, UPSERT, destroys, load, outline, refused, silent, table_of, warned
from .support import plan
from .tables import KEY, filled, table

WINDOW = {**KEEP, "write_mode": "replace_window", "tables": [Table("t", window="at")]}
DAY = {"window_start": "2024-03-10", "window_end": "2024-03-11"}
NEW_YORK = ZoneInfo("America/New_York")
EVENTS = table("t", f"{KEY}, at timestamp indexed")
MIDNIGHT = datetime(2024, 3, 10, tzinfo=UTC)


def bounds(kind="timestamp", **options):
    window = load(plan([table("t", f"{KEY}, at {kind}")], **WINDOW, **options)).read.range
    return window.start, window.end


def test_a_window_is_the_runs_interval_unless_the_options_give_its_ends():
    attempt = {"interval": (MIDNIGHT, MIDNIGHT + timedelta(hours=1))}
    assert bounds(attempt=attempt) == ("2024-03-10 00:00:00", "2024-03-10 01:00:00")
    assert bounds(attempt=attempt, window_start="2024-03-01") == ("2024-03-01 00:00:00", "2024-03-10 01:00:00")


def test_a_date_belongs_to_the_window_that_holds_its_midnight():
    start = MIDNIGHT + timedelta(hours=6)
    assert bounds("date", attempt={"interval": (start, start + timedelta(days=1))}) == ("2024-03-11", "2024-03-12")


def test_a_zoned_column_gets_the_23_hours_of_a_short_day():
    short_day = bounds("timestamptz", **DAY, window_timezone="America/New_York")
    assert short_day == ("2024-03-10 05:00:00", "2024-03-11 04:00:00")


def test_a_naive_column_is_in_the_zone_of_the_dag_unless_another_is_named():
    attempt = {"interval": tuple(datetime(2024, 3, n, tzinfo=NEW_YORK) for n in (10, 11)), "timezone": NEW_YORK}
    assert bounds(attempt=attempt) == ("2024-03-10 00:00:00", "2024-03-11 00:00:00")
    assert bounds(attempt=attempt, window_timezone="UTC") == ("2024-03-10 05:00:00", "2024-03-11 04:00:00")


def test_local_time_stands_still_through_the_first_pass_of_a_repeated_hour():
    start = datetime(2024, 11, 3, 4, 30, tzinfo=UTC)
    edges = [start + timedelta(minutes=30 * n) for n in range(7)]
    starts = [bounds(attempt={"interval": (edge, edge + timedelta(days=1)), "timezone": NEW_YORK})[0] for edge in edges]
    assert [text[11:16] for text in starts] == ["00:30", "01:00", "01:00", "01:00", "01:30", "02:00", "02:30"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no data interval.*CronDataIntervalTimetable"),
        ({"attempt": {"interval": (MIDNIGHT, MIDNIGHT)}}, "holds no time.*CronDataIntervalTimetable"),
        (DAY | {"window_end": "2024-03-11' OR 1=1 --"}, "no date or time"),
        (DAY | {"window_timezone": "Mars/Olympus"}, "is unknown"),
        (DAY | {"kind": "integer"}, "window column 'at' is integer"),
    ],
)
def test_a_window_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        bounds(**options)


def test_with_a_unique_key_rows_are_replaced_in_place_and_without_one_the_window_is_deleted():
    assert load(plan([EVENTS], [filled(EVENTS)], **WINDOW, **DAY)).removal is Removal.MISSING
    keyless = table("t", "id integer, at timestamp indexed")
    made = plan([keyless], [filled(keyless)], **WINDOW, **DAY)
    assert (load(made).removal, outline(made)) == (Removal.SCOPE, ["Remove t", "Copy t"])
    assert destroys(made) == ["t: its rows, within at from 2024-03-10 00:00:00 up to 2024-03-11 00:00:00"]


def test_a_row_that_moved_is_found_by_the_sources_key_where_the_targets_includes_its_time():
    target = [filled("t", f"{KEY}, at timestamp primary key")]
    rules = load(plan([EVENTS], target, **WINDOW | {"schema_policy": "ignore"}, **DAY))
    assert (rules.key, rules.removal, rules.updates) == (("id",), Removal.SCOPE, False)


@pytest.mark.parametrize("mode", [{}, MIRROR], ids=["replace", "mirror"])
def test_deletes_stay_within_both_window_and_filter(mode):
    options = WINDOW | mode | {"tables": [Table("t", window="at", where="id <> 3")]}
    scope = load(plan([EVENTS], [filled(EVENTS)], **options, **DAY)).scope
    assert (scope.range.start, scope.range.end, scope.where) == (*bounds(**DAY), "id <> 3")


def test_rows_are_deleted_only_by_a_column_that_the_target_compares_as_a_time():
    options = WINDOW | DAY | {"schema_policy": "ignore"}
    target = [filled("t", f"{KEY}, at text")]
    refused(plan([EVENTS], target, **options), "within the window of 'at', which is timestamp .* text")
    assert load(plan([EVENTS], target, **options | {"write_mode": "upsert"}))


def test_a_transform_may_drop_the_windows_column_only_if_nothing_is_deleted():
    source = [table("t", KEY, input_columns=EVENTS.columns)]
    refused(plan(source, **WINDOW, **DAY), "window of 'at', which is not copied")
    assert load(plan(source, **WINDOW | UPSERT, **DAY)).read.range.column.name == "at"


def test_a_new_table_gets_an_index_on_the_window_and_an_old_one_a_warning():
    plain = table("t", f"{KEY}, at timestamp")
    assert table_of(silent(plan([plain], **WINDOW, **DAY))).target.is_indexed(("at",))
    warned(plan([plain], [filled(plain)], **WINDOW, **DAY), "No index starts with 'at'")


@pytest.mark.parametrize("mode", [{}, MIRROR, {"write_mode": "append"}], ids=["replace", "mirror", "append"])
def test_a_full_refresh_reads_every_window_and_neither_deletes_nor_doubles_history(mode):
    made = plan([EVENTS], [filled(EVENTS)], **WINDOW | mode, full_refresh="t")
    assert (load(made).read.range, load(made).removal, load(made).skips_present) == (None, None, True)
    assert destroys(made) == []
