"""A file is passed over, or removed unread, only where its metadata proves that this is right."""

import random
from datetime import datetime, timedelta

import pytest

from airflow_streams_provider.core.plan import Range, Read
from airflow_streams_provider.core.schema import Column, TableName, TableSchema
from airflow_streams_provider.engines.lake.catalog import DataFile, Statistics
from airflow_streams_provider.engines.lake.delta.types import DeltaTypes
from airflow_streams_provider.engines.lake.pruning import Pruner

TYPES = DeltaTypes()
PRUNER = Pruner(TYPES)
TABLE = TableSchema(TableName("", "t"), "delta", ())


def moment(chance):
    start = chance.choice([datetime(2024, 2, 29), datetime(2025, 1, 1), datetime(1969, 12, 31)])
    return start + chance.choice([timedelta(microseconds=333), timedelta(hours=11)]) * chance.randint(-4, 4)


def in_milliseconds(value):
    epoch = datetime(1970, 1, 1)
    return epoch + timedelta(milliseconds=int((value - epoch) / timedelta(milliseconds=1)))


# How a value is made, and how some writer would give the bounds of a file's values.
KINDS = {
    "long": (lambda chance: chance.randint(-11, 11), lambda chance, low, high: (low, high)),
    "timestamp": (moment, lambda chance, low, high: (in_milliseconds(low), in_milliseconds(high))),
    "string": (
        lambda chance: "".join(chance.choices("a\x7f\ufffd\U0001f600\U0010ffff", k=chance.randint(0, 3))),
        lambda chance, low, high: (low[:2], high[:2] + chance.choice(["", "\x7f", "\ufffd"])),
    ),
}


@pytest.mark.parametrize("native", KINDS)
def test_generated_files_are_judged_as_their_rows_would_be(native):
    chance, column = random.Random(native), Column("c", TYPES.parse_type(native))
    value, bounds = KINDS[native]
    passed_over = taken_whole = 0
    for _ in range(4000):
        values = [value(chance) if chance.random() < 0.9 else None for _ in range(chance.randint(1, 3))]
        known = [found for found in values if found is not None]
        statistics = [*map(str, bounds(chance, min(known), max(known)))] if known else [None, None]
        statistics = Statistics(*(None if chance.random() < 0.1 else s for s in (*statistics, values.count(None))))
        unit, length = chance.choice([("year", 4), ("month", 7), ("day", 10), ("hour", 13)])
        labels = {found and found.isoformat()[:length] for found in values} if native == "timestamp" else set()
        partition = {f"{unit}(c)": labels.pop()} if len(labels) == 1 else {}
        file = DataFile("part-0.parquet", len(values), 1, partition, {"c": statistics})
        start, end = sorted([value(chance), value(chance)])
        cases = {
            Read(TABLE, range=Range(column, str(start), str(end))): [
                v is not None and start <= v < end for v in values
            ],
            Read(TABLE, equal=((column, str(start)),)): [v == start for v in values],
            Read(TABLE, equal=((column, None),)): [v is None for v in values],
        }
        for read, selected in cases.items():
            may_hold, holds_only = PRUNER.may_hold([file], read), PRUNER.holds_only(file, read)
            assert may_hold or not any(selected), (file, read)
            assert all(selected) or not holds_only, (file, read)
            passed_over += not may_hold
            taken_whole += holds_only
        assert PRUNER.bounds(file, column).may_have_any([start, end]) or not {start, end} & set(values)
    assert passed_over > 1000 and taken_whole > 100


@pytest.mark.parametrize(
    ("native", "bound", "wanted"),
    [
        ("double", "1", "NaN"),
        ("decimal as string", "1", "1.0"),
        ("decimal(38,0)", "9007199254740992", "9007199254740993"),
        ("date", "0044-03-15 BC", "2026-01-01"),
        ("long", "not a number", "5"),
    ],
)
def test_bounds_that_may_mislead_rule_nothing_out(native, bound, wanted):
    file = DataFile("part-0.parquet", 1, 1, statistics={"c": Statistics(bound, bound, 0)})
    read = Read(TABLE, equal=((Column("c", TYPES.parse_type(native)), wanted),))

    assert PRUNER.may_hold([file], read) == [file]
    assert not PRUNER.holds_only(file, read)
