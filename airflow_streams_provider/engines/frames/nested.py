"""Arrow's lists, structs and maps as JSON text, a whole column at a time."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from ..values.conversion_errors import ConversionError
from ..values.forms import each, join
from .moments import unusual_text, unusual_years
from .objects import json_text

Carry = Callable[[pa.Array], pa.Array]


def json_of(array: pa.Array, carried: Carry) -> pa.Array:
    """NULL stays NULL. `carried` checks and spells the single values that Python has no class for."""
    of = array.type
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
        return join("[", _joined(array, lambda items: json_of(items, carried).fill_null("null")), "]")
    return _single_values(array, carried)


def _lengths(lists: pa.Array) -> npt.NDArray[np.int64]:
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)


def _joined(lists: pa.Array, spell: Carry) -> pa.Array:
    """The items of each list, with commas between them."""
    ends = np.cumsum(_lengths(lists))
    try:
        items = spell(lists.flatten())
    except ConversionError as misfit:
        row = int(ends.searchsorted(misfit.position, "right"))
        raise ConversionError(row, f"has an element that {misfit.reason}") from None
    offsets = pa.array(np.append(0, ends), pa.int32())
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items, mask=lists.is_null()), ", ")


def _structs(array: pa.Array, carried: Carry) -> pa.Array:
    members = [
        join(f"{json_text(field.name)}: ", json_of(child, carried).fill_null("null"))
        for field, child in zip(array.type, array.flatten(), strict=True)
    ]
    return pc.if_else(array.is_valid(), join("{", join(*members, separator=", "), "}") if members else "{}", None)


def _maps(array: pa.Array, carried: Carry) -> pa.Array:
    def members(entries: pa.Array) -> pa.Array:
        keys, values = (json_of(child, carried).fill_null("null") for child in entries.flatten())
        return join(pc.if_else(pc.starts_with(keys, '"'), keys, _strings(keys)), ": ", values)

    def pairs(entries: pa.Array) -> pa.Array:
        keys, values = (json_of(child, carried).fill_null("null") for child in entries.flatten())
        return join("[", keys, ", ", values, "]")

    lists = pa.ListArray.from_arrays(np.asarray(array.offsets), array.values, mask=array.is_null())
    objects = join("{", _joined(lists, members), "}")
    # A map with a repeated key is no JSON object.
    rows = np.repeat(np.arange(len(lists)), _lengths(lists))
    keys = np.asarray(json_of(lists.flatten().field(0), carried).fill_null("null").dictionary_encode().indices)
    entries, counts = np.unique(rows << 32 | keys, return_counts=True)
    if counts.max(initial=0) <= 1:
        return objects
    has_repeats = np.isin(np.arange(len(lists)), entries[counts > 1] >> 32)
    return pc.if_else(has_repeats, join("[", _joined(lists, pairs), "]"), objects)


def _unions(array: pa.Array, carried: Carry) -> pa.Array:
    members = (pa.repeat(scalar.value, 1) if scalar.is_valid else pa.nulls(1) for scalar in array)
    texts: list[str | None] = []
    for member in members:
        try:
            texts.append(json_of(member, carried)[0].as_py())
        except ConversionError as misfit:
            raise ConversionError(len(texts), misfit.reason) from None
    return pa.array(texts, pa.string())


def _strings(text: pa.Array) -> pa.Array:
    if pc.any(pc.match_substring_regex(text, r'["\\\x00-\x1f]')).as_py():
        return each(text, json_text, pa.string())
    return join('"', text, '"')


def _single_values(array: pa.Array, carried: Carry) -> pa.Array:
    of = array.type
    if pa.types.is_integer(of) or pa.types.is_boolean(of) or pa.types.is_null(of):
        return array.cast(pa.string())
    if pa.types.is_floating(of):
        return _floats(array.cast(pa.float64()))
    if pa.types.is_date(of) or pa.types.is_timestamp(of):
        zone = "+00:00" if getattr(of, "tz", None) else ""
        # A zone's offset may take the first or the last day out of Python's years.
        if (unusual := unusual_years(array, margin_days=1 if zone else 0)) is not None:
            usual = each(pc.if_else(unusual, None, array), json_text, pa.string())
            return pc.coalesce(_strings(unusual_text(array, unusual, zone)), usual)
    elif pa.types.is_time(of):
        return _strings(pc.replace_substring(carried(array), ".000000", ""))
    elif not (pa.types.is_decimal(of) or pa.types.is_duration(of)):
        array = carried(array)
        if pa.types.is_string(array.type):
            return _strings(array)
    with suppress(OverflowError):
        return each(array, json_text, pa.string())
    return _strings(carried(array))


def _floats(array: pa.Array) -> pa.Array:
    """As Python prints them. Arrow agrees on those without an exponent, but for the ".0" of a whole number."""
    text = array.cast(pa.string())
    size = pc.abs(array)
    is_plain = pc.or_(pc.equal(size, 0), pc.and_(pc.greater_equal(size, 1e-4), pc.less(size, 1e9)))
    text = pc.if_else(pc.match_substring(text, "."), text, join(text, ".0"))
    is_other = pc.invert(is_plain).fill_null(False)
    return pc.replace_with_mask(text, is_other, each(array.filter(is_other), json_text, pa.string()))
