"""SQLite."""

from .read import SqliteSource
from .write import SqliteTarget

__all__ = ["SqliteSource", "SqliteTarget"]
