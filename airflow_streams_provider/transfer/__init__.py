"""Runs plans. Names no engine."""
