"""Logs in to read the binlog. mysqlclient can't ask for that, so PyMySQL does, with mysqlclient's arguments."""

import ssl
from collections.abc import Mapping
from typing import Any

import pymysql

from .pymysql_internals import TlsOnlyConnection


def log_in(config: Mapping[str, Any], encrypted: bool) -> Any:
    """Connect with TLS if the configuration asks for it, or if mysqlclient's own connection is `encrypted`."""
    address = {name: config.get(name) for name in ("host", "port", "user", "unix_socket")}
    password = config["passwd"].encode()  # PyMySQL would send text as Latin-1, where mysqlclient sends UTF-8
    if encrypted or _tls_mode(config) not in ("DISABLED", "PREFERRED"):
        return TlsOnlyConnection(**address, password=password, ssl=_tls_context(config))
    return pymysql.connect(**address, password=password, ssl_disabled=True)


def _tls_mode(config: Mapping[str, Any]) -> str:
    """The ssl_mode, as MySQL names it. An `ssl` extra without a mode asks for TLS too."""
    default = "REQUIRED" if config.get("ssl") else "PREFERRED"
    return str(config.get("ssl_mode") or default).upper()


def _tls_context(config: Mapping[str, Any]) -> ssl.SSLContext:
    """PyMySQL's own context checks no host name unless it is given an authority."""
    mode = _tls_mode(config)
    files = config["ssl"] if isinstance(config.get("ssl"), Mapping) else {}  # it may be just `true`
    context = ssl.create_default_context(cafile=files.get("ca"), capath=files.get("capath"))
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the certificates that MySQL generates don't pass it
    context.check_hostname = mode == "VERIFY_IDENTITY"
    has_authority = files.get("ca") or files.get("capath")
    if not mode.startswith("VERIFY") and not has_authority:
        context.verify_mode = ssl.CERT_NONE
    if files.get("cert"):
        context.load_cert_chain(files["cert"], files.get("key"))
    if files.get("cipher"):
        context.set_ciphers(files["cipher"])
    return context
