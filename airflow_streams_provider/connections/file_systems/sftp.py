"""SFTP, from an `ssh` or `sftp` connection."""

import io
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem
from pydantic import AliasChoices, Field

from ...engines.storage.host_keys import HostKeyCheck
from ..fsspec_internals import options_in_url
from .account import FSSPEC_OPTIONS, Account, FsspecExtras, JsonList, JsonObject


class SshExtras(FsspecExtras):
    host_key: str | None = None
    known_hosts: str = "~/.ssh/known_hosts"
    no_host_key_check: bool | None = None
    ignore_hostkey_verification: bool | None = None  # Airflow's older name for it
    allow_host_key_change: bool = False
    key_file: str | None = Field(None, validation_alias=AliasChoices("key_file", "key_filename"))
    private_key: str | None = None
    private_key_passphrase: str | None = None
    passphrase: str | None = None
    conn_timeout: float | None = None
    timeout: float = 30
    cmd_timeout: Any = None  # for commands, and none is run
    keepalive_interval: int = 0
    ciphers: JsonList | None = None
    disabled_algorithms: JsonObject | None = None
    compress: bool | None = None
    look_for_keys: bool | None = None
    allow_agent: bool | None = None
    banner_timeout: float | None = None
    auth_timeout: float | None = None
    channel_timeout: float | None = None


def connect(account: Account, url: str) -> Any:
    extras = account.extras(SshExtras)
    in_url = options_in_url(SFTPFileSystem, url)
    host = account.host or in_url.get("host")
    if not host:
        raise account.error(f"{url} names no host. Give a conn_id whose connection has one.")
    port = account.port or in_url.get("port") or 22
    is_unchecked = extras.ignore_hostkey_verification if extras.no_host_key_check is None else extras.no_host_key_check
    check = HostKeyCheck(
        host,
        port,
        pinned=extras.host_key,
        known_hosts=Path(extras.known_hosts).expanduser(),
        accepts_unknown=bool(is_unchecked),
        accepts_changed=extras.allow_host_key_change,
    )
    switches = extras.given("compress", "look_for_keys", "allow_agent", "disabled_algorithms", *FSSPEC_OPTIONS)
    timeouts = extras.given("banner_timeout", "auth_timeout", "channel_timeout")
    try:
        return SFTPFileSystem(
            host,
            port=port,
            username=account.login or in_url.get("username"),
            password=account.password,
            timeout=extras.conn_timeout or extras.timeout,
            host_key_policy=check,
            transport_factory=partial(_open_transport, account, extras, check),
            skip_instance_cache=True,
            **_key_options(account, extras),
            **switches,
            **timeouts,
        )
    except paramiko.AuthenticationException:
        raise account.error(f"{host} refuses the login. Check the user, and the password or key.") from None
    except paramiko.ssh_exception.NoValidConnectionsError as error:
        raise ConnectionError(error.strerror) from error


def _open_transport(account: Account, extras: SshExtras, check: HostKeyCheck, socket: Any, **options: Any) -> Any:
    transport = paramiko.Transport(socket, **options)
    transport.set_keepalive(extras.keepalive_interval)
    security = transport.get_security_options()
    security.key_types = check.known_types_first(security.key_types)
    if extras.ciphers:
        usable = [cipher for cipher in extras.ciphers if cipher in security.ciphers]
        if not usable:
            transport.close()
            raise account.error(f"The extra ciphers must name one of {', '.join(security.ciphers)}.")
        security.ciphers = usable
    return transport


def _key_options(account: Account, extras: SshExtras) -> dict[str, Any]:
    passphrase = extras.private_key_passphrase or extras.passphrase
    if extras.key_file and extras.private_key:
        raise account.error("The extras key_file and private_key are both set. Keep one.")
    if extras.key_file:
        key_file = Path(extras.key_file).expanduser()
        if not key_file.is_file():
            raise account.error("The extra key_file names no file on this worker. Correct it, or use private_key.")
        return {"key_filename": str(key_file), "passphrase": passphrase}
    if not extras.private_key:
        return {"passphrase": passphrase}
    for key_class in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(Exception):  # each has its own ways to fail on a key of another type
            key = key_class.from_private_key(io.StringIO(extras.private_key.strip()), passphrase)
            key.sign_ssh_data(b"")  # some such keys load, and fail only here
            return {"pkey": key}
    raise account.error(
        "The extra private_key can't be read. It must be a whole Ed25519, ECDSA or RSA key, with its line breaks. "
        "If it is encrypted, check private_key_passphrase."
    )
