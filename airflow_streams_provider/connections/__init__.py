"""From a connection id to an engine. Airflow's hooks open every connection."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ..core.errors import ConfigError
from ..core.files import Files
from ..core.listing import Naming
from ..core.masking import SHORTEST_KEY, MaskKey
from ..core.places import Database, Frame
from ..core.selection import select_tables
from ..core.spec import Query, StreamSpec, Table
from ..engines.base import Source, Target
from ..engines.storage.location import Location
from .databases import engine_for, sqlite_path
from .lookup import find_connection
from .stores import locator, writer_of

__all__ = [
    "find_connection",
    "locator",
    "mask_key_of",
    "source_for",
    "sqlite_path",
    "target_for",
    "writer_of",
]


def source_for(spec: StreamSpec) -> Callable[[], Source]:
    """How to open a stream's source. Nothing is connected yet."""
    opener = _untransformed_source(spec)
    if spec.transform is None:
        return opener
    from ..engines.frames.transform import TransformedSource

    return partial(TransformedSource, opener, spec.transform)


def _untransformed_source(spec: StreamSpec) -> Callable[[], Source]:
    names = list(dict.fromkeys(table.name for table in spec.tables or ()))
    match spec.source:
        case Files() as files:
            return partial(_files_source, locator(files), names)
        case Frame(rows):
            from ..engines.frames.frame import FrameSource

            return partial(FrameSource, rows, names[0])
        case Query(sql, inputs):
            return _query_source(sql, inputs, names[0])
        case database:
            return engine_for(database)[0]


def _files_source(locate: Callable[[], Location], names: Sequence[str]) -> Source:
    from ..engines.files.read import FilesSource
    from . import delta

    location = locate()
    return delta.source(location, names) or FilesSource(location, delta.read_delta_log, names)


def _query_source(sql: str, inputs: Mapping[str, Any], table_name: str) -> Callable[[], Source]:
    from ..engines.frames.query import Input, QuerySource

    def input_of(place: object, table: Table) -> Input:
        """An input is read as the source of a stream with one table, whose target is never opened."""
        spec = StreamSpec(source=place, target="query", tables=[table])
        naming = Naming("", keeps_schemas=False, fit=str, fold=str)
        return Input(place, _untransformed_source(spec), lambda listing: select_tables(spec, listing, naming)[0])

    opened = {name: input_of(place, table) for name, (place, table) in inputs.items()}
    return partial(QuerySource, sql, opened, table_name)


def mask_key_of(spec: StreamSpec) -> bytes:
    assert spec.mask_key
    key = MaskKey((find_connection(spec.mask_key).password or "").encode())
    if len(key) < SHORTEST_KEY:
        raise ConfigError(
            f"mask_key: the connection {spec.mask_key!r} has no password of at least {SHORTEST_KEY} characters, and "
            "whoever guesses the key can tell the values from their hashes.",
            remedies=["give it a random one, such as `openssl rand -hex 32` prints"],
        )
    return key


def target_for(place: Database | Files) -> Callable[[], Target]:
    """How to open a target. Nothing is connected yet."""
    if isinstance(place, Database):
        return engine_for(place)[1]
    locate = locator(place)
    if place.is_delta:
        from . import delta

        return lambda: delta.target(locate())
    from ..engines.files.write import FilesTarget

    return lambda: FilesTarget(locate())
