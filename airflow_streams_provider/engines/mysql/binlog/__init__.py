"""Reads and decodes the binary log of MySQL and MariaDB."""
