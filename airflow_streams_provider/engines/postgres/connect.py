"""Opens PostgreSQL through its Airflow hook."""

from dataclasses import replace
from functools import partial
from typing import Any

import psycopg

from ..changes import ChangeLog, SlotConfig
from ..sql.connecting import ConnectionData, MakeHook, Openers, connect_expecting
from ..sql.source import SqlSource
from .read import PostgresSource
from .write import PostgresTarget


def openers(connection: ConnectionData, make_hook: MakeHook) -> Openers:
    database = connection.database.database
    hook = make_hook(connection, database=database)
    replicating = replace(connection, extra={**connection.extra, "replication": "database"})
    log_hook = make_hook(replicating, database=database)
    return Openers(
        source=partial(PostgresSource, connection.endpoint(hook.get_conn, connect_to_log=log_hook.get_conn)),
        target=partial(PostgresTarget, connection.endpoint(hook.get_conn)),
    )


def openers_over_foreign_hook(connection: ConnectionData, hook: Any) -> Openers:
    connect = partial(connect_expecting, hook, psycopg.Connection, connection, "postgresql+psycopg")
    endpoint = connection.endpoint(connect)
    return Openers(source=partial(_SourceWithoutLog, endpoint), target=partial(PostgresTarget, endpoint))


class _SourceWithoutLog(PostgresSource):
    """Only PostgreSQL's own hook can be asked for a replication connection."""

    def change_log(self, slot_config: SlotConfig) -> ChangeLog:
        return SqlSource.change_log(self, slot_config)
