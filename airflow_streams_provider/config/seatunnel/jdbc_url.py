"""From a JDBC URL and its account to a connection."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from ...core.errors import ConfigError
from ...core.places import Database
from ...core.secrecy import is_connection_string, is_plain, path_holds_secret
from .. import credentials
from .block import USE_OWN_CONNECTION, Block

_ENGINES: Final = {
    "postgresql": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "sqlserver": "mssql",
    "oracle": "oracle",
}
_SQL_SERVER_ADDRESS: Final = re.compile(
    r"//(?P<host>[^;:@/=]+)(?::(?P<port>\d{1,5}))?(?P<settings>(?:;[\w ]+=(?:\{(?:[^}]|\}\})*\}|[^;{]*))*);?"
)
_ORACLE_ADDRESS: Final = re.compile(
    r"(?:thin|oci):(?:(?P<login>[^/@]+)/(?P<password>[^@]*))?@(?:(?://)?(?P<host>[\w.-]+)(?::(?P<port>\d{1,5}))?"
    r"(?::(?P<sid>[\w$#]+)|/(?P<service_name>[\w$#.-]+))|(?P<dsn>\(.*\)|[\w.]+))",
    re.DOTALL,
)
# Settings of a driver that change neither the rows, nor their values, nor who may see them on their way.
_HARMLESS: Final = re.compile(
    r".*(?:timeout|keepalive|cache|buffer|batch|fetch|reconnect|prepstmt|prepare|logger|loglevel|pool|retr(?:y|ies)).*"
    r"|.*(?:applicationname|encoding|compression|informationschema|meanscurrent|multiqueries|localinfile|nodelay)"
    r"|useunicode|charset|charactersetresults|allowpublickeyretrieval|(?:failover)?readonly|uselocalsessionstate"
    r"|useaffectedrows|uselegacydatetimecode|usejdbccomplianttimezoneshift|useoldaliasmetadatabehavior|remarks.*"
    r"|stringtype|binarytransfer|selectmethod|sendstringparametersasunicode|journal_mode|synchronous",
    re.IGNORECASE,
)
ZONE_IS_READ: Final = "the server says which instant a value is, and a column with no time zone gets it in UTC"
TYPES_ARE_KEPT: Final = "columns keep their types"
_WHY_IGNORED: Final = {
    **dict.fromkeys(("servertimezone", "connectiontimezone", "usetimezone"), ZONE_IS_READ),
    **dict.fromkeys(("tinyint1isbit", "yearisdatetype", "transformedbitisboolean"), TYPES_ARE_KEPT),
}
_DIALECTS: Final = {"postgres": ("postgres", "postgresql", "postgresLow"), "mssql": ("sqlserver",)}
UNSUPPORTED_ACCOUNTS: Final = dict.fromkeys(
    ("use_kerberos", "kerberos_*", "krb5_path", "access_key_id", "secret_access_key", "region"), USE_OWN_CONNECTION
)
_LIBPQ_SETTINGS: Final = ("sslmode", "sslrootcert", "sslcert", "sslkey", "options")
_SSL_MODES: Final = {"DISABLE": "DISABLED", "TRUST": "REQUIRED", "VERIFY_FULL": "VERIFY_IDENTITY"}  # MariaDB's names


@dataclass(frozen=True, repr=False)
class Server:
    """A database server as a job describes it. It has no repr, since its fields hold the password."""

    engine: str
    database: str | None
    schema: str | None
    fields: dict[str, Any]  # as Airflow's Connection takes them
    nulls_zero_dates: bool = False

    def register(self, database: str | None) -> Database:
        """Register a connection to this database, by default the URL's."""
        name = None if self.engine in ("sqlite", "oracle") else database or self.database
        return Database(credentials.register(self.engine, **self.fields, schema=name), schema=self.schema)


def read_server(block: Block) -> Server:
    url = block.required("url", "base-url")
    account = {"login": block.text("username", "user"), "password": block.text("password")}
    prefix = re.match(r"jdbc:(\w+):", url, re.IGNORECASE)
    if not prefix or prefix[1].lower() not in _ENGINES:
        what = f"There is no engine for {prefix[1]}" if prefix else "It is no JDBC URL"
        raise ConfigError(f"url in {block.name}: {what}. Use one of {', '.join(f'jdbc:{name}:' for name in _ENGINES)}")
    engine = _ENGINES[prefix[1].lower()]
    for key in ("dialect", "compatible_mode"):
        block.allow_only(key, *_DIALECTS.get(engine, (engine,)), why="there is no engine for it")
    address = url[prefix.end() :]
    if engine == "sqlite":
        return _sqlite(block, address)
    if engine == "mssql":
        return _sql_server(block, address, account)
    if engine == "oracle":
        return _oracle(block, address, account)
    return _postgres_or_mysql(block, engine, _split_url(block, url, prefix[0]), account)


def _sqlite(block: Block, address: str) -> Server:
    path, _, query = address.partition("?")
    if path_holds_secret(path):
        raise ConfigError(f"url in {block.name} must be jdbc:sqlite:path, with no account.")
    settings = dict(parse_qsl(query)) | block.nested("properties")
    _check_driver_settings(block, settings, has_password=is_connection_string(query))
    return Server("sqlite", database=None, schema=None, fields={"host": path})


def _split_url(block: Block, url: str, prefix: str) -> SplitResult:
    try:
        parts = urlsplit(url[len("jdbc:") :])
        _ = parts.port  # this raises if the port is no number
        if not parts.hostname or parts.fragment or re.search("[@,;=&]", parts.netloc + parts.path):
            raise ValueError
    except ValueError:
        form = f"{prefix}//host:port/database"
        raise ConfigError(f"url in {block.name} must be {form}, with the account in user and password.") from None
    return parts


