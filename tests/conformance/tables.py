"""The small tables that most tests start from, and what they assert of a failure."""

import time
from contextlib import contextmanager

import pytest

from airflow_streams_provider import DataError, PolicyError
from airflow_streams_provider.core.attempt import Attempt
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.core.plan import Phase
from tests.support.databases import ANALYTIC, LAKES, MYSQLS, SERVERS
from tests.support.streams import stream

ITEMS = "id integer NOT NULL PRIMARY KEY, n integer"
NEW = [(1, 10), (2, 20), (3, 30)]
OLD = [(2, 20), (3, -3), (4, -4)]
ALL_PHASES = frozenset(Phase) - {Phase.TRUNCATE}


def on(*engines):
    return pytest.mark.parametrize("engine", engines)


on_servers, on_mysqls, on_postgres = on(*SERVERS), on(*MYSQLS), on("postgres")
on_analytic, on_lakes = on(*ANALYTIC), on(*LAKES)
on_sqlite = on("sqlite")  # for what the planner decides alike for every engine


def make(db, rows=(), columns=ITEMS, name="t"):
    return db.run(f"CREATE TABLE {db.quote(name)} ({columns})").insert(name, list(rows))


def naive(db):
    return "timestamp" if db.engine == "postgres" else "datetime"


def holds(condition):
    """A check_sql on the table t. Not every database takes a condition for a value."""
    return f"SELECT CASE WHEN {condition} THEN 1 ELSE 0 END FROM t"


def ids(db, table="t"):
    return [row[0] for row in db.all(table)]


def try_task(source, target, options, phases=ALL_PHASES, **attempt):
    spec = stream(source, target, **options)
    attempt = Attempt(**{"run": "run", "task": "task"} | attempt)
    return spec.runner().run(Job(spec, attempt, frozenset(map(Phase, phases))))


@contextmanager
def refused(db, match):
    before = db.state()
    with pytest.raises(PolicyError, match=match) as caught:
        yield caught
    assert db.state() == before


@contextmanager
def rolled_back(db, match=None, error=DataError):
    before = db.contents()
    with pytest.raises(error, match=match):
        yield
    assert db.contents() == before


def until(condition):
    """The test's own time-out ends a wait in vain."""
    while not condition():
        time.sleep(0.02)


def is_running(db, words):
    """Whether another connection to this database is in a statement, or a wait, with these words."""
    if db.engine == "postgres":
        others = f"state = 'active' AND datname = '{db.name}' AND pid <> pg_backend_pid()"
        running = db.rows(f"SELECT concat(query, ' ', wait_event) FROM pg_stat_activity WHERE {others}")
    else:
        running = db.rows(f"SELECT info FROM information_schema.processlist WHERE db = '{db.name}'")
    return any(words in (sql or "") for (sql,) in running)
