"""Fits values into PostgreSQL's arrays, whose elements the server rounds and cuts as silently as single values."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any, Final
from uuid import UUID

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.types import MOMENTS, NUMBERS, DataType, Kind, Trait
from .conversion_errors import ConversionError, require
from .forms import as_text, characters_present, each, escaped, join, to_hex
from .native_types import rounds_to_microseconds
from .numbers import postgres_float_text
from .sift import Convert

MakeConverter = Callable[[DataType, DataType], Convert]  # from the source's type and the target's

_ROUNDING: Final = NUMBERS | MOMENTS | {Kind.TIME, Kind.INTERVAL}
_BOUNDS: Final = r"^\s*(?:\[[-+\d: ]+\]\s*)+="  # as in [0:1]={a,b}
# Group 1 is an element in quotes, and group 2 one without.
_ELEMENT: Final = re.compile(r'"((?:[^"\\]|\\.)*)"|((?:[^{},"\\\s]|\\.)(?:\s*(?:[^{},"\\\s]|\\.))*)', re.S | re.A)
_ESCAPE: Final = re.compile(r"\\(.)", re.S)
_ESCAPES: Final = {"\\": "\\\\", '"': '\\"'}
_MAX_DIMENSIONS: Final = 6


def fit_array(text: pa.Array, of: DataType, converter: MakeConverter) -> pa.Array:
    """Checks the elements of array literals, and turns JSON lists into such literals. `of` is the elements' type."""
    convert = element_converter(of, converter)
    if _may_change(of):  # only a check: the server gets the literals as they are
        literals = pc.if_else(_is_json_list(text), None, text) if characters_present(text, "[") else text
        converted_elements(_split(literals, of), convert)
    return literals_from_json_lists(text, of, convert)


def _is_json_list(text: pa.Array) -> pa.Array:
    return pc.and_not(pc.match_substring_regex(text, r"^\s*\["), pc.match_substring_regex(text, _BOUNDS))


def literals_from_json_lists(text: pa.Array, of: DataType, convert: Convert) -> pa.Array:
    """The text with an array literal in place of each JSON list."""
    if not characters_present(text, "["):
        return text
    return pc.coalesce(_literals_from_json(pc.if_else(_is_json_list(text), text, None), of, convert), text)


def _may_change(of: DataType) -> bool:
    """Whether the server may change an element of this type without an error."""
    if of.kind is Kind.TEXT:
        return of.characters is not None and of.labels is None
    if of.kind is Kind.OTHER:
        return of.scale is not None or of.max_bytes is not None or rounds_to_microseconds(of)
    return of.kind in _ROUNDING or Trait.NORMALIZED in of.traits


def element_converter(of: DataType, converter: MakeConverter) -> Convert:
    """A function that fits elements of which nothing is known but their text. Bytes stay hex digits."""
    # The server prints the elements of char(n)[] with their padding.
    loose = DataType(Kind.TEXT, "text", traits=Trait.LOOSE | (of.traits & Trait.PADDED))
    convert = converter(loose, of)

    def check_hex(elements: pa.Array) -> pa.Array:
        require(elements, r"\\x(?:[0-9a-fA-F]{2})*", r"is not \x and pairs of hex digits")
        return elements

    def convert_singles(elements: pa.Array) -> pa.Array:
        """A 32-bit float may come with the digits of its 64-bit value."""
        doubles = converter(loose, replace(of, precision=64))(elements)
        singles = doubles.cast(pa.float32(), safe=False)
        return convert(pc.if_else(pc.equal(singles.cast(pa.float64()), doubles), singles.cast(pa.string()), elements))

    if of.kind is Kind.BYTES:
        return check_hex
    return convert_singles if of.kind is Kind.FLOAT and of.precision == 32 else convert


def converted_elements(lists: pa.Array, convert: Convert) -> pa.Array:
    """Converts the elements of all lists, and returns them end to end. An error has the position of the list."""
    try:
        return convert(pc.list_flatten(lists))
    except ConversionError as error:
        ends = np.cumsum(pc.list_value_length(lists).fill_null(0))
        position = int(ends.searchsorted(error.position, "right"))
        raise ConversionError(position, f"has an element that {error.reason}", error.workaround) from None


def _split(literals: pa.Array, of: DataType) -> pa.Array:
    """The elements of each literal as one flat list."""
    literals = pc.replace_substring_regex(literals, _BOUNDS, "")
    # Quotes around a number or a date hide no comma or brace, so the fast split can drop them.
    needing_parser = "\\" if of.kind in _ROUNDING else '\\"'
    if characters_present(literals, needing_parser):
        return each(literals, lambda literal: list(_elements(literal)), pa.list_(pa.string()))
    lists = pc.split_pattern_regex(literals.fill_null(""), r'\s*[{},"]\s*')
    is_null = pc.is_in(pc.ascii_upper(lists.values), pa.array(["", "NULL"]))
    return pa.ListArray.from_arrays(lists.offsets, pc.if_else(is_null, None, lists.values))


def _elements(literal: str) -> Iterator[str]:
    for quoted, bare in _ELEMENT.findall(literal):
        if bare.upper() != "NULL":
            element = quoted or bare
            yield _ESCAPE.sub(r"\1", element) if "\\" in element else element


