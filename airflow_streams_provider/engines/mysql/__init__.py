"""MySQL 8 and MariaDB, through mysqlclient."""

from .read import MySqlSource
from .write import MySqlTarget

__all__ = ["MySqlSource", "MySqlTarget"]
