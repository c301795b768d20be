"""From JSON text to columns: a record at a time, which explains each fault, or many at once where there is none.

Numbers keep their digits, which Arrow's and DuckDB's readers turn into floats.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any, Final

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....changes import Integers
from ....frames.arrays import Digits, json_text
from ....frames.source import marked
from ....values.forms import each, occurring
from ....values.gather import Bytes
from ..base import PIECE_CELLS

MAX_DEPTH: Final = 200
_HALF_PAIR: Final = re.compile("[\ud800-\udfff]")
_QUOTE, _NULL, _LIST, _OBJECT = b'"n[{'


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(key for key in keys if keys.count(key) > 1)!r} is repeated")
    return found


DECODER: Final = json.JSONDecoder(
    parse_float=Digits, parse_int=Digits, parse_constant=Digits, object_pairs_hook=_object
)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [one for one in level if isinstance(one, dict | list)]:
        depth, level = depth + 1, [v for one in level for v in (one.values() if isinstance(one, dict) else one)]
    return depth


def fault(record: Any, text: str) -> str | None:
    """Why valid JSON makes no row. Its text, where that is known, spares most records a closer look."""
    if not isinstance(record, dict):
        return "A record must be an object, with a key for each column."
    if (not text or text.count("[") + text.count("{") >= MAX_DEPTH) and _depth(record) > MAX_DEPTH:
        return f"The record nests more than {MAX_DEPTH} levels deep."
    if (not text or "\\ud" in text.lower()) and _HALF_PAIR.search(json.dumps(record, ensure_ascii=False)):
        return "A string holds half of a surrogate pair, which is no character."
    return None


def is_cut_off(text: str) -> bool:
    """Whether it ends within its first value."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        return "truncated" in str(error)
    return False


def column_of(values: list[Any]) -> pa.Array:
    classes = set(map(type, values)) - {type(None)}
    if classes in ({str}, {Digits}, {bool}, set()):
        text = pa.array(values, pa.bool_() if bool in classes else pa.string()).cast(pa.string())
        return marked(text, pa.repeat(str not in classes, len(text)))
    text = pa.array([v if v is None or isinstance(v, str) else json_text(v) for v in values], pa.string())
    return marked(text, pa.array([type(value) is not str for value in values]))


def sparse_columns(records: Sequence[dict[str, Any]], names: Sequence[str]) -> dict[str, pa.Array]:
    """For records that each lack most keys: the work in Python grows only with the values that there are."""
    rows: dict[str, list[int]] = defaultdict(list)
    for at, record in enumerate(records):
        for key in record:
            rows[key].append(at)

    def spread(name: str) -> pa.Array:
        present = rows[name]
        places = np.full(len(records), len(present))
        places[present] = np.arange(len(present))
        return column_of([*(records[at][name] for at in present), None]).take(places)

    nothing = column_of([None] * len(records))
    return {name: spread(name) if name in rows else nothing for name in names}


@lru_cache(maxsize=8)
def _decoders(keys: tuple[str, ...]) -> tuple[Callable[[str], list[Any]], Callable[[str], list[Any]]]:
    """For lines and for an array. They leave each value as its text."""
    if not keys or len({key.strip().casefold() for key in keys}) < len(keys):
        raise ValueError("these keys need matching record by record")
    spelled = {f"field{at}": key for at, key in enumerate(keys)}
    fields = [(field, msgspec.Raw, msgspec.Raw()) for field in spelled]
    record: Any = msgspec.defstruct("Record", fields, rename=spelled, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(record).decode_lines, msgspec.json.Decoder(list[record]).decode


def known_records(text: str, keys: Sequence[str]) -> list[Any] | None:
    """Those of an array or of whole lines, if all are objects with no other keys than these."""
    if len(keys) * text.count("{" if text[0] == "[" else "\n") > PIECE_CELLS:
        return None
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        of_lines, of_array = _decoders(tuple(keys))
        return of_array(text) if text[0] == "[" else of_lines(text)
    return None


def columns_of(records: list[Any], text: str, width: int) -> list[pa.Array] | None:
    """A column for each key of `known_records`, unless some record has a fault."""
    values = b"\0".join(chain.from_iterable(map(msgspec.structs.astuple, records)))
    data = Bytes(values)
    ends = np.flatnonzero(data.u8[: data.size + 1] == 0)
    starts = np.append(0, ends[:-1] + 1)
    lengths = ends - starts
    # The decoder overlooks a repeated key, but its quotes are then left over.
    if _quotes(np.frombuffer(text.encode(), np.uint8)) != _quotes(data.u8) + 2 * np.count_nonzero(lengths):
        return None
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        return [_gathered(data, starts[at::width], lengths[at::width]) for at in range(width)]
    return None


def _quotes(characters: Any) -> int:
    return int(np.count_nonzero(characters == _QUOTE))


def _gathered(data: Bytes, starts: Integers, lengths: Integers) -> pa.Array:
    first = data.u8[starts]
    quoted, nested = first == _QUOTE, (first == _LIST) | (first == _OBJECT)
    text = data.slices(starts + quoted, lengths - 2 * quoted, (lengths == 0) | (first == _NULL)).view(pa.string())
    if occurring(text, "\\"):
        escaped = pc.and_(pc.match_substring(text, "\\"), quoted)
        text = _redone(text, escaped, lambda string: msgspec.json.decode(f'"{string}"'))
    if nested.any():
        text = _redone(text, nested, _respaced)
    return marked(text, pa.array(~quoted))


def _redone(text: pa.Array, which: Any, redo: Callable[[str], str]) -> pa.Array:
    return pc.coalesce(each(pc.if_else(which, text, None), redo, pa.string()), text)


def _respaced(text: str) -> str:
    value = DECODER.decode(text)
    if problem := fault({"": value}, text):
        raise ValueError(problem)
    return json_text(value) if "\\" in text else msgspec.json.format(text, indent=0)
