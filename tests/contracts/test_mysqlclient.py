"""The private API of mysqlclient that `engines/mysql/mysqlclient_internals.py` relies on."""

import os
import select
from contextlib import closing

import MySQLdb
import pytest
from MySQLdb.connections import Connection

from airflow_streams_provider.engines.mysql import mysqlclient_internals as internals


@pytest.mark.parametrize("method", ["_get_native_connection", "send_query", "fileno"])
def test_a_connection_has_the_methods_that_we_call(method):
    assert callable(getattr(Connection, method))


@pytest.mark.parametrize("function", ["mysql_get_ssl_cipher", "mysql_set_local_infile_handler"])
def test_the_client_library_exports_the_functions_that_we_call(function):
    assert hasattr(internals.client_library(), function)


@pytest.mark.parametrize("engine", ["mariadb"])
def test_the_result_of_a_sent_query_waits_on_the_socket(source):
    with closing(source.connect()) as connection:
        assert not internals.is_encrypted(connection)
        internals.send_query(connection, b"SELECT 1, 2, 3")
        descriptor = internals.socket_descriptor(connection)
        assert select.select([descriptor], [], [], 30)[0]
        assert os.read(descriptor, 5)[3:] == b"\1\3"  # the first packet, which counts the columns


def test_load_data_reads_what_is_offered_and_never_the_named_file(places, new_db, tmp_path):
    db = new_db("mariadb").run("CREATE TABLE t (id int PRIMARY KEY)")
    (file := tmp_path / "rows").write_text("1\n")
    load = f"LOAD DATA LOCAL INFILE '{file}' INTO TABLE t"
    address = {"host": "127.0.0.1", "port": places["mariadb"], "user": "root", "database": db.name}
    with closing(MySQLdb.connect(**address, local_infile=True, autocommit=True)) as connection:
        handler = internals.InfileHandler(connection)
        with handler.offering(memoryview(b"2\n")):
            connection.query(load)
        with pytest.raises(MySQLdb.Error, match="none was offered"):
            connection.query(load)
    assert db.all("t") == [(2,)]
