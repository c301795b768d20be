"""Lets the source select a load's constants itself, so that its rows can still pass to the target unparsed."""

from dataclasses import replace
from typing import Final

import pyarrow as pa

from ...core.plan import Load, Read
from ...core.schema import Column, Constant
from ...core.types import Kind
from .conversion_errors import ConversionError
from .convert import converter
from .forms import as_text, as_typed

# Every engine that has a raw format spells a constant of these kinds exactly.
_SELECTABLE: Final = frozenset({Kind.TEXT, Kind.INTEGER, Kind.UUID, Kind.TIMESTAMP, Kind.INSTANT})


def raw_read(load: Load) -> Read | None:
    """The load's read, with each constant in its target's type. None if some column must be computed here."""
    columns = []
    for source, target in zip(load.read.columns, load.columns, strict=True):
        selected = _as_selected(source, target) if source.computed else source
        if selected is None:
            return None
        columns.append(selected)
    return replace(load.read, columns=tuple(columns))


def _as_selected(source: Column, target: Column) -> Column | None:
    if not isinstance(source.computed, Constant):
        return None
    text = source.computed.text
    if text is None:
        return replace(source, type=target.type)
    if target.type.kind not in _SELECTABLE or not text.isascii():  # the source's encoding may lack other characters
        return None
    try:
        converted = converter(source.type, target.type)(as_typed(pa.array([text]), source.type))
    except ConversionError:  # the ordinary path reports it, with the row
        return None
    return replace(source, type=target.type, computed=Constant(as_text(converted)[0].as_py()))
