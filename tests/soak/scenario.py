"""Draws a job: a route, its policies and options, and the rows before and during it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from random import Random

from airflow_streams_provider import Table
from tests.conformance.tables import ALL_PHASES
from tests.support.databases import ANALYTIC

from .rig import HAS_MYSQL
from .shaping import Shaping, add_shaping
from .worker import SPLIT

FIRST_SHAPED = 2500  # from this number on, scenarios have shaping options
FIRST_ANALYTIC = 5000  # from here on, their targets are DuckDB, Delta and Iceberg in turn, with no shaping
FIRST_SHAPED_ANALYTIC = 7500

_COLUMNS = "day date NOT NULL, note varchar(200), extra integer"
TABLES = {
    "parent": f"id integer NOT NULL PRIMARY KEY, {_COLUMNS}",
    "child": f"id integer NOT NULL PRIMARY KEY, {_COLUMNS}, "
    "CONSTRAINT up FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE",
    "other": f"id integer NOT NULL PRIMARY KEY, {_COLUMNS}",
    "log": f"id integer, {_COLUMNS}",
}
_KEYLESS_MODES = ["fail_if_not_empty", "append", "truncate_and_load", "replace_window"]
_KEYED_MODES = ["upsert", "replace", "update", "delete"]
_KEEPING = ["create_missing_only", "validate_existing", "evolve", "ignore"]


@dataclass
class Scenario:
    source: str
    target: str
    names: list
    options: dict
    earlier: dict | None  # the options of a run that came before
    old: dict = field(repr=False)  # the source's rows at that run
    new: dict | None = field(default=None, repr=False)  # and now, for a load
    transactions: list = field(default_factory=list, repr=False)  # since that run, for CDC
    later_transactions: list = field(default_factory=list, repr=False)  # before the retry
    tasks: list = field(default_factory=lambda: [ALL_PHASES], repr=False)
    may_be_empty: tuple = ()  # the tables that a reader may find empty meanwhile
    format: str = "parquet"
    partitioned: bool = False
    shaping: Shaping | None = field(default=None, repr=False)
    neighbour: dict | None = field(default=None, repr=False)  # the options of a run that loaded another shard

    @property
    def is_cdc(self):
        return self.options.get("mode") == "cdc"

    @property
    def has_cursor(self):
        return not self.is_cdc and bool(self.options["tables"][0].cursor)


def draw(number):
    scenario = _draw_plain(number)
    is_shaped = FIRST_SHAPED <= number < FIRST_ANALYTIC or number >= FIRST_SHAPED_ANALYTIC
    return add_shaping(Random(f"shaping {number}"), scenario) if is_shaped else scenario


def _draw_plain(number):
    random = Random(f"scenario {number}")
    # Where MySQL runs, it takes MariaDB's place in half of the scenarios.
    servers = ["postgres", "mysql" if HAS_MYSQL and number % 2 else "mariadb"]
    analytic = ANALYTIC[number % len(ANALYTIC)] if number >= FIRST_ANALYTIC else None
    if random.random() < (0.45 if analytic else 0.3):
        return _draw_cdc(random, servers, analytic)
    scenario = _draw_load(random, servers, analytic)
    way = random.choice(["alone", "alone", "at once", "in parts"])
    if way == "in parts" and scenario.target in servers and "atomic" not in scenario.options:
        scenario.tasks, scenario.may_be_empty = list(SPLIT), ()
    elif way != "alone":
        scenario.options["parallelism"] = 3
    return scenario


def _row(random, key):
    return key, f"2026-01-{key % 5 + 1:02}", random.randbytes(random.randrange(1, 80)).hex() + "z", key % 7


def _rows(random, names, keys):
    return {name: [_row(random, key) for key in keys] for name in names}


def _draw_load(random, servers, analytic):
    source, target = (random.choice([*servers, *servers, "sqlite", "files"]) for _ in range(2))
    if analytic:
        source, target = random.choice([source, random.choice(ANALYTIC)]), analytic
    mode = random.choice(_KEYLESS_MODES + ([] if target == "files" else [*_KEYED_MODES, "upsert", "truncate_and_load"]))
    policies = _KEEPING + ["fail_if_exists", "drop_and_recreate"] * 2 * (mode in [*_KEYLESS_MODES[:3], "upsert"])
    policy = random.choice(policies)
    if target == "files" and policy == "evolve" and mode != "truncate_and_load":
        policy = "create_missing_only"
    names = random.choice([["other"], ["parent", "child"], ["parent", "child", "other"]])
    names = ["other"] if mode.startswith("replace") else names  # it would cascade
    names += ["log"] * (mode in _KEYLESS_MODES and random.random() < 0.5)
    options, table = {"schema_policy": policy, "write_mode": mode, "name": "soak"}, {}
    if mode == "replace_window":
        table["window"] = "day"
        options |= {"window_start": datetime(2026, 1, 2, tzinfo=UTC), "window_end": datetime(2026, 1, 5, tzinfo=UTC)}
    elif mode in ("upsert", "append") and policy in _KEEPING and "log" not in names and random.random() < 0.4:
        table |= {} if target == "files" else {"cursor": "id"}
    elif mode == "upsert":
        options["delete_missing"] = random.random() < 0.5
    elif mode == "truncate_and_load" or policy == "drop_and_recreate":
        options |= random.choice([{}, {}, {"atomic": False}, {"keep_readable": target != "files"}])

    def tables(names, **more):
        keyed = source == "files" and target != "files"
        return [Table(name, primary_key="id" if keyed and name != "log" else None, **more) for name in names]

    options["tables"] = tables(names, **table)
    lacking = policy == "create_missing_only" and mode not in ("update", "delete") and names[-1] in ("other", "log")
    present = names[:-1] if lacking and random.random() < 0.5 else names
    earlier = None
    if present and policy != "fail_if_exists":
        narrow = {"columns": ["id", "day", "note"]} if policy == "evolve" else {}
        earlier = {"name": "soak", "tables": tables(present, **narrow, cursor=table.get("cursor"))}
        earlier |= {"write_mode": "upsert"} if "cursor" in table else {}
        earlier |= {"structure_only": mode == "fail_if_not_empty" and policy != "drop_and_recreate"}
    tasks = [ALL_PHASES]
    if random.random() < 0.3:
        tasks = [[phase] for phase in ("validate", "create", "truncate", "write", "finalize")]
        tasks = [task for task in tasks if task != ["truncate"] or "atomic" in options]
    exposed = "atomic" in options or (policy == "drop_and_recreate" and len(tasks) > 1)
    return Scenario(
        source,
        target,
        names,
        options,
        earlier,
        old=_rows(random, names, range(1, 120)),
        new=_rows(random, names, range(120, 360) if mode == "append" else range(60, 300)),
        tasks=tasks,
        may_be_empty=tuple(names) * exposed,
        format=random.choice(["parquet", "csv"]),
        partitioned=mode == "replace_window" or random.random() < 0.3,
    )


def _draw_cdc(random, servers, analytic):
    source, target = random.choice(servers), random.choice([*servers, *servers, "sqlite"])
    target = analytic or target
    stage = random.choice(["first", "first", "later", "later", "later", "refresh", "added", "altered"])
    mode = "append" if stage in ("first", "later") and random.random() < 0.3 else "upsert"
    names = ["parent", "child", "other"]
    options = {"mode": "cdc", "name": "soak", "write_mode": mode, "tables": names}
    earlier = options | {"schema_policy": "create_missing_only", "tables": names[:2] if stage == "added" else names}
    policies = {
        "first": ["create_missing_only", "fail_if_exists", "drop_and_recreate", "validate_existing"],
        "added": ["create_missing_only"],
        "altered": ["evolve"],
    }
    options["schema_policy"] = random.choice(policies.get(stage, _KEEPING))
    if stage == "refresh":
        options["full_refresh"] = random.choice([["*"], ["other"]])
    if stage == "first":
        loaded = {"tables": names, "structure_only": options["schema_policy"] == "validate_existing"}
        earlier = loaded if options["schema_policy"] in ("drop_and_recreate", "validate_existing") else None
    transactions = [_transaction(random, number, mode) for number in range(1, 13)]
    if stage == "altered":
        transactions.insert(4, [f"ALTER TABLE other ADD late integer{random.choice(['', ' DEFAULT 7'])}"])
    old = _rows(random, names, range(1, 120))
    exposed = ("other",) * (stage == "added")
    return Scenario(
        source, target, names, options, earlier, old, None, transactions[:-3], transactions[-3:], may_be_empty=exposed
    )


def _transaction(random, number, mode):
    """It changes every table, so that a part of it shows."""
    keys = range(number * 1000, number * 1000 + random.choice([1, 5, 60]))
    statements = [
        f"INSERT INTO {name} (id, day, note, extra) VALUES {', '.join(map(str, rows))}"
        for name, rows in _rows(random, ["parent", "child", "other"], keys).items()
    ]
    if mode == "upsert":
        key = random.randrange(1, 120)
        statements += [
            f"UPDATE other SET note = 'n{number}' WHERE id BETWEEN {key} AND {key + 20}",
            f"DELETE FROM parent WHERE id = {key}",
            f"UPDATE parent SET id = {-number} WHERE id = {random.randrange(1, 120)}",
        ]
    return ["BEGIN", *statements, "COMMIT"]
