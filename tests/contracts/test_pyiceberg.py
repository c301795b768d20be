"""What engines/lake/iceberg relies on in pyiceberg."""

import pyarrow as pa

from airflow_streams_provider.engines.lake.iceberg.pyiceberg_internals import staged_table


def test_a_staged_table_has_a_location_and_does_not_exist(new_db):
    lake = new_db("iceberg")
    transaction = lake.catalog.create_table_transaction(("lake", "t"), pa.schema({"id": pa.int64()}))
    staged = staged_table(transaction)
    assert (staged.name(), staged.location()) == (("lake", "t"), f"file://{lake.path}/lake/t")
    assert staged.io.properties["warehouse"] == f"file://{lake.path}"
    assert lake.every_table() == []
