"""Builds a `Stream` from an operator's arguments, some of which are not known until the task runs."""

from collections.abc import Mapping
from typing import Any, Final

from airflow.sdk import XComArg

from ..core.errors import ConfigError
from ..core.modes import WriteMode, rules_of
from ..core.spec import Table
from ..stream import Stream

# An operator takes these options of `Stream` as arguments of its own. All others reach it inside `stream=`.
TEMPLATED_ARGUMENTS: Final = ("source", "target", "tables", "name")
LITERAL_ARGUMENTS: Final = ("schema_policy", "write_mode")
STREAM_ARGUMENTS: Final = (*TEMPLATED_ARGUMENTS, *LITERAL_ARGUMENTS)

_FROM_EXPAND: Final = object()  # marks an argument that `expand` may still supply
_PLACEHOLDER: Final = "later"


def build_stream(stream: Stream | None, arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> Stream:
    """
    `stream` with `arguments` in place of its options, or if there is none, a new one from `defaults` and `arguments`.

    An argument that another task has yet to return gets a placeholder, so that the others can be checked.
    """
    for name in LITERAL_ARGUMENTS:
        if isinstance(arguments.get(name), XComArg):
            raise ConfigError(f"{name} can't be a task's output, since it is checked at parsing. Give a literal.")
    if stream is not None and not isinstance(stream, Stream):
        raise ConfigError(f"stream must be a Stream, not {type(stream).__name__}. For a file, use Stream.from_file.")

    options = {name: value for name, value in arguments.items() if value is not None}
    write_mode = options.get("write_mode", getattr(stream, "write_mode", None))
    for name, value in options.items():
        if _is_not_known_yet(value):
            options[name] = _placeholder(name, write_mode)
    if stream is not None:
        return stream.replace(**options)
    return Stream(**{**defaults, **options})


def check_partial_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse a wrong literal in `partial()`. Each is checked alone, since `expand` may supply what makes them agree."""
    unknown = dict.fromkeys(("source", "target", "tables"), _FROM_EXPAND)
    for name in STREAM_ARGUMENTS:
        if arguments.get(name) is not None:
            build_stream(None, unknown | {name: arguments[name]}, {})


def _is_not_known_yet(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_not_known_yet, value))
    return value is _FROM_EXPAND or isinstance(value, XComArg)


def _placeholder(argument: str, write_mode: object) -> object:
    """A valid value for the argument, or None if the stream is valid without it."""
    if argument in ("source", "target"):
        return _PLACEHOLDER
    if argument == "tables":
        is_valid_mode = write_mode in list(WriteMode)  # if not, `Stream` says what is wrong with it
        needs_window = is_valid_mode and rules_of(str(write_mode)).needs_window
        return Table(_PLACEHOLDER, window=_PLACEHOLDER if needs_window else None)
    return None
