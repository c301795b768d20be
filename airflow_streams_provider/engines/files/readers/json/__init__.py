"""Reads JSON and JSON Lines files."""