def _postgres_or_mysql(block: Block, engine: str, url: SplitResult, account: dict[str, str | None]) -> Server:
    """Each setting that is understood is removed from `settings`, and the rest are then checked."""
    settings = dict(parse_qsl(url.query)) | {key: str(value) for key, value in block.nested("properties").items()}
    account = _pop_account(settings, account)
    schema = None
    if engine == "postgres":
        schema = settings.pop("currentSchema", None)
        extra = _postgres_extra(settings)
    else:
        extra = _mysql_extra(settings)
    if any(map(is_connection_string, extra.values())):  # a driver quotes a setting that it rejects
        raise ConfigError(f"url in {block.name} must have & between its settings.")
    zero_dates = settings.pop("zeroDateTimeBehavior", "exception").lower().replace("_", "")
    if zero_dates not in ("exception", "converttonull"):
        raise ConfigError(f"zeroDateTimeBehavior in the url of {block.name} must be exception or convertToNull.")
    _check_driver_settings(block, settings, has_password=is_connection_string(url.query))
    fields = {"host": url.hostname, "port": url.port, **account, "extra": extra}
    database = unquote(url.path.strip("/")) or None
    return Server(engine, database, schema, fields, nulls_zero_dates=zero_dates == "converttonull")


def _pop_account(settings: dict[str, str], account: dict[str, str | None]) -> dict[str, str | None]:
    """An account in the URL's settings takes the place of the block's."""
    return {"login": settings.pop("user", account["login"]), "password": settings.pop("password", account["password"])}


def _port(address: re.Match[str]) -> int | None:
    return int(address["port"]) if address["port"] else None


def _check_driver_settings(block: Block, settings: Iterable[str], *, has_password: bool) -> None:
    """
    Warn of each setting that is harmless, and refuse any other.

    A separator in a password makes the rest of it look like a setting, so with a password in the URL none is named.
    """
    for key in settings:
        named = key if is_plain(key) and not has_password else "A setting"
        if why := _WHY_IGNORED.get(key.lower()):
            block.warn(f"{key} of the url", f"is ignored: {why}")
        elif _HARMLESS.fullmatch(key):
            block.warn(f"{named} of the url")
        else:
            raise ConfigError(
                f"{named} in the url of {block.name} is not supported: it is for Java's driver, and may change what is "
                f"read, or how safely. Remove it, or {USE_OWN_CONNECTION}."
            )


def _sql_server(block: Block, address: str, account: dict[str, str | None]) -> Server:
    found = _SQL_SERVER_ADDRESS.fullmatch(address)
    if not found:
        raise ConfigError(f"url in {block.name} must be jdbc:sqlserver://host:port;databaseName=database.")
    pairs = re.findall(r";([\w ]+)=(?:\{((?:[^}]|\}\})*)\}|([^;]*))", found["settings"])
    settings = {key.strip().lower(): braced.replace("}}", "}") or plain for key, braced, plain in pairs}
    settings |= {key.lower(): str(value) for key, value in block.nested("properties").items()}
    account = _pop_account(settings, account)
    database = settings.pop("databasename", None) or settings.pop("database", None)
    host = "\\".join(filter(None, (found["host"], settings.pop("instancename", None))))
    encrypts = settings.pop("encrypt", "false").lower() != "false"
    trusts_any_certificate = settings.pop("trustservercertificate", "").lower() == "true"
    if encrypts and not trusts_any_certificate:
        raise ConfigError(
            f"url in {block.name} asks to check the server's certificate, which pymssql does not do. "
            f"Set trustServerCertificate=true, or {USE_OWN_CONNECTION}."
        )
    _check_driver_settings(block, settings, has_password=is_connection_string(found["settings"]))
    extra = {"encryption": "require"} if encrypts else {}
    return Server(
        "mssql", database, schema=None, fields={"host": host, "port": _port(found), **account, "extra": extra}
    )


def _oracle(block: Block, address: str, account: dict[str, str | None]) -> Server:
    found = _ORACLE_ADDRESS.fullmatch(address)
    if not found:
        forms = "jdbc:oracle:thin:@host:port/service, @host:port:SID or @(DESCRIPTION=...)"
        raise ConfigError(f"url in {block.name} must be {forms}, with the account in user and password.")
    _check_driver_settings(block, block.nested("properties"), has_password=False)
    extra = {name: found[name] for name in ("sid", "service_name", "dsn") if found[name]}
    account = {name: found[name] or given for name, given in account.items()}
    fields = {"host": found["host"], "port": _port(found), **account, "extra": extra}
    return Server("oracle", found["sid"] or found["service_name"], schema=None, fields=fields)


def _postgres_extra(settings: dict[str, str]) -> dict[str, str]:
    verified = {"sslmode": "verify-full"} if settings.pop("ssl", "").lower() == "true" else {}
    return verified | {key: settings.pop(key) for key in _LIBPQ_SETTINGS if key in settings}


def _mysql_extra(settings: dict[str, str]) -> dict[str, str]:
    implied = _implied_ssl_mode(settings)
    mode = settings.pop("sslMode", implied).upper().replace("-", "_")
    return {"ssl_mode": _SSL_MODES.get(mode, mode)} if mode else {}


def _implied_ssl_mode(settings: dict[str, str]) -> str:
    """The sslMode that the driver's three older settings amount to, or "" if they say nothing."""
    use = settings.pop("useSSL", "").lower()
    require = settings.pop("requireSSL", "").lower()
    verify = settings.pop("verifyServerCertificate", "").lower()
    if use == "false":
        return "DISABLED"
    if verify == "true":
        return "VERIFY_CA"
    return "REQUIRED" if "true" in (use, require) else ""
