"""Opens a DuckDB file through its Airflow hook."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from ...core.errors import ConfigError
from ..sql.connecting import ConnectionData, MakeHook, Openers
from .file import FileAccess
from .read import DuckdbSource
from .write import DuckdbTarget


def openers(connection: ConnectionData, make_hook: MakeHook) -> Openers:
    path = _path(connection)
    extra = connection.extra
    make_hook(connection)  # which names a missing extra before any file is created

    def connect(*, read_only: bool, settings: Mapping[str, Any]) -> Any:
        hook = make_hook(connection, database=path, read_only=read_only, settings=dict(settings))
        try:
            return hook.get_conn()
        except ValueError as error:  # an extension that is not installed
            raise ConfigError(f"Connection {connection.conn_id!r}: {error}") from error

    given = {name for name, value in {**extra, **(extra.get("settings") or {})}.items() if value is not None}
    access = FileAccess(path, connect, frozenset(given), is_read_only=bool(extra.get("read_only")))
    endpoint = connection.endpoint(partial(connect, read_only=True, settings={}), path=path)
    return Openers(source=partial(DuckdbSource, endpoint, access), target=partial(DuckdbTarget, endpoint, access))


def _path(connection: ConnectionData) -> str:
    """The file, in the hook's order of precedence. Airflow puts a URL's path into the host, the schema or both."""
    spelled = connection.database.database or connection.extra.get("database")
    has_token = connection.password or connection.extra.get("motherduck_token")
    if not spelled and not has_token:
        spelled = "/".join(filter(None, (connection.host, connection.schema)))
    subject = f"Connection {connection.conn_id!r}"
    if str(spelled).lower().startswith(("md:", "motherduck:")) or (has_token and not spelled):
        raise ConfigError(f"{subject} is one to MotherDuck, and only a DuckDB file can be reached. Name a file.")
    if not spelled or str(spelled).startswith(":memory:") or "://" in str(spelled):
        raise ConfigError(f"{subject} names no local DuckDB file. Put its path in the host field.")
    return os.path.realpath(os.path.expanduser(str(spelled)))  # noqa: PTH111
