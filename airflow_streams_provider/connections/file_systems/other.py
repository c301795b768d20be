"""Any other store that a provider or fsspec knows."""

from typing import Any

import fsspec

from ...core.errors import ConfigError
from ..fsspec_internals import options_in_url
from ..web import without_query
from .account import Account
from .providers import from_provider


def connect(account: Account, url: str) -> Any:
    """The connection's fields pass under fsspec's names for them, and its extras as they are."""
    fs = from_provider(account, url)
    if fs is not None:
        return fs
    url, web_options = without_query(url)
    scheme = url.partition("://")[0]
    try:
        file_system_class = fsspec.get_filesystem_class(scheme)
    except (ImportError, ValueError) as error:
        raise ConfigError(f"{scheme}://: {error}. Install that store's fsspec package, or correct the path.") from None
    try:
        options = options_in_url(file_system_class, url) | _login_options(account, scheme) | account.extra | web_options
        return file_system_class(**options, skip_instance_cache=True)
    except TypeError as error:
        if "keyword argument" not in str(error):
            raise
        raise account.error(f"{scheme} does not take one of its fields or extras: {error}. Remove that.") from None


def _login_options(account: Account, scheme: str) -> dict[str, Any]:
    options: dict[str, Any]
    if scheme == "oss":
        options = {"key": account.login, "secret": account.password}
    else:
        user = "user" if scheme in ("hdfs", "webhdfs") else "username"
        options = {"host": account.host, "port": account.port, user: account.login, "password": account.password}
    return {name: value for name, value in options.items() if value}
