"""Seeded histories of key changes and cascades, through seeded shaping options, against a model of the target."""

import os
import random
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

import pytest

from airflow_streams_provider import Table
from tests.cdc.test_histories import task
from tests.cdc.test_row_histories import COLUMNS, FIRST_ROWS, SCHEMA, key_of, play
from tests.support.databases import ANALYTIC

from .replicas import ANALYTIC_ROUTES, ShapedReplica, hashed

SOAK = int(os.environ.get("STREAMS_SOAK", "0"))
MODES = {"upsert": {}, "soft_delete": {"soft_delete": "gone"}, "history": {"write_mode": "history"}}
CASES = [("postgres", "sqlite", "history", 0), ("mariadb", "sqlite", "soft_delete", 0)]
if SOAK:
    TARGETS = ("postgres", "mariadb", "sqlite", *ANALYTIC)
    ROUTES = [(source, target) for source in ("postgres", "mariadb") for target in TARGETS]
    CASES = [(*route, mode, seed) for route in ROUTES for mode in MODES for seed in range(SOAK)]
CASES += [(*route, mode, seed) for route in ANALYTIC_ROUTES for mode in MODES for seed in range(SOAK or 1)]
BODY_FILTERS = ["body < '8'", "length(body) < 9"]
# With either, PostgreSQL's log has every value. With the first, it has the old values of the key alone.
WHOLE_VALUES = ["ALTER body SET STORAGE PLAIN", "ALTER body SET STORAGE PLAIN", "REPLICA IDENTITY FULL"]
LEAVES = ("badges", "desks", "rooms")  # no foreign key refers to them


@dataclass
class Shape:
    """The options of one table, and what they should make of its rows."""

    table: str
    where: str | None
    body: str  # "kept", "excluded", "hash" or "null"
    hashes_numbers: bool
    renames: bool

    def options(self):
        first, second = COLUMNS[self.table]
        mask = {"body": self.body} if self.body in ("hash", "null") else {}
        if self.hashes_numbers:
            mask |= {first: "hash", second: "hash"}
        return Table(
            self.table,
            where=self.where,
            mask=mask,
            exclude_columns=["bod*"] if self.body == "excluded" else [],
            rename={first: f"own_{first}"} if self.renames else {},
        )

    def target_columns(self):
        first, second = COLUMNS[self.table]
        return [f"own_{first}" if self.renames else first, second, *([] if self.body == "excluded" else ["body"])]

    def expected(self, source):
        """The rows within the filter, by their keys."""
        rows = []
        for *numbers, body in source.rows(f"SELECT * FROM {self.table} WHERE {self.where or '1 = 1'}"):
            bodies = {"kept": [body], "excluded": [], "hash": [hashed(body)], "null": [None]}[self.body]
            rows.append((*(map(hashed, numbers) if self.hashes_numbers else numbers), *bodies))
        return {key_of(self.table, row): row for row in rows}


def choose_shapes(chance, engine, *, may_copy):
    """Without `may_copy`, no filter hides a cascade from MariaDB's log."""
    hashes_numbers = chance.random() < 0.3
    shapes = []
    for table, (first, second) in COLUMNS.items():
        filters = [None, *BODY_FILTERS]
        if may_copy or engine == "postgres":
            filters += [f"{first} > 2", f"{second} <> 2", f"{second} IS NULL OR {first} + {second} < 7"]
        elif table not in LEAVES:
            filters = [None]
        body = chance.choice(["kept", "kept", "excluded", "hash", "null"])
        shapes.append(Shape(table, chance.choice(filters), body, hashes_numbers, renames=chance.random() < 0.5))
    return shapes


@dataclass
class TableModel:
    shape: Shape
    live: dict = field(default_factory=dict)
    versions: dict = field(default_factory=lambda: defaultdict(list))  # of each key, in order
    touched: set = field(default_factory=set)  # the keys that have changed since the last check
    checked: dict = field(default_factory=dict)  # each key's row and loaded_at at the last check

    def note(self, source):
        now = self.shape.expected(source)
        for key in {*now, *self.live}:
            if now.get(key) != self.live.get(key):
                self.touched.add(key)
                self.versions[key] += [now[key]] if key in now else []
        self.live = now


