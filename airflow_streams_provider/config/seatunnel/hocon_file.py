"""Reads a HOCON file into plain data. No message quotes the file, since any line may hold a password."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, Final, NoReturn

import hocon

from ...core.errors import ConfigError
from ..document import read_bytes

_MAX_DEPTH: Final = 50
_MAX_CHAINED_SUBSTITUTIONS: Final = 12
_OPENERS: Final = ("{", "[")
_CLOSERS: Final = ("}", "]")
_SEPARATORS: Final = ("\n", ",")
_COMMENT_STARTS: Final = ("#", "//")
# A string in triple or single quotes, a comment, a substitution, a word, or a bracket or separator.
_TOKEN: Final = re.compile(
    r'""".*?(?:"{3,}|\Z)|"(?:[^"\\\n]|\\.)*"?|(?:#|//)[^\n]*|\$\{[^}\n]*\}?|[\w-]+|[][{}\n,]', re.DOTALL
)


def read_hocon(path: Path) -> dict[str, Any]:
    """Scalars stay text, so that a password such as 007 is not taken for a number."""
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError("it is not UTF-8 text. Save it as UTF-8.") from None
    text = re.sub(r"\r\n?", "\n", text)
    text = _TOKEN.sub(_with_include_quoted, text)
    tokens = [token for token in _TOKEN.findall(text) if not token.startswith(_COMMENT_STARTS)]
    _check_blocks(tokens)
    _check_substitutions(tokens)
    try:
        config = hocon.parse(text, read_file=_refuse_include, package_resolver=_refuse_include)
        return {key: _plain_data(config.get_value(f'"{key}"' if "." in key else key)) for key in config}
    except hocon.ParseError as error:
        if "include" in str(error):
            _refuse_include()
        hint = "Check the braces, and put quotes around a value with any of @ : / ! * ? & and the like."
        raise ConfigError(f"line {error.line}, column {error.col}: this is not HOCON. {hint}") from None
    except hocon.ResolveError as error:
        remedy = "Define it in the file or as an environment variable."
        raise ConfigError(f"line {error.line}, column {error.col}: a substitution has no value. {remedy}") from None
    except hocon.ConfigError:
        raise ConfigError("it must hold the blocks source and sink.") from None


def _with_include_quoted(token: re.Match[str]) -> str:
    """The parser takes a key such as Debezium's include.schema.changes for an include."""
    starts_a_path = token[0] == "include" and token.string.startswith(".", token.end())
    return '"include"' if starts_a_path else token[0]


def _refuse_include(*_: object) -> NoReturn:
    raise ConfigError("include is not supported. Write its keys into the file, or use ${VARIABLE}.")


def _check_blocks(tokens: list[str]) -> None:
    """SeaTunnel takes two blocks of one name for two connectors, where HOCON would merge them in silence."""
    open_blocks: list[str] = []  # the name of each, or "" for one that has none
    connectors: Counter[str] = Counter()
    last_word = ""
    for token in tokens:
        if token in _OPENERS:
            path = [name for name in open_blocks if name]
            if token == "{" and path in (["source"], ["sink"]):
                connectors[open_blocks[-1]] += 1
            open_blocks.append(last_word)
            if len(open_blocks) > _MAX_DEPTH:
                raise ConfigError(f"it is nested over {_MAX_DEPTH} levels deep, and a job has at most six.")
        elif token in _CLOSERS and open_blocks:
            open_blocks.pop()
        if token not in _SEPARATORS:
            last_word = token.strip('"[]{}')
    for role, count in connectors.items():
        if count > 1:
            raise ConfigError(f"it has {count} {role}s, and a stream has one. Write a file for each.")


def _check_substitutions(tokens: list[str]) -> None:
    """Values that are made of each other double with each step, and the parser sets no limit."""
    substitutions = _substitutions(tokens)
    owners = {owner for owner, _ in substitutions}
    referenced = {name for _, name in substitutions}
    chained = [owner for owner, name in substitutions if owner in referenced and name in owners]
    if len(chained) > _MAX_CHAINED_SUBSTITUTIONS:
        raise ConfigError(
            f"over {_MAX_CHAINED_SUBSTITUTIONS} of its substitutions build on each other. Write some values out."
        )


def _substitutions(tokens: list[str]) -> list[tuple[str, str]]:
    """For each substitution, the top-level key whose value holds it, and the top-level key that it refers to."""
    first = next((token for token in tokens if token != "\n"), "")
    depth = -1 if first == "{" else 0  # the root's braces are optional
    owner = ""
    substitutions = []
    for token in tokens:
        if token in _OPENERS:
            depth += 1
        elif token in _CLOSERS:
            depth -= 1
        if token.startswith("${"):
            substitutions.append((owner, token.strip('${?" }').partition(".")[0].rstrip('"')))
        elif depth == 0 and token in _SEPARATORS:
            owner = ""
        elif depth == 0 and not owner:
            owner = token.strip('"{')
    return substitutions


def _plain_data(value: Any) -> Any:
    if isinstance(value, hocon.HoconObject):
        return {key: _plain_data(item) for key, item in value.fields.items()}
    if isinstance(value, hocon.HoconArray):
        return [_plain_data(item) for item in value.items]
    return None if value is None or value.value_type == "null" else value.raw
