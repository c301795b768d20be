"""DuckDB's SQL and values. They serve a DuckDB file, and the lake engine, which matches rows in DuckDB."""
