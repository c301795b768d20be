"""Lists. One travels as the text of a PostgreSQL array with one dimension, such as {1,NULL,"a b"}.

The text is taken apart and put together for a whole column at a time.
"""

import re
from collections.abc import Callable
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.remedies import Remedy
from ...core.types import NUMBERS, DataType, Kind, Trait, holds, list_element
from .conversion_errors import Workaround, reject, require
from .forms import as_text, characters_present, each, escaped, from_hex, join, offsets, value_bytes
from .postgres_arrays import (
    MakeConverter,
    converted_elements,
    element_converter,
    literals_from_json_lists,
    spelled_elements,
)
from .text_format import JSON_ESCAPES, JSON_NUMBER

_QUOTED: Final = r'"(?:[^"\\]|\\(?s:.))*"'
_BARE: Final = r'[^{},"\\\s\v]+(?: +[^{},"\\\s\v]+)*'
_ELEMENT: Final = rf"(?:{_QUOTED}|{_BARE})"
_LIST: Final = rf"\{{(?:{_ELEMENT}(?:,{_ELEMENT})*)?\}}"
_QUOTED_OR_SPACED: Final = re.compile(rf"({_QUOTED})|\s*([{{}},])\s*", re.ASCII)
_KEEP_AS_TEXT: Final = Workaround(
    Remedy("keep the array as its text by giving the column the type 'text' in types=", uses="types"),
    "the type 'text' keeps any array",
)


def fit_list(array: pa.Array, source: DataType, target: DataType, converter: MakeConverter) -> pa.Array:
    """Fits lists, arrays, or text that spells one or a JSON list, into a list. It also fits lists into an array."""
    text, wanted = as_text(array), list_element(target)
    assert wanted
    own = None if Trait.LOOSE in source.traits else list_element(source)
    if own is None:
        return _fit_text(text, wanted, converter)
    _reject_dimensions(text)
    is_safe_text = own.kind is wanted.kind is Kind.TEXT and Trait.NUL in wanted.traits and holds(wanted, own)
    if own == wanted or is_safe_text:
        return text
    lists = split_lists(text)
    convert = converter(own, wanted)
    elements = converted_elements(lists, lambda texts: convert(parsed_elements(texts, own)))
    is_spelled_alike = own.kind is wanted.kind and (own.kind is not Kind.FLOAT or own.precision == wanted.precision)
    return text if is_spelled_alike and holds(wanted, own) else joined_lists(lists, elements, wanted)


def _fit_text(text: pa.Array, of: DataType, converter: MakeConverter) -> pa.Array:
    convert = element_converter(of, converter)
    literals = literals_from_json_lists(text, of, convert)
    is_spaced = pc.invert(pc.match_substring_regex(literals, f"^{_LIST}$"))
    if is_spaced.true_count:
        literals = pc.coalesce(each(pc.if_else(is_spaced, literals, None), _without_spaces, pa.string()), literals)
    _reject_dimensions(literals)
    require(literals, _LIST, "is neither an array nor a JSON list")
    lists = split_lists(literals)
    elements = converted_elements(lists, convert)
    return joined_lists(lists, parsed_elements(elements, of) if of.kind is Kind.BYTES else elements, of)


def _without_spaces(literal: str) -> str:
    return _QUOTED_OR_SPACED.sub(lambda found: found[1] or found[2], literal)


def _reject_dimensions(literals: pa.Array) -> None:
    reject(pc.starts_with(literals, "{{"), "has several dimensions, and a list has one", _KEEP_AS_TEXT)
    reject(pc.starts_with(literals, "["), "does not start at index 1, which a list can't record", _KEEP_AS_TEXT)


