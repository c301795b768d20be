"""Random tables, written with Python's csv module in every dialect."""

import csv
import io
import os
import random
from itertools import product

import pytest

from airflow_streams_provider import ConfigError, DataError
from airflow_streams_provider.engines.files.readers.csv import reader as csv_reader
from tests.file_sources.reading import read_text

SEEDS = range(40 if os.environ.get("STREAMS_SOAK") else 1)
QUOTING = (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC, csv.QUOTE_NONE)
ESCAPING = ((True, None), (True, "\\"), (False, "\\"))
AWKWARD = [*",;\t|:\"'\\ \né😀\ufeff#", "\r\n", "\\N", "\\n", '""', "a", "word", "N", "1", "2.5", ", "]


def dialects(delimiter):
    for quote, quoting, (doubled, escape), end in product("\"'", QUOTING, ESCAPING, ("\r\n", "\n", "\r")):
        if escape or quoting != csv.QUOTE_NONE:
            marks = {"delimiter": delimiter, "quotechar": quote, "escapechar": escape}
            yield marks | {"quoting": quoting, "doublequote": doubled, "lineterminator": end}


def random_table(chance):
    """With few kinds of awkward text in each, since a mixture is easy to tell from any other dialect."""
    parts = [*chance.sample(AWKWARD, chance.choice([1, 2, 4, len(AWKWARD)])), "x"]

    def text():
        value = "".join(chance.choices(parts, k=chance.randrange(5)))
        return value * 100 if chance.random() < 0.03 else value

    def number():
        return chance.randrange(1000)

    makers = chance.choices([text, text, number], k=chance.choice([1, 1, 2, 3, 6]))
    names = [f"c{at}{chance.choice(['', '', '', ' x', ',x', ';x'])}" for at in range(len(makers))]
    rows = [[make() for make in makers] for _ in range(chance.choice([1, 2, 5, 40]))]
    return [names, *(row for row in rows if row != [""] * len(row))]


def as_text(rows):
    """Most dialects can't tell NULL from the empty string."""
    return [["" if value is None else str(value) for value in row] for row in rows]


def written(table, dialect):
    csv.writer(text := io.StringIO(newline=""), **dialect).writerows(table)
    return text.getvalue()


def parsed(text, **dialect):
    return list(csv.reader(io.StringIO(text, newline=""), **dialect | {"quoting": csv.QUOTE_MINIMAL}))


def cases(delimiter, seed, monkeypatch):
    chance = random.Random(f"{delimiter}{seed}")
    for dialect in dialects(delimiter):
        table = random_table(chance)
        text = written(table, dialect)
        # The module may leave a line break bare if it is no part of the line terminator, and can't read that itself.
        if parsed(text, **dialect) == as_text(table):
            monkeypatch.setattr(csv_reader, "_CHUNK_BYTES", chance.choice([50, 500, 2**21]))
            monkeypatch.setattr(csv_reader, "_SAMPLE_BYTES", chance.choice([100, 2**16]))
            yield as_text(table), text, dialect


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("delimiter", ",;\t|: ")
def test_with_its_dialect_a_table_loads_equal(save, monkeypatch, delimiter, seed):
    for table, text, dialect in cases(delimiter, seed, monkeypatch):
        options = {"delimiter": delimiter, "quote": dialect["quotechar"], "escape": dialect["escapechar"]}
        assert as_text(read_text(save(text), **options, skip_rows=0)) == table, (text, dialect)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("delimiter", ",;\t|: ")
def test_without_options_a_table_loads_equal_or_is_refused(save, monkeypatch, delimiter, seed):
    loaded = 0
    for table, text, dialect in cases(delimiter, seed, monkeypatch):
        try:
            found = as_text(read_text(save(text)))
        except (ConfigError, DataError):
            continue
        loaded += 1
        # Some files are, byte for byte, also the plain CSV of another table, as with \\\\ for one backslash.
        plain = ([row for row in parsed(text, delimiter=one) if any(row)] for one in ",;\t|")
        assert [row for row in found if any(row)] in (table, *plain), (text, dialect)
        is_plain = dialect["quotechar"] == '"' and not dialect["escapechar"] and len(table[0]) > 1
        if is_plain and delimiter in ",;\t|" and len(table) > 2:
            assert found == table, (text, dialect)
    assert loaded > 5
