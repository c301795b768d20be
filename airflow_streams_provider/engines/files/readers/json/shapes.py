"""Where the rows are in a JSON document that is one object."""

from collections.abc import Iterator, Sequence
from typing import Any

from .....core.errors import ConfigError, DataError
from ....frames.source import distinct
from ..discovery import File


def records_at(file: File, line: int, document: Any, path: str) -> list[Any]:
    """The list at the option `records`, which is a key, a path of keys with dots, or "." for the document itself."""
    if path == ".":
        return [document]
    is_one_key = isinstance(document, dict) and path in document
    keys = [path] if is_one_key else path.split(".")
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    if not isinstance(document, list):
        raise DataError(f"{file}, line {line}: there is no list at {path!r}. Correct records.")
    return document


def find_records(file: File, document: dict[str, Any]) -> list[Any]:
    """The records of a document, where no option says where they are. One that may be read in two ways is refused."""
    values = list(document.values())
    is_flat = not any(isinstance(value, dict | list) for value in values)
    keys_are_row_numbers = _are_row_numbers(list(document))
    if is_flat and not keys_are_row_numbers:
        return [document]
    if len(values) == 1 and _may_be_records(values[0]):
        return list(values[0])
    # What pandas' to_json() writes by default.
    has_numbered_values = all(isinstance(value, dict) and _are_row_numbers(list(value)) for value in values)
    if has_numbered_values and not keys_are_row_numbers:
        return list(oriented_records(file, document, "columns"))
    if document.keys() - {"index"} == {"columns", "data"} and _is_split(document):
        remedy = "orient='split' to load its table"
    elif path := next(_lists_of_records(document), None):
        remedy = f"records={path!r} to load that list"
    else:
        remedy = "orient='columns' if each key is a column, orient='index' if each is a row"
    raise ConfigError(
        f"{file} is one object, which may hold a table. Set {remedy}, or records='.' to load the object as one row."
    )


def oriented_records(file: File, document: Any, orient: str) -> Iterator[dict[str, Any]]:
    """The rows of a table in one of pandas' layouts. Row labels become the column `index`, unless they only count."""
    labels, rows = _labels_and_rows(file, document, orient)
    if _are_row_numbers(labels):
        yield from rows
        return
    for label, row in zip(labels, rows, strict=True):
        if "index" in row:
            raise DataError(f"{file} has both row labels and a column named 'index'. Rename the column.")
        yield {"index": label, **row}


def _labels_and_rows(file: File, document: Any, orient: str) -> tuple[Sequence[Any], Iterator[dict[str, Any]]]:
    if orient == "split" and _is_split(document):
        names = distinct(list(map(str, document["columns"])), str(file))
        labels = document.get("index", range(len(document["data"])))
        return labels, (dict(zip(names, row, strict=True)) for row in document["data"])
    if isinstance(document, dict):
        values = list(document.values())
        are_objects = all(isinstance(value, dict) for value in values)
        if orient == "index" and are_objects:
            return list(document), iter(values)
        if orient == "columns" and are_objects:
            labels = list(dict.fromkeys(label for value in values for label in value))
            return labels, ({name: value.get(label) for name, value in document.items()} for label in labels)
        are_equal_lists = all(isinstance(value, list) and len(value) == len(values[0]) for value in values)
        if orient == "columns" and are_equal_lists:
            rows = (dict(zip(document, row, strict=True)) for row in zip(*values, strict=True))
            return range(len(values[0])), rows
    raise DataError(f"{file} holds no table with orient={orient!r}. Correct orient, or set records.")


def _are_row_numbers(labels: Sequence[Any]) -> bool:
    """Whether they are 0, 1, 2 and so on."""
    return bool(labels) and all(str(label) == str(at) for at, label in enumerate(labels))


def _may_be_records(value: Any) -> bool:
    return isinstance(value, list) and (not value or isinstance(value[0], dict))


def _is_split(document: Any) -> bool:
    """Whether it has the layout of pandas' orient="split"."""
    if not isinstance(document, dict):
        return False
    names = document.get("columns")
    rows = document.get("data")
    labels = document.get("index", rows)
    if not (isinstance(names, list) and isinstance(rows, list) and isinstance(labels, list)):
        return False
    return len(labels) == len(rows) and all(isinstance(row, list) and len(row) == len(names) for row in rows)


def _lists_of_records(document: dict[str, Any]) -> Iterator[str]:
    """The paths of the lists that may hold records: outer ones first, and among those the longest first."""
    level = [("", document)]
    while level:
        items = [(f"{path}{key}", value) for path, one in level for key, value in one.items()]
        lists = [(path, value) for path, value in items if _may_be_records(value)]
        yield from (path for path, value in sorted(lists, key=lambda item: -len(item[1])))
        level = [(f"{path}.", value) for path, value in items if isinstance(value, dict)]
