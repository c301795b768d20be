"""Opens an embedded DuckDB that only computes, and quotes for it."""

from typing import Any

import duckdb


def connect(folder: str = "", *, file_system: Any = None, **settings: Any) -> Any:
    """An in-memory database that never downloads anything. It may touch only `folder` and an fsspec `file_system`."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config={**offline, "python_enable_replacements": False, **settings})
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    if folder:
        allowed = literal(folder)
        if file_system:
            connection.register_filesystem(file_system)
            allowed += ", " + literal(f"{file_system.protocol}://")
        connection.execute(f"SET temp_directory = {literal(folder)}; SET allowed_directories = [{allowed}]")
    connection.execute("SET enable_external_access = false")
    return connection


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
