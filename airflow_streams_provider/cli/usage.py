"""Keeps Typer's usage errors from quoting an argument, which may hold a password."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

from typer.core import TyperGroup

from ..core.errors import ConfigError
from .terminal import WRONG_USAGE, exit_with

# The messages that quote only one of our own names, or one word.
_SAFE_TO_SHOW: Final = re.compile(
    r"Missing .*"
    r"|No such (?:option|command):? '?[\w-]+'?\.?(?: \(Possible options: .*| Did you mean .*)?"
    r"|Option '[\w-]+' (?:requires an argument|does not take a value)\."
)


class RedactingGroup(TyperGroup):
    def make_context(self, info_name: str | None, args: list[str], *others: Any, **extra: Any) -> Any:
        if not args:  # the help arrives as a usage error
            return super().make_context(info_name, args, *others, **extra)
        with _redacting_usage_errors():
            return super().make_context(info_name, args, *others, **extra)

    def invoke(self, ctx: Any) -> Any:
        with _redacting_usage_errors():
            return super().invoke(ctx)


@contextmanager
def _redacting_usage_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the class is Click's or Typer's own, depending on Typer's version
        if not hasattr(error, "format_message") or _SAFE_TO_SHOW.fullmatch(error.format_message()):
            raise
        message = (
            "An argument is unknown or one too many. It is not shown, since it may hold a password. "
            "Put quotes around a value with spaces, and see --help."
        )
        exit_with(ConfigError(message), WRONG_USAGE)
