"""Iceberg's metadata and commits, as pyiceberg's own reader and ClickHouse see them."""

import math
import os
import random
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from pyiceberg.expressions import EqualTo, GreaterThanOrEqual, IsNull, LessThanOrEqual

from airflow_streams_provider import ConfigError
from airflow_streams_provider.core.schema import TableName
from airflow_streams_provider.engines.lake.catalog import CommitConflict
from airflow_streams_provider.engines.lake.iceberg import expiry, snapshots

from .iceberg_tables import T, catalog_of, commit, definition, paths, prepared

SOAK = bool(os.environ.get("STREAMS_SOAK"))
LATER = datetime.now(UTC) + timedelta(days=1)


@pytest.fixture
def lake(new_db):
    return new_db("iceberg")


@pytest.fixture
def catalog(lake):
    return catalog_of(lake)


def test_a_table_appears_with_its_rows_and_its_definition(lake, catalog):
    columns = {"tags": "list<json as string>", "b": "string", "a b": "long", "n": "decimal as string"}
    table = definition(columns, key=("a b", "b"), partition_by=["a b"])
    made = prepared(catalog, [(["1"], "x", 1, "1.50")], table=table, notes={"position": "0/16"})
    assert lake.every_table() == []
    catalog_of(lake).commit(made)  # as another process does for one that was killed
    found = catalog.load(T)
    assert (found.schema, found.token, lake.all("t")) == (table, made.token, [(["1"], "x", 1, "1.50")])
    assert [column.type.native for column in found.schema.columns] == list(columns.values())
    assert (lake.key("t"), lake.table("t").format_version) == (["a b", "b"], 2)
    assert [each.summary["streams.position"] for each in lake.table("t").snapshots()] == ["0/16"]


def test_a_key_that_can_be_no_identifier_is_still_recorded(lake, catalog):
    found = commit(catalog, table=definition({"x": "double"}, key=("x",)))
    assert (found.schema.primary_key, lake.key("t")) == (("x",), [])


@pytest.mark.parametrize("checked_late", [False, True], ids=["before the commit", "within the catalog"])
@pytest.mark.parametrize("stale", ["rows", "nothing", "definition", "creation"])
def test_a_stale_commit_is_refused(lake, catalog, monkeypatch, stale, checked_late):
    if stale == "creation":
        made = prepared(catalog, [(9, "stale")], table=definition())
    else:
        commit(catalog, table=definition())
        lake.table("t").transaction().set_properties({"commit.retry.num-retries": "9"}).commit_transaction()
        wider = definition({"id": "long", "note": "string", "more": "int"}) if stale == "definition" else None
        made = prepared(catalog, [(9, "stale")] if stale == "rows" else [], table=wider)
    base = catalog.load(T)
    winner = commit(catalog_of(lake), table=None if base else definition())
    if checked_late:
        monkeypatch.setattr(catalog, "load", lambda name: base)
    with pytest.raises(CommitConflict):
        catalog.commit(made)
    assert (catalog_of(lake).load(T).version, lake.all("t")) == (winner.version, [])


def test_a_new_definition_is_one_commit_of_the_same_table(lake, catalog):
    old = commit(catalog, [(1, "a")], table=definition(partition_by=["note"]))
    wider = commit(catalog, [(2, "b", 5)], table=definition({"id": "long", "note": "string", "n": "int"}))
    assert sorted(lake.all("t")) == [(1, "a", None), (2, "b", 5)]
    assert [file.partition for file in wider.files] == [{"note": "a"}, {}]

    table = definition({"note": "date", "id": "long"}, key=("id",), partition_by=["note"])
    new = commit(catalog, [(date(2026, 1, 2), 3)], table=table, removed=paths(wider))
    assert (new.schema, new.identity, lake.all("t")) == (table, old.identity, [(date(2026, 1, 2), 3)])
    assert [column.number for column in new.schema.columns] == [4, 1]
    first, *_ = all_snapshots = lake.table("t").snapshots()
    assert len(all_snapshots) == 3
    assert lake.table("t").scan(snapshot_id=first.snapshot_id).to_arrow().to_pylist() == [{"id": 1, "note": "a"}]


def _moment(rng):
    return datetime(rng.choice([1, 1969, 1970, 2026, 9999]), 1, 1) + timedelta(microseconds=rng.randrange(3 * 10**13))


