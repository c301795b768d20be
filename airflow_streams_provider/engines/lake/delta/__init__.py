"""Delta Lake's metadata and commits, through deltalake."""

from typing import Final

LOG: Final = "_delta_log"  # the folder that makes its parent a table
OWNER: Final = "delta"  # a folder has one log, and so one table. A copy of it has copies of the files.
