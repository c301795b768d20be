"""Reads `--set NAME=VALUE`. A setting that would have no effect is refused."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final, get_args, get_origin

from ..config.document import dict_with_unique_keys, is_integer
from ..core.errors import ConfigError, suggest
from ..core.files import Files
from ..core.options import Options
from ..core.secrecy import shown
from ..core.spec import StreamSpec, Table

_MODELS: Final[dict[str, type[Options]]] = {"stream": StreamSpec, "table": Table, "source": Files, "target": Files}
_ONLY_FOR_WRITING: Final = ("partition_by", "max_file_bytes")


@dataclass
class Settings:
    """The options of the stream, of each `Table`, and of the `Files` at each end."""

    stream: dict[str, Any] = field(default_factory=dict)
    table: dict[str, Any] = field(default_factory=dict)
    source: dict[str, Any] = field(default_factory=dict)
    target: dict[str, Any] = field(default_factory=dict)


def read_settings(texts: Iterable[str], set_by_flags: Collection[str]) -> Settings:
    """A name is `[ROLE.]OPTION[.KEY]`. A key is that of one entry, in an option that is a mapping."""
    settings = Settings()
    taken = {*set_by_flags, "source", "target", "source.path", "target.path", "table.name"}
    for text in texts:
        full_name, equals, value = text.partition("=")
        if not equals:
            raise ConfigError("--set takes NAME=VALUE, as in atomic=false.")
        role, option, key = _split_name(full_name)
        name = f"{role}.{option}" if role != "stream" else option
        options = getattr(settings, role)
        if name in taken or (key is None and option in options):
            raise ConfigError(f'{name} is given twice. Keep one, and write a list as {name}=["a","b"].')
        if role == "source" and option in _ONLY_FOR_WRITING:
            raise ConfigError(f"{name} has no effect, since it applies only to a target. Leave it out.")
        if role == "table" and "tables" not in set_by_flags:
            raise ConfigError("--set table.NAME applies to each --table, so give one.")
        if key is None:
            options[option] = _parse_value(_MODELS[role], option, value)
            taken.add(name)
        else:
            _add_entry(options, _MODELS[role], option, key, value)
    return settings


def _split_name(name: str) -> tuple[str, str, str | None]:
    """The role, the option and the key. A key names a column or a type, and so stays as it is spelled."""
    role, dot, rest = name.partition(".")
    if not dot or role not in ("table", "source", "target"):
        role, rest = "stream", name
    option, dot, key = rest.partition(".")
    return role, option.replace("-", "_"), key if dot else None


def _add_entry(options: dict[str, Any], model: type[Options], option: str, key: str, value: str) -> None:
    if dict not in _allowed(model, option):
        raise ConfigError(f"{option} is no mapping, so it has no entry {shown(key)}. Write {option}=VALUE.")
    entries = options.setdefault(option, {})
    if key in entries:
        raise ConfigError(f"{option} is given {shown(key)} twice. Keep one.")
    entries[key] = int(value) if option == "shard" and is_integer(value) else value


def _allowed(model: type[Options], option: str) -> list[Any]:
    if option not in model.model_fields:
        hint = suggest(option, model.model_fields)
        if model is StreamSpec and option in Table.model_fields:
            hint = f"It is an option of a table: write table.{option}."
        raise ConfigError(f"--set: There is no option {shown(option)}. {hint}")
    return list(_types_and_literals(model.model_fields[option].annotation))


def _parse_value(model: type[Options], option: str, text: str) -> Any:
    """Numbers and truth values stay text, which the options convert or refuse."""
    allowed = _allowed(model, option)
    if dict in allowed:
        return _parse_mapping(option, text)
    if tuple in allowed:
        return _parse_list(option, text)
    if text.lower() in ("null", "none") and text not in allowed:
        raise ConfigError(f"--set would take {text!r} as the text of {option}. For its default, leave the option out.")
    if text.startswith(('["', '{"')):
        raise ConfigError(f"{option} takes one value, and no list or block.")
    return text


def _types_and_literals(annotation: Any) -> Iterator[Any]:
    """The types and the literal values that an annotation is made of."""
    yield get_origin(annotation) or annotation
    for argument in get_args(annotation):
        yield from _types_and_literals(argument)


def _parse_list(option: str, text: str) -> Any:
    """A JSON list of texts, or one item. Outside SQL a comma is refused, since it may be meant as a separator."""
    if text.lstrip().startswith(("[", "{")):
        try:
            items = json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
        except (ValueError, RecursionError):
            items = None
        if isinstance(items, list) and all(isinstance(item, str) for item in items):
            return items
    elif "," not in text or option.endswith("_sql"):
        return [text]
    raise ConfigError(
        f"""{option} takes one value with no comma, or a JSON list of texts, as in --set '{option}=["a","b"]'."""
    )


def _parse_mapping(option: str, text: str) -> dict[str, Any]:
    try:
        entries = json.loads(text, object_pairs_hook=dict_with_unique_keys)
    except (ValueError, RecursionError):
        entries = None
    except ConfigError as error:
        raise ConfigError(f"{option}: {error.problem}") from None
    if not isinstance(entries, dict):
        raise ConfigError(f"{option} is a mapping. Give each entry as {option}.KEY=VALUE, or all as a JSON object.")
    return entries
