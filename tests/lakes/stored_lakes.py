"""A lake in an object store. Its tables are downloaded with the store's own client, and then read by chdb."""

import json
import sqlite3
from contextlib import closing
from uuid import uuid4

from airflow_streams_provider import Database, Files
from tests.support import clickhouse
from tests.support.stores import AZURE_KEY, LOGIN, PASSWORD


class StoredLake:
    def __init__(self, format, store, scratch, monkeypatch):
        self.format, self.store, self.name = format, store, f"lake{uuid4().hex[:10]}"
        self._scratch, self._monkeypatch = scratch / self.name, monkeypatch
        self._scratch.mkdir()
        self.id = self.at(store.path)

    def at(self, path):
        """The lake at this URL of the store."""
        if self.format == "delta":
            return Files(path, conn_id=self.store.conn_id, format="delta")
        extra = {"type": "sql", "uri": f"sqlite:///{self._scratch}/catalog.db", "warehouse": path}
        if self.store.is_s3:
            extra |= {"s3.endpoint": self.store.endpoint, "s3.region": "us-east-1"}
            extra |= {"s3.access-key-id": LOGIN, "s3.secret-access-key": PASSWORD}
        else:
            account = f"AccountName={LOGIN};AccountKey={AZURE_KEY};BlobEndpoint={self.store.endpoint}"
            extra["warehouse"] = path.replace("abfs:", "abfss:").replace(
                "/out", "@127.0.0.1/out"
            )  # as Iceberg spells it
            extra["adls.connection-string"] = f"DefaultEndpointsProtocol=http;{account}"
        self._monkeypatch.setenv(
            f"AIRFLOW_CONN_{self.name.upper()}", json.dumps({"conn_type": "iceberg", "extra": extra})
        )
        return Database(self.name, schema="lake")

    def all(self, table):
        if self.format == "delta":
            rows = clickhouse.read_delta(self._downloaded(table))
        else:
            with closing(sqlite3.connect(self._scratch / "catalog.db")) as catalog:
                query = "SELECT metadata_location FROM iceberg_tables WHERE table_name = ?"
                ((url,),) = catalog.execute(query, [table])
            folder, _, name = url.partition(f"/{self.store.prefix}")[2].rpartition("/metadata/")
            rows = clickhouse.read_iceberg(self._downloaded(folder), f"metadata/{name}")
        rows = [
            [value.decode() if isinstance(value, bytes) else value for value in row.values()]
            for row in rows.to_pylist()
        ]
        return sorted(map(tuple, rows))

    def _downloaded(self, folder):
        copy = self._scratch / uuid4().hex / self.store.prefix
        for path in self.store.paths():
            if path.startswith(f"{folder}/"):
                (copy / path).parent.mkdir(parents=True, exist_ok=True)
                (copy / path).write_bytes(self.store.get(path))
        return copy / folder
