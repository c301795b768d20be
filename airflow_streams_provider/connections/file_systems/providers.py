"""The file systems that Airflow's providers register for `ObjectStoragePath`."""

from typing import Any

from ..lookup import is_stored
from .account import Account


def from_provider(account: Account, url: str) -> Any | None:
    """The provider's file system, or None if no provider is installed or it could not find the connection."""
    from airflow.sdk.io import get_fs, has_fs

    scheme = url.partition("://")[0]
    if has_fs(scheme) and (not account.conn_id or is_stored(account.conn_id)):
        return get_fs(scheme, account.conn_id)
    return None
