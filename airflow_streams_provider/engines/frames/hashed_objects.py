"""Refuses a hashed column of Python objects whose hashes would depend on its other cells."""

from collections.abc import Collection
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, Final

import pyarrow as pa

from ...core.errors import DataError
from ...core.masking import MaskRules
from ..values.objects import plain_classes
from .arrays import labelled_columns

# Python's text for these is not the form that is hashed. For an integer or a UUID it is.
_RESPELLED: Final = (float, bool, Decimal, date, time, timedelta, bytes)


def hashed_among(names: Collection[str], rules: MaskRules) -> list[str]:
    return [name for name in names if rules.kind_of(name) == "hash"]


def refuse_mixed_objects(given: Any, table: pa.Table, rules: MaskRules, what: str) -> None:
    """`table` is what `table_of` made of `given`. It turns a mixture into text, so 42.0 would no longer equal 42."""
    as_text = hashed_among([field.name for field in table.schema if pa.types.is_string(field.type)], rules)
    if not as_text:
        return
    for name, values in labelled_columns(given, what):
        if name not in as_text:
            continue
        if others := sorted(of.__name__ for of in plain_classes(values) if issubclass(of, _RESPELLED)):
            raise DataError(
                f"{what}: the hashed column {name!r} has values of the class {others[0]} that no one type holds with "
                "its others, so equal values could get different hashes. Convert all its values to one type, or to str."
            )
