"""One block of a job. No key is dropped in silence: it is read, or it gets a warning, or it is refused."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, Final, TypeVar

from ...core.errors import ConfigError, suggest
from ...core.secrecy import is_connection_string, shown, unquoted

log = logging.getLogger(__name__)
T = TypeVar("T")

VARIABLE: Final = re.compile(r"\$\{(?P<name>\w+)(?::(?P<default>[^}]*))?\}")
USE_OWN_CONNECTION: Final = "give source= or target= an Airflow connection that has it"

# These look like variables, and stay in the text until a table is known: in most keys, and in a CREATE TABLE template.
_TABLE_PLACEHOLDERS: Final = (
    *("database_name", "schema_name", "table_name", "schema_full_name", "table_full_name"),
    *("primary_key", "unique_key", "field_names", "partition_keys"),
)
_TEMPLATE_PLACEHOLDERS: Final = (
    *("database", "table", "table_name", "comment"),
    *("rowtype_fields", "rowtype_primary_key", "rowtype_unique_key", "rowtype_duplicate_key"),
)
# Any block may have these. The first kind is ignored with no warning, since it only links SeaTunnel's own parts.
_WIRING_KEYS: Final = ("plugin_input", "plugin_output", "source_table_name", "result_table_name", "driver")
_TUNING_KEYS: Final = ("parallelism", "multi_table_sink_replica", "catalog.factory")

_SQL_AND_PATH_KEYS: Final = ("query", "where_condition", "custom_sql", "save_mode_create_template", "path")
_ACCOUNT_KEYS: Final = ("url", "fenodes", "password", "secret_key", "access_key", "username", "user")
# A message may name a variable only in these. In a password, "${...}" may be part of the secret.
_PUBLIC_KEYS: Final = (
    *_SQL_AND_PATH_KEYS,
    *("database", "table", "table_path", "table-names", "job.name", "host", "username"),
)
_TRUTH_VALUES: Final = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False}


def is_near(name: str, known: Iterable[str]) -> bool:
    """Whether `suggest` would offer one of the known names, and not just list them."""
    return suggest(name, known).startswith("Did you mean")


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted path."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _matches(key: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


class Block:
    """Reading a key removes it from the block, and `close` deals with those that are left."""

    def __init__(self, name: str, values: Any) -> None:
        if not isinstance(values, dict):
            raise ConfigError(f"{name} must be a block of keys and values, in braces.")
        self.name = name
        self._unread = {key: value for key, value in _flattened(values) if value is not None}
        self._asked_for: set[str] = set()

    def has(self, key: str) -> bool:
        """Whether the key is there, and has not been read."""
        return key in self._unread

    def text(self, *spellings: str) -> str | None:
        """The value of a key that may have several names, with its variables filled in."""
        value = self._take(*spellings)
        return None if value is None else self._with_variables(spellings[0], value)

    def required(self, *spellings: str) -> str:
        if value := self.text(*spellings):
            return value
        message = f"{self.name} lacks the key {spellings[0]!r}."
        near = [key for key in self._unread if is_near(spellings[0], [key])]
        if near:
            message += f" Is {shown(near[0])} meant?"
        raise ConfigError(message)

    def template(self, key: str) -> str:
        """A CREATE TABLE template, or "" if there is none."""
        return self._with_variables(key, self._take(key) or "", _TEMPLATE_PLACEHOLDERS)

    def number(self, key: str) -> int | None:
        value = self.text(key)
        if value is None:
            return None
        if not re.fullmatch(r"[0-9]{1,9}", value):
            raise ConfigError(f"{key} in {self.name} must be a whole number.")
        return int(value)

    def choice(self, key: str, choices: Mapping[str, T], default: str, why: str = "") -> T:
        """What `choices` has for the key's value, in any case. `why` explains the refusal of any other value."""
        value = self.text(key) or default
        for name, meaning in choices.items():
            if name.lower() == value.lower():
                return meaning
        cause = f": {why}." if why else f". {suggest(value, choices)}"
        raise ConfigError(f"{key} = {unquoted(value)} in {self.name} is not supported{cause}")

    def flag(self, key: str, *, default: bool = False) -> bool:
        return self.choice(key, _TRUTH_VALUES, str(default))

    def texts(self, key: str) -> list[str]:
        return [self._with_variables(key, item) for item in self._take_list(key)]

    def blocks(self, key: str) -> list["Block"]:
        return [Block(f"{self.name}.{key}[{at}]", item) for at, item in enumerate(self._take_list(key))]

    def nested(self, key: str) -> dict[str, Any]:
        """Every value below the key, by the rest of its path."""
        self._asked_for.add(key)
        prefix = f"{key}."
        paths = [path for path in self._unread if path.startswith(prefix)]
        return {path.removeprefix(prefix): self._unread.pop(path) for path in paths}

    def allow_only(self, key: str, *values: str, why: str) -> None:
        """Refuse the key unless it is left out or has one of these values."""
        self.choice(key, dict.fromkeys(values), values[0], why)

    def ignore(self, key: str, why: str) -> None:
        """Warn of a key whose purpose is met in another way."""
        if self._take(key) is not None:
            self.warn(key, f"is ignored: {why}")

    def warn(self, key: str, why: str = "has no meaning here, and is ignored") -> None:
        log.warning("%s in %s %s.", key, self.name, why)

    def close(self, tuning: Collection[str] = (), unsupported: Mapping[str, str] | None = None) -> None:
        """
        Warn of each unread key that matches a pattern in `tuning`, and refuse any other.

        `unsupported` gives the reason for the keys that match each of its patterns.
        """
        for key in self._unread:
            if key in _WIRING_KEYS:
                continue
            if _matches(key, (*tuning, *_TUNING_KEYS)):
                self.warn(unquoted(key))
                continue
            for pattern, why in (unsupported or {}).items():
                if fnmatchcase(key, pattern):
                    raise ConfigError(f"{unquoted(key)} in {self.name} is not supported: {why}.")
            known = [name for name in (*self._asked_for, *tuning, *_TUNING_KEYS, *_WIRING_KEYS) if "*" not in name]
            raise ConfigError(f"{self.name} has the unknown key {shown(key)}. {suggest(key, known)}")

    def _take(self, *spellings: str) -> Any:
        self._asked_for.update(spellings)
        found = [self._unread.pop(key) for key in spellings if key in self._unread]
        if any(value != found[0] for value in found):
            raise ConfigError(f"{self.name} has both {' and '.join(spellings)}, which disagree. Keep one.")
        return found[0] if found else None

    def _take_list(self, key: str) -> list[Any]:
        value = self._take(key)
        if value is None:
            return []
        return value if isinstance(value, list) else [value]

    def _with_variables(self, key: str, value: Any, placeholders: Collection[str] = _TABLE_PLACEHOLDERS) -> str:
        """Fill in variables from the environment. SeaTunnel does that even between quotes, where HOCON does not."""

        def fill(variable: re.Match[str]) -> str:
            if variable["name"] in placeholders:
                return variable[0]
            filled = os.environ.get(variable["name"], variable["default"])
            if filled is None:
                which = f"${{{variable['name']}}}" if key in _PUBLIC_KEYS else "a variable"
                raise ConfigError(f"{key} in {self.name} uses {which}, which has no value. Set it in the environment.")
            return filled

        if not isinstance(value, str):
            raise ConfigError(f"{key} in {self.name} must be text.")
        text = VARIABLE.sub(fill, value)
        if key not in (*_ACCOUNT_KEYS, *_SQL_AND_PATH_KEYS) and is_connection_string(text):
            raise ConfigError(f"{key} in {self.name} looks like a connection string. Give the account its own keys.")
        return text
