"""The one use of a private method of Airflow's MySqlHook. tests/contracts/test_mysql_hook.py holds it to its shape."""

from typing import Any


def mysqlclient_arguments(hook: Any) -> dict[str, Any]:
    """What the hook would pass to mysqlclient. Only the hook knows how to get an IAM token and read the TLS extras."""
    return dict(hook._get_conn_config_mysql_client(hook.connection))
