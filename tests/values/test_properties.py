"""Random schemas and values survive each route, whichever path they take."""

import json
import random
import struct
import sys
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from airflow_streams_provider.engines.postgres import binary
from airflow_streams_provider.engines.postgres.read import PostgresSource
from airflow_streams_provider.engines.sqlite.read import SqliteSource
from tests.support.streams import RECREATE, REFRESH, UPSERT, run

from .conftest import ROUTES
from .specimens import assert_exact, create_specimens, stored

CHARACTERS = "aA \t\n\r\\N.'\",%?0éß😀\x01\u2028"
TABLES, ROWS = 3, 40


def random_float(rng, code):
    while True:
        (value,) = struct.unpack(code, rng.randbytes(struct.calcsize(code)))
        if value - value == 0:
            return value


def random_column(rng, engine):
    """A type, and a function that makes a value of it."""
    postgres, sqlite = engine == "postgres", engine == "sqlite"
    length, digits, seconds = rng.randint(1, 300), rng.randint(1, 15 if sqlite else 45), rng.randint(0, 6)
    scale = rng.randint(0, min(digits, 30))
    whole, bits = rng.choice([("smallint", 16), ("integer", 32), ("bigint", 64)])

    def text():
        return "".join(rng.choices(CHARACTERS, k=rng.randint(0, rng.choice([1, length]))))

    def decimal():
        number = Decimal(f"{rng.choice('+-')}{rng.randrange(10 ** rng.randint(0, digits))}e-{scale}")
        return float(number) if sqlite else number

    def moment():
        unit = 10 ** (6 - seconds)
        return datetime(1, 1, 1) + timedelta(rng.randrange(3_652_059), 0, rng.randrange(86_400 * 10**6) // unit * unit)

    columns = [
        (whole, lambda: rng.randrange(-(2 ** (bits - 1)), 2 ** (bits - 1)) >> rng.randrange(bits)),
        ("boolean", lambda: rng.random() < 0.5),
        (f"decimal({digits},{scale})", decimal),
        ("double precision", lambda: random_float(rng, "d")),
        ("real" if postgres else "float", lambda: random_float(rng, "f")),
        (f"varchar({length})", text),
        ("text", text),
        ("bytea" if postgres else "blob", lambda: rng.randbytes(rng.randint(0, length))),
        ("date", lambda: str(moment().date())),
        (f"{'timestamp' if postgres else 'datetime'}({seconds})", lambda: str(moment())),
        (f"time({seconds})", lambda: str(moment().time())),
        ("json", lambda: json.dumps({text(): [text(), rng.randrange(2**63), random_float(rng, "d")]})),
    ]
    columns += [("timestamptz", lambda: f"{moment()}+00")] * postgres
    columns += [("bigint unsigned", lambda: rng.randrange(2**64))] * (not postgres and not sqlite)
    return rng.choice(columns)


class RandomSchema:
    def __init__(self, db, seed):
        self.db, self.rng = db, random.Random(f"{seed} {db.engine}")
        self.tables = {
            f"t{at}": [random_column(self.rng, db.engine) for _ in range(self.rng.randint(1, 14))]
            for at in range(TABLES)
        }
        for name, columns in self.tables.items():
            definitions = ", ".join(f"c{at} {native}" for at, (native, _) in enumerate(columns))
            db.run(f"CREATE TABLE {name} (id integer PRIMARY KEY, {definitions})")
        self.write(range(ROWS))

    def write(self, keys):
        for name, columns in self.tables.items():
            nulls = [self.rng.choice([0, 0, 0.2, 0.9]) for _ in columns]
            makers = [(make, share) for (_, make), share in zip(columns, nulls, strict=True)]
            rows = [(key, *(None if self.rng.random() < share else make() for make, share in makers)) for key in keys]
            self.db.run(f"DELETE FROM {name} WHERE id >= {keys[0]}").insert(name, rows)


def written(report):
    return sum(table["rows_written"] for table in report["tables"])


@pytest.mark.parametrize(
    ("source_engine", "target_engine", "seed"),
    [
        (*route, seed)
        for at, route in enumerate(ROUTES)
        for seed in range(at * 3, at * 3 + (1 if "mysql" in route else 3))
    ],
)
def test_random_tables_survive_create_refresh_and_upsert(new_db, source_engine, target_engine, seed):
    source, target = new_db(source_engine), new_db(target_engine)
    schema = RandomSchema(source, seed)

    run(source, target)
    assert_exact(source, target)
    assert written(run(source, target, **UPSERT, fail_on_warning=True)) == 0
    for options, keys in ((UPSERT, range(ROWS // 2, ROWS * 2)), (REFRESH, range(5, ROWS))):
        schema.write(keys)
        run(source, target, **options)
        assert_exact(source, target)


def general_paths(monkeypatch):
    for source in (PostgresSource, SqliteSource):
        monkeypatch.setattr(source, "raw_format", lambda *_: None)


def text_copy(monkeypatch):
    general_paths(monkeypatch)
    monkeypatch.setattr(binary, "can_encode", lambda *_: False)


def tiny_batches(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("airflow_streams_provider") and hasattr(module, "BATCH_BYTES"):
            monkeypatch.setattr(module, "BATCH_BYTES", 1)


@pytest.mark.parametrize(("source_engine", "target_engine"), [route for route in ROUTES if "mysql" not in route])
def test_the_result_depends_on_neither_path_nor_batch_size(new_db, monkeypatch, source_engine, target_engine):
    source, target = new_db(source_engine), new_db(target_engine)
    RandomSchema(source, target_engine)
    # SQLite's general path gives each time one spelling, where its raw rows keep the source's.
    respelled = source_engine == target_engine == "sqlite"
    create_specimens(source)

    def result():
        run(source, target, **RECREATE)
        assert_exact(source, target, spelled_alike=not respelled)
        return {table: sorted(map(repr, stored(target, table))) for table in target.tables()}

    expected = result()
    for change in (tiny_batches, general_paths, text_copy):
        change(monkeypatch)
        assert result() == expected or respelled


@pytest.mark.parametrize("seed", range(20))
def test_the_binary_encoder_agrees_with_postgres_on_decimals(pair, seed):
    source, target = pair
    rng = random.Random(seed)
    digits = rng.randint(1, 38)
    scale, widest = rng.randint(0, min(digits, 30)), rng.choice([digits, min(digits, 19), min(digits, 20)])
    numbers = [0, *(rng.randrange(10 ** rng.randint(1, widest)) for _ in range(30)), 10**widest - 1]
    numbers += [n for n in (2**63 - 1, 2**63, 2**64 - 1) if n < 10**widest]
    source.run(f"CREATE TABLE t{seed} (d decimal({digits},{scale}))")
    source.insert(f"t{seed}", [(None,), *((Decimal(f"{sign}{n}e-{scale}"),) for n in numbers for sign in "+-")])

    run(source, target, tables=[f"t{seed}"])

    assert sorted(map(repr, stored(target, f"t{seed}"))) == sorted(map(repr, stored(source, f"t{seed}")))


@pytest.fixture(scope="module")
def pair(new_shared_db):
    return new_shared_db("mariadb"), new_shared_db("postgres")


@pytest.mark.parametrize("engine", ["mysql"])
def test_floats_in_mysqls_json_keep_their_last_bit(source, target):
    rng = random.Random(0)
    source.run("CREATE TABLE t (id int PRIMARY KEY, f double, j json)")
    source.insert("t", [(key, rng.uniform(-1, 1) * 10 ** rng.randint(-3, 9), None) for key in range(2000)])
    source.run("UPDATE t SET j = JSON_ARRAY(f, CAST(f AS CHAR))")

    run(source, target)

    assert_exact(source, target)
