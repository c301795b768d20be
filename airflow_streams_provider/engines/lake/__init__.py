"""Delta Lake and Apache Iceberg. We write the Parquet files, and each format's library commits them."""