VALUES = {
    "boolean": lambda rng: rng.random() < 0.5,
    "int": lambda rng: rng.randrange(-(2**31), 2**31),
    "long": lambda rng: rng.choice([-(2**63), 2**63 - 1, rng.randrange(-999, 999)]),
    "float": lambda rng: pa.scalar(rng.uniform(-9, 9), pa.float32()).as_py(),
    "double": lambda rng: rng.choice([0.0, -0.0, math.nan, rng.uniform(-9, 9), 1e300]),
    "decimal(38,9)": lambda rng: Decimal(f"{rng.choice([-128, 128, 0, 1 - 10**38, rng.randrange(10**38)])}e-9"),
    "string": lambda rng: rng.choice(["", "é", "a/b", "NULL", "\U0010ffff", "z" * 70]) + rng.choice(["", "x"]),
    "date": lambda rng: _moment(rng).date(),
    "time": lambda rng: _moment(rng).time(),
    "timestamp": _moment,
    "timestamptz": lambda rng: _moment(rng).replace(tzinfo=UTC),
    "uuid": lambda rng: UUID(int=rng.getrandbits(128)),
}
LEVELS = [(of, "c") for of in VALUES if of not in ("float", "double", "uuid")]
LEVELS += [(of, f"{unit}(c)") for of in ("date", "timestamp", "timestamptz") for unit in ("year", "month", "day")]
LEVELS += [("timestamp", "hour(c)"), ("timestamptz", "hour(c)")]


def files_for(lake, condition):
    return {task.file.file_path.rpartition("/")[2] for task in lake.table("t").scan(condition).plan_files()}


@pytest.mark.parametrize("seed", range(10 if SOAK else 1))
def test_readers_skip_files_by_their_bounds_and_lose_no_row(lake, catalog, seed):
    rng = random.Random(seed)
    table = definition({f"c{at}": of for at, of in enumerate(VALUES)})
    held = {}
    for number in range(2):
        rows = [[value(rng) if rng.random() < 0.9 else None for value in VALUES.values()] for _ in range(2)]
        made = prepared(catalog, rows, table=None if number else table)
        catalog.commit(made)
        held[made.added[0].path.rpartition("/")[2]] = rows
        read_back = catalog_of(lake).load(T).files[-1].statistics
        for name in ("c1", "c2", "c6", "c7", "c9", "c10"):
            assert read_back[name] == made.added[0].statistics[name]
    loaded = lake.table("t")
    for file, rows in held.items():
        for name, value in ((name, value) for row in rows for name, value in zip(table.by_name, row, strict=True)):
            if value == value:
                tests = (
                    [IsNull(name)] if value is None else [LessThanOrEqual(name, value), GreaterThanOrEqual(name, value)]
                )
                found = loaded.scan(tests[0] & tests[-1]).plan_files()
                assert any(task.file.file_path.endswith(file) for task in found), (name, value)
    assert not files_for(lake, EqualTo("c2", 1000) & EqualTo("c1", 2**31 - 1))


@pytest.mark.parametrize(("of", "level"), LEVELS if SOAK else [*LEVELS[3:5], *LEVELS[9::3]])
def test_partition_values_are_those_of_icebergs_own_transforms(lake, catalog, of, level):
    rng = random.Random(level + of)
    values = [None, *(VALUES[of](rng) for _ in range(40 if SOAK else 5))]
    table = definition({"id": "long", "c": of}, partition_by=[level])
    made = prepared(catalog, list(enumerate(values)), table=table)
    catalog.commit(made)
    theirs = lake.table("t")
    transform = theirs.spec().fields[0].transform.transform(theirs.schema().find_type("c"))
    in_manifests = {task.file.partition[0] for task in theirs.scan().plan_files()}
    if level != "c":
        assert in_manifests == {None, *map(transform, values[1:])}
    for value in values[1:4]:
        assert files_for(lake, EqualTo("c", value))
    assert len(in_manifests) == len(made.added)
    read_back = {file.path: file.partition for file in catalog_of(lake).load(T).files}
    assert read_back == {file.path: file.partition for file in made.added}
    assert lake.value("SELECT count(*) FROM t") == len(values)


@pytest.mark.parametrize(
    ("levels", "message"),
    [(["hour(d)"], r"Use day\(d\)"), (["year(d)", "month(d)"], "Keep the smallest"), (["u"], "'string'")],
)
def test_partitions_that_iceberg_forbids_are_refused(catalog, levels, message):
    with pytest.raises(ConfigError, match=message):
        catalog.new_layout(definition({"d": "date", "u": "uuid"}, partition_by=levels), None, keeps_files=False)


