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
from airflow.sdk.log import mask_secret

from .config import credentials
from .core.errors import ConfigError
from .core.files import Files, split_extensions
from .core.spec import Database, Frame, Query, StreamSpec
from .engines.base import Source, Target
from .engines.files.location import Location, reaching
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
_STORE_BY_CONN_TYPE: Final = {"aws": "s3", "google_cloud_platform": "gs", "wasb": "abfs", "ssh": "sftp", "fs": "file"}
_SQLITE_SUFFIXES: Final = (".db", ".sqlite", ".sqlite3")
_unstored: Final[dict[str, Connection]] = {}  # the URLs and paths of this command line
Engine = tuple[Callable[[], Source], Callable[[], Target]]


def source_for(spec: StreamSpec) -> Callable[[], Source]:
    """How to open a stream's source. Nothing is connected yet."""
    opener = _plain_source(spec)
    if spec.transform is None:
        return opener
    from .engines.frames.transform import TransformedSource

    return partial(TransformedSource, opener, spec.transform)


def _plain_source(spec: StreamSpec) -> Callable[[], Source]:
    names = list(dict.fromkeys(table.name for table in spec.tables or ()))
    match spec.source:
        case Files() as files:
            from .engines.files.read import FilesSource

            locate = _locator(files)
            return lambda: FilesSource(locate(), names)
        case Frame(rows):
            from .engines.frames.frame import FrameSource

            return partial(FrameSource, rows, names[0])
        case Query(sql, inputs):
            from .engines.frames.query import QuerySource

            specs = {n: StreamSpec(source=at, target="query", tables=[table]) for n, (at, table) in inputs.items()}
            return partial(QuerySource, sql, {n: (_plain_source(one), one) for n, one in specs.items()}, names[0])
        case database:
            return engine_for(database)[0]


def target_for(place: Database | Files) -> Callable[[], Target]:
    if isinstance(place, Database):
        return engine_for(place)[1]
    from .engines.files.write import FilesTarget

    locate = _locator(place)
    return lambda: FilesTarget(locate())


def writer_of(files: Files) -> Callable[[bytes], None]:
    """A function that replaces one small file."""
    locate = _locator(files)

    def write(content: bytes) -> None:
        location = locate()
        with reaching(str(files)):
            if not location.fs.isdir(folder := location.path.rpartition("/")[0] or "/"):
                location.fs.makedirs(folder, exist_ok=True)
            location.fs.pipe_file(location.path, content)

    return write


def _locator(files: Files) -> Callable[[], Location]:
    """Each call connects anew. Airflow's providers open the stores that they know, and fsspec the others."""
    import fsspec

    scheme, is_url, rest = files.path.partition("://")
    conn_id, path = files.conn_id, files.path
    if is_url and "@" in rest.partition("/")[0] and not conn_id:  # as ObjectStoragePath spells a connection
        conn_id, _, rest = rest.partition("@")
        path = f"{scheme}://{rest}"
    found = _find(conn_id) if conn_id else None
    if not is_url:
        scheme = _STORE_BY_CONN_TYPE.get(found.conn_type, found.conn_type) if found else "file"
    local = scheme in ("file", "local")

    def locate() -> Location:
        from airflow.sdk.io import get_fs, has_fs

        try:
            store = fsspec.get_filesystem_class(scheme)
        except (ImportError, ValueError) as error:
            store, missing = None, ConfigError(f"{files}: {error}. Install that store's fsspec package, or correct it.")
        with reaching(str(files)):
            # A connection that only this process knows is not Airflow's to find.
            if not local and has_fs(scheme) and (not conn_id or _is_stored(conn_id)):
                fs = get_fs(scheme, conn_id)
            elif store is None:
                raise missing
            else:
                options = store._get_kwargs_from_urls(path) | (_store_options(scheme, found) if found else {})
                fs = store(**({} if local else options), skip_instance_cache=True)
            inner = fs._strip_protocol(path).rstrip("/") or "/"
        origin = "" if local else f"{scheme}://" + (rest.partition("/")[0] if is_url and inner[0] == "/" else "")
        return Location(files, fs, inner, origin, found is not None and _is_protected(dict(found.extra_dejson)))

    return locate


def _is_stored(conn_id: str) -> bool:
    with suppress(AirflowNotFoundException):
        return bool(BaseHook.get_connection(conn_id))
    return False


def _store_options(scheme: str, found: Any) -> dict[str, Any]:
    """A connection's fields under the names that the store's fsspec class has for them. Extras pass as they are."""
    extra = {name: value for name, value in found.extra_dejson.items() if name != PROTECTED}
    if scheme in ("s3", "s3a", "oss"):
        options = {"key": extra.pop("aws_access_key_id", found.login)}
        options |= {"secret": extra.pop("aws_secret_access_key", found.password)}
        options |= {"token": extra.pop("aws_session_token", None)}
        if region := extra.pop("region_name", None):
            options["client_kwargs"] = {"region_name": region, **extra.pop("client_kwargs", {})}
    else:
        user = "user" if scheme in ("hdfs", "webhdfs") else "username"
        options = {"host": found.host, "port": found.port, user: found.login, "password": found.password}
        options["key_filename"] = extra.pop("key_file", None)
        unchecked = str(extra.pop("no_host_key_check", True)).lower() == "true"  # the default of Airflow's SSH hook
        if (pinned := extra.pop("host_key", None)) or not unchecked:
            from .engines.files.host_keys import KnownKey

            options["host_key_policy"] = KnownKey(pinned)
    return {name: value for name, value in options.items() if value} | extra


def _is_protected(extra: dict[str, Any]) -> bool:
    """Anything but a plain "no" protects. The key is taken out, since a hook must not hand it to its driver."""
    return str(extra.pop(PROTECTED, False)).lower() not in ("false", "0", "no", "off", "none", "")


def engine_for(database: Database) -> Engine:
    """How to open it as a source, and as a target. Nothing is connected yet."""
    found = _find(database.conn_id)
    extra = dict(found.extra_dejson)
    protected = _is_protected(extra)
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
    if inline := credentials.find(conn_id):
        for secret in inline.secrets:
            mask_secret(secret)
        return Connection(conn_id=conn_id, **inline.fields)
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


def names_files(given: str) -> bool:
    """For the command line: whether this is a file, a glob, a folder or a store's URL, and not a database."""
    from fsspec import available_protocols

    scheme, is_url, _ = given.partition("://")
    if is_url:
        return scheme in available_protocols()
    is_path = "/" in given or given == "."
    return bool(split_extensions(given)[1]) or (is_path and (given[-1] == "/" or "*" in given or Path(given).is_dir()))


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