class Tenant:
    """A source, its stream, and the model of its rows in the target."""

    def __init__(self, source, target, shapes, options, alterations):
        source.run(*SCHEMA, *(f"ALTER TABLE {table} {clause}" for table, clause in alterations.items()), *FIRST_ROWS)
        self.replica = ShapedReplica(source, target, tables=[shape.options() for shape in shapes], **options)
        if any(table.mask for table in self.replica.options["tables"]):
            self.replica.options["mask_key"] = self.replica.key()
        self.models = [TableModel(shape) for shape in shapes]
        self.was_copied_again = False
        self.note()
        self.replica.run()

    def note(self, sql=None):
        for model in self.models:
            model.note(self.replica.source)

    def run(self):
        report = self.replica.run()
        self.was_copied_again |= any("needs a new copy" in text for text in report["warnings"])
        return report

    def rows(self, shape, *added):
        """Each of the tenant's rows in the target, followed by the values of the added columns."""
        columns = shape.target_columns()
        shard = self.replica.options.get("shard")
        query = f"SELECT {', '.join([*columns, *added])} FROM raw_{shape.table}"
        query += f" WHERE tenant = '{shard['tenant']}'" if shard else ""
        return [(row[: len(columns)], *row[len(columns) :]) for row in self.replica.target.rows(query)]

    def check(self, mode, *, has_every_version):
        for model in self.models:
            table = model.shape.table
            ended = {"upsert": "NULL", "soft_delete": "gone", "history": "_valid_to"}[mode]
            rows = self.rows(model.shape, ended, "loaded")
            live = [(row, loaded) for row, end, loaded in rows if end is None]
            assert sorted((row for row, _ in live), key=repr) == sorted(model.live.values(), key=repr), model.shape
            # PostgreSQL logs a node between the change of its key and the cascade to itself, which may take it out.
            may_leave_midway = mode == "soft_delete" and table == "nodes" and "up" in (model.shape.where or "")
            committed = [row for row, end, _ in rows if end is None or not may_leave_midway]
            ghosts = [row for row in committed if row not in model.versions[key_of(table, row)]]
            assert ghosts == [] or self.was_copied_again, model.shape
            self.check_loaded_at(model, {key_of(table, row): (row, loaded) for row, loaded in live})
            if mode == "history":
                self.check_versions(model, has_every_version=has_every_version and not self.was_copied_again)

    def check_loaded_at(self, model, now):
        for key in now.keys() & model.checked.keys():
            (row, loaded), (earlier_row, earlier) = now[key], model.checked[key]
            if row != earlier_row:
                assert loaded > earlier, (model.shape, key)
            elif key not in model.touched and not self.was_copied_again:
                assert loaded == earlier, (model.shape, key)
        model.checked, model.touched = now, set()

    def check_versions(self, model, *, has_every_version):
        by_key = defaultdict(list)
        for row, start, end in sorted(self.rows(model.shape, "_valid_from", "_valid_to"), key=lambda found: found[1]):
            assert end is None or start < end
            by_key[key_of(model.shape.table, row)].append((row, start, end))
        for versions in by_key.values():
            assert all(end is not None and end <= start for (_, _, end), (_, start, _) in pairwise(versions))
        if has_every_version:
            found = {key: [row for row, _, _ in versions] for key, versions in by_key.items()}
            assert found == {key: rows for key, rows in model.versions.items() if rows}, model.shape


def make_tenants(new_db, chance, case, *, may_copy):
    source_engine, target_engine, mode, _ = case
    target = new_db(target_engine)
    shapes = choose_shapes(chance, source_engine, may_copy=may_copy)
    options = {"target_name": "raw_{table}", "naming": "snake_case", "loaded_at": "loaded", **MODES[mode]}
    options["foreign_keys"] = chance.random() < 0.7
    tenants = chance.choice(["", "a", "ab"] if SOAK else ["a"])
    shards = [{"shard": {"tenant": name}} for name in tenants] or [{}]
    alterations = {}
    if source_engine == "postgres" and not may_copy:
        alterations = {table: chance.choice(WHOLE_VALUES) for table in COLUMNS}
    return [Tenant(new_db(source_engine), target, shapes, options | shard, alterations) for shard in shards]


def case_id(case):
    return "-".join(map(str, case))


@pytest.mark.parametrize("may_copy", [False, True] if SOAK else [False])
@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_the_target_is_what_the_options_make_of_the_source(new_db, case, may_copy):
    chance = random.Random(f"{case} {may_copy}")
    tenants = make_tenants(new_db, chance, case, may_copy=may_copy)

    for statements in (120, 15, 40) if SOAK else (80, 20):
        for tenant in tenants:
            play(tenant.replica.source, chance, statements, tenant.note)
            report = tenant.run()
            assert may_copy or not tenant.was_copied_again, report["warnings"]
        for tenant in tenants:
            tenant.check(case[2], has_every_version=True)

    assert all(table["equal"] for table in tenants[0].replica.stream().verify()["tables"])


@pytest.mark.skipif(not SOAK, reason="It starts many processes.")
@pytest.mark.parametrize("case", [case for case in CASES if case[1] not in ("sqlite", "duckdb")], ids=case_id)
def test_kills_change_nothing_of_that(new_db, case):
    chance = random.Random(f"{case} kills")
    tenant, *others = make_tenants(new_db, chance, case, may_copy=False)

    for _ in range(3):
        with task(tenant.replica, follow=600):
            position = tenant.replica.stream().status()
            deadline = time.monotonic() + 60
            while tenant.replica.stream().status() == position and time.monotonic() < deadline:
                play(tenant.replica.source, chance, 10, tenant.note)
            play(tenant.replica.source, chance, chance.randint(0, 20), tenant.note)
    tenant.run()

    for each in (tenant, *others):
        each.check(case[2], has_every_version=True)
