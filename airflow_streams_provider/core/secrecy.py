"""
Keeps secrets out of what is printed and stored.

Two rules do that. A message quotes a wrong value only if it is plain. And a stream, whose options show in plans,
reports, the ledger and Airflow's UI, does not accept a connection string in any of them.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Final
from urllib.parse import quote

from .names import digest

HIDDEN: Final = "<not shown>"
USE_A_CONNECTION: Final = "Store it as an Airflow connection or in AIRFLOW_CONN_<ID>, and give the id."

# Every kind of connection string needs one of = : @ to attach its password, and none of them is here.
_PLAIN_CHARACTERS: Final = r"""\w .,*?/\\$#%!&()\[\]"'+~-"""
_PLAIN: Final = re.compile(f"[{_PLAIN_CHARACTERS}]{{0,250}}")
_NOT_IN_AN_ID: Final = re.compile(f"[^:{_PLAIN_CHARACTERS}]")  # Airflow allows the colon
# A Jinja expression or statement.
_TEMPLATE: Final = re.compile(r"\{[{%](?:(?!\{[{%]).)*?[}%]\}", re.DOTALL)
# password=..., or "password": ... as in JSON
_SECRET_SETTING: Final = re.compile(
    r"""(?:password|passwd|pwd|\bpass|secret|token|\bsig|signature|credential|(?:api|access|account|secret)[_-]?key)
    \s*(?:=|["']\s*:)""",
    re.IGNORECASE | re.VERBOSE,
)
# user:password@, and Oracle's user/password@host:port
_ACCOUNT: Final = re.compile(r"[^/:\s]*+:.*(?<!\s)@|\w++/.+@[\w.-]++:\d", re.DOTALL)
_URL_WITH_QUERY: Final = re.compile(r"://[^?\s]{0,2000}+\?[^/=]*+=")
_CONNECTION_STRING_STARTS: Final = (
    r"[\w+]++://|jdbc:",  # a URL
    r'\{\s*"',  # a connection as JSON
    r"[\w.-]++:[^:\s]\S*@",  # user:password@
    r"""[\w.-]++[:/].+@[\w.-]++:\d[^\s'"]*+$""",  # an account, then a host and port outside any quotes
    r"""password=[^'"].* (?:host|dbname)=[^'"]""",  # libpq's settings, with the password first
    r"""(?:Data )?\w++=[^\s'"]*[ ;]++\w++=""",  # two settings in a row
)
_STARTS_AS_CONNECTION_STRING: Final = re.compile(rf"\s*+(?:{'|'.join(_CONNECTION_STRING_STARTS)})")
# A folder such as token=7/ in a partitioned table, which is no secret unless it is named for a password.
_PARTITION_FOLDER: Final = re.compile(r"(?<![^/])(?!(?i:passw|pwd))\w++=[^/=]*+(?=/)")
_WEB_URL: Final = re.compile(r"(https?://[^?#]*+)(.*)", re.IGNORECASE | re.DOTALL)


def is_plain(text: str) -> bool:
    """Whether it is a name, a number or a path, with no room for a password."""
    return len(text) <= 3 or bool(_PLAIN.fullmatch(text))


def shown(value: object) -> str:
    """A value that the user gave, as a message may quote it."""
    if isinstance(value, str):
        return repr(value) if is_plain(value) else HIDDEN
    is_short_number = isinstance(value, float) or (isinstance(value, int) and value.bit_length() <= 64)
    if value is None or is_short_number:
        return repr(value)
    return f"a {type(value).__name__}"


def unquoted(text: str) -> str:
    """As `shown`, for a message that sets the text apart in its own way."""
    return text if is_plain(text) and text.isprintable() else shown(text)


def texts_in(value: object, depth: int = 8) -> Iterator[str]:
    """Every text in a value and its nested containers. No message shows what lies deeper than `depth`."""
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, Mapping | list | tuple | set | frozenset):
        items = value.items() if isinstance(value, Mapping) else value
        for item in items:
            yield from texts_in(item, depth - 1)


def is_connection_id(text: str) -> bool:
    """Whether it has only the characters that a connection id needs. A template is checked once it is filled in."""
    text = _TEMPLATE.sub("x", text)
    return not ("://" in text or _NOT_IN_AN_ID.search(text) or _SECRET_SETTING.search(text))


def as_connection_id(place: str) -> str:
    """An id for a host or a file that is known to hold no secret, whatever its characters."""
    return _NOT_IN_AN_ID.sub(lambda found: quote(found[0], errors="replace"), place)


def is_connection_string(text: str) -> bool:
    """Whether a text that should be a name, and so may have any character, looks like a connection string."""
    text = _TEMPLATE.sub("x", text)
    return bool(_SECRET_SETTING.search(text) or _ACCOUNT.match(text) or _URL_WITH_QUERY.search(text))


def holds_password(field: str) -> bool:
    """Whether a connection's host, database or setting, which may be a URI of its own, has a password in it."""
    _, is_url, rest = field.partition("://")
    authority = rest.partition("/")[0] if is_url else field
    return bool(_SECRET_SETTING.search(field) or _ACCOUNT.match(authority))


def is_connection_string_for_sql(text: str) -> bool:
    """Whether a text that should be SQL is a connection string. SQL may mention one, but never starts as one."""
    return bool(_STARTS_AS_CONNECTION_STRING.match(text)) and is_connection_string(text)


def path_holds_secret(path: str) -> bool:
    """Whether a path has a password or a token in it. The query of a web address does not count: it is never shown."""
    path = _TEMPLATE.sub("x", path)
    address, query = split_query(path)
    _, is_url, rest = address.partition("://")
    if not is_url:
        rest = address
    # A ? or # in a password cuts the address short of its first slash.
    has_account = _ACCOUNT.match(rest if "/" in rest else rest + query)
    has_token = "@" in rest.partition("/")[0] and _WEB_URL.match(path)
    has_setting = _SECRET_SETTING.search(_PARTITION_FOLDER.sub("", address)) or _URL_WITH_QUERY.search(address)
    return bool(has_account or has_token or has_setting)


def split_query(path: str) -> tuple[str, str]:
    """A web address, and what follows from its ? or #, which may be a signature. Any other path stays whole."""
    found = _WEB_URL.fullmatch(path)
    return (found[1], found[2]) if found else (path, "")


def without_signature(path: str) -> str:
    """A path as it may be shown. A digest replaces a query, so that two addresses still differ."""
    address, query = split_query(path)
    return f"{address}?{digest(query, length=6)}" if query else address
