"""Turns the text of a file into typed values: infers the type of each column, and parses its values."""