def _literals_from_json(documents: pa.Array, of: DataType, convert: Convert) -> pa.Array:
    shapes: list[list[int] | None] = []
    rows: list[list[str | None]] = []
    for position, document in enumerate(documents.to_pylist()):
        if document is None:
            shapes.append(None)
            rows.append([])
            continue
        try:
            shape, elements = _flattened(document, of)
        except (json.JSONDecodeError, RecursionError):
            raise ConversionError(position, "is neither an array nor a JSON list") from None
        except ValueError as error:
            raise ConversionError(position, str(error)) from None
        shapes.append(shape)
        rows.append(elements)
    lists = pa.array(rows, pa.list_(pa.string()))
    spelled = spelled_elements(converted_elements(lists, convert), of).to_pylist()
    starts = np.asarray(lists.offsets)
    literals = [
        None if shape is None else _braced(spelled[starts[at] : starts[at + 1]], shape)
        for at, shape in enumerate(shapes)
    ]
    return pa.array(literals, pa.string())


def _flattened(document: str, of: DataType) -> tuple[list[int], list[str | None]]:
    """Of a JSON list, the length of each dimension and the elements as text. Raises ValueError with a reason."""
    if of.kind is Kind.JSON:
        items = list(_raw_items(document))
        return [len(items)], [None if item == "null" else item for item in items]
    elements = json.loads(document, parse_int=str, parse_float=str, parse_constant=str)
    shape = [len(elements)]
    classes = set(map(type, elements))
    while list in classes:
        is_regular = classes == {list} and len(set(map(len, elements))) == 1 and elements[0]
        if not is_regular or len(shape) == _MAX_DIMENSIONS:
            raise ValueError(f"has lists that are empty, of different lengths or over {_MAX_DIMENSIONS} levels deep")
        shape.append(len(elements[0]))
        elements = list(chain.from_iterable(elements))
        classes = set(map(type, elements))
    if dict in classes:
        raise ValueError("has an element that is an object")
    if str in classes:
        "".join(element for element in elements if type(element) is str).encode()  # a lone surrogate is a ValueError
    return shape, [json.dumps(element) if isinstance(element, bool) else element for element in elements]


def _raw_items(document: str) -> Iterator[str]:
    """The items of a JSON list, each as it was written."""
    try:
        items: list[Any] = msgspec.json.decode(document, type=list[msgspec.Raw])
    except msgspec.DecodeError:
        raise ValueError("is neither an array nor a JSON list") from None
    return (bytes(item).decode() for item in items)


def spelled_elements(elements: pa.Array, of: DataType) -> pa.Array:
    """The elements just as the server prints them in an array, since verify compares arrays by their text first."""
    text = _printed(elements, of)
    if of.kind not in NUMBERS:
        needs_quotes = pc.match_substring_regex(text, r'^$|^(?i:null)$|[{},"\\\s\v]')
        if needs_quotes.true_count:
            text = pc.if_else(needs_quotes, join('"', escaped(text, _ESCAPES), '"'), text)
    return text.fill_null("NULL")


def _printed(elements: pa.Array, of: DataType) -> pa.Array:
    if of.kind is Kind.BOOLEAN:
        return pc.if_else(elements, "t", "f")
    if pa.types.is_binary(elements.type):
        return join(r"\x", to_hex(elements))
    if of.kind is Kind.FLOAT:
        return _floats(elements.cast(pa.float64()), of)
    text = as_text(elements)
    if of.kind is Kind.DECIMAL and of.scale:
        scale = max(of.scale, 0)
        return _unless_matching(text, rf"^-?\d+\.\d{{{scale}}}$", lambda number: f"{Decimal(number):.{scale}f}")
    if of.kind is Kind.UUID:
        return _unless_matching(text, r"^[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}$", lambda digits: str(UUID(digits)))
    if (of.kind in MOMENTS or of.kind is Kind.TIME) and characters_present(text, "."):
        text = pc.replace_substring_regex(text, r"(?:(\.\d*[1-9])0+|\.0+)( BC)?$", r"\1\2")
    return pc.replace_substring_regex(text, r"(\d)( BC)?$", r"\1+00\2") if of.kind is Kind.INSTANT else text


def _unless_matching(text: pa.Array, pattern: str, respell: Callable[[str], str]) -> pa.Array:
    differs = pc.invert(pc.match_substring_regex(text, pattern)).fill_null(False)
    return pc.replace_with_mask(text, differs, each(text.filter(differs), respell, pa.string()))


def _floats(numbers: pa.Array, of: DataType) -> pa.Array:
    """Arrow prints a number as the server does, unless one of them would use an exponent."""
    text = (numbers.cast(pa.float32()) if of.precision == 32 else numbers).cast(pa.string())
    size = pc.abs(numbers)
    is_plain = pc.or_(pc.equal(size, 0), pc.and_(pc.greater_equal(size, 1e-4), pc.less(size, 1e6)))
    differs = pc.invert(is_plain).fill_null(False)
    return pc.replace_with_mask(
        text, differs, each(numbers.filter(differs), partial(postgres_float_text, of=of), pa.string())
    )


def _braced(items: list[str], shape: list[int]) -> str:
    """Nests a flat list of elements into the dimensions of `shape`."""
    for length in reversed(shape[1:]):
        items = ["{" + ",".join(items[at : at + length]) + "}" for at in range(0, len(items), length)]
    return "{" + ",".join(items) + "}"
