"""The names under which Airflow's assets and OpenLineage know a table or a file."""

import re
from collections.abc import Callable
from ipaddress import IPv6Address
from typing import Final, NamedTuple
from urllib.parse import quote

from .connections import find_connection, locator, sqlite_path
from .core.files import Files
from .core.names import path_name
from .core.places import Database
from .core.schema import TableName

_SCHEMES: Final = {"postgresql": "postgres", "mariadb": "mysql"}
_PORTS: Final = {"postgres": 5432, "mysql": 3306, "mssql": 1433, "oracle": 1521, "doris": 9030}


class Dataset(NamedTuple):
    uri: str  # of the asset
    namespace: str  # and name, in OpenLineage
    name: str


Namer = Callable[[TableName], Dataset]


def namer(place: Database | Files) -> Namer:
    """For files, each table is a folder below the path, unless that names one file. No name has an account in it."""
    if isinstance(place, Database):
        return _tables_of(place)
    origin, path = _origin_and_path(place)
    return lambda table: _file(origin, path if place.is_one_file else f"{path.rstrip('/')}/{path_name(table.name)}")


def as_given(files: Files) -> Dataset:
    """The file, the folder or the glob itself."""
    return _file(*_origin_and_path(files))


def _tables_of(database: Database) -> Namer:
    found = find_connection(database.conn_id)
    scheme = _SCHEMES.get(found.conn_type, found.conn_type)
    if scheme == "sqlite":
        path = sqlite_path(found, database)
        return lambda table: Dataset(f"sqlite://{_escaped(path)}/{_step(table.name)}", f"sqlite://{path}", table.name)
    port = found.port or _PORTS.get(scheme)
    server = f"{scheme}://{_host(found.host or '', database.conn_id)}" + f":{port}" * bool(port)
    catalog = database.database or found.schema or (found.login if scheme == "postgres" else None)

    def name(table: TableName) -> Dataset:
        schema = table.schema or database.schema
        levels = [catalog, schema or "public" * (scheme == "postgres")]
        if scheme in ("mysql", "doris"):  # where a schema is a database
            levels = [schema or catalog]
        parts = [*filter(None, levels), table.name]
        return Dataset("/".join([server, *map(_step, parts)]), server.lower(), ".".join(parts))

    return name


def _host(field: str, conn_id: str) -> str:
    """ODBC and JDBC keep a whole connection string in that field, which may hold a password."""
    first = field.partition(",")[0]  # of several hosts
    if not first or first.startswith("/"):  # a socket's folder
        return "localhost"
    if re.fullmatch(r"[\w.-]+", first):
        return first
    try:
        return f"[{IPv6Address(first.strip('[]'))}]"
    except ValueError:
        return re.sub(r"[^\w.-]", "_", conn_id)


def _origin_and_path(files: Files) -> tuple[str, str]:
    location = locator(files)()
    scheme, is_url, rest = location.shown(location.path).partition("://")
    if not is_url:
        return "file://", location.path
    host, _, path = rest.partition("/")
    if not host and (connected := getattr(location.fs, "host", None)):  # which the connection named
        host = connected
    return f"{scheme}://{host.rpartition('@')[2]}", f"/{path}"


def _file(origin: str, path: str) -> Dataset:
    if origin == "file://":
        return Dataset(origin + _escaped(path), "file", path)
    is_key = not origin.startswith(("sftp", "ssh", "ftp", "hdfs", "webhdfs"))  # a bucket's keys have no root
    return Dataset(origin + _escaped(path), origin, (path[1:] or "/") if is_key else path)


def _escaped(path: str) -> str:
    """Only what a URI's parser would cut off or drop, so that a name is otherwise written as it is."""
    return re.sub(r"[?#\x00-\x1f]", lambda found: quote(found[0]), path)


def _step(name: str) -> str:
    return _escaped(name).replace("/", "%2F")