def test_manifests_stay_few_and_short_and_list_each_file_once(lake, catalog, monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_ENTRIES", 6)
    monkeypatch.setattr(snapshots, "MOST_SMALL_MANIFESTS", 3)
    rng = random.Random(1)
    table = commit(catalog, [(n, str(n)) for n in range(14)], table=definition(partition_by=["id"]))
    ids = set(range(14))
    for number in range(14, 200 if SOAK else 30):
        removed = rng.sample(table.files, rng.choice([0, 0, 1]))
        ids = (ids | {number}) - {int(file.partition["id"]) for file in removed}
        table = commit(catalog, [(number, "")], removed=[file.path for file in removed])
        assert max(map(len, table.entries.values())) <= 6 and len(table.entries) <= len(ids) // 3 + 4
    assert sorted(row[0] for row in lake.all("t")) == sorted(ids)
    assert paths(catalog_of(lake).load(T)) == paths(table)
    assert lake.table("t").current_snapshot().summary["total-records"] == str(len(ids))


def test_expiry_keeps_tags_branches_and_the_token(lake, catalog):
    versions = [commit(catalog, [(0, "")], table=definition())]
    for number in range(1, 5):
        versions.append(commit(catalog, [(number, "")], removed=paths(versions[-1])))
    ids = [version.metadata.current_snapshot_id for version in versions]
    lake.table("t").manage_snapshots().create_branch(ids[0], "audit").commit()
    lake.table("t").manage_snapshots().create_tag(ids[2], "month_end").commit()
    table = catalog.load(T)
    catalog.expire_versions(table, datetime.now(UTC) - timedelta(hours=1))
    assert catalog.load(T).version == table.version

    catalog.expire_versions(table, LATER)
    table = catalog.load(T)
    assert [each.snapshot_id for each in table.metadata.snapshots] == ids[::2] and table.token == versions[-1].token
    needed = catalog.needed_files(table, LATER)
    assert {path for path in needed if path.startswith("data/")} == {paths(version)[0] for version in versions[::2]}
    for path in lake.folder("t").rglob("streams-*"):
        if str(path.relative_to(lake.folder("t"))) not in needed:
            path.unlink()
    assert [lake.table("t").scan(snapshot_id=each).to_arrow()["id"].to_pylist() for each in ids[::2]] == [[0], [2], [4]]


@pytest.mark.parametrize(
    ("properties", "kept"),
    [
        ({}, 2),
        ({"history.expire.min-snapshots-to-keep": "3"}, 3),
        ({"history.expire.max-snapshot-age-ms": "86400000"}, 4),
        ({"gc.enabled": "false"}, 4),
    ],
)
def test_recent_snapshots_are_few_unless_the_table_asks_for_more(lake, catalog, monkeypatch, properties, kept):
    monkeypatch.setattr(expiry, "MOST_SNAPSHOTS", 2)
    commit(catalog, table=definition())
    properties = properties | {"write.metadata.previous-versions-max": "2"}
    lake.table("t").transaction().set_properties(properties).commit_transaction()
    for _ in range(3):
        table = commit(catalog)
    catalog.expire_versions(table, datetime.now(UTC) - timedelta(hours=1))
    assert len(lake.table("t").snapshots()) == kept
    assert len(list(lake.folder("t").glob("metadata/*.json"))) == 3


def test_any_name_gets_a_plain_folder_of_its_own(lake):
    catalog = catalog_of(lake, None)
    names = [TableName("lake", name) for name in ("../up", "a#b?c", "a%20b", "a.b", "é" * 200)]
    names += [TableName("a b/c", "t"), TableName("outer.inner", "t")]
    for number, name in enumerate(names):
        table = commit(catalog, [(number, "")], table=definition(name=name))
        folder = table.layout.location.removeprefix(f"file://{lake.path}/")
        assert folder.count("/") == 1 and folder.isascii() and not {"#", "?", "%", " "} & set(folder)
        assert table.table.scan().to_arrow()["id"].to_pylist() == [number]
    assert catalog.tables() == sorted(names)
    with pytest.raises(ConfigError, match="no name for a namespace"):
        commit(catalog, table=definition(name=TableName("..", "t")))


def test_a_new_table_stays_out_of_the_folder_of_one_that_was_renamed(lake, catalog):
    old = commit(catalog, [(1, "old")], table=definition())
    lake.catalog.rename_table(("lake", "t"), ("lake", "kept"))
    new = commit(catalog, [(2, "new")], table=definition())
    assert new.layout.location == f"{old.layout.location}~2"
    assert (lake.all("kept"), lake.all("t")) == ([(1, "old")], [(2, "new")])


def test_the_ledger_is_created_only_on_request_and_goes_with_its_table(lake):
    catalog, name = catalog_of(lake, "new"), TableName("new", "_streams_ledger")
    assert catalog.ledger_store(name, create=False) is None and lake.catalog.list_namespaces() == [("lake",)]
    catalog.ledger_store(name, create=True).write("note", b"kept")
    assert catalog_of(lake).ledger_store(name, create=False).read("note") == b"kept"
    lake.catalog.drop_table(name)
    assert catalog.ledger_store(name, create=True).read("note") is None


def test_moving_rows_between_files_is_marked_as_no_change(lake, catalog):
    table = commit(catalog, [(1, "a")], table=definition())
    made = prepared(catalog, [(1, "a")], removed=paths(table))
    catalog.commit(replace(made, changes_rows=False))
    assert [each.summary.operation.value for each in lake.table("t").snapshots()] == ["append", "replace"]
