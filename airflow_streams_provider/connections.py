"""From a connection id to an engine. Airflow's hooks open every connection."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Final
from urllib.parse import quote, urlencode, urlsplit

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from .core.errors import ConfigError
from .core.spec import Database
from .engines.base import Source, Target
from .engines.sql.session import Endpoint

PROTECTED: Final = "streams_protected"
SERVER_ID: Final = "streams_server_id"
_SCHEMES: Final = {
    "postgres": "postgres",
    "postgresql": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
}
_SQLITE_SUFFIXES: Final = (".db", ".sqlite", ".sqlite3")
_unstored: Final[dict[str, Connection]] = {}  # the URLs and paths of this command line
Engine = tuple[Callable[[], Source], Callable[[], Target]]


def engine_for(database: Database) -> Engine:
    """How to open it as a source, and as a target. Nothing is connected yet."""
    found = _find(database.conn_id)
    extra = dict(found.extra_dejson)
    # Anything but a plain "no" protects, and the hook must not hand the key to its driver.
    protected = str(extra.pop(PROTECTED, False)).lower() not in ("false", "0", "no", "off", "none", "")
    server_id = str(extra.pop(SERVER_ID, 0))
    if not server_id.isdigit() or int(server_id) >= 2**32:
        raise ConfigError(f"Connection {database.conn_id!r}: {SERVER_ID} must be a number below 2^32.")
    fields = {name: getattr(found, name) for name in ("conn_type", "host", "schema", "login", "password", "port")}
    connection = Connection(conn_id=database.conn_id, extra=json.dumps(extra), **fields)
    openers = {"postgres": _postgres, "mysql": _mysql, "sqlite": _sqlite}
    if (kind := _SCHEMES.get(str(found.conn_type))) is None:
        raise ConfigError(f"Connection {database.conn_id!r} is of type {found.conn_type!r}. Use {', '.join(openers)}.")
    return openers[kind](
        connection, partial(Endpoint, database, protected=protected, server_id=int(server_id)), database
    )


def _find(conn_id: str) -> Any:
    try:
        return _unstored.get(conn_id) or BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        pass
    except ValueError:  # its message may quote the password
        raise ConfigError(f"Connection {conn_id!r} is malformed. In a URL, percent-encode the password.") from None
    # Outside a task the SDK does not ask the metadata database, where there may be none.
    if not hasattr(sys.modules.get("airflow.sdk.execution_time.task_runner"), "SUPERVISOR_COMMS"):
        with suppress(Exception):
            from airflow.secrets.metastore import MetastoreBackend

            if stored := MetastoreBackend().get_connection(conn_id):
                return stored
    raise ConfigError(f"There is no connection {conn_id!r}. Add it to Airflow, or set AIRFLOW_CONN_{conn_id.upper()}.")


def _postgres(connection: Connection, endpoint: Callable[..., Endpoint], database: Database) -> Engine:
    from airflow.providers.postgres.hooks.postgres import PostgresHook

    from .engines.postgres import PostgresSource, PostgresTarget

    hook = PostgresHook(database.conn_id, connection=connection, database=database.database)
    replicating = copy(connection)
    replicating.extra = json.dumps(connection.extra_dejson | {"replication": "database"})
    log_hook = PostgresHook(database.conn_id, connection=replicating, database=database.database)
    return partial(PostgresSource, endpoint(hook.get_conn, log_hook.get_conn)), partial(
        PostgresTarget, endpoint(hook.get_conn)
    )


def _mysql(connection: Connection, endpoint: Callable[..., Endpoint], database: Database) -> Engine:
    try:
        from airflow.providers.mysql.hooks.mysql import MySqlHook

        from .engines.mysql import MySqlSource, MySqlTarget
    except ImportError as error:
        raise ConfigError(
            f"MySQL needs the provider's mysql extra ({error}). Install the provider with [mysql]."
        ) from None
    if connection.extra_dejson.get("client", "mysqlclient") != "mysqlclient":
        raise ConfigError(
            f"Connection {database.conn_id!r} chooses another client than mysqlclient. Remove that extra."
        )
    reader, writer = (MySqlHook(database.conn_id, connection=connection, local_infile=loads) for loads in (False, True))

    def connect_to_log(encrypted: bool) -> Any:
        from .engines.mysql.binlog.dump import log_in

        return log_in(reader._get_conn_config_mysql_client(connection), encrypted)  # the hook's, for IAM and SSL

    return partial(MySqlSource, endpoint(reader.get_conn, connect_to_log)), partial(
        MySqlTarget, endpoint(writer.get_conn)
    )


def _sqlite(connection: Connection, endpoint: Callable[..., Endpoint], database: Database) -> Engine:
    from airflow.providers.sqlite.hooks.sqlite import SqliteHook

    from .engines.generic.sqlite import SqliteSource, SqliteTarget

    # Airflow puts a URL's path into the host, the schema or both, depending on its slashes.
    spelled = database.database or "/".join(filter(None, (connection.host, connection.schema))).removeprefix("file:")
    if not spelled or spelled == ":memory:":
        raise ConfigError(f"Connection {database.conn_id!r} names no SQLite file. Put its path in the host field.")
    path = str(Path(spelled).absolute())

    class PathHook(SqliteHook):
        def get_uri(self) -> str:  # the hook's own breaks on absolute paths, and on ? or # in one
            return f"sqlite:///{quote(path)}?{urlencode(connection.extra_dejson)}"

    hook = PathHook(database.conn_id, connection=connection)  # type: ignore[no-untyped-call]
    opened = endpoint(hook.get_conn, path=path)
    return partial(SqliteSource, opened), partial(SqliteTarget, opened)


def connection_id(given: str, role: str) -> str:
    """For the command line: an id as it is, and a URL or a SQLite path as a connection named after it."""
    if "://" in given:
        scheme, _, rest = given.partition("://")
        if (kind := _SCHEMES.get(scheme.partition("+")[0].lower())) is None:
            raise ConfigError(f"The {role}'s URL must start with one of: {', '.join(f'{s}://' for s in _SCHEMES)}.")
        try:
            url = urlsplit(given)
            malformed = kind != "sqlite" and (url.port == 0 or "@" in url.path + url.query + url.fragment)
        except ValueError:
            malformed = True
        if malformed:
            raise ConfigError(f"The {role}'s URL is malformed. Percent-encode any @, /, ? or # in the password.")
        if kind == "sqlite":
            name, found = rest, Connection.from_uri(f"sqlite://{rest}", conn_id=role)
        else:
            name = f"{kind}:{url.netloc.rpartition('@')[2]}{url.path}"  # with no password
            found = Connection.from_uri(f"{kind}://{rest}", conn_id=role)
    elif "@" in given and ":" in given.rpartition("@")[0]:  # an error that quoted it would show the password
        raise ConfigError(f"The {role} looks like a URL with no scheme. Start it with postgresql:// or mysql://.")
    elif given.lower().endswith(_SQLITE_SUFFIXES) or "/" in given:
        name, found = given, Connection(conn_id=role, conn_type="sqlite", host=given)
    else:
        return given
    name = f"{name} ({role})" if name in _unstored or not name else name
    _unstored[name] = found
    return name
