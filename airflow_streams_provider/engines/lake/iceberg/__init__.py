"""Apache Iceberg's metadata and commits, through pyiceberg."""
