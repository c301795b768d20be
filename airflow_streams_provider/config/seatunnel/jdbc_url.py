"""From a JDBC URL and its account to a connection."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import parse_qsl, unquote, urlsplit

from ...core.errors import ConfigError
from ...core.places import Database
from ...core.secrecy import is_connection_string, is_plain, path_holds_secret
from ..credentials import register
from .block import BY_CONNECTION, Block

_ENGINES: Final = {
    "postgresql": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "sqlserver": "mssql",
    "oracle": "oracle",
}
_SQL_SERVER: Final = re.compile(
    r"//(?P<host>[^;:@/=]+)(?::(?P<port>\d{1,5}))?(?P<settings>(?:;[\w ]+=(?:\{(?:[^}]|\}\})*\}|[^;{]*))*);?"
)
_ORACLE: Final = re.compile(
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
_MET_OTHERWISE: Final = {
    **dict.fromkeys(("servertimezone", "connectiontimezone", "usetimezone"), ZONE_IS_READ),
    **dict.fromkeys(("tinyint1isbit", "yearisdatetype", "transformedbitisboolean"), TYPES_ARE_KEPT),
}
_DIALECTS: Final = {"postgres": ("postgres", "postgresql", "postgresLow"), "mssql": ("sqlserver",)}
UNSUPPORTED_ACCOUNTS: Final = dict.fromkeys(
    ("use_kerberos", "kerberos_*", "krb5_path", "access_key_id", "secret_access_key", "region"), BY_CONNECTION
)
_LIBPQ: Final = ("sslmode", "sslrootcert", "sslcert", "sslkey", "options")
_MYSQL_SSL: Final = {"DISABLE": "DISABLED", "TRUST": "REQUIRED", "VERIFY_FULL": "VERIFY_IDENTITY"}  # MariaDB's names


@dataclass(frozen=True, repr=False)
class Server:
    engine: str
    database: str | None
    schema: str | None
    fields: dict[str, Any]
    nulls_zero_dates: bool = False

    def at(self, database: str | None) -> Database:
        name = None if self.engine in ("sqlite", "oracle") else database or self.database
        return Database(register(self.engine, **self.fields, schema=name), schema=self.schema)


def read_server(block: Block) -> Server:
    url = block.required("url", "base-url")
    login, password = block.text("username", "user"), block.text("password")
    flavour = re.match(r"jdbc:(\w+):", url, re.IGNORECASE)
    if not flavour or (engine := _ENGINES.get(flavour[1].lower())) is None:
        what = f"There is no engine for {flavour[1]}" if flavour else "It is no JDBC URL"
        raise ConfigError(f"url in {block.name}: {what}. Use one of {', '.join(f'jdbc:{name}:' for name in _ENGINES)}")
    for key in ("dialect", "compatible_mode"):
        block.only(key, *_DIALECTS.get(engine, (engine,)), why="there is no engine for it")
    if engine == "sqlite":
        path, _, query = url[flavour.end() :].partition("?")
        if path_holds_secret(path):
            raise ConfigError(f"url in {block.name} must be jdbc:sqlite:path, with no account.")
        _pass_over(block, dict(parse_qsl(query)) | block.below("properties"), is_connection_string(query))
        return Server(engine, None, None, {"host": path})
    if engine in ("mssql", "oracle"):
        read = _sql_server if engine == "mssql" else _oracle
        return read(block, url[flavour.end() :], {"login": login, "password": password})
    try:
        parts = urlsplit(url[len("jdbc:") :])
        port = parts.port
        if not parts.hostname or parts.fragment or re.search("[@,;=&]", parts.netloc + parts.path):
            raise ValueError
    except ValueError:
        form = f"{flavour[0]}//host:port/database"
        raise ConfigError(f"url in {block.name} must be {form}, with the account in user and password.") from None
    settings = dict(parse_qsl(parts.query)) | {key: str(value) for key, value in block.below("properties").items()}
    login, password = settings.pop("user", login), settings.pop("password", password)
    schema = settings.pop("currentSchema", None) if engine == "postgres" else None
    extra = _postgres_extra(settings) if engine == "postgres" else _mysql_extra(settings)
    if any(map(is_connection_string, extra.values())):  # a driver quotes a setting that it rejects
        raise ConfigError(f"url in {block.name} must have & between its settings.")
    zero_dates = settings.pop("zeroDateTimeBehavior", "exception").lower().replace("_", "")
    if zero_dates not in ("exception", "converttonull"):
        raise ConfigError(f"zeroDateTimeBehavior in the url of {block.name} must be exception or convertToNull.")
    _pass_over(block, settings, is_connection_string(parts.query))
    fields = {"host": parts.hostname, "port": port, "login": login, "password": password, "extra": extra}
    return Server(engine, unquote(parts.path.strip("/")) or None, schema, fields, zero_dates == "converttonull")


def _pass_over(block: Block, settings: Iterable[str], has_password: bool) -> None:
    """A separator in a password makes the rest of it look like a setting, which is therefore not named."""
    for key in settings:
        named = key if is_plain(key) and not has_password else "A setting"
        if why := _MET_OTHERWISE.get(key.lower()):
            block.warn(f"{key} of the url", f"is ignored: {why}")
        elif _HARMLESS.fullmatch(key):
            block.warn(f"{named} of the url")
        else:
            raise ConfigError(
                f"{named} in the url of {block.name} is not supported: it is for Java's driver, and may change what is "
                f"read, or how safely. Remove it, or {BY_CONNECTION}."
            )


def _sql_server(block: Block, address: str, account: dict[str, str | None]) -> Server:
    if not (found := _SQL_SERVER.fullmatch(address)):
        raise ConfigError(f"url in {block.name} must be jdbc:sqlserver://host:port;databaseName=database.")
    pairs = re.findall(r";([\w ]+)=(?:\{((?:[^}]|\}\})*)\}|([^;]*))", found["settings"])
    settings = {key.strip().lower(): braced.replace("}}", "}") or plain for key, braced, plain in pairs}
    in_url = is_connection_string(found["settings"])
    settings |= {key.lower(): str(value) for key, value in block.below("properties").items()}
    login, password = settings.pop("user", account["login"]), settings.pop("password", account["password"])
    database = settings.pop("databasename", None) or settings.pop("database", None)
    host = "\\".join(filter(None, (found["host"], settings.pop("instancename", None))))
    encrypts = settings.pop("encrypt", "false").lower() != "false"
    if settings.pop("trustservercertificate", "").lower() != "true" and encrypts:
        raise ConfigError(
            f"url in {block.name} asks to check the server's certificate, which pymssql does not do. "
            f"Set trustServerCertificate=true, or {BY_CONNECTION}."
        )
    _pass_over(block, settings, in_url)
    fields = {"host": host, "port": found["port"] and int(found["port"]), "login": login, "password": password}
    return Server("mssql", database, None, fields | {"extra": {"encryption": "require"} if encrypts else {}})


def _oracle(block: Block, address: str, account: dict[str, str | None]) -> Server:
    if not (found := _ORACLE.fullmatch(address)):
        forms = "jdbc:oracle:thin:@host:port/service, @host:port:SID or @(DESCRIPTION=...)"
        raise ConfigError(f"url in {block.name} must be {forms}, with the account in user and password.")
    _pass_over(block, block.below("properties"), has_password=False)
    extra = {name: found[name] for name in ("sid", "service_name", "dsn") if found[name]}
    account = {name: found[name] or given for name, given in account.items()}
    fields = {"host": found["host"], "port": found["port"] and int(found["port"]), **account, "extra": extra}
    return Server("oracle", found["sid"] or found["service_name"], None, fields)


def _postgres_extra(settings: dict[str, str]) -> dict[str, str]:
    verified = {"sslmode": "verify-full"} if settings.pop("ssl", "").lower() == "true" else {}
    return verified | {key: settings.pop(key) for key in _LIBPQ if key in settings}


def _mysql_extra(settings: dict[str, str]) -> dict[str, str]:
    use, require, verify = (settings.pop(k, "").lower() for k in ("useSSL", "requireSSL", "verifyServerCertificate"))
    implied = "REQUIRED" if "true" in (use, require) else ""
    implied = "DISABLED" if use == "false" else "VERIFY_CA" if verify == "true" else implied
    mode = settings.pop("sslMode", implied).upper().replace("-", "_")
    return {"ssl_mode": _MYSQL_SSL.get(mode, mode)} if mode else {}
