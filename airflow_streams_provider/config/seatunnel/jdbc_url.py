"""From a JDBC URL and its account to a connection."""

import re
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import parse_qsl, unquote, urlsplit

from ...core.errors import ConfigError
from ...core.spec import Database
from ..credentials import register
from .block import BY_CONNECTION, Block

_ENGINES: Final = {"postgresql": "postgres", "mysql": "mysql", "mariadb": "mysql", "sqlite": "sqlite"}
_LIBPQ: Final = ("sslmode", "sslrootcert", "sslcert", "sslkey", "options")
_MYSQL_SSL: Final = {"DISABLE": "DISABLED", "TRUST": "REQUIRED", "VERIFY_FULL": "VERIFY_IDENTITY"}  # MariaDB's names


@dataclass(frozen=True, repr=False)
class Server:
    engine: str
    database: str | None
    schema: str | None
    fields: dict[str, Any]

    def at(self, database: str | None) -> Database:
        name = None if self.engine == "sqlite" else database or self.database
        return Database(register(self.engine, **self.fields, schema=name), schema=self.schema)


def read_server(block: Block) -> Server:
    url = block.required("url", "base-url")
    login, password = block.text("username", "user"), block.text("password")
    flavour = re.match(r"jdbc:(\w+):", url, re.IGNORECASE)
    if not flavour or (engine := _ENGINES.get(flavour[1].lower())) is None:
        what = f"There is no engine for {flavour[1]}" if flavour else "It is no JDBC URL"
        raise ConfigError(f"url in {block.name}: {what}. Use one of {', '.join(f'jdbc:{name}:' for name in _ENGINES)}")
    if engine == "sqlite":
        return Server(engine, None, None, {"host": url[flavour.end() :].partition("?")[0]})
    try:
        parts = urlsplit(url[len("jdbc:") :])
        port = parts.port
        if not parts.hostname or parts.fragment or re.search("[@,;]", parts.netloc + parts.path):
            raise ValueError
    except ValueError:
        form = f"{flavour[0]}//host:port/database"
        raise ConfigError(f"url in {block.name} must be {form}, with the account in user and password.") from None
    settings = dict(parse_qsl(parts.query)) | {key: str(value) for key, value in block.below("properties").items()}
    login, password = settings.pop("user", login), settings.pop("password", password)
    schema = settings.pop("currentSchema", None) if engine == "postgres" else None
    extra = _postgres_extra(settings) if engine == "postgres" else _mysql_extra(settings)
    # An & in a password makes the rest of it look like a setting.
    in_url = "password=" in parts.query
    for key in settings:
        named = "A setting" if in_url else key
        if re.search("ssl|tls|store|cert", key, re.IGNORECASE):
            raise ConfigError(f"{named} in the url of {block.name} is not supported. Remove it, and {BY_CONNECTION}.")
        block.warn(f"{named} of the url")
    fields = {"host": parts.hostname, "port": port, "login": login, "password": password, "extra": extra}
    return Server(engine, unquote(parts.path.strip("/")) or None, schema, fields)


def _postgres_extra(settings: dict[str, str]) -> dict[str, str]:
    verified = {"sslmode": "verify-full"} if settings.pop("ssl", "").lower() == "true" else {}
    return verified | {key: settings.pop(key) for key in _LIBPQ if key in settings}


def _mysql_extra(settings: dict[str, str]) -> dict[str, str]:
    use, require, verify = (settings.pop(k, "").lower() for k in ("useSSL", "requireSSL", "verifyServerCertificate"))
    implied = "REQUIRED" if "true" in (use, require) else ""
    implied = "DISABLED" if use == "false" else "VERIFY_CA" if verify == "true" else implied
    mode = settings.pop("sslMode", implied).upper().replace("-", "_")
    return {"ssl_mode": _MYSQL_SSL.get(mode, mode)} if mode else {}
