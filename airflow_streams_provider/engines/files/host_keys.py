"""Checks an SFTP server's key, which fsspec would accept whatever it is."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import paramiko

from ...core.errors import ConfigError


class KnownKey(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    """A paramiko policy that takes the connection's `host_key`, or else what known_hosts lists."""

    def __init__(self, pinned: str | None) -> None:
        self._pinned = pinned

    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        known = paramiko.HostKeys()
        with suppress(FileNotFoundError):
            known.load(str(Path.home() / ".ssh/known_hosts"))
        if not (key.get_base64() in self._pinned.split() if self._pinned else known.check(hostname, key)):
            raise ConfigError(
                f"{hostname} shows an unknown {key.get_name()} key. Check it, and set the extra host_key."
            )
