"""From a connection id to an engine. Airflow's hooks open every connection."""

from collections.abc import Callable
from functools import partial

from ..core.files import Files
from ..core.listing import Naming
from ..core.places import Database, Frame
from ..core.selection import select_tables
from ..core.spec import Query, StreamSpec, Table
from ..engines.base import Source, Target
from .databases import engine_for, sqlite_path
from .lookup import find_connection
from .stores import locator, writer_of

__all__ = [
    "find_connection",
    "locator",
    "source_for",
    "sqlite_path",
    "target_for",
    "writer_of",
]


def source_for(spec: StreamSpec) -> Callable[[], Source]:
    """How to open a stream's source. Nothing is connected yet."""
    opener = _plain_source(spec)
    if spec.transform is None:
        return opener
    from ..engines.frames.transform import TransformedSource

    return partial(TransformedSource, opener, spec.transform)


def _plain_source(spec: StreamSpec) -> Callable[[], Source]:
    names = list(dict.fromkeys(table.name for table in spec.tables or ()))
    match spec.source:
        case Files() as files:
            from ..engines.files.read import FilesSource

            locate = locator(files)
            return lambda: FilesSource(locate(), names)
        case Frame(rows):
            from ..engines.frames.frame import FrameSource

            return partial(FrameSource, rows, names[0])
        case Query(sql, inputs):
            from ..engines.frames.query import Input, QuerySource

            def input_of(place: object, table: Table) -> Input:
                one = StreamSpec(source=place, target="query", tables=[table])
                naming = Naming("", keeps_schemas=False, fit=str, fold=str)
                return Input(place, _plain_source(one), lambda listing: select_tables(one, listing, naming)[0])

            return partial(QuerySource, sql, {name: input_of(*given) for name, given in inputs.items()}, names[0])
        case database:
            return engine_for(database)[0]


def target_for(place: Database | Files) -> Callable[[], Target]:
    if isinstance(place, Database):
        return engine_for(place)[1]
    from ..engines.files.write import FilesTarget

    locate = locator(place)
    return lambda: FilesTarget(locate())
