"""What a Doris connection's extras say. They have the names that SeaTunnel's sink has for them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from ...core.errors import ConfigError

_HOST: Final = r"[\w.-]+|\[[\da-fA-F:]+\]"
_PORT: Final = r"[1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}"
_NODE: Final = rf"(?:https?://)?(?:{_HOST})(?::(?:{_PORT}))?/?"
_NODES: Final = rf"{_NODE}(?: *, *{_NODE})*"


@dataclass(frozen=True)
class Settings:
    user: str
    password: str = field(repr=False)
    frontends: tuple[str, ...]  # the URLs of their HTTP ports
    backends: tuple[str, ...]  # where loads go without asking a frontend
    template: str | None  # of CREATE TABLE
    replicas: str | None
    label_prefix: str
    deletes: bool  # whether a load may delete rows by key
    timeout: float  # seconds


def read_settings(
    conn_id: str, host: str | None, login: str | None, password: str | None, extra: Mapping[str, Any]
) -> Settings:
    def given(key: str, pattern: str, expected: str, default: str = "") -> str:
        """The extra's value as text, which must match the pattern unless it is empty."""
        value = str(default if extra.get(key) in (None, "") else extra[key]).strip()
        if value and not re.fullmatch(pattern, value, re.ASCII | re.DOTALL):
            raise ConfigError(f"Connection {conn_id!r}: {key} must be {expected}.")  # the value may hold a password
        return value

    def urls(key: str, default: str = "") -> tuple[str, ...]:
        nodes = given(key, _NODES, "host:port or https://host:port, or several with commas between", default)
        addresses = (node.rstrip("/") for node in re.findall("[^, ]+", nodes))
        return tuple(address if "://" in address else f"http://{address}" for address in addresses)

    host = host or "localhost"
    frontends = urls("fenodes", f"[{host}]:8030" if ":" in host else f"{host}:8030")
    backends = urls("benodes")
    template = given("save_mode_create_template", r"(?i:CREATE\s+TABLE\s[^(]+\(.+)", "a CREATE TABLE statement")
    return Settings(
        user=login or "root",
        password=password or "",
        frontends=frontends,
        backends=backends,
        template=template or None,
        replicas=given("replication_num", r"[1-9]\d{0,3}", "a number of replicas") or None,
        label_prefix=given("sink.label-prefix", r"[-\w:]{1,64}", "at most 64 letters, digits and -_:", "streams"),
        deletes=given("sink.enable-delete", "(?i:true|false)", "true or false").lower() == "true",
        timeout=float(given("http_timeout", r"(?=.*[1-9])\d{1,6}(?:\.\d+)?", "a number of seconds above 0", "600")),
    )
