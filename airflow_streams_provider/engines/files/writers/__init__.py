"""Writes the rows of a table to staged files."""
