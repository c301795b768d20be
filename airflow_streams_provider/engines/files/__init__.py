"""Files and object stores. Each side is imported from its own module."""
