"""Delta Lake's metadata and commits, through deltalake."""
