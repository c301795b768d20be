"""The class that `new_db` takes for each engine."""

from .databases import MySqlDb, Postgres18Db, PostgresDb, SqliteDb
from .duckdb_files import DuckDb
from .lakes import DeltaDb, IcebergDb

KINDS = {
    "postgres": PostgresDb,
    "postgres18": Postgres18Db,
    "mariadb": MySqlDb,
    "mysql": MySqlDb,
    "sqlite": SqliteDb,
    "duckdb": DuckDb,
    "delta": DeltaDb,
    "iceberg": IcebergDb,
}
