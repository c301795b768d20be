"""Opens a SQLite file through its Airflow hook."""

from functools import partial
from urllib.parse import quote, urlencode

from ..sql.connecting import ConnectionData, MakeHook, Openers, database_file
from .read import SqliteSource
from .write import SqliteTarget


def openers(connection: ConnectionData, make_hook: MakeHook) -> Openers:
    path = database_file(connection.database, connection.host, connection.schema)
    hook = make_hook(connection)
    # The hook's own URI is wrong for an absolute path, and for one with ? or # in it.
    hook.get_uri = lambda: f"sqlite:///{quote(path)}?{urlencode(connection.extra)}"
    endpoint = connection.endpoint(hook.get_conn, path=path)
    return Openers(source=partial(SqliteSource, endpoint), target=partial(SqliteTarget, endpoint))
