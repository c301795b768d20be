"""Opens the file system that a `Files` names."""

import posixpath
from collections.abc import Callable
from importlib import import_module
from typing import Any, Final

from ..core.errors import ConfigError
from ..core.files import Files
from ..engines.storage.location import Location, reaching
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
        from ..engines.storage.store import Store

        location = locate()
        folder, name = posixpath.split(location.path)
        with reaching(str(files)):
            store = Store(location.fs, folder)
            store.require_bucket()
            store.make_folder("")
            store.write(name, content)

    return write


def locator(files: Files) -> Callable[[], Location]:
    """A function that connects to the store and finds the path on it. Each call makes a new connection."""
    scheme, separator, rest = files.path.partition("://")
    is_url = bool(separator)
    conn_id = files.conn_id
    if is_url and not conn_id and _names_connection(scheme, rest):
        conn_id, _, rest = rest.partition("@")
    account = _account(files, conn_id)
    if not is_url:
        scheme = _scheme_of(account)
    kind = _kind_of(scheme)
    _check_account_fits(account, kind, files)
    if is_url:
        url = f"{_FSSPEC_SCHEME.get(scheme, scheme)}://{rest}"
        address, _ = without_query(url)
        host = rest.partition("/")[0]
    else:
        url = f"{scheme}://"
        address = files.path
        host = ""

    def locate() -> Location:
        with reaching(str(files)):
            fs = _connect(kind, account, url)
            path = _path_on(fs, kind, address).rstrip("/") or "/"
        return Location(files, fs, path, _origin(kind, scheme, host, path), account.protected)

    return locate


def _scheme_of(account: Account) -> str:
    conn_type = account.conn_type or "fs"
    return _SCHEME_BY_CONN_TYPE.get(conn_type, conn_type)


def _kind_of(scheme: str) -> str:
    return _KIND_BY_SCHEME.get(scheme, "other")


def _check_account_fits(account: Account, kind: str, files: Files) -> None:
    """Refuse a connection for another kind of store, since its password would go to the wrong server."""
    account_kind = _kind_of(_scheme_of(account))
    are_both_known_stores = {kind, account_kind}.isdisjoint(("local", "other"))
    if are_both_known_stores and account_kind != kind:
        raise account.error(f"Its type is {account.conn_type}, which can't open {files}. Correct the one or the other.")


def _origin(kind: str, scheme: str, host: str, path: str) -> str:
    """What stands before the path when it is shown."""
    if kind == "local" or "://" in path:  # the path of a web address is the whole address
        return ""
    if path.startswith("/"):
        return f"{scheme}://{host}"
    return f"{scheme}://"  # the path starts with its bucket


def _path_on(fs: Any, kind: str, address: str) -> str:
    """On a store, ? and # belong to the path. Some of fsspec's classes would cut it there, as in a web address."""
    from .fsspec_internals import path_in_url  # a stream between databases does not pay for importing fsspec

    if kind == "other":
        return path_in_url(fs, address)
    marks = "?#"
    substitutes = "\ufdd0\ufdd1"  # Unicode sets these aside for a program's own use
    path = path_in_url(fs, address.translate(str.maketrans(marks, substitutes)))
    return path.translate(str.maketrans(substitutes, marks))


def _names_connection(scheme: str, rest: str) -> bool:
    """
    Whether a URL names its connection, as `ObjectStoragePath` does in `s3://conn_id@bucket`.

    Azure's own `container@account.dfs.core.windows.net` does not.
    """
    _, has_name, host = rest.partition("/")[0].partition("@")
    is_azure_account = _kind_of(scheme) == "azure" and "." in host  # no container has a dot
    return bool(has_name) and not is_azure_account


def _account(files: Files, conn_id: str | None) -> Account:
    if not conn_id:
        return Account()
    try:
        connection = find_connection(conn_id)
    except ConfigError as error:
        may_be_container = not files.conn_id and _kind_of(files.path.partition("://")[0]) == "azure"
        if not may_be_container:
            raise
        hint = f"If {conn_id} is a container, set conn_id, or end its account in .dfs.core.windows.net."
        raise ConfigError(f"{error.problem} {hint}", remedies=error.remedies) from None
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
