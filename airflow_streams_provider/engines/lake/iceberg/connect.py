"""Opens an Iceberg catalog through its Airflow hook."""

import logging
from dataclasses import replace

from ....core.errors import ConfigError
from ...sql.connecting import ConnectionData, MakeHook, Openers
from ..read import LakeSource
from ..write import LakeTarget
from .catalog import IcebergCatalog
from .folder import StoreFileIO

# pyiceberg logs this twice for each look at a table.
logging.getLogger("pyiceberg.io").addFilter(lambda record: not str(record.msg).startswith("Loaded FileIO"))


def openers(connection: ConnectionData, make_hook: MakeHook) -> Openers:
    if connection.database.database:
        raise ConfigError(
            f"Connection {connection.conn_id!r} is an Iceberg catalog, which has no databases. Name the namespace "
            "with schema= instead."
        )
    # Metadata and data files are then reached by the same client, with the same settings.
    file_io = {"py-io-impl": f"{StoreFileIO.__module__}.{StoreFileIO.__name__}"}
    connection = replace(connection, extra=file_io | dict(connection.extra))
    hook = make_hook(connection)
    namespace = connection.database.schema or connection.schema or None

    def catalog() -> IcebergCatalog:
        return IcebergCatalog(hook.get_conn, namespace, repr(connection.conn_id), protected=connection.protected)

    return Openers(source=lambda: LakeSource(catalog()), target=lambda: LakeTarget(catalog()))
