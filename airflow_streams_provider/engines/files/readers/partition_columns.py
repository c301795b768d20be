"""The columns that folders such as day=2026-01-02 give to the files in them."""

import re
from collections.abc import Collection
from decimal import MAX_PREC, Context, Decimal
from pathlib import PurePosixPath
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ....core.hidden_values import unless_hidden
from ....core.partitions import UNITS
from ....core.types import DataType, Kind
from ...values.conversion_errors import ConversionError, reject
from ...values.forms import as_text, as_typed, each
from ...values.sift import Convert
from .discovery import File
from .text.notation import Notation

_EXACT: Final = Context(MAX_PREC)
_EXPORTED_NAME: Final = re.compile(r"part-\d{8}T\d{6}-[0-9a-f]{12}\b")


def folder_values(file: File, own: Collection[str]) -> dict[str, str | None]:
    """The value that each of the file's folders gives, by column. `own` are the columns in the file itself.

    The folders of a stream's export are derived from its own columns, so they give none.
    """
    if not _EXPORTED_NAME.match(PurePosixPath(file.path).name):
        return dict(file.partitions)
    derived = {f"{name}_{unit}".casefold() for name in own for unit in (*UNITS, "value")}
    return {key: value for key, value in file.partitions.items() if key.casefold() not in derived}


class FolderNotation(Notation):
    """Folders are named by a program, so their numbers are plain, whatever notation the files in them use."""

    def numbers(self, column: str, text: pa.Array) -> pa.Array:
        reject(pc.match_substring_regex(text, r"[^\w.+-]"), "is in a folder's name, and is no plain number")
        return text


def merge_with_folder(convert: Convert, parse: Convert, to: DataType, value: str | None, *, file_wins: bool) -> Convert:
    """The converter for a column that both a file and its folder have.

    `convert` reads the file's values, and `parse` the folder's `value`, which fills in where the file has NULL.
    A value that differs from the folder's is rejected, unless `file_wins`.
    """
    differs = (
        f"differs from its folder's value, {unless_hidden(repr(value))} (with column_names, the file's value is read "
        "if the column is listed, and the folder's if it is not)"
    )

    def merged(array: pa.Array) -> pa.Array:
        own = convert(array)
        if own.null_count == 0 and file_wins:
            return own
        try:
            folders = parse(pa.array([value], pa.string()))
        except ConversionError:  # so each row that needs the folder's value is bad
            reject(own.is_null() if file_wins else pa.repeat(True, len(own)), differs)
            return own
        if not file_wins:
            same = pc.equal(_canonical(own, to), _canonical(folders, to)[0]).fill_null(False)
            reject(pc.and_not(own.is_valid(), same), differs)
            return pa.repeat(folders[0], len(own))
        if own.type != folders.type:
            own, folders = as_text(own), as_text(folders)
        return own.fill_null(folders[0])

    return merged


def _canonical(array: pa.Array, of: DataType) -> pa.Array:
    """Text that is equal for equal values, whether they arrive typed or as text."""
    if of.kind is Kind.DECIMAL:
        return each(as_text(array), lambda digits: str(Decimal(digits).normalize(_EXACT)), pa.string())
    try:
        return as_text(as_typed(array, of))
    except pa.ArrowInvalid:  # such as an infinite date
        return as_text(array)
