"""Opens Doris through Airflow's MySQL hook."""

from dataclasses import replace
from functools import partial
from typing import Final

from ..sql.connecting import ConnectionData, MakeHook, Openers
from .read import DorisSource
from .settings import read_settings
from .write import DorisTarget

_QUERY_PORT: Final = 9030


def openers(connection: ConnectionData, make_hook: MakeHook) -> Openers:
    settings = read_settings(
        connection.conn_id, connection.host, connection.login, connection.password, connection.extra
    )
    hook = make_hook(replace(connection, port=connection.port or _QUERY_PORT))
    endpoint = connection.endpoint(hook.get_conn)
    return Openers(source=partial(DorisSource, endpoint), target=partial(DorisTarget, endpoint, settings))
