"""PostgreSQL, through psycopg 3 and COPY."""

from .read import PostgresSource
from .write import PostgresTarget

__all__ = ["PostgresSource", "PostgresTarget"]
