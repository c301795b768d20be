"""Plays a seed's history on a real source, with a real stream, and checks the target after each run."""

import random
import re
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from airflow_streams_provider import PolicyError
from tests.support.streams import stream

from .comparison import assert_equal
from .generator import Generator
from .repairs import make_acceptable
from .source import RUN, Source

STAMP = "deleted_at"
MOST_STOPS = 5
PREFIX = "raw_"
NAMED = {"target_name": PREFIX + "{table}", "loaded_at": "_loaded_at"}
# For each kind of shaping: its options, and the condition for the rows that stand for the source's.
SHAPINGS = {
    None: ({}, []),
    "named": (NAMED, []),
    "shard": ({**NAMED, "shard": {"tenant": "ours"}}, ["tenant = 'ours'"]),
    "history": ({**NAMED, "write_mode": "history"}, ["_valid_to IS NULL"]),
}
RIGHTFUL_STOP = "other shards share the table|the table has old versions"


def printed_statements(message):
    return re.findall(r"^    (\w.*?);$", message, re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Route:
    source: str
    target: str
    foreign_keys: bool = True
    soft_delete: bool = False
    way_on: str | None = None  # without `evolve`, what the user answers a stop with: "statements" or "full_refresh"
    shaping: str | None = None  # one of SHAPINGS

    @classmethod
    def of(cls, seed):
        """Any six seeds in a row cover the six routes. Where MySQL and PostgreSQL 18 are emulated they are slow."""
        source = ["postgres", "mariadb"][seed % 2]
        target = ["postgres", "mariadb", "sqlite"][seed % 3]
        if seed % 50 == 49:
            source = "mysql"
        if seed % 50 == 48:
            source = "postgres18"
            target = "postgres18" if target == "postgres" else target
        chance = random.Random(f"route {seed}")
        return cls(source, target, foreign_keys=chance.random() < 0.7, soft_delete=chance.random() < 0.2)


class HistoryError(AssertionError):
    """A run raised or left a difference. The message ends with the history."""

    def __init__(self, player, cause):
        self.problem = f"{type(cause).__name__}: {cause}"
        self.player = player
        history = "\n".join(map(str, player.source.accepted))
        super().__init__(f"{self.problem}\n\n-- seed {player.seed}, {player.route}\n{history}")


class RightfulStopError(Exception):
    """The stream has refused a migration that a shared table, or a history, can't follow. That ends the history."""


class Player:
    """One source, one target and the stream between them."""

    def __init__(self, source_db, target_db, seed, route, harmless):
        self.seed, self.route, self.harmless = seed, route, harmless
        self.source, self.target = Source(source_db, route.source), target_db
        self.has_run = False
        self.neighbour = None  # the source of another shard, which never migrates
        self.ended_versions = {}

    def run_stream(self):
        make_acceptable(self.source)
        self.source.note_run()
        stamp = STAMP if self.route.soft_delete else None
        policy = "create_missing_only" if self.route.way_on else "evolve"
        options = {"schema_policy": policy, "foreign_keys": self.route.foreign_keys, "soft_delete": stamp}
        shaping, own_rows = SHAPINGS[self.route.shaping]
        options |= {"mode": "cdc", "name": self.target.name, **shaping}
        conditions = [*own_rows, *([f"{stamp} IS NULL"] if stamp else [])]
        try:
            if self.route.shaping == "shard" and not self.has_run:
                self._add_neighbour(options)
            try:
                report = self._run(stream(self.source.db, self.target, **options))
            finally:
                self._assert_nothing_lost()
            assert_equal(self.source, self.target, conditions, PREFIX if shaping else "")
            if self.harmless and self.has_run:
                copied = [table for table in report["tables"] if table["rows_read"]]
                assert not copied, f"a harmless migration caused a copy: {report['warnings']}"
        except Exception as error:
            if isinstance(error, PolicyError) and re.search(RIGHTFUL_STOP, str(error)) and not self.harmless:
                raise RightfulStopError from error
            raise HistoryError(self, error) from error
        self.has_run = True

    def _add_neighbour(self, options):
        """Another shard gets the same tables and rows, so that every key is there twice."""
        db = self.source.db
        self.neighbour = Source(type(db)(db.engine, db.place), self.route.source)
        for step in self.source.steps:
            if step is not RUN:
                self.neighbour.execute(step.sql, step.setting)
        self.neighbour.commit()
        theirs = stream(self.neighbour.db, self.target, **options | {"shard": {"tenant": "theirs"}})
        theirs.run()
        theirs.teardown()

    def _assert_nothing_lost(self):
        if self.neighbour:
            assert_equal(self.neighbour, self.target, ["tenant = 'theirs'"], PREFIX)
        if self.route.shaping == "history":
            earlier = self.ended_versions
            query = "SELECT count(_valid_to) FROM {}"
            tables = self.target.tables()
            self.ended_versions = {name: self.target.value(query.format(self.target.quote(name))) for name in tables}
            for name, count in earlier.items():
                assert self.ended_versions[name] >= count, f"{name} has lost old versions"

    def _run(self, replica):
        """Each stop must say what to do, and doing so must get the stream further."""
        later = []
        for _ in range(MOST_STOPS if self.route.way_on else 0):
            try:
                report = replica.run()
            except PolicyError as stop:
                if "stands at the commit before" not in str(stop):
                    raise
                if self.route.way_on == "full_refresh":
                    return replica.replace(full_refresh=["*"]).run()
                now, _, afterwards = str(stop).partition("After the next run")
                self.target.run(*printed_statements(now))
                later += printed_statements(afterwards)
            else:
                self.target.run(*later)
                return report
        return replica.run()

    def replay(self, steps):
        with suppress(RightfulStopError):
            for step in steps:
                if step is RUN:
                    self.run_stream()
                else:
                    self.source.execute(step.sql, step.setting)

    def close(self):
        """A server has few slots, and a teardown by the product is not what is tested here."""
        self.source.close()
        if self.neighbour:
            self.neighbour.close()
            self.neighbour.db.close()
        if self.source.is_postgres:
            ours = "database = current_database() AND NOT active"
            self.source.db.rows(f"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE {ours}")

    @contextmanager
    def on_new_databases(self):
        """A player like this one, at the start of a history."""
        source_db, target_db = self.source.db, self.target
        with (
            closing(type(source_db)(source_db.engine, source_db.place)) as source,
            closing(type(target_db)(target_db.engine, target_db.place)) as target,
            closing(Player(source, target, self.seed, self.route, self.harmless)) as player,
        ):
            yield player


def play(new_db, seed, harmless=False, route=None):
    """Raise a HistoryError, which is an AssertionError, if a run fails or leaves the target unlike the source.

    With `harmless`, the history has only harmless migrations, and a run after the first must not read a row.
    """
    route = route or Route.of(seed)
    with closing(Player(new_db(route.source), new_db(route.target), seed, route, harmless)) as player:
        generator = Generator(player.source, route, random.Random(seed), player.run_stream)
        with suppress(RightfulStopError):
            generator.history(generator.harmless_migration if harmless else generator.any_migration)
