"""Opens the file system that a `Files` names."""

import posixpath
from collections.abc import Callable
from importlib import import_module
from typing import Any, Final

from ..core.errors import ConfigError
from ..core.files import Files
from ..engines.files.storage.location import Location, reaching
from .file_systems.account import Account
from .lookup import find_connection
from .web import without_query

_SCHEME_BY_CONN_TYPE: Final = {
    "aws": "s3",
    "google_cloud_platform": "gs",
    "wasb": "abfs",
    "adls": "abfs",
    "ssh": "sftp",
    "fs": "file",
}
# The module in `file_systems` that opens it, which is also the name of the extra that installs its client.
_KIND_BY_SCHEME: Final = {
    **dict.fromkeys(("file", "local"), "local"),
    **dict.fromkeys(("s3", "s3a", "s3n"), "s3"),
    **dict.fromkeys(("abfs", "abfss", "az", "wasb", "wasbs"), "azure"),
    **dict.fromkeys(("gs", "gcs"), "gcs"),
    **dict.fromkeys(("sftp", "ssh"), "sftp"),
    **dict.fromkeys(("ftp", "ftps"), "ftp"),
}
_FSSPEC_SCHEME: Final = {"s3n": "s3", "wasb": "abfs", "wasbs": "abfs"}


def writer_of(files: Files) -> Callable[[bytes], None]:
    """A function that replaces one small file."""
    locate = locator(files)

    def write(content: bytes) -> None:
        from ..engines.files.storage.store import Store

        location = locate()
        folder, name = posixpath.split(location.path)
        with reaching(str(files)):
            store = Store(location.fs, folder)
            store.require_bucket()
            store.make_folder("")
            store.write(name, content)

    return write


def locator(files: Files) -> Callable[[], Location]:
    """Each call connects anew."""
    scheme, is_url, rest = files.path.partition("://")
    conn_id = files.conn_id
    if is_url and not conn_id and _spells_connection(scheme, rest):
        conn_id, _, rest = rest.partition("@")
    account = _account(files, conn_id)
    own_scheme = _SCHEME_BY_CONN_TYPE.get(account.conn_type or "fs", account.conn_type or "")
    if not is_url:
        scheme, rest = own_scheme, files.path
    kind = _KIND_BY_SCHEME.get(scheme, "other")
    own_kind = _KIND_BY_SCHEME.get(own_scheme, "other")
    if own_kind != kind and {kind, own_kind}.isdisjoint(("local", "other")):  # its password would go astray
        raise account.error(f"Its type is {account.conn_type}, which can't open {files}. Correct the one or the other.")
    url = f"{_FSSPEC_SCHEME.get(scheme, scheme)}://{rest}"

    def locate() -> Location:
        with reaching(str(files)):
            fs = _connect(kind, account, url if is_url else f"{scheme}://")
            inner = _path_on(fs, kind, without_query(url)[0] if is_url else files.path).rstrip("/") or "/"
        origin = ""
        if kind != "local" and "://" not in inner:  # a web address keeps its scheme
            host = rest.partition("/")[0] if is_url and inner[0] == "/" else ""
            origin = f"{scheme}://{host}"
        return Location(files, fs, inner, origin, account.protected)

    return locate


def _path_on(fs: Any, kind: str, url: str) -> str:
    """On a store, ? and # belong to the path. Some of fsspec's classes would cut it there, as in a web address."""
    if kind == "other":
        return str(fs._strip_protocol(url))
    marks, substitutes = "?#", "\ufdd0\ufdd1"  # Unicode sets these aside for a program's own use
    path: str = fs._strip_protocol(url.translate(str.maketrans(marks, substitutes)))
    return path.translate(str.maketrans(substitutes, marks))


def _spells_connection(scheme: str, rest: str) -> bool:
    """As `ObjectStoragePath` does, in `s3://conn_id@bucket`. Azure has `container@account.dfs.core.windows.net`."""
    _, has_name, host = rest.partition("/")[0].partition("@")
    is_azure_account = _KIND_BY_SCHEME.get(scheme) == "azure" and "." in host  # no container has a dot
    return bool(has_name) and not is_azure_account


def _account(files: Files, conn_id: str | None) -> Account:
    if not conn_id:
        return Account()
    try:
        connection = find_connection(conn_id)
    except ConfigError as error:
        if files.conn_id or _KIND_BY_SCHEME.get(files.path.partition("://")[0]) != "azure":
            raise
        raise ConfigError(
            f"{error} If {conn_id} is a container, set conn_id, or end its account in .dfs.core.windows.net."
        ) from None
    return Account.of(conn_id, connection)


def _connect(kind: str, account: Account, url: str) -> Any:
    if kind == "local":
        from fsspec.implementations.local import LocalFileSystem

        return LocalFileSystem(skip_instance_cache=True)
    try:
        return import_module(f"{__package__}.file_systems.{kind}").connect(account, url)
    except ModuleNotFoundError as error:
        if kind == "other":
            raise
        raise ConfigError(f"This store needs {error.name}. Install airflow-streams-provider[{kind}].") from None
