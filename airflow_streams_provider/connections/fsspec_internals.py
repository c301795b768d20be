"""Every use of the private API of fsspec and its S3 client. tests/contracts/test_fsspec.py checks each one."""

import ssl
from collections.abc import Collection
from ftplib import FTP, FTP_TLS
from inspect import signature
from typing import Any

from fsspec.implementations.ftp import FTPFileSystem


def path_in_url(file_system: Any, url: str) -> str:
    """The path that this file system takes for the URL."""
    return str(file_system._strip_protocol(url))


def options_in_url(file_system_class: Any, url: str) -> dict[str, Any]:
    """The arguments of the class's constructor that the URL spells, such as its host and port."""
    return dict(file_system_class._get_kwargs_from_urls(url))


def s3_client_option_names() -> Collection[str]:
    """The names that s3fs can pass on from `client_kwargs`. The public `create_client` does not list them."""
    from aiobotocore.session import AioSession

    return signature(AioSession._create_client).parameters


class CheckedFtpFileSystem(FTPFileSystem):  # type: ignore[misc]
    """
    FTP with our own TLS settings, on the first connection and on every later one.

    fsspec's own class checks no certificate, and sends files unencrypted once it has reconnected.
    """

    def __init__(self, host: str, *, context: ssl.SSLContext | None, passive: bool, **options: Any) -> None:
        self._context = context
        self._passive = passive
        super().__init__(host, **options)

    def _connect(self) -> None:
        if self._context:
            tls_class = _ImplicitTlsFtp if isinstance(self.tls, str) else FTP_TLS
            self.ftp: FTP = tls_class(context=self._context, timeout=self.timeout, encoding=self.encoding)
        else:
            self.ftp = FTP(timeout=self.timeout, encoding=self.encoding)
        self.ftp.set_pasv(self._passive)
        self.ftp.connect(self.host, self.port)
        self.ftp.login(*self.cred)
        if isinstance(self.ftp, FTP_TLS):
            self.ftp.prot_p()


class _ImplicitTlsFtp(FTP_TLS):
    """TLS from the first byte, where FTP_TLS asks for it after the greeting."""

    def getresp(self) -> str:
        if self.sock and not isinstance(self.sock, ssl.SSLSocket):
            self.sock = self.context.wrap_socket(self.sock, server_hostname=self.host)
            self.file = self.sock.makefile("r", encoding=self.encoding)
        return super().getresp()
