"""Arrow's lists, structs and maps as JSON text, a whole column at a time."""

from contextlib import suppress
from typing import Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from .conversion_errors import ConversionError
from .forms import each, join
from .moments import unusual_text, unusual_years
from .objects import json_text
from .sift import Convert

JSON_TEXT: Final = pa.opaque(pa.string(), "json", "streams")  # a member that is JSON already


def json_of(array: pa.Array, carried: Convert) -> pa.Array:
    """Each value as JSON text. NULL stays NULL. `carried` checks and spells the values that Python has no class for."""
    of = array.type
    if of == JSON_TEXT:
        return array.storage
    if pa.types.is_dictionary(of):
        return json_of(array.dictionary_decode(), carried)
    if isinstance(of, pa.BaseExtensionType) and pa.types.is_nested(of.storage_type):
        return json_of(array.storage, carried)
    if pa.types.is_struct(of):
        return _structs(array, carried)
    if pa.types.is_map(of):
        return _maps(array, carried)
    if pa.types.is_union(of):
        return _unions(array, carried)
    if pa.types.is_run_end_encoded(of):
        return json_of(pc.run_end_decode(array), carried)
    if pa.types.is_nested(of):
        return join("[", _joined(array, lambda items: _member_json(items, carried)), "]")
    return _single_values(array, carried)


def _member_json(array: pa.Array, carried: Convert) -> pa.Array:
    """Inside a list, a struct or a map, NULL is JSON's null."""
    return json_of(array, carried).fill_null("null")


def _lengths(lists: pa.Array) -> npt.NDArray[np.int64]:
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)


def _joined(lists: pa.Array, spell: Convert) -> pa.Array:
    """The items of each list, with commas between them."""
    ends = np.cumsum(_lengths(lists))
    try:
        items = spell(lists.flatten())
    except ConversionError as error:
        row = int(ends.searchsorted(error.position, "right"))
        raise ConversionError(row, f"has an element that {error.reason}") from None
    offsets = pa.array(np.append(0, ends), pa.int32())
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items, mask=lists.is_null()), ", ")


def _structs(array: pa.Array, carried: Convert) -> pa.Array:
    members = [
        join(f"{json_text(field.name)}: ", _member_json(child, carried))
        for field, child in zip(array.type, array.flatten(), strict=True)
    ]
    objects = join("{", join(*members, separator=", "), "}") if members else "{}"
    return pc.if_else(array.is_valid(), objects, None)


def _maps(array: pa.Array, carried: Convert) -> pa.Array:
    """A map is an object. One with a repeated key is a list of [key, value] pairs instead."""

    def members(entries: pa.Array) -> pa.Array:
        keys, values = (_member_json(child, carried) for child in entries.flatten())
        string_keys = pc.if_else(pc.starts_with(keys, '"'), keys, _strings(keys))
        return join(string_keys, ": ", values)

    def pairs(entries: pa.Array) -> pa.Array:
        keys, values = (_member_json(child, carried) for child in entries.flatten())
        return join("[", keys, ", ", values, "]")

    lists = pa.ListArray.from_arrays(np.asarray(array.offsets), array.values, mask=array.is_null())
    objects = join("{", _joined(lists, members), "}")
    has_repeats = _has_repeated_key(lists, carried)
    if not has_repeats.any():
        return objects
    return pc.if_else(has_repeats, join("[", _joined(lists, pairs), "]"), objects)


def _has_repeated_key(lists: pa.Array, carried: Convert) -> npt.NDArray[np.bool_]:
    """For each list of a map's entries, whether two of them have the same key."""
    rows = np.repeat(np.arange(len(lists)), _lengths(lists))
    keys = _member_json(lists.flatten().field(0), carried)
    key_numbers = np.asarray(keys.dictionary_encode().indices)
    # Each entry becomes one number, with its row in the upper half and its key in the lower.
    entries, counts = np.unique(rows << 32 | key_numbers, return_counts=True)
    return np.isin(np.arange(len(lists)), entries[counts > 1] >> 32)


def _unions(array: pa.Array, carried: Convert) -> pa.Array:
    members = (pa.repeat(scalar.value, 1) if scalar.is_valid else pa.nulls(1) for scalar in array)
    texts: list[str | None] = []
    for member in members:
        try:
            texts.append(json_of(member, carried)[0].as_py())
        except ConversionError as error:
            raise ConversionError(len(texts), error.reason) from None
    return pa.array(texts, pa.string())


def _strings(text: pa.Array) -> pa.Array:
    """Each text as a JSON string."""
    if pc.any(pc.match_substring_regex(text, r'["\\\x00-\x1f]')).as_py():
        return each(text, json_text, pa.string())
    return join('"', text, '"')


def _single_values(array: pa.Array, carried: Convert) -> pa.Array:
    """Values that are not nested, as JSON."""
    of = array.type
    if pa.types.is_integer(of) or pa.types.is_boolean(of) or pa.types.is_null(of):
        return array.cast(pa.string())
    if pa.types.is_floating(of):
        return _floats(array.cast(pa.float64()))
    if pa.types.is_date(of) or pa.types.is_timestamp(of):
        zone = "+00:00" if getattr(of, "tz", None) else ""
        # A zone's offset may take the first or the last day out of Python's years.
        unusual = unusual_years(array, margin_days=1 if zone else 0)
        if unusual is not None:
            usual = each(pc.if_else(unusual, None, array), json_text, pa.string())
            return pc.coalesce(_strings(unusual_text(array, unusual, zone)), usual)
    elif pa.types.is_time(of):
        return _strings(pc.replace_substring(carried(array), ".000000", ""))
    elif not (pa.types.is_decimal(of) or pa.types.is_duration(of)):
        array = carried(array)
        if pa.types.is_string(array.type):
            return _strings(array)
    with suppress(OverflowError):  # a duration may be longer than Python's
        return each(array, json_text, pa.string())
    return _strings(carried(array))


def _floats(array: pa.Array) -> pa.Array:
    """Floats as Python prints them. Arrow agrees on those without an exponent, except that it leaves out '.0'."""
    text = array.cast(pa.string())
    size = pc.abs(array)
    is_plain = pc.or_(pc.equal(size, 0), pc.and_(pc.greater_equal(size, 1e-4), pc.less(size, 1e9)))
    text = pc.if_else(pc.match_substring(text, "."), text, join(text, ".0"))
    is_other = pc.invert(is_plain).fill_null(False)
    return pc.replace_with_mask(text, is_other, each(array.filter(is_other), json_text, pa.string()))
