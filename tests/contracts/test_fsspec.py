"""What `connections/fsspec_internals.py` relies on. A failure here means that a release of a library has changed it."""

from ftplib import FTP

import fsspec
import pytest
from fsspec.implementations.ftp import FTPFileSystem

from tests.support.stores import LOGIN, PASSWORD


@pytest.fixture
def internals():
    from airflow_streams_provider.connections import fsspec_internals  # this imports Airflow, which needs its home

    return fsspec_internals


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("file:///data/a.csv", "/data/a.csv"),
        ("s3://bucket/data/a.csv", "bucket/data/a.csv"),
        ("sftp://host:2222/data/a.csv", "/data/a.csv"),
        ("ftp://host/data/a.csv", "/data/a.csv"),
        ("https://host/data/a.csv", "https://host/data/a.csv"),
    ],
)
def test_a_file_system_finds_its_path_in_a_url(internals, url, path):
    assert internals.path_in_url(fsspec.get_filesystem_class(url.partition(":")[0]), url) == path


@pytest.mark.parametrize("scheme", ["ftp", "sftp"])
def test_a_file_system_finds_its_server_in_a_url(internals, scheme):
    options = internals.options_in_url(fsspec.get_filesystem_class(scheme), f"{scheme}://me@host:2222/a.csv")
    assert options == {"host": "host", "port": 2222, "username": "me"}


def test_the_options_of_an_s3_client_are_listed_by_name(internals):
    assert {"region_name", "verify", "endpoint_url", "aws_access_key_id"} <= set(internals.s3_client_option_names())


def test_ftp_connects_through_the_method_that_we_override(internals, file_server, monkeypatch):
    def must_not_run(self):
        raise AssertionError("fsspec connected without our TLS settings")

    monkeypatch.setattr(FTPFileSystem, "_connect", must_not_run)
    login = {"port": file_server("ftp").port, "username": LOGIN, "password": PASSWORD}
    fs = internals.CheckedFtpFileSystem("127.0.0.1", **login, context=None, passive=False, skip_instance_cache=True)

    assert isinstance(fs.ftp, FTP) and not fs.ftp.passiveserver
    assert fs.ftp.pwd() == "/"
    fs.ftp.close()
