"""Where a cursor starts to read, and when it starts over."""

from datetime import timedelta

import pytest

from airflow_streams_provider import ConfigError, Table

from .outcomes import APPEND, EVOLVE, KEEP, UPSERT, load, outline, refused, silent, warned
from .support import plan
from .tables import KEY, KEYLESS, existing, filled, history, table, with_column

EVENTS = table("t", f"{KEY}, n integer, day date not null, at timestamptz not null, local timestamp not null")
STREAM = {**UPSERT, "name": "events", "tables": [Table("t", cursor="id")]}


def after_a_run(position, options=STREAM, source=EVENTS, *, rows=True, **stored):
    """The target's table, once a run with these options has read up to `position`."""
    cursor = load(plan([source], **options | {"tables": options["tables"][:1]})).cursor
    record = history("another", 1, cursors={"events": cursor.stored() | {"position": position} | stored})
    return existing(source, rows=rows, history=record)


def start(made):
    read = load(made).read.range
    return read and read.start


def test_the_first_run_reads_the_whole_table():
    assert start(silent(plan([EVENTS], [filled(EVENTS)], **STREAM))) is None


@pytest.mark.parametrize(
    ("column", "position", "lookback", "expected"),
    [
        ("id", "40", None, "40"),
        ("id", "40", 5, "35"),
        ("at", "2024-01-01 12:00:00", None, "2024-01-01 11:55:00"),
        ("at", "2024-01-01 12:00:00", 0, "2024-01-01 12:00:00"),
        ("at", "2024-01-01 12:00:00", timedelta(hours=2), "2024-01-01 10:00:00"),
        ("at", "0001-01-01 00:00:00", None, "0001-01-01 00:00:00"),
        ("day", "2024-01-02", None, "2024-01-01"),
    ],
)
def test_a_run_reads_from_a_little_before_the_position(column, position, lookback, expected):
    options = STREAM | {"tables": [Table("t", cursor=column, lookback=lookback)]}
    assert start(silent(plan([EVENTS], [after_a_run(position, options)], **options))) == expected


def test_a_local_time_is_read_again_from_before_the_clocks_changed():
    options = STREAM | {"tables": [Table("t", cursor="local")], "window_timezone": "America/New_York"}
    assert start(plan([EVENTS], [after_a_run("2024-03-10 03:02:00", options)], **options)) == "2024-03-10 01:57:00"


def test_rows_without_a_value_are_read_in_every_run():
    options = STREAM | {"tables": [Table("t", cursor="n")]}
    assert load(plan([EVENTS], [after_a_run("40", options)], **options)).read.range.nulls
    assert not load(plan([EVENTS], [after_a_run("40")], **STREAM)).read.range.nulls


@pytest.mark.parametrize(("lowest", "expected"), [("9", "9"), (None, None)])
def test_a_transaction_that_was_open_holds_the_start_back(lowest, expected):
    assert start(plan([EVENTS], [after_a_run("40", open_transactions={"7": lowest})], **STREAM)) == expected


@pytest.mark.parametrize(
    ("source", "options", "reason"),
    [
        (EVENTS, {"tables": [Table("t", cursor="n")]}, "column, filter or query has changed"),
        (EVENTS, {"tables": [Table("t", cursor="id", where="n > 0")]}, "column, filter or query has changed"),
        (EVENTS, {"tables": [Table("t", cursor="id", columns=["id", "day", "at", "local"])]}, "columns have changed"),
        (EVENTS, {"write_mode": "replace"}, "write mode has changed"),
        (EVENTS, {"origin": [("t", "second")]}, "source is another one"),
        (with_column(EVENTS, "id", last_issued=3), {}, "was set back"),
    ],
)
def test_a_cursor_starts_over_with_a_warning_if_its_position_may_mean_something_else(source, options, reason):
    first = STREAM | {"origin": [("t", "first")]}
    made = plan([source], [after_a_run("40", first, last_issued=40)], **first | options)
    assert start(warned(made, f"cursor starts over.*{reason}")) is None


def test_a_cursor_starts_over_when_the_target_gains_a_column():
    wider = table("t", f"{KEY}, n integer")
    target = [filled("t", KEY, history=after_a_run("40", source=wider).history)]
    assert start(warned(plan([wider], target, **STREAM | EVOLVE), "target gains a column")) is None


def test_a_cursor_starts_over_in_silence_for_an_empty_table_a_full_refresh_or_another_stream():
    assert start(silent(plan([EVENTS], [after_a_run("40", rows=False)], **STREAM))) is None
    assert start(silent(plan([EVENTS], [after_a_run("40")], **STREAM, full_refresh="t"))) is None
    assert start(silent(plan([EVENTS], [after_a_run("40")], **STREAM | {"name": "another"}))) is None


def test_a_cursor_starts_over_if_a_cascade_empties_its_table():
    child = table("t", f"{KEY}, parent_id integer references parent")
    tables = [Table("t", cursor="id"), Table("parent", write_mode="truncate_and_load")]
    target = [after_a_run("40", source=child), filled("parent")]
    assert start(plan([child, table("parent")], target, **STREAM | {"tables": tables}, cascade=True)) is None


def test_an_append_by_cursor_skips_the_rows_that_it_reads_again():
    made = silent(plan([EVENTS], [filled(EVENTS)], **STREAM | APPEND))
    assert (load(made).skips_present, load(made).updates, outline(made)) == (True, False, ["Stage t", "Merge t"])
    refused(plan([table("t", KEYLESS)], **STREAM | APPEND), "needs a key")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"cursor": "s"}, "cursor 's' is text"), ({"cursor": "id", "lookback": timedelta(1)}, "is a number")],
)
def test_a_cursor_that_cannot_be_counted_back_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        plan([table("t", f"{KEY}, s text")], **KEEP, tables=[Table("t", **options)])
