"""Restores what Arrow does not tell about DuckDB's nested values: which members are JSON, and a union's tags."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...values.arrow_types import carried
from ...values.forms import join
from ...values.lists import with_elements
from ...values.nested import JSON_TEXT, json_of
from ...values.objects import json_text


def may_have_json_members(native: str) -> bool:
    return native != "JSON" and bool(re.search(r"\b(?:JSON|UNION)\b", native))


def with_json_members(array: pa.Array, of: Any) -> pa.Array:
    """The array, in which each such member is `JSON_TEXT`. `of` is DuckDB's own object for its type."""
    if str(of) == "JSON":
        return pa.ExtensionArray.from_storage(JSON_TEXT, array.cast(pa.string()))
    if pa.types.is_struct(array.type):
        members = list(map(with_json_members, array.flatten(), (member for _, member in of.children)))
        return pa.StructArray.from_arrays(members, [field.name for field in array.type], mask=array.is_null())
    if pa.types.is_map(array.type):
        keys, items = map(with_json_members, (array.keys, array.items), (member for _, member in of.children))
        return pa.MapArray.from_arrays(pa.array(np.asarray(array.offsets)), keys, items, mask=array.is_null())
    if pa.types.is_union(array.type):
        return pa.ExtensionArray.from_storage(JSON_TEXT, _tagged(array, dict(of.children)))
    if pa.types.is_nested(array.type):
        return with_elements(array, with_json_members(array.flatten(), of.children[0][1]))
    return array


def _tagged(union: pa.Array, members: dict[str, Any]) -> pa.Array:
    """Each value as an object, whose one key is its tag."""
    objects = [
        join(f"{{{json_text(tag)}: ", json_of(with_json_members(union.field(at), members[tag]), carried), "}")
        for at, tag in enumerate(field.name for field in union.type)
    ]
    return pc.choose(union.type_codes, *objects)
