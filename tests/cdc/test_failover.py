"""A promoted standby is followed only if it has everything that the stream has applied."""

import os
import time
from contextlib import ExitStack, closing

import pytest

from airflow_streams_provider import PolicyError, Table
from airflow_streams_provider.engines.postgres.cdc.timeline import History
from tests.support.databases import PostgresDb
from tests.support.servers import Postgres, Postgres18
from tests.support.streams import UPSERT, run, stream, warnings

from .replica import ITEMS, Replica, totals

SETTINGS = ("fsync=off", "wal_level=logical")


class Standby(Postgres):
    """Starts from the files of a stopped primary, so it has the primary's slots, as a failover slot would give it."""

    def __init__(self, primary, *options):
        address = f"host=127.0.0.1 port={primary.port} user=postgres dbname=postgres"
        super().__init__(*SETTINGS, f"primary_conninfo={address}", *options)
        self.primary = primary

    def initialize(self):
        self.primary.stop(crash=False)
        self.call("cp", "-a", self.primary.folder / "data", self.folder / "data")
        (self.folder / "data/standby.signal").touch()
        self.primary.start()


class Standby18(Standby, Postgres18):
    pass


class Cluster:
    def __init__(self, stack, target, kind=Postgres):
        self._stack, self.primary = stack, stack.enter_context(kind(*SETTINGS))
        self.source = PostgresDb("postgres", self.primary.port)
        self.replica = Replica(self.source, target)
        stack.callback(lambda: self.source.connection.close())

    def use(self, server):
        self.source.connection.close()
        self.source.place = server.port
        self.source.connection = self.source.connect()
        self.replica.options["source"] = self.source.register()

    def add_standby(self, kind=Standby, *options):
        standby = self._stack.enter_context(kind(self.primary, *options))
        self.use(self.primary)
        return standby

    def catch_up(self, standby):
        """Wait until it has all that the primary has written so far."""
        self.use(self.primary)
        written = self.source.value("SELECT pg_current_wal_flush_lsn()::text")
        self.use(standby)
        while not self.source.value(f"SELECT pg_last_wal_replay_lsn() >= '{written}'"):
            time.sleep(0.02)

    def promote(self, standby):
        self.catch_up(standby)
        self.source.run("SELECT pg_promote()")

    def write_past_the_checkpoint(self):
        self.source.run(
            "INSERT INTO items (id) VALUES (10)", "SELECT pg_switch_wal()", "DELETE FROM items WHERE id = 10"
        )


@pytest.fixture
def cluster(new_db):
    with ExitStack() as stack:
        yield Cluster(stack, new_db("postgres"))


@pytest.mark.parametrize("stores_timeline", [True, False], ids=["now", "0.2.0"])
def test_a_standby_is_followed_only_if_it_has_the_checkpoint(cluster, monkeypatch, stores_timeline):
    replica = cluster.replica
    with monkeypatch.context() as patch:
        if not stores_timeline:
            patch.setattr(History, "proof", property(lambda history: history.system))
        replica.start()
        lagging, current = cluster.add_standby(), cluster.add_standby()
        cluster.promote(lagging)
        cluster.write_past_the_checkpoint()
        cluster.use(cluster.primary)
        replica.follows("DELETE FROM items WHERE id = 1")
    cluster.source.run("DELETE FROM items WHERE id = 2")

    cluster.use(lagging)
    with pytest.raises(PolicyError, match=r"was promoted or restored at .* before the stream's checkpoint"):
        replica.run()

    cluster.promote(current)
    assert totals(replica.follows("INSERT INTO items (id) VALUES (4)")) == (0, 1, 0, 1)
    assert totals(replica.follows("INSERT INTO items (id) VALUES (5)")) == (0, 1, 0, 0)

    for other in (lagging, cluster.primary):  # the first has the same timeline number
        cluster.use(other)
        cluster.write_past_the_checkpoint()
        with pytest.raises(PolicyError, match="not the server that the stream has followed"):
            replica.run()
    replica.follows(full_refresh="*")


def test_a_standby_is_no_target_and_its_cursors_wait_for_the_primary(cluster, new_db):
    by_id, target = {**UPSERT, "tables": [Table("log", cursor="id")]}, new_db("postgres")
    cluster.source.run("CREATE TABLE log (id serial PRIMARY KEY)")
    standby = cluster.add_standby()
    with cluster.source.connect() as late:
        late.execute("BEGIN; INSERT INTO log DEFAULT VALUES")
        cluster.source.run("INSERT INTO log DEFAULT VALUES")
        cluster.catch_up(standby)
        on_standby = cluster.replica.options["source"]
        assert "A standby sees" in warnings(run(on_standby, target, **by_id))
        late.execute("COMMIT")
    cluster.catch_up(standby)
    run(on_standby, target, **by_id)
    assert target.all("log") == [(1,), (2,)]
    assert "is read-only" in stream(target, on_standby, **UPSERT).plan().errors[0]


def test_a_source_that_may_wait_for_the_stream_as_for_a_standby_gets_a_warning(new_db):
    server = Postgres(*SETTINGS, "synchronous_standby_names=*", "synchronous_commit=local")
    with server, closing(PostgresDb("postgres", server.port)) as source:
        plan = Replica(source.run(ITEMS), new_db("postgres")).stream().plan()
    assert "List the standbys by name" in "\n".join(plan.warnings)


@pytest.mark.skipif(not os.environ.get("STREAMS_SOAK"), reason="two more emulated servers")
@pytest.mark.parametrize("lags", [False, True])
def test_a_failover_slot_of_postgres_18_is_followed_unless_the_standby_lagged(new_db, lags):
    with ExitStack() as stack:
        cluster = Cluster(stack, new_db("postgres"), Postgres18)
        source, replica = cluster.source, cluster.replica
        source.run("SELECT pg_create_physical_replication_slot('standby')")
        standby = cluster.add_standby(Standby18, "primary_slot_name=standby", "hot_standby_feedback=on")
        source.run("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput', failover => true)")
        replica.start(slot="theirs")
        cluster.catch_up(standby)
        while source.rows("SELECT FROM pg_replication_slots WHERE synced AND NOT temporary") != [()]:
            source.run("SELECT pg_sync_replication_slots()")
            cluster.use(cluster.primary)
            replica.run("SELECT pg_log_standby_snapshot()")
            cluster.catch_up(standby)
        cluster.promote(standby)
        if lags:
            cluster.use(cluster.primary)
            replica.follows("DELETE FROM items WHERE id = 1")
            cluster.use(standby)
            cluster.write_past_the_checkpoint()
            with pytest.raises(PolicyError, match="was promoted or restored"):
                replica.run()
        else:
            assert totals(replica.follows("DELETE FROM items WHERE id = 2")) == (0, 0, 0, 1)
