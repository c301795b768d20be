"""Reads a history table, and checks what must hold for any."""

import os
from collections import defaultdict
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from tests.support.streams import KEEP

SOAK = bool(os.environ.get("STREAMS_SOAK"))
HISTORY = {**KEEP, "write_mode": "history"}


class Version(NamedTuple):
    row: tuple  # its key comes first
    start: datetime
    end: datetime | None


def moment(value):
    """A driver's timestamp or SQLite's text, in UTC."""
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def versions(db, table, *columns):
    """By key and time. No two of a key overlap, none is empty, and none just continues the one before it."""
    names = ", ".join(map(db.quote, (*columns, "_valid_from", "_valid_to")))
    rows = db.rows(f"SELECT {names} FROM {db.quote(table)}")
    found = [Version(row[:-2], moment(row[-2]), moment(row[-1])) for row in rows]
    found.sort(key=lambda version: (version.row[0], version.start))
    by_key = defaultdict(list)
    for version in found:
        assert version.end is None or version.start < version.end, version
        by_key[version.row[0]].append(version)
    for of_key in by_key.values():
        for earlier, later in pairwise(of_key):
            assert earlier.end and earlier.end <= later.start, (earlier, later)
            assert earlier.end < later.start or earlier.row != later.row, (earlier, later)
    return found


def states(*tables):
    """The rows of each table's versions, at each moment at which any of them changes."""
    times = sorted({time for found in tables for version in found for time in version[1:] if time})
    return [
        [
            sorted((v.row for v in found if v.start <= time and (not v.end or time < v.end)), key=repr)
            for found in tables
        ]
        for time in times
    ]


def without_repeats(states):
    return [state for before, state in pairwise([None, *states]) if state != before]


def sorted_rows(db, table, *columns):
    return sorted(db.rows(f"SELECT {', '.join(map(db.quote, columns))} FROM {db.quote(table)}"), key=repr)


def story(db, table, *columns):
    """Each version's values, and whether it is the current one."""
    return [(*version.row, version.end is None) for version in versions(db, table, *columns)]
