"""Reads `--set NAME=VALUE`. A setting that would have no effect is refused."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final, get_args, get_origin

from ..core.errors import ConfigError, suggest
from ..core.files import Files
from ..core.options import Options
from ..core.secrecy import shown
from ..core.spec import StreamSpec

_ONLY_FOR_WRITING: Final = ("partition_by", "max_file_bytes")


@dataclass
class Settings:
    """The options of the stream, and those of the `Files` at each end."""

    stream: dict[str, Any] = field(default_factory=dict)
    source: dict[str, Any] = field(default_factory=dict)
    target: dict[str, Any] = field(default_factory=dict)


def read_settings(texts: Iterable[str], set_by_flags: Collection[str]) -> Settings:
    settings = Settings()
    seen = {*set_by_flags, "source", "target", "source.path", "target.path"}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise ConfigError("--set takes NAME=VALUE, as in atomic=false.")
        name = key.replace("-", "_")
        if name in seen:
            raise ConfigError(f'{name} is given twice. Keep one, and write a list as {name}=["a","b"].')
        seen.add(name)
        role, _, option = name.partition(".")
        if role == "source" and option in _ONLY_FOR_WRITING:
            raise ConfigError(f"{name} has no effect, since it applies only to a target. Leave it out.")
        if role == "source":
            settings.source[option] = _parse_value(Files, option, value)
        elif role == "target":
            settings.target[option] = _parse_value(Files, option, value)
        else:
            settings.stream[name] = _parse_value(StreamSpec, name, value)
    return settings


def _parse_value(model: type[Options], option: str, text: str) -> Any:
    """Numbers and truth values stay text, which the options convert or refuse."""
    if option not in model.model_fields:
        raise ConfigError(f"--set: There is no option {shown(option)}. {suggest(option, model.model_fields)}")
    allowed = list(_types_and_literals(model.model_fields[option].annotation))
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
