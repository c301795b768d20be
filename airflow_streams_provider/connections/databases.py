"""Chooses the engine for a database's connection, and gives it the hook's way to connect."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Final
from urllib.parse import quote, urlencode

from airflow.sdk import Connection

from ..core.errors import ConfigError
from ..core.places import Database
from ..core.secrecy import holds_password, shown
from ..engines.base import Source, Target
from ..engines.sql.session import Endpoint
from .lookup import find_connection, is_protected

SERVER_ID: Final = "streams_server_id"
ENGINE: Final = "streams_engine"
ISOLATION: Final = "streams_isolation"
DIALECT: Final = "streams_dialect"
SCHEMES: Final = {  # the connection type of each
    "postgres": "postgres",
    "postgresql": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "mssql": "mssql",
    "sqlserver": "mssql",
    "oracle": "oracle",
    "doris": "doris",
}
_MAY_HOLD_SECRETS: Final = ("options", "password", "sslpassword", "wallet_password", "dsn", "init_command")
_HOOKS: Final = {  # Airflow finds any other, which takes longer
    "postgres": ("postgres.hooks.postgres", "PostgresHook"),
    "mysql": ("mysql.hooks.mysql", "MySqlHook"),
    "mssql": ("microsoft.mssql.hooks.mssql", "MsSqlHook"),
    "oracle": ("oracle.hooks.oracle", "OracleHook"),
}
Engine = tuple[Callable[[], Source], Callable[[], Target]]


def engine_for(database: Database) -> Engine:
    """How to open it as a source, and as a target. Nothing is connected yet."""
    found = find_connection(database.conn_id)
    extra = dict(found.extra_dejson)
    protected = is_protected(extra)
    server_id, chosen, isolation = str(extra.pop(SERVER_ID, 0)), extra.pop(ENGINE, None), extra.pop(ISOLATION, None)
    scheme = extra.pop(DIALECT, None)
    if not server_id.isdigit() or int(server_id) >= 2**32:
        raise ConfigError(f"Connection {database.conn_id!r}: {SERVER_ID} must be a number below 2^32.")
    kind = SCHEMES.get(str(found.conn_type), str(found.conn_type))
    kind = "doris" if kind == "mysql" and "fenodes" in extra else kind
    if chosen is not None and (chosen not in ("generic", "standard") or kind in ("sqlite", "doris")):
        raise ConfigError(
            f"Connection {database.conn_id!r}: {ENGINE} must be generic or standard, and SQLite and Doris take neither."
        )
    if kind in SCHEMES.values():
        _refuse_misplaced_password(database.conn_id, found, extra)
    fields = {name: getattr(found, name) for name in ("host", "schema", "login", "password", "port")}
    connection = Connection(conn_id=database.conn_id, conn_type=kind, extra=json.dumps(extra), **fields)
    address = f"{found.host}:{found.port}/{database.database or found.schema}"
    endpoint = partial(Endpoint, database, protected=protected, server_id=int(server_id), address=address)
    tuned = {"postgres": _postgres, "mysql": _mysql, "sqlite": _sqlite, "doris": _doris}
    if kind in tuned and not chosen:
        return tuned[kind](connection, endpoint, database)
    choices = {"standard": chosen == "standard", "isolation": isolation and str(isolation)}
    return _generic(connection, endpoint, database, scheme, **choices)


def _refuse_misplaced_password(conn_id: str, found: Any, extra: dict[str, Any]) -> None:
    """Servers and drivers quote a login, a database or a setting that they reject."""
    fields = {"host": found.host, "database": found.schema, "login": found.login}
    fields |= {f"extra {shown(name)}": value for name, value in extra.items() if name not in _MAY_HOLD_SECRETS}
    suspects = [name for name, value in fields.items() if isinstance(value, str) and holds_password(value)]
    if ":" in (found.login or "") and not found.password and not extra.get("iam"):
        suspects.append("login")
    if suspects:
        raise ConfigError(
            f"Connection {conn_id!r}: its {suspects[0]} seems to hold a password, and is not shown. Put the password "
            "into its own field; in a URL, that is user:password@host."
        )


def _postgres(connection: Connection, endpoint: Callable[..., Endpoint], database: Database) -> Engine:
    from airflow.providers.postgres.hooks.postgres import PostgresHook

    from ..engines.postgres import PostgresSource, PostgresTarget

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

        from ..engines.mysql import MySqlSource, MySqlTarget
        from ..engines.mysql.mysqlclient_internals import is_encrypted
    except ImportError as error:
        raise _lacks_extra("mysql", error) from None
    if connection.extra_dejson.get("client", "mysqlclient") != "mysqlclient":
        raise ConfigError(
            f"Connection {database.conn_id!r} chooses another client than mysqlclient. Remove that extra."
        )
    reader, writer = (MySqlHook(database.conn_id, connection=connection, local_infile=loads) for loads in (False, True))

    def connect_to_log(encrypted: bool) -> Any:
        from ..engines.mysql.binlog.login import log_in

        return log_in(reader._get_conn_config_mysql_client(connection), encrypted)  # the hook's, for IAM and SSL

    def connect(hook: MySqlHook) -> Any:
        opened = hook.get_conn()
        # With MariaDB's client library, REQUIRED goes on without TLS if the server offers none.
        if str(connection.extra_dejson.get("ssl_mode")).upper() == "REQUIRED" and not is_encrypted(opened):
            opened.close()
            raise ConfigError(
                f"Connection {database.conn_id!r} has ssl_mode REQUIRED, and the server offers no TLS. "
                "Turn TLS on in the server, or set ssl_mode to PREFERRED."
            )
        return opened

    source, target = endpoint(partial(connect, reader), connect_to_log), endpoint(partial(connect, writer))
    return partial(MySqlSource, source), partial(MySqlTarget, target)


def _sqlite(connection: Connection, endpoint: Callable[..., Endpoint], database: Database) -> Engine:
    from airflow.providers.sqlite.hooks.sqlite import SqliteHook

    from ..engines.sqlite import SqliteSource, SqliteTarget

    path = sqlite_path(connection, database)

    class PathHook(SqliteHook):
        def get_uri(self) -> str:  # the hook's own breaks on absolute paths, and on ? or # in one
            return f"sqlite:///{quote(path)}?{urlencode(connection.extra_dejson)}"

    hook = PathHook(database.conn_id, connection=connection)  # type: ignore[no-untyped-call]
    opened = endpoint(hook.get_conn, path=path)
    return partial(SqliteSource, opened), partial(SqliteTarget, opened)


def sqlite_path(connection: Any, database: Database) -> str:
    # Airflow puts a URL's path into the host, the schema or both, depending on its slashes.
    spelled = database.database or "/".join(filter(None, (connection.host, connection.schema))).removeprefix("file:")
    if not spelled or spelled == ":memory:":
        raise ConfigError(f"Connection {database.conn_id!r} names no SQLite file. Put its path in the host field.")
    return str(Path(spelled).absolute())


def _doris(connection: Connection, endpoint: Callable[..., Endpoint], database: Database) -> Engine:
    try:
        from airflow.providers.mysql.hooks.mysql import MySqlHook

        from ..engines.doris import DorisSource, DorisTarget, read_settings
    except ImportError as error:
        raise _lacks_extra("doris", error) from None
    settings = read_settings(
        database.conn_id, connection.host, connection.login, connection.password, connection.extra_dejson
    )
    connection.port = connection.port or 9030
    opened = endpoint(MySqlHook(database.conn_id, connection=connection).get_conn)
    return partial(DorisSource, opened), partial(DorisTarget, opened, settings)


def _lacks_extra(extra: str, error: ImportError) -> ConfigError:
    return ConfigError(f"This needs the provider's {extra} extra ({error}). Install the provider with [{extra}].")


def _generic(
    connection: Connection, endpoint: Callable[..., Endpoint], database: Database, scheme: object, **choices: Any
) -> Engine:
    from ..engines.generic.cautious import CautiousTarget
    from ..engines.generic.read import GenericSource
    from ..engines.generic.session import Driver
    from ..engines.generic.write import GenericTarget

    extra = connection.extra_dejson
    if connection.conn_type == "oracle":
        # The hook takes a lone schema field for the service's name, and then for the default schema too.
        if database.database or not extra.keys() & {"service_name", "sid", "dsn"}:
            extra["service_name"] = database.database or connection.schema
            connection.schema = connection.schema if connection.extra_dejson.get("service_name") else None
            connection.extra = json.dumps({name: value for name, value in extra.items() if name != "sid"})
    else:
        connection.schema = database.database or connection.schema
    if connection.conn_type == "mssql":
        connection.port = connection.port or 1433  # the hook would pass "None"
    hook = hook_for(connection)

    def connect() -> Any:
        opened = hook.get_conn()
        if hook.supports_autocommit and hook.get_autocommit(opened):
            hook.set_autocommit(opened, False)
        return opened

    place = str(connection.schema or extra.get("service_name") or extra.get("sid") or "")
    server = f"{connection.host}:{connection.port}"
    driver = Driver(_scheme(connection, hook, scheme), server, place, connection.login or "", **choices)
    target = CautiousTarget if driver.dialect_class.is_unknown else GenericTarget
    return partial(GenericSource, endpoint(connect), driver), partial(target, endpoint(connect), driver)


def hook_for(connection: Connection) -> Any:
    from airflow.providers.common.sql.hooks.sql import DbApiHook

    kind, hook, cause = str(connection.conn_type), None, ""
    if kind in _HOOKS:
        module, name = _HOOKS[kind]
        try:
            hook = getattr(import_module(f"airflow.providers.{module}"), name)(connection.conn_id)
        except ImportError as error:
            raise _lacks_extra(kind, error) from None
    else:
        try:
            hook = connection.get_hook()  # type: ignore[no-untyped-call]
        except Exception as error:  # a provider may raise anything, and its words may hold a password
            cause = f" ({error if isinstance(error, ImportError) else type(error).__name__})"
    if not isinstance(hook, DbApiHook):
        raise ConfigError(
            f"Connection {connection.conn_id!r} is of type {kind!r}, which has no database hook here{cause}. "
            f"Install its provider, or use one of: {', '.join(dict.fromkeys(SCHEMES.values()))}."
        )
    # Ours lacks the extras that the driver would not take, and may be known to this process alone.
    hook.get_connection = lambda *_, **__: connection
    return hook


def _scheme(connection: Connection, hook: Any, chosen: object) -> str:
    """The dialect and driver, as a SQLAlchemy URL starts. A hook has up to three ways to tell."""
    ways: list[Callable[[], object]] = [
        lambda: hook.sqlalchemy_scheme,
        lambda: hook.sqlalchemy_url.drivername,
        lambda: hook.get_uri().partition("://")[0],
    ]
    if chosen:
        ways = [lambda: chosen]
    for way in ways:
        with suppress(Exception):  # a provider may raise anything
            # What is not a scheme may be a connection string with a password, so it is never shown.
            if isinstance(scheme := way(), str) and re.fullmatch(r"\w+(\+\w+)?", scheme):
                return scheme
    raise ConfigError(
        f"Connection {connection.conn_id!r} has no SQLAlchemy URL that names a dialect. Set its extra {DIALECT} to "
        "the dialect and the driver that its hook uses, as in postgresql+psycopg."
    )
