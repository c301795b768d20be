"""What `engines/storage/` assumes of fsspec's file systems, beyond their documented interface."""

from importlib import import_module
from inspect import getsource

import fsspec
import pytest

from airflow_streams_provider.engines.storage.store import Store

FILE_SYSTEMS = {
    "file": "fsspec.implementations.local.LocalFileSystem",
    "sftp": "fsspec.implementations.sftp.SFTPFileSystem",
    "ftp": "fsspec.implementations.ftp.FTPFileSystem",
    "s3": "s3fs.S3FileSystem",
    "abfs": "adlfs.AzureBlobFileSystem",
    "gs": "gcsfs.GCSFileSystem",
}


def file_system_class(protocol):
    module, _, name = FILE_SYSTEMS[protocol].rpartition(".")
    pytest.importorskip(module)
    return getattr(import_module(module), name)


@pytest.mark.parametrize("protocol", FILE_SYSTEMS)
def test_only_disks_and_file_servers_are_seen_to_have_a_rename(protocol):
    """That decides how a writer commits."""

    class Unconnected(file_system_class(protocol)):
        def __del__(self):
            """There is no connection to close."""

    assert Store(object.__new__(Unconnected), "root").has_folders == (protocol in ("file", "sftp", "ftp"))


@pytest.mark.parametrize("protocol", ["s3", "abfs", "gs"])
def test_an_object_store_has_its_usual_protocol_and_a_mode_for_conditional_writes(protocol):
    """If `mode="create"` vanished unread in `**kwargs`, two writers could both commit."""
    cls = file_system_class(protocol)
    assert protocol in ([cls.protocol] if isinstance(cls.protocol, str) else cls.protocol)
    assert '"create"' in getsource(cls._pipe_file)


def test_a_file_system_remembers_its_arguments_for_a_second_connection():
    fs = fsspec.filesystem("file", auto_mkdir=True)
    again = type(fs)(*fs.storage_args, **fs.storage_options, skip_instance_cache=True)
    assert again is not fs
    assert again.auto_mkdir


def test_s3fs_lets_us_send_our_own_copy_request():
    fs = file_system_class("s3")(anon=True, skip_instance_cache=True)
    assert fs.split_path("bucket/a/b.csv") == ("bucket", "a/b.csv", None)
    assert callable(fs.call_s3)


def test_adlfs_lets_us_reach_a_blob_client():
    fs = file_system_class("abfs")(account_name="account", account_key="a2V5", skip_instance_cache=True)
    blob = fs.service_client.get_blob_client(*fs.split_path("container/a/b.csv")[:2])
    assert (blob.container_name, blob.blob_name) == ("container", "a/b.csv")
    assert fs.loop
