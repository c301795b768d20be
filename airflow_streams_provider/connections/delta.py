"""Opens the Delta tables at a `Files`. deltalake is imported only once there is one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Final

from ..core.errors import ConfigError, StreamError
from ..engines.base import Source, Target
from ..engines.files.readers.table_logs import LoggedTable
from ..engines.lake.delta import LOG
from ..engines.storage.location import Location, reaching
from ..engines.storage.store import Store

if TYPE_CHECKING:
    from ..engines.lake.delta.catalog import DeltaCatalog

_PLACE_OPTIONS: Final = {"path", "conn_id"}


def _catalog_class(location: Location) -> type["DeltaCatalog"]:
    try:
        from ..engines.lake.delta.catalog import DeltaCatalog
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{location.shown(location.path)}: Delta tables need {error.name}. Install airflow-streams-provider[delta]."
        ) from None
    return DeltaCatalog


def target(location: Location) -> Target:
    catalog = _catalog_class(location).for_writing(location)
    from ..engines.lake.write import LakeTarget

    return LakeTarget(catalog)


def source(location: Location, names: Sequence[str]) -> Source | None:
    """None if the path is to be read as files.

    Without `format`, other programs' Delta tables are read as the Parquet files that their logs list, where that gives
    the same rows. So the options for files apply to them, and their values take the types of an existing target.
    """
    if not location.files.is_delta and not _holds_only_tables(location):
        return None
    catalog = _catalog_class(location).for_reading(location, names)
    if not location.files.is_delta and not any(
        table.needs_lake for table in map(catalog.load, catalog.tables()) if table
    ):
        return None
    from ..engines.lake.read import LakeSource

    return LakeSource(catalog)


def _holds_only_tables(location: Location) -> bool:
    """Whether the path is a Delta table or a folder of them, and no option says how to read files."""
    files = location.files
    if files.is_one_file or any(getattr(files, name) for name in files.model_fields_set - _PLACE_OPTIONS):
        return False
    store = Store(location.fs, location.path)
    try:
        with reaching(str(files)):
            if "*" in location.path or store.kind("") != "directory":
                return False
            children = store.children("")
            shown = [name for name in children if not name.startswith(("_", "."))]
            if LOG in children:
                return True
            return bool(shown) and all(children[name] != "file" and store.kind(f"{name}/{LOG}") for name in shown)
    except StreamError:  # the reader of files meets it too, if it matters
        return False


def read_delta_log(location: Location, folder: str) -> LoggedTable:
    """For the reader of files, which may also be given a glob or one partition's folder."""
    place = replace(location, path=folder)
    catalog = _catalog_class(place).for_reading(place)
    table = catalog.load(catalog.tables()[0])
    if table is None:
        raise ConfigError(f"{location.shown(folder)}/{LOG} has no commit. Check that it arrived whole.")
    return table.as_plain_files()
