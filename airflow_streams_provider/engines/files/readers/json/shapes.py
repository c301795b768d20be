"""Where the rows are in a JSON document that is one object."""

from collections.abc import Iterator, Sequence
from typing import Any

from .....core.errors import ConfigError, DataError
from ....frames.source import distinct
from ..discovery import File


def records_at(file: File, line: int, document: Any, path: str) -> list[Any]:
    if path == ".":
        return [document]
    for key in [path] if isinstance(document, dict) and path in document else path.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    if not isinstance(document, list):
        raise DataError(f"{file}, line {line}: there is no list at {path!r}. Correct records.")
    return document


def records_in(file: File, document: dict[str, Any]) -> list[Any]:
    """Without an option, only a document that can't be read in two ways is read."""
    values = list(document.values())
    nested = [value for value in values if isinstance(value, dict | list)]
    if not nested and not _are_row_numbers(list(document)):
        return [document]
    if len(values) == 1 and _may_be_records(values[0]):
        return list(values[0])
    # What pandas' to_json() writes by default.
    numbers_rows = all(isinstance(value, dict) and _are_row_numbers(list(value)) for value in values)
    if numbers_rows and not _are_row_numbers(list(document)):
        return list(oriented(file, document, "columns"))
    if document.keys() - {"index"} == {"columns", "data"} and _is_split(document):
        remedy = "orient='split' to load its table"
    elif path := next(_lists_of_records(document), None):
        remedy = f"records={path!r} to load that list"
    else:
        remedy = "orient='columns' if each key is a column, orient='index' if each is a row"
    raise ConfigError(
        f"{file} is one object, which may hold a table. Set {remedy}, or records='.' to load the object as one row."
    )


def oriented(file: File, document: Any, orient: str) -> Iterator[dict[str, Any]]:
    """The rows of a table in one of pandas' layouts. Labels that are no mere row numbers are the column `index`."""
    values: list[Any] = list(document.values()) if isinstance(document, dict) else [None]
    rows: Iterator[dict[str, Any]]
    if orient == "split" and _is_split(document):
        names = distinct(list(map(str, document["columns"])), str(file))
        labels = document.get("index", range(len(document["data"])))
        rows = (dict(zip(names, row, strict=True)) for row in document["data"])
    elif orient == "index" and all(isinstance(value, dict) for value in values):
        labels, rows = list(document), iter(values)
    elif orient == "columns" and all(isinstance(value, dict) for value in values):
        labels = list(dict.fromkeys(label for value in values for label in value))
        rows = ({name: value.get(label) for name, value in document.items()} for label in labels)
    elif orient == "columns" and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        labels = range(len(values[0]))
        rows = (dict(zip(document, row, strict=True)) for row in zip(*values, strict=True))
    else:
        raise DataError(f"{file} holds no table with orient={orient!r}. Correct orient, or set records.")
    if _are_row_numbers(labels):
        yield from rows
        return
    for label, row in zip(labels, rows, strict=True):
        if "index" in row:
            raise DataError(f"{file} has both row labels and a column named 'index'. Rename the column.")
        yield {"index": label, **row}


def _are_row_numbers(labels: Sequence[Any]) -> bool:
    return bool(labels) and all(str(label) == str(at) for at, label in enumerate(labels))


def _may_be_records(value: Any) -> bool:
    return isinstance(value, list) and (not value or isinstance(value[0], dict))


def _is_split(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    names, rows = document.get("columns"), document.get("data")
    labels = document.get("index", rows)
    if not (isinstance(names, list) and isinstance(rows, list) and isinstance(labels, list)):
        return False
    return len(labels) == len(rows) and all(isinstance(row, list) and len(row) == len(names) for row in rows)


def _lists_of_records(document: dict[str, Any]) -> Iterator[str]:
    """Their paths, the outer ones first."""
    level = [("", document)]
    while level:
        items = [(f"{path}{key}", value) for path, one in level for key, value in one.items()]
        lists = [(path, value) for path, value in items if _may_be_records(value)]
        yield from (path for path, value in sorted(lists, key=lambda item: -len(item[1])))
        level = [(f"{path}.", value) for path, value in items if isinstance(value, dict)]
