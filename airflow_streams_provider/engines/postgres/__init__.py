"""PostgreSQL, through psycopg 3."""

from .read import PostgresSource
from .write import PostgresTarget

__all__ = ["PostgresSource", "PostgresTarget"]
