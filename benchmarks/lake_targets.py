"""The folders that the `lakes` job writes into, and how their rows are found for the check."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

NAMES = {"duckdb": "DuckDB", "delta": "Delta Lake", "iceberg": "Iceberg"}
NAMESPACE = "lake"


@dataclass(frozen=True)
class Lake:
    """A DuckDB file, a folder of Delta tables or an Iceberg warehouse, whichever tool writes it."""

    kind: str
    folder: Path

    def reset(self, saved=None):
        """Makes it empty, or a copy of a saved one. Iceberg's metadata has absolute paths, so the folder is fixed."""
        shutil.rmtree(self.folder, ignore_errors=True)
        if saved:
            shutil.copytree(saved, self.folder)
        else:
            self.folder.mkdir()
        catalog = {"type": "sql", "uri": f"sqlite:///{self.folder}/catalog.db", "warehouse": self.folder.as_uri()}
        os.environ["AIRFLOW_CONN_BENCH_ICEBERG"] = json.dumps({"conn_type": "iceberg", "extra": catalog})
        os.environ["AIRFLOW_CONN_BENCH_DUCKDB"] = json.dumps({"conn_type": "duckdb", "host": str(self._database)})
        return self

    @property
    def _database(self):
        return self.folder / "copy.duckdb"

    @property
    def for_us(self):
        """The arguments of `contenders.streams` that name it."""
        if self.kind == "delta":
            return {"target": {"path": f"{self.folder}/", "format": "delta"}}
        return {"target": f"bench_{self.kind}", "schema": NAMESPACE if self.kind == "iceberg" else None}

    @property
    def for_peers(self):
        return {"kind": self.kind, "path": str(self._database if self.kind == "duckdb" else self.folder)}

    @property
    def in_python(self):
        if self.kind == "delta":
            return f"Files('{self.folder}/', format='delta')"
        return f"Database('bench_iceberg', schema='{NAMESPACE}')" if self.kind == "iceberg" else "'bench_duckdb'"

    @property
    def in_shell(self):
        if self.kind == "delta":
            return [f"{self.folder}/", "--format", "delta"]
        return ["bench_iceberg", "--target-schema", NAMESPACE] if self.kind == "iceberg" else [str(self._database)]

    def fingerprint(self, shape):
        """The peers' DuckDB reads the table's rows as plain Parquet files."""
        with TemporaryDirectory(dir=self.folder.parent) as rows:
            if self.kind == "duckdb":
                self._export(Path(rows, "all.parquet"))
            else:
                for number, path in enumerate(self._live_files()):
                    Path(rows, f"{number}.parquet").symlink_to(path.removeprefix("file://"))
            return shape.fingerprint({"path": rows, "format": "parquet"})

    def _export(self, path):
        """The peers' DuckDB is too old to open a file of ours."""
        import duckdb

        with duckdb.connect(self._database, read_only=True) as connection:
            connection.sql("FROM orders").write_parquet(str(path))

    def _live_files(self):
        """No tool here writes deletion vectors or delete files, so these hold just the table's rows."""
        if self.kind == "delta":
            from deltalake import DeltaTable

            (log,) = self.folder.glob("**/orders/_delta_log")
            return DeltaTable(log.parent).file_uris()
        from pyiceberg.table import StaticTable

        latest = max(self.folder.glob("**/orders*/metadata/*.metadata.json"), key=lambda path: path.name)
        return [task.file.file_path for task in StaticTable.from_metadata(str(latest)).scan().plan_files()]
