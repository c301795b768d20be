"""Ways to interrupt a lake's commit: by a signal, by a failure, or by another program's commit."""

import os
from itertools import count
from signal import raise_signal

import pytest

from airflow_streams_provider.core.names import LEDGER
from airflow_streams_provider.engines.lake.catalog import TableCommit
from airflow_streams_provider.engines.lake.publish import LakePublisher
from airflow_streams_provider.engines.lake.table_files import PendingTables
from airflow_streams_provider.engines.storage.lease import WriteLease
from airflow_streams_provider.engines.storage.store import Store
from tests.support.databases import LAKES

SOAK = bool(os.environ.get("STREAMS_SOAK"))
in_the_soak = pytest.mark.skipif(not SOAK, reason="It is left to the soak.")
on_lakes = pytest.mark.parametrize("lake", LAKES)
# For what the two formats' own code has no part in.
on_one_lake = pytest.mark.parametrize("lake", LAKES if SOAK else LAKES[:1])


def catalog_class(lake):
    if lake == "delta":
        from airflow_streams_provider.engines.lake.delta.catalog import DeltaCatalog

        return DeltaCatalog
    from airflow_streams_provider.engines.lake.iceberg.catalog import IcebergCatalog

    return IcebergCatalog


def _creates_ledger(argument):
    """Iceberg's ledger is the folder of an empty table, which the first lock creates."""
    return isinstance(argument, TableCommit) and argument.table.name == LEDGER


def _signal_around(methods, point, signal):
    """Point 0 is before the first call of one of these methods, 1 after it, 2 before the second, and so on."""
    points = count()

    def wrap(method):
        def wrapped(*arguments):
            if _creates_ledger(arguments[-1]):
                return method(*arguments)
            if next(points) == point:
                raise_signal(signal)
            result = method(*arguments)
            if next(points) == point:
                raise_signal(signal)
            return result

        return wrapped

    for owner, name in methods:
        setattr(owner, name, wrap(getattr(owner, name)))


def signal_at_any_change(lake, point, signal):
    """Around each step that changes what another process sees, and that is not only a new file."""
    _signal_around([(Store, "move"), (WriteLease, "end"), (catalog_class(lake), "commit")], point, signal)


def signal_at_table_commit(lake, point, signal):
    _signal_around([(catalog_class(lake), "commit")], point, signal)


def signal_at_first_data_file(signal):
    _signal_around([(PendingTables, "write")], 1, signal)


def signal_at_lease_commit(point, signal):
    _signal_around([(WriteLease, "commit")], point, signal)


def once_before(monkeypatch, owner, name, action, when=lambda *_: True):
    """Runs `action` before the first call of this method whose arguments meet `when`."""
    method = getattr(owner, name)

    def wrapped(self, *arguments):
        if when(*arguments):
            monkeypatch.setattr(owner, name, method)
            action()
        return method(self, *arguments)

    monkeypatch.setattr(owner, name, wrapped)


def before_publishing(monkeypatch, action):
    """Runs `action` when a write to tables is checked and committed, and no table shows it yet."""
    once_before(monkeypatch, LakePublisher, "publish_own", action, lambda _store, _writer, record, _: record.tables)


def roll_back(target, name, version):
    """`version` is what `version_of` gave."""
    if target.engine == "delta":
        target.table(name).restore(version)
    else:
        target.table(name).manage_snapshots().set_current_snapshot(version).commit()


def version_of(target, name):
    table = target.table(name)
    return table.version() if target.engine == "delta" else table.current_snapshot().snapshot_id
