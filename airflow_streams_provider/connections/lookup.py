"""Finds the connection that an id names: in a job file, on the command line, in Airflow, or by a path."""

from contextlib import suppress
from typing import Any, Final

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.sdk.log import mask_secret

from ..airflow_internals import connection_from_metadata_database, is_in_task
from ..config import credentials
from ..core.errors import ConfigError, TransientError
from ..core.names import is_duckdb_path

PROTECTED: Final = "streams_protected"
unstored: Final[dict[str, Connection]] = {}  # those that the command line gave as a URL or a path, by id


def find_connection(conn_id: str) -> Any:
    """The connection. If there is none, a task may be retried, and anything else is refused."""
    if found := look_up(conn_id):
        return found
    # The Task SDK passes over a back end that fails, so an outage looks just like a connection that nobody has.
    message = (
        f"There is no connection {conn_id!r}, or the secrets back end or Airflow database that holds it did not "
        f"answer. If it is missing, add it to Airflow, or set AIRFLOW_CONN_{conn_id.upper()}."
    )
    raise TransientError(message) if is_in_task() else ConfigError(message)


def look_up(conn_id: str) -> Any:
    """The connection, or None."""
    if is_duckdb_path(conn_id):
        return Connection(conn_id=conn_id, conn_type="duckdb", host=conn_id)
    if inline := credentials.find(conn_id):
        for secret in inline.secrets:
            mask_secret(secret)
        return Connection(conn_id=conn_id, **inline.fields)
    try:
        return unstored.get(conn_id) or BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        pass
    except ValueError:  # its message may quote the password
        raise ConfigError(f"Connection {conn_id!r} is malformed. In a URL, percent-encode the password.") from None
    if not is_in_task():  # outside a task, the SDK does not ask the metadata database
        with suppress(Exception):  # this machine may have none
            return connection_from_metadata_database(conn_id)
    return None


def is_stored(conn_id: str) -> bool:
    """Whether Airflow's providers can look the connection up themselves."""
    if is_in_task():  # asking again could meet an outage, and the store would then be opened in another way
        return conn_id not in unstored and not credentials.find(conn_id)
    with suppress(AirflowNotFoundException):
        return bool(BaseHook.get_connection(conn_id))
    return False


def is_protected(extra: dict[str, Any]) -> bool:
    """
    Whether the extras protect the connection, which any value but a plain "no" does.

    This removes the key from `extra`, since a hook must not hand it to its driver.
    """
    return str(extra.pop(PROTECTED, False)).lower() not in ("false", "0", "no", "off", "none", "")
