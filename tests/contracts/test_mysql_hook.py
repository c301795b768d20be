"""What engines/mysql/hook_internals.py assumes of Airflow's MySqlHook. No server is needed."""

from airflow_streams_provider.engines.mysql.hook_internals import mysqlclient_arguments


def test_the_hook_tells_the_arguments_that_it_gives_to_mysqlclient():
    from airflow.providers.mysql.hooks.mysql import MySqlHook  # Airflow must not be imported before its home is set
    from airflow.sdk import Connection

    extra = '{"ssl": "{\\"ca\\": \\"ca.pem\\"}", "ssl_mode": "VERIFY_CA", "unix_socket": "mysql.sock"}'
    connection = Connection(
        conn_id="shop", conn_type="mysql", host="db.invalid", login="me", password="pw", extra=extra
    )
    expected = {
        "host": "db.invalid",
        "port": 3306,
        "user": "me",
        "passwd": "pw",
        "ssl": {"ca": "ca.pem"},
        "ssl_mode": "VERIFY_CA",
        "unix_socket": "mysql.sock",
    }
    found = mysqlclient_arguments(MySqlHook("shop", connection=connection))
    assert {name: found.get(name) for name in expected} == expected
