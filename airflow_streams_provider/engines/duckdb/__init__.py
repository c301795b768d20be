"""A DuckDB file as a source and as a target."""
