"""Finds the files of a source and reads them. Each format has a reader, whose interface is in `base.py`."""