def split_lists(literals: pa.Array) -> pa.ListArray:
    """Each list with its elements as text. The literals must be well formed, with no spaces around an element."""
    filled = literals.fill_null("{}")
    data = np.frombuffer(value_bytes(filled), np.uint8)
    starts = offsets(filled) - offsets(filled)[0]

    # In a run of backslashes, every second one escapes the character after it.
    backslashes = np.flatnonzero(data == ord("\\"))
    run_starts = np.maximum.accumulate(np.where(np.diff(backslashes, prepend=-2) > 1, backslashes, 0))
    escapes = backslashes[(backslashes - run_starts) % 2 == 0]
    is_quote = data == ord('"')
    is_quote[escapes + 1] = False
    is_end = data == ord(",")
    if is_quote.any():
        is_end &= ~np.logical_xor.accumulate(is_quote)
    is_end[starts[1:][np.diff(starts) > len("{}")] - 1] = True
    ends = np.flatnonzero(is_end)

    is_kept = ~(is_quote | is_end)
    for dropped in (escapes, starts[:-1], starts[1:] - 1):
        is_kept[dropped] = False
    edges = np.append(0, np.cumsum(is_kept, dtype=np.int32)[ends]).astype(np.int32)
    elements = pa.StringArray.from_buffers(len(ends), pa.py_buffer(edges), pa.py_buffer(data[is_kept]))
    if characters_present(elements, "Ll"):
        is_null = pc.and_not(pc.equal(pc.ascii_upper(elements), "NULL"), pa.array(is_quote[ends - 1]))
        elements = pc.if_else(is_null, None, elements)
    return pa.ListArray.from_arrays(np.searchsorted(ends, starts).astype(np.int32), elements, mask=literals.is_null())


def parsed_elements(texts: pa.Array, of: DataType) -> pa.Array:
    """Elements as an array prints them, in a form that their type travels in."""
    match of.kind:
        case Kind.BOOLEAN:
            return pc.equal(texts, "t")
        case Kind.BYTES:
            return from_hex(pc.utf8_slice_codeunits(texts, len(r"\x")))
        case Kind.INSTANT:
            return pc.replace_substring(texts, "+00", "")
        case Kind.FLOAT:  # a 32-bit float has its own shortest digits
            return texts.cast(pa.float32() if of.precision == 32 else pa.float64()).cast(pa.float64())
    return texts


def joined_lists(lists: pa.Array, elements: pa.Array, of: DataType) -> pa.Array:
    """The text of lists that are as long as these, and hold these elements. `of` is the elements' type."""
    return join("{", pc.binary_join(with_elements(lists, spelled_elements(elements, of)), ","), "}")


def with_elements(lists: pa.Array, elements: pa.Array, to: pa.DataType | None = None) -> pa.ListArray:
    """Lists that are as long as these, and hold these elements."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    edges = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    return pa.ListArray.from_arrays(edges, elements, to, mask=lists.is_null())


def list_as_json(literals: pa.Array, of: DataType) -> pa.Array:
    """Lists as JSON lists. What JSON has no value for, such as a date or NaN, is a string."""
    assert of.element
    lists = split_lists(literals)
    items = converted_elements(lists, _json_speller(of.element))
    return join("[", pc.binary_join(with_elements(lists, items.fill_null("null")), ", "), "]")


def _json_speller(of: DataType) -> Callable[[pa.Array], pa.Array]:
    def spell(texts: pa.Array) -> pa.Array:
        if of.kind is Kind.BOOLEAN:
            return as_text(parsed_elements(texts, of))
        if of.kind is Kind.JSON:
            is_null = pc.equal(pc.ascii_trim_whitespace(texts), "null")
            reject(is_null, "is JSON's null, which a JSON list can't tell from NULL")
            return texts
        if of.kind is Kind.INSTANT:
            texts = pc.replace_substring(texts, "+00", "+00:00")
        strings = join('"', escaped(texts, JSON_ESCAPES), '"')
        if of.kind in NUMBERS:
            return pc.if_else(pc.match_substring_regex(texts, JSON_NUMBER), texts, strings)
        return strings

    return spell
